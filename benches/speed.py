"""Rates and latency, beside the peers."""

import os
import select
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from urllib.parse import urlsplit

from contenders import ACCOUNTS, Celery, Contender, Floor, ReadyTrimtab, Store, Temporal, Trimtab
from rig import REPEATS, SECONDS, Bench, free_port, medians, rate, report, until

Maker = Callable[[Bench, int, list[str]], Contender]
KEYS = 200


def fill(bench: Bench, contender: Contender, count: int, keys: int) -> None:
    for number in range(count):
        contender.send(number % keys)
    if not isinstance(contender, Temporal):
        until("the broker has them all", lambda: bench.depth() == count)


def backlog(make: Maker, count: int, keys: int, command: list[str]) -> tuple[float, float, float]:
    with Bench() as bench:
        contender = make(bench, keys, command)
        fill(bench, contender, count, keys)
        with contender.worker() as worker:
            return rate([worker.pid, *contender.servers], lambda: contender.done(worker, count), count)


def first_runs(
    store: Store, workers: int = 1, count: int = 12_000, cap: int | None = None
) -> tuple[float, float, float]:
    """trimtab acks when a run starts, so its log says when one has ended."""
    with Bench() as bench:
        trimtab = Trimtab(bench, store)
        trimtab.declare(count, command=["/bin/true"])
        if cap:
            accounts = ({"kind": "Account", "name": f"bench/account-{n}"} for n in range(ACCOUNTS))
            trimtab.write("accounts", ({**one, "max_concurrent_runs": cap} for one in accounts))
        trimtab.run("apply source")
        started = [bench.enter_context(trimtab.worker()) for _ in range(workers)]
        return rate(
            [one.pid for one in started], lambda: sum(one.count(b"run succeeded") for one in started), count
        )


def compare(what: str, entries: dict[str, Callable[[], tuple[float, float, float]]]) -> dict[str, float]:
    """They take turns, so that a change in the machine's mood falls on all."""
    rounds = [{name: measure() for name, measure in entries.items()} for _ in range(REPEATS)]
    rates = {}
    for name in entries:
        rates[name], cpu, memory = (
            statistics.median(each[name][column] for each in rounds) for column in range(3)
        )
        report(f"{what}: {name}", f"{rates[name]:.1f}/s, {cpu:.2f} CPU ms each, {memory:.0f} MiB")
    return rates


def wake_ups() -> None:
    sizes: dict[str, tuple[Maker, int]] = {
        "floor": (Floor, 120_000),
        "trimtab": (ReadyTrimtab, 120_000),
        "Celery": (Celery, 15_000),
    }
    rates = compare("wake-ups", {name: partial(backlog, *size, KEYS, []) for name, size in sizes.items()})
    own = rates["trimtab"]
    report(
        "wake-ups: ratios", f"{own / rates['floor']:.0%} of the floor, {own / rates['Celery']:.1f}x Celery"
    )


def runs() -> None:
    def peer(make: Maker, count: int) -> Callable[[], tuple[float, float, float]]:
        return partial(backlog, make, count, count, ["/bin/true"])

    entries: dict[str, Callable[[], tuple[float, float, float]]] = {
        "floor": peer(Floor, 20_000),
        "trimtab": partial(first_runs, "DynamoDB"),
        "trimtab with caps": partial(first_runs, "DynamoDB", cap=1000),
        "Celery": peer(Celery, 6000),
        "trimtab on SQLite": partial(first_runs, "SQLite"),
        "trimtab on PostgreSQL": partial(first_runs, "PostgreSQL"),
        "four workers on PostgreSQL": partial(first_runs, "PostgreSQL", 4),
        "Temporal": peer(Temporal, 600),
    }
    rates = compare("runs", entries)
    of_celery, of_temporal = (
        rates["trimtab"] / rates["Celery"],
        rates["trimtab on SQLite"] / rates["Temporal"],
    )
    report("runs: ratios", f"{of_celery:.2f}x Celery; on SQLite {of_temporal:.1f}x Temporal")
    report("runs: with caps", f"{rates['trimtab with caps'] / rates['trimtab']:.0%} of the rate without")


def publish_to_start(make: Maker, drift_checks: int = 0, pause: float = 0.02) -> list[float]:
    """The median and the 99th percentile, in milliseconds. The module says when it starts, through a pipe."""
    with Bench() as bench:
        os.mkfifo(bench.folder / "started")
        pipe = os.open(bench.folder / "started", os.O_RDWR)
        bench.callback(os.close, pipe)
        contender = make(bench, KEYS, ["/bin/sh", "-c", 'echo >"$0"', str(bench.folder / "started")])
        while select.select([pipe], [], [], 0)[0]:
            os.read(pipe, KEYS)
        keys = (number % KEYS for number in range(sys.maxsize))

        def one() -> float:
            time.sleep(pause)
            began = time.perf_counter()
            contender.send(next(keys))
            if not select.select([pipe], [], [], 120)[0]:
                raise TimeoutError("no run started")
            os.read(pipe, 1)
            return (time.perf_counter() - began) * 1000

        def percentiles() -> tuple[float, float]:
            times: list[float] = []
            end = time.monotonic() + SECONDS
            while time.monotonic() < end or len(times) < 2:
                times.append(one())
            cuts = statistics.quantiles(times, n=100, method="inclusive")
            return cuts[49], cuts[98]

        if drift_checks and isinstance(contender, Trimtab):
            contender.declare(drift_checks, "drifting", command=["/bin/true"], drift_interval="1s")
            contender.run("apply source")
        with contender.worker() as worker:
            until("each has run once", lambda: worker.count(b"newly declared") >= drift_checks)
            one()
            percentiles()
            return medians(percentiles)


def latency() -> None:
    makers: dict[str, Maker] = {
        "floor": Floor,
        "trimtab": ReadyTrimtab,
        "Celery": Celery,
        "Temporal": Temporal,
    }
    found = {name: publish_to_start(make) for name, make in makers.items()}
    # By then no supervisor is idle.
    found["trimtab, after a rest"] = publish_to_start(ReadyTrimtab, pause=3.2)
    busy = found["trimtab, 10,000 drift checks due"] = publish_to_start(ReadyTrimtab, 10_000)
    for name, (median, worst) in found.items():
        report(f"latency: {name}", f"p50 {median:.1f} ms, p99 {worst:.1f} ms")
    idle = found["trimtab"]
    report(
        "latency: ratios",
        f"p50 {idle[0] / found['floor'][0]:.1f}x the floor; busy p99 {busy[1] / idle[1]:.1f}x idle",
    )


def workers() -> None:
    """Wake-ups, since the two cores would be the limit for runs."""
    with Bench() as bench:
        trimtab, port, count = ReadyTrimtab(bench, KEYS, []), free_port(), 15_000
        store = urlsplit(bench.env["AWS_ENDPOINT_URL_DYNAMODB"]).port
        proxy = bench.enter_context(bench.process(sys.executable, "-m", "slow_link", str(port), str(store)))
        until("the proxy listens", lambda: proxy.count(b"listening") > 0)
        bench.env["AWS_ENDPOINT_URL_DYNAMODB"] = f"http://127.0.0.1:{port}"

        def with_workers(number: int) -> tuple[float, float, float]:
            bench.channel.queue_purge(bench.name)
            fill(bench, trimtab, count, KEYS)
            with Bench() as turn:
                pids = [turn.enter_context(trimtab.worker(concurrency=4)).pid for _ in range(number)]
                return rate(pids, lambda: count - bench.depth(), count)

        rates = compare(
            "10 ms store", {"one worker": partial(with_workers, 1), "four": partial(with_workers, 4)}
        )
        report("10 ms store: ratio", f"{rates['four'] / rates['one worker']:.2f}x")
