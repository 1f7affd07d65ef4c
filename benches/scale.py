"""How time and memory grow with the fleet."""

import os
import statistics
import subprocess
import time
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path

from contenders import Store, Trimtab, path
from rig import Bench, free_port, medians, report, until

SIZES = [10_000, 1_000_000]
NARROW = "bench/account-0/narrow/*"
ROUTES = ["/metrics", "/api/v1/overview", "/api/v1/resources?limit=100"]
Figures = dict[str, tuple[float, float]]


def timed(bench: Bench, line: str, exit_code: int = 0) -> tuple[float, float]:
    """Seconds, and peak MiB. A child of this process would count this process's peak as its own."""
    began, command = time.perf_counter(), [os.environ["BENCH_TIME"], "-f", "%M", os.environ["BENCH_TRIMTAB"]]
    ran = subprocess.run(
        command + line.split(),
        cwd=bench.folder,
        env=bench.env,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        check=False,
    )
    if ran.returncode != exit_code:
        raise RuntimeError(f"trimtab {line}: {ran.stderr[-2000:].decode()}")
    return time.perf_counter() - began, int(ran.stderr.split()[-1]) / 1024


def first_answer(bench: Bench, route: str) -> tuple[float, float]:
    """Seconds for a new server's first answer, which no cache helps, and the server's peak MiB."""
    address = f"127.0.0.1:{free_port()}"
    with bench.process(os.environ["BENCH_TRIMTAB"], "serve", "--listen", address) as server:
        until("it listens", lambda: server.count(b"listening") > 0)
        began = time.perf_counter()
        urllib.request.urlopen(f"http://{address}{route}").read()
        return time.perf_counter() - began, peak_mib(server.pid)


def status_mib(pid: int, field: str) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def peak_mib(pid: int) -> float:
    return status_mib(pid, "VmHWM")


def typical(measure: Callable[[], tuple[float, float]]) -> tuple[float, float]:
    seconds, memory = zip(*(measure() for _ in range(7)), strict=True)
    return statistics.median(seconds), max(memory)


def commands_at(store: Store, count: int) -> Figures:
    """What takes longer with the fleet is measured once."""
    with Bench() as bench:
        trimtab, figures = Trimtab(bench, store), Figures()
        trimtab.declare(count - 1, command=["/bin/true"])
        trimtab.declare(1, "narrow", command=["/bin/true"])
        figures["validate"] = timed(bench, "validate source")
        figures["first apply"] = timed(bench, "apply source")
        figures["apply of no change"] = timed(bench, "apply source")
        trimtab.declare(1, "narrow", command=["/bin/echo"])
        figures["plan of one change"] = timed(bench, "plan source")
        figures["apply of one change"] = timed(bench, "apply source")
        figures["status"] = timed(bench, "status")
        for route in ROUTES:
            figures[route] = typical(partial(first_answer, bench, route))
        for command in ["status", "request", "pause"]:
            figures[f"{command} of a narrow glob"] = typical(partial(timed, bench, f"{command} {NARROW}"))
        figures["wait of a narrow glob"] = typical(partial(timed, bench, f"wait {NARROW} --timeout 1ms", 1))
        figures["pause of all"] = timed(bench, "pause **")
        return figures


def size() -> None:
    stores: list[Store] = ["SQLite", "PostgreSQL"]
    for store in stores:
        small, large = (commands_at(store, count) for count in SIZES)
        for name in small:
            pairs = zip(["s", "MiB"], small[name], large[name], strict=True)
            growth = "; ".join(
                f"{few:.3f} to {many:.3f} {unit} ({many / few:.1f}x)" for unit, few, many in pairs
            )
            report(f"{store}, 10,000 to 1,000,000: {name}", growth)


def spreading(parent_of: dict[int, int]) -> float:
    """Seconds from a change of resource 0 until all have followed it."""
    with Bench() as bench:
        trimtab = Trimtab(bench)
        trimtab.declare(0, command=["/bin/true"])
        dependants = (
            {"kind": "Resource", "path": path(n), "depends_on": [path(parent_of[n])]} for n in parent_of
        )
        trimtab.write("dependants", dependants)
        trimtab.write("root", [{"kind": "Resource", "path": path(0)}])
        trimtab.make_ready()

        def once() -> list[float]:
            began, goal = time.perf_counter(), worker.count(b"run succeeded") + len(parent_of) + 1
            trimtab.run(f"request {path(0)}")
            until("all have followed", lambda: worker.count(b"run succeeded") >= goal, pause=0.005)
            return [time.perf_counter() - began]

        with trimtab.worker() as worker:
            return medians(once)[0]


def graph() -> None:
    few, many = (spreading(dict.fromkeys(range(1, count + 1), 0)) for count in [500, 5000])
    report("a parent of 500, and of 5,000", f"{few:.2f} and {many:.2f} s ({many / few:.1f}x)")
    few, many = (spreading({number: number - 1 for number in range(1, depth)}) for depth in [25, 100])
    report("a chain of 25, and of 100", f"{few:.2f} and {many:.2f} s ({many / few:.1f}x)")


def jobs() -> None:
    """The control plane has no node, so the Pods stay pending and the runs in flight."""

    def kubectl(line: str) -> str:
        command = [os.environ["TEST_KUBECTL"], "--cache-dir", str(bench.folder / "cache"), *line.split()]
        return subprocess.run(command, env=bench.env, capture_output=True, text=True, check=True).stdout

    with Bench() as bench:
        trimtab = Trimtab(bench)
        bench.env |= {"KUBECONFIG": os.environ["TEST_KUBECONFIG"], "TRIMTAB_JOBS": f"test/{bench.name}"}
        kubectl(f"create namespace {bench.name}")
        trimtab.declare(1000, image="module", version="1")
        trimtab.run("apply source")
        bench.env["TRIMTAB_LISTEN"] = address = f"127.0.0.1:{free_port()}"
        with trimtab.worker() as worker:
            until(
                "each Job has a Pod",
                lambda: kubectl(f"get pods -n {bench.name} -o name").count("\n") == 1000,
                5,
            )
            time.sleep(15)
            unscraped = peak_mib(worker.pid)
            urllib.request.urlopen(f"http://{address}/metrics").read()
            report(
                "1,000 Jobs in flight",
                f"{unscraped:.0f} MiB at the peak; {peak_mib(worker.pid):.0f} if scraped, "
                f"of which {status_mib(worker.pid, 'RssFile'):.0f} are mapped files",
            )
