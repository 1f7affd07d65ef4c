"""Counts the calls to DynamoDB through a proxy, and prices them."""

import json
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

from contenders import PERSISTENT, Trimtab, path
from rig import Bench, report, until

RESOURCES, DAYS, WORKERS, CHANGES_A_DAY = 10_000, 30, 2, 20
# On demand in us-east-1, in dollars a million.
READ_UNIT, WRITE_UNIT, SQS_REQUEST = 0.125, 0.625, 0.40
Tally = Counter[str]


def size(value: Any) -> int:
    """Of an item, near enough: its names and values."""
    if isinstance(value, dict):
        return sum(size(inner) + (len(name) if len(name) > 1 else 0) for name, inner in value.items())
    return sum(map(size, value)) if isinstance(value, list) else len(str(value))


def count(tally: Tally, operation: str, request: Any, reply: Any) -> None:
    """Units are counted in halves, which is what a read of the index costs."""
    if operation in ("PutItem", "TransactWriteItems"):
        writes = [next(iter(write.values())) for write in request.get("TransactItems", [{"": request}])]
        factor = 2 if operation == "PutItem" else 4
        tally["write calls"] += 1
        for item in (write.get("Item", {}) for write in writes):
            # A record's timer moves in the index, which is a delete and a put.
            tally["half write units"] += factor * max(1, math.ceil(size(item) / 1024)) + 4 * (
                "trimtab_record" in item
            )
        return
    batch = [item for items in reply.get("Responses", {}).values() for item in items]
    pieces = batch or [reply.get("Item") or reply.get("Items", [])]
    kind = (
        "index queries" if "IndexName" in request else "scan pages" if operation == "Scan" else "item reads"
    )
    tally[kind] += len(pieces)
    units = sum(max(1, math.ceil(size(piece) / 4096)) for piece in pieces)
    tally["half read units"] += units * (1 if "IndexName" in request else 2)


def counting_proxy(bench: Bench, tally: Tally) -> str:
    upstream, lock = urlsplit(bench.env["AWS_ENDPOINT_URL_DYNAMODB"]).netloc, threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request, server = self.rfile.read(int(self.headers["content-length"])), HTTPConnection(upstream)
            server.request("POST", "/", request, dict(self.headers))
            reply = server.getresponse()
            body = reply.read()
            with lock:
                if b'"IndexName"' not in request:
                    tally.update({"calls": 1, "bytes": len(request) + len(body)})
                count(
                    tally, self.headers["x-amz-target"].split(".")[1], json.loads(request), json.loads(body)
                )
            self.send_response_only(reply.status)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    proxy = bench.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
    threading.Thread(target=proxy.serve_forever).start()
    bench.callback(proxy.shutdown)
    return f"http://127.0.0.1:{proxy.server_port}"


def dollars(tally: Tally) -> float:
    return (tally["half read units"] * READ_UNIT + tally["half write units"] * WRITE_UNIT) / 2e6


def calls() -> None:
    with Bench() as bench:
        trimtab, tally = Trimtab(bench), Tally()
        trimtab.declare(RESOURCES - 2, command=["/bin/true"])
        trimtab.declare(1, "slow", command=["/bin/sh", "-c", "[ ! -e slow ] || sleep 60"])
        trimtab.declare(1, "single", command=["/bin/echo", "one"])
        trimtab.make_ready()
        bench.env["AWS_ENDPOINT_URL_DYNAMODB"] = counting_proxy(bench, tally)
        bench.env["TRIMTAB_SWEEP_INTERVAL"] = "5s"
        worker = bench.enter_context(trimtab.worker())

        def during(what: str, work: Callable[[], object], with_sweeps: bool = False) -> Tally:
            tally.clear()
            work()
            time.sleep(1)
            spent = tally.copy()
            if not with_sweeps:
                spent["half read units"] -= spent.pop("index queries", 0)
            shown = ", ".join(
                f"{times} {kind}" for kind, times in sorted(spent.items()) if "half" not in kind
            )
            report(f"calls: {what}", f"{shown}; ${dollars(spent) * 1e6:.2f} a million")
            return spent

        def declare(command: list[str], drift_interval: str = "24h") -> None:
            trimtab.declare(1, "single", command=command, drift_interval=drift_interval)
            trimtab.run("apply source")

        def await_run(number: int) -> None:
            until("it has run", lambda: worker.count(b"run succeeded") == number)

        def change() -> None:
            declare(["/bin/echo", "two"])
            await_run(1)

        def slow_run() -> None:
            request = json.dumps({"state_path": path(0, "slow"), "request": True})
            bench.channel.basic_publish("", bench.name, request, PERSISTENT)
            await_run(3)

        time.sleep(2)
        wake_up = json.dumps({"state_path": path(0)})
        during("a needless wake-up", lambda: bench.channel.basic_publish("", bench.name, wake_up, PERSISTENT))
        unchanged = during("an apply of no change", lambda: trimtab.run("apply source"))
        during("status of a narrow glob", lambda: trimtab.run("status bench/account-0/single/*"))
        applied = during("one change, up to ready", change)
        declare(["/bin/echo", "two"], "20s")
        time.sleep(1)
        checked = during("one drift check", lambda: await_run(2))
        declare(["/bin/echo", "two"])
        (bench.folder / "source/slow").touch()
        time.sleep(1)
        slow = during("a requested run of a minute", slow_run)
        during("a reading of the table", lambda: trimtab.run("status"))
        tidied = during("a pass of tidying, by init", lambda: trimtab.run("init"))
        idle = during("an idle worker's minute", lambda: time.sleep(59), with_sweeps=True)

    minutes, checks, changes = WORKERS * DAYS * 24 * 60, RESOURCES * DAYS, CHANGES_A_DAY * DAYS
    # Each lane's long poll lasts 20 seconds, and a message is sent, received and deleted.
    sqs = (minutes * 6 + 3 * (checks + changes)) * SQS_REQUEST / 1e6
    parts = {
        "daily drift checks": dollars(checked) * checks,
        f"{CHANGES_A_DAY} changes a day": dollars(applied) * changes,
        "an apply every ten minutes": dollars(unchanged) * DAYS * 24 * 6,
        f"{WORKERS} idle workers": dollars(idle) * minutes,
        "tidying": dollars(tidied) * DAYS * 2,
        "SQS": sqs,
    }
    report("calls: a month", ", ".join(f"{what} ${cost:.2f}" for what, cost in parts.items()))
    report("calls: a month's checks, if each takes a minute", f"${dollars(slow) * checks:.2f}")
