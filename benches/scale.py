"""How time and memory grow with the fleet."""

import json
import os
import statistics
import subprocess
import time
import urllib.request
from functools import partial
from pathlib import Path

from contenders import Store, Trimtab, path
from rig import Bench, free_port, medians, report, until

COMMANDS = {
    "validate": "validate source",
    "first apply": "apply source",
    "apply of no change": "apply source",
    "status": "status",
    "status of a narrow glob": "status bench/account-7/thing/item-9007*",
}


def timed(bench: Bench, line: str) -> tuple[float, float]:
    """Seconds, and peak MiB. A child of this process would count this process's peak as its own."""
    began, command = time.perf_counter(), [os.environ["BENCH_TIME"], "-f", "%M", os.environ["BENCH_TRIMTAB"]]
    ran = subprocess.run(
        command + line.split(),
        cwd=bench.folder,
        env=bench.env,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        check=True,
    )
    return time.perf_counter() - began, int(ran.stderr.split()[-1]) / 1024


def scrape(bench: Bench) -> tuple[float, float]:
    """Seconds for the first `/metrics`, and the server's peak MiB."""
    address = f"127.0.0.1:{free_port()}"
    with bench.process(os.environ["BENCH_TRIMTAB"], "serve", "--listen", address) as server:
        until("it listens", lambda: server.count(b"listening") > 0)
        began = time.perf_counter()
        urllib.request.urlopen(f"http://{address}/metrics").read()
        return time.perf_counter() - began, peak_mib(server.pid)


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def commands_at(store: Store, count: int) -> list[float]:
    with Bench() as bench:
        Trimtab(bench, store).declare(count, command=["/bin/true"])
        return [figure for line in COMMANDS.values() for figure in timed(bench, line)] + list(scrape(bench))


def size() -> None:
    stores: list[Store] = ["SQLite", "PostgreSQL"]
    for store in stores:
        small, large = (medians(partial(commands_at, store, count)) for count in [10_000, 100_000])
        for place, name in enumerate([*COMMANDS, "/metrics"]):
            pairs = zip(["s", "MiB"], small[2 * place :], large[2 * place :], strict=False)
            growth = "; ".join(
                f"{few:.2f} to {many:.2f} {unit} ({many / few:.1f}x)" for unit, few, many in pairs
            )
            report(f"{store}, 10,000 to 100,000: {name}", growth)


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
        with trimtab.worker() as worker:
            until(
                "each Job has a Pod",
                lambda: kubectl(f"get pods -n {bench.name} -o name").count("\n") == 1000,
                5,
            )
            time.sleep(15)
            report("1,000 Jobs in flight", f"{peak_mib(worker.pid):.0f} MiB resident at the peak")


def page() -> None:
    with Bench() as bench:
        trimtab, address = Trimtab(bench, "SQLite"), f"127.0.0.1:{free_port()}"
        trimtab.declare(10_000, command=["/bin/true"])
        trimtab.run("apply source")

        def fetch(route: str) -> float:
            began = time.perf_counter()
            body = urllib.request.urlopen(f"http://{address}/api/v1/{route}").read()
            took = time.perf_counter() - began
            assert json.loads(body)
            return took * 1000

        with bench.process(os.environ["BENCH_TRIMTAB"], "serve", "--listen", address) as server:
            until("it listens", lambda: server.count(b"listening") > 0)
            report("page at 10,000: first overview", f"{fetch('overview'):.0f} ms")
            for route in ["overview", "resources?limit=100", "resources"]:
                report(
                    f"page at 10,000: {route}", f"{statistics.median(fetch(route) for _ in range(21)):.1f} ms"
                )
