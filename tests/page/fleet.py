"""A small fleet with something in most phases, and `trimtab serve` before it."""

import json
import os
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

TOKEN = "open-sesame"
MARKUP = "<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>"
PASSWORD = "hunter2-orders"
ACCOUNTS = {"prod-eu": 9, "prod-us": 12, "stage": 6, "tools": 90}
NETWORK = "aws/prod-eu/vpc/main"
DATABASE = "aws/prod-eu/rds/orders"
RELEASE = "local/dev/release/api"
NOISY = "aws/tools/bucket/data-1"
# More of each Terraform Module, such as the backend that a shared store needs.
MODULE_SETTINGS: dict[str, Any] = json.loads(os.environ["TEST_PAGE_MODULE"])

MODULE = """#!/bin/sh
echo "$ACTION $TRIMTAB_PATH"
cat "$CONTROL/say-${TRIMTAB_PATH##*/}" 2>/dev/null
while [ -e "$CONTROL/hold-${TRIMTAB_PATH##*/}" ]; do sleep 0.1; done
case $TRIMTAB_PATH in
  aws/prod-*/rds/*) [ ! -e "$CONTROL/quota" ] || { echo "StorageQuotaExceeded: 100000 GiB"; exit 1; } ;;
  aws/stage/service/*) [ ! -e "$CONTROL/quota" ] || { echo "503 from the registry"; exit 1; } ;;
esac
cp "$CONTROL/output.json" "$WORK"
"""


class Fleet:
    def __init__(self, folder: Path, binary: Path) -> None:
        self.folder = folder
        self.binary = str(binary.resolve())
        self.env = {
            "PATH": os.environ["PATH"],
            "AWS_EC2_METADATA_DISABLED": "true",
            "TRIMTAB_API_TOKEN": TOKEN,
            **json.loads(os.environ.get("TEST_PAGE_SETTINGS", "{}")),
        }
        self.listen = "127.0.0.1:0"
        self.pids: dict[str, int] = {}

    def run(self, *arguments: str) -> Any:
        command = [self.binary, *arguments, "-o", "json"]
        ran = subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, timeout=120, check=False
        )
        assert ran.stdout or ran.returncode == 0, ran.stderr
        return json.loads(ran.stdout or "null")

    def phase(self, path: str) -> str:
        return str(self.run("status", path)[0]["phase"])

    def declare(self) -> None:
        (self.folder / "source").mkdir()
        module = self.folder / "module.sh"
        module.write_text(MODULE)
        module.chmod(0o755)
        outputs = {"host": {"value": "db.example.com"}, "password": {"value": PASSWORD, "sensitive": True}}
        (self.folder / "output.json").write_text(json.dumps(outputs))
        (self.folder / "say-data-1").write_text(MARKUP + "\n")
        (self.folder / "quota").touch()

        documents: list[dict[str, Any]] = []
        for kind in ["vpc", "rds", "bucket", "service"]:
            retry = {"initial": "1h", "max": "1h"} if kind == "service" else {"attempts": 1}
            settings = {"command": [str(module)], "env": {"CONTROL": str(self.folder)}, "retry": retry}
            documents.append({"kind": "Module", "type": f"aws/{kind}", **settings})
        for account, buckets in ACCOUNTS.items():
            parents = {
                "vpc/main": [],
                "rds/orders": ["vpc/main"],
                "rds/billing": ["vpc/main"],
                "service/checkout": ["rds/orders", "rds/billing", "bucket/data-0"],
                **{f"bucket/data-{number}": [] for number in range(buckets)},
            }
            for name, needs in parents.items():
                depends_on = [f"aws/{account}/{parent}" for parent in needs]
                documents.append(
                    {"kind": "Resource", "path": f"aws/{account}/{name}", "depends_on": depends_on}
                )
        (self.folder / "source/fleet.yaml").write_text("\n---\n".join(map(json.dumps, documents)))

    def hold_a_plan(self) -> None:
        self.env["PATH"] = f"{os.environ['TEST_TOFU_DIR']}:{self.env['PATH']}"
        shutil.copytree(Path(__file__).parents[2] / "examples/terraform", self.folder / "terraform")
        resources = self.folder / "terraform/resources.yaml"
        settings = "".join(f"{name}: {json.dumps(value)}\n" for name, value in MODULE_SETTINGS.items())
        resources.write_text(resources.read_text().replace("terraform: ", f"{settings}terraform: "))
        self.run("up", "terraform")
        resources.write_text(resources.read_text().replace("north", "south", 1))
        self.run("up", "terraform")

    @contextmanager
    def process(self, *arguments: str) -> Iterator[Path]:
        """Gives the file that it logs to."""
        log = self.folder / f"{arguments[0]}.log"
        with log.open("w") as file:
            child = subprocess.Popen([self.binary, *arguments], cwd=self.folder, env=self.env, stderr=file)
        self.pids[arguments[0]] = child.pid
        try:
            yield log
        finally:
            child.kill()
            child.wait()

    @contextmanager
    def serving(self) -> Iterator[str]:
        with self.process("serve", "--listen", self.listen) as log:
            eventually("it listens", lambda: "address=" in log.read_text())
            yield f"http://{log.read_text().split('address=')[1].split()[0]}/"


def eventually(what: str, holds: Callable[[], bool]) -> None:
    """The bound only turns a hang into a failure."""
    deadline = time.monotonic() + 120
    while not holds():
        assert time.monotonic() < deadline, f"never happened: {what}"
        time.sleep(0.1)
