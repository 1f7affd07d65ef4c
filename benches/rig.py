"""Processes, queues and the ways of measuring them."""

import os
import socket
import statistics
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import boto3
import pika

REPEATS, SECONDS = 3, 5.0


def until(what: str, holds: Callable[[], bool], pause: float = 0.05) -> None:
    deadline = time.monotonic() + 600
    while not holds():
        if time.monotonic() > deadline:
            raise TimeoutError(what)
        time.sleep(pause)


def lasting(measure: Callable[[], Sequence[float]]) -> list[float]:
    """One run: the means of as many measurements as it takes to fill its time."""
    end, found = time.monotonic() + SECONDS, [measure()]
    while time.monotonic() < end:
        found.append(measure())
    return [statistics.fmean(column) for column in zip(*found, strict=True)]


def medians(measure: Callable[[], Sequence[float]]) -> list[float]:
    runs = (lasting(measure) for _ in range(REPEATS))
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def report(what: str, figures: str) -> None:
    print(f"{what:<48} {figures}", flush=True)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def tree(pid: int) -> Iterator[int]:
    yield pid
    for file in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in file.read_text().split():
                yield from tree(int(child))


def over_trees(pids: Iterable[int], file: str, read: Callable[[str], float]) -> float:
    total = 0.0
    for pid in (member for root in pids for member in tree(root)):
        with suppress(OSError, IndexError):
            total += read(Path(f"/proc/{pid}/{file}").read_text())
    return total


def cpu_seconds(pids: Iterable[int]) -> float:
    """With all descendants, living or reaped."""
    ticks = over_trees(pids, "stat", lambda stat: sum(map(int, stat.rsplit(")")[-1].split()[11:15])))
    return ticks / os.sysconf("SC_CLK_TCK")


def memory_mib(pids: Iterable[int]) -> float:
    """Pages that processes share count once."""
    return over_trees(pids, "smaps_rollup", lambda text: int(text.split("\nPss:")[1].split()[0])) / 1024


@contextmanager
def channel() -> Iterator[Any]:
    with pika.BlockingConnection(pika.URLParameters(os.environ["TEST_AMQP_URL"] + "?heartbeat=0")) as link:
        yield link.channel()


@dataclass
class Process:
    pid: int
    log: Path
    read: int = 0
    found: int = 0

    def count(self, text: bytes) -> int:
        """Of the lines that hold `text`. It must be the same text at each call."""
        with self.log.open("rb") as file:
            file.seek(self.read)
            whole_lines = file.read().rpartition(b"\n")[0]
        self.read, self.found = self.read + len(whole_lines), self.found + whole_lines.count(text)
        return self.found


class Bench(ExitStack):
    """A folder, and a name for tables and queues. All that was made under them goes at the end."""

    def __enter__(self) -> Self:
        self.name = f"bench-{uuid.uuid4().hex[:12]}"
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self.env = {**os.environ, "BENCH_NAME": self.name, "PYTHONPATH": str(Path(__file__).parent)}
        self.env["PYTHONDONTWRITEBYTECODE"] = "1"
        self.channel = self.enter_context(channel())
        self.dynamodb = boto3.client("dynamodb")
        self.callback(self.clear)
        return self

    def clear(self) -> None:
        for suffix in ["", "-background", "-dlq"]:
            self.channel.queue_delete(self.name + suffix)
        for table in self.dynamodb.list_tables()["TableNames"]:
            if table.startswith(self.name):
                self.dynamodb.delete_table(TableName=table)

    def depth(self) -> int:
        return int(self.channel.queue_declare(self.name, passive=True).method.message_count)

    @contextmanager
    def process(self, *command: str) -> Iterator[Process]:
        log = self.folder / f"{uuid.uuid4().hex}.log"
        with log.open("w") as file:
            child = subprocess.Popen(command, cwd=self.folder, env=self.env, stdout=file, stderr=file)
        try:
            yield Process(child.pid, log)
            if child.poll() is not None:
                raise RuntimeError(f"{command[0]} ended early")
        except Exception as error:
            error.add_note(log.read_text()[-2000:])
            raise
        finally:
            child.terminate()
            child.wait()


def rate(pids: Sequence[int], done: Callable[[], int], total: int) -> tuple[float, float, float]:
    """Work a second, CPU milliseconds for each piece, and MiB, once a backlog of `total` is being worked off."""
    until("the work begins", lambda: done() > 0)
    time.sleep(1)
    began, first, cpu = time.monotonic(), done(), cpu_seconds(pids)
    time.sleep(SECONDS)
    took, last, cpu = time.monotonic() - began, done(), cpu_seconds(pids) - cpu
    if last >= total:
        raise RuntimeError("the backlog ran out; make it larger")
    return (last - first) / took, cpu * 1000 / (last - first), memory_mib(pids)
