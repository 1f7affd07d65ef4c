"""The contenders, behind one interface: start a worker, send work, and say how much is done."""

import asyncio
import json
import os
import subprocess
import sys
import uuid
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from typing import Any, Literal, Protocol

import pika
from rig import Bench, Process, free_port, until
from temporalio.client import Client

Store = Literal["DynamoDB", "PostgreSQL", "SQLite"]

PERSISTENT = pika.BasicProperties(delivery_mode=2)
CONCURRENCY, ACCOUNTS = 32, 40
CELERY_PROCESSES = os.environ.get("BENCH_CELERY_PROCESSES", str(2 * (os.cpu_count() or 1)))


def path(number: int, kind: str = "thing") -> str:
    return f"bench/account-{number % ACCOUNTS}/{kind}/item-{number}"


class Contender(Protocol):
    """It is made with `keys` resources. With no `command`, a message needs one read and nothing more."""

    # Besides the worker, and the servers that all share.
    servers: Sequence[int]

    def worker(self) -> AbstractContextManager[Process]: ...
    def send(self, key: int) -> None: ...
    def done(self, worker: Process, sent: int) -> int: ...


class Floor:
    servers: Sequence[int] = ()

    def __init__(self, bench: Bench, keys: int, command: list[str]) -> None:
        self.bench, self.command = bench, command
        bench.env["BENCH_COMMAND"] = json.dumps(command)
        bench.channel.queue_declare(bench.name, durable=True, arguments={"x-queue-type": "quorum"})
        bench.dynamodb.create_table(
            TableName=bench.name,
            BillingMode="PAY_PER_REQUEST",
            KeySchema=[{"AttributeName": "key", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "key", "AttributeType": "S"}],
        )
        puts = [
            {"PutRequest": {"Item": {"key": {"S": path(key)}, "version": {"N": "0"}}}} for key in range(keys)
        ]
        for first in range(0, keys, 25):
            bench.dynamodb.batch_write_item(RequestItems={bench.name: puts[first : first + 25]})

    def worker(self) -> AbstractContextManager[Process]:
        address = (os.environ["TEST_AMQP_URL"], self.bench.name)
        return self.bench.process(os.environ["BENCH_FLOOR"], *address, str(2 * CONCURRENCY), *self.command)

    def send(self, key: int) -> None:
        self.bench.channel.basic_publish("", self.bench.name, path(key), PERSISTENT)

    def done(self, worker: Process, sent: int) -> int:
        return sent - self.bench.depth()


class Celery(Floor):
    def worker(self) -> AbstractContextManager[Process]:
        self.bench.env["C_FORCE_ROOT"] = "1"
        quiet = [f"--without-{chatter}" for chatter in ["gossip", "mingle", "heartbeat"]]
        command = f"-m celery -A celery_worker worker --pool prefork --concurrency {CELERY_PROCESSES}"
        return self.bench.process(sys.executable, *command.split(), *quiet)

    def send(self, key: int) -> None:
        """As Celery's own client would, without its cost."""
        headers = {"task": "handle", "id": str(uuid.uuid4()), "lang": "py"}
        properties = pika.BasicProperties("application/json", "utf-8", headers, delivery_mode=2)
        self.bench.channel.basic_publish("", self.bench.name, json.dumps([[path(key)], {}, {}]), properties)


class Temporal(Floor):
    def __init__(self, bench: Bench, keys: int, command: list[str]) -> None:
        super().__init__(bench, keys, command)
        port = free_port()
        flags = f"server start-dev --headless --ip 127.0.0.1 --port {port} --db-filename temporal.db"
        self.servers = [bench.enter_context(bench.process(os.environ["BENCH_TEMPORAL"], *flags.split())).pid]
        bench.env["BENCH_ADDRESS"] = f"127.0.0.1:{port}"

        self.loop = bench.enter_context(asyncio.Runner())

        def connects() -> bool:
            with suppress(RuntimeError):
                self.client = self.loop.run(Client.connect(bench.env["BENCH_ADDRESS"]))
                return True
            return False

        until("Temporal answers", connects, 0.5)

    def worker(self) -> AbstractContextManager[Process]:
        return self.bench.process(sys.executable, "-m", "temporal_worker")

    def send(self, key: int) -> None:
        self.loop.run(
            self.client.start_workflow("Reconcile", path(key), id=path(key), task_queue=self.bench.name)
        )

    def done(self, worker: Process, sent: int) -> int:
        return worker.count(b"done")


class Trimtab:
    """The real binary, on DynamoDB with RabbitMQ, or with one store as its queue too."""

    def __init__(self, bench: Bench, store: Store = "DynamoDB") -> None:
        self.bench = bench
        (bench.folder / "source").mkdir()
        if store == "PostgreSQL":
            url = f"{os.environ['TEST_POSTGRES_URL']}?schema={bench.name}"
            bench.env |= {"TRIMTAB_STORE": url, "TRIMTAB_QUEUE": url, "TRIMTAB_ALLOW_COMMANDS": "true"}
            self.run("init")
            psql = [f"{os.environ['TEST_POSTGRES_DIR']}/psql", "-Xqc", f'DROP SCHEMA "{bench.name}" CASCADE']
            bench.callback(
                subprocess.run, [*psql, os.environ["TEST_POSTGRES_URL"]], check=True, capture_output=True
            )
        elif store == "DynamoDB":
            bench.env["TRIMTAB_STORE"] = f"dynamodb://{bench.name}"
            bench.env["TRIMTAB_QUEUE"] = f"{os.environ['TEST_AMQP_URL']}?queue={bench.name}"
            bench.env["TRIMTAB_ALLOW_COMMANDS"] = "true"
            self.run("init")

    def run(self, line: str) -> Any:
        command = [os.environ["BENCH_TRIMTAB"], *line.split(), "-o", "json"]
        ran = subprocess.run(
            command, cwd=self.bench.folder, env=self.bench.env, capture_output=True, check=False
        )
        if ran.returncode:
            raise RuntimeError(f"trimtab {line}: {ran.stderr[-2000:].decode()}")
        return json.loads(ran.stdout)

    def write(self, file: str, documents: Iterable[object]) -> None:
        (self.bench.folder / f"source/{file}.yaml").write_text("\n---\n".join(map(json.dumps, documents)))

    def declare(self, count: int, kind: str = "thing", **module: object) -> None:
        self.write(f"{kind}-module", [{"kind": "Module", "type": f"bench/{kind}", **module}])
        spec = {"engine": "postgres", "size": 100, "tags": {"team": "platform", "stage": "prod"}}
        for first in range(0, count, 1000):
            numbers = range(first, min(first + 1000, count))
            self.write(
                f"{kind}-{first}",
                ({"kind": "Resource", "path": path(n, kind), "spec": spec} for n in numbers),
            )

    def worker(self, concurrency: int = CONCURRENCY) -> AbstractContextManager[Process]:
        return self.bench.process(os.environ["BENCH_TRIMTAB"], "worker", "--concurrency", str(concurrency))

    def make_ready(self) -> None:
        count = len(self.run("apply source"))
        with self.worker() as worker:
            until("all has run", lambda: worker.count(b"run succeeded") >= count)
            self.run("wait --timeout 10m")


class ReadyTrimtab(Trimtab):
    """Its resources are ready. With a command, each message asks for a run."""

    servers: Sequence[int] = ()

    def __init__(self, bench: Bench, keys: int, command: list[str]) -> None:
        super().__init__(bench)
        self.is_request = bool(command)
        self.declare(keys, command=command or ["/bin/true"])
        self.make_ready()

    def send(self, key: int) -> None:
        body = json.dumps({"state_path": path(key), "request": self.is_request})
        self.bench.channel.basic_publish("", self.bench.name, body, PERSISTENT)

    def done(self, worker: Process, sent: int) -> int:
        return sent - self.bench.depth()
