"""Times `serve`'s answers at 10,000 resources, on SQLite. Its argument is the trimtab binary."""

import json
import statistics
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

from fleet import TOKEN, Fleet

ACCOUNTS, RESOURCES, CALLS = 40, 10_000, 21
ROUTES = ["overview", "resources?limit=100", "resources?limit=100&search=account-7+item-12", "resources"]


def declare(folder: Path) -> None:
    """Every resource but an account's first depends on that one."""
    paths = [f"aws/account-{number % ACCOUNTS}/thing/item-{number}" for number in range(RESOURCES)]
    documents: list[object] = [{"kind": "Module", "type": "aws/thing", "command": ["/bin/true"]}]
    for number, path in enumerate(paths):
        parents = [paths[number % ACCOUNTS]] if number >= ACCOUNTS else []
        documents.append({"kind": "Resource", "path": path, "depends_on": parents})
    (folder / "source").mkdir()
    (folder / "source/fleet.yaml").write_text("\n---\n".join(map(json.dumps, documents)))


def fetch(url: str) -> tuple[float, bytes]:
    """Gives the milliseconds that it took, and the body."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(url, headers={"authorization": f"Bearer {TOKEN}"})
    started = time.perf_counter()
    body = direct.open(request).read()
    return (time.perf_counter() - started) * 1000, body


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        fleet = Fleet(Path(folder), Path(sys.argv[1]))
        declare(fleet.folder)
        fleet.run("apply", "source")
        with fleet.serving() as url:
            took, body = fetch(f"{url}api/v1/overview")
            assert json.loads(body)["total"] == RESOURCES
            print(f"overview, with its reading of the table: {took:.0f} ms")
            for route in ROUTES:
                calls = [fetch(f"{url}api/v1/{route}") for _ in range(CALLS)]
                median = statistics.median(took for took, _ in calls)
                print(f"{route}: {median:.0f} ms, {len(calls[0][1])} bytes")


if __name__ == "__main__":
    main()
