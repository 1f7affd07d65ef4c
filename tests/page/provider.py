"""A real Gitea as the OpenID Connect provider. Its organisations are the groups."""

import base64
import json
import os
import socket
import subprocess
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fleet import eventually

PASSWORD = "hunter2-gitea"
GROUP_OF = {"watcher": "viewers", "reviewer": "approvers", "stranger": "visitors"}
SETTINGS = """I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2_v1
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Error
"""


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


class Provider:
    def __init__(self) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/"

    def call(self, user: str, route: str, body: object = None) -> Any:
        credentials = base64.b64encode(f"{user}:{PASSWORD}".encode()).decode()
        headers = {"Authorization": f"Basic {credentials}", "Content-Type": "application/json"}
        request = urllib.request.Request(
            self.url + route, json.dumps(body).encode() if body else None, headers
        )
        with urllib.request.urlopen(request, timeout=60) as reply:
            return json.load(reply)

    def listens(self) -> bool:
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", self.port)) == 0

    @contextmanager
    def running(self, home: Path) -> Iterator[None]:
        (home / "custom/conf").mkdir(parents=True)
        (home / "custom/conf/app.ini").write_text(SETTINGS.format(port=self.port))
        gitea = os.environ["TEST_GITEA"]
        env = {"PATH": os.environ["PATH"], "HOME": str(home), "GITEA_WORK_DIR": str(home), "USER": "gitea"}
        create = "admin user create --must-change-password=false --username {0} --email {0}@example.test --password {1}"
        for line in ["migrate", *(create.format(user, PASSWORD) for user in GROUP_OF)]:
            subprocess.run([gitea, *line.split()], env=env, check=True, capture_output=True)
        with subprocess.Popen([gitea, "web"], env=env) as child:
            try:
                eventually("Gitea listens", self.listens)
                for user, group in GROUP_OF.items():
                    self.call(user, "api/v1/orgs", {"username": group})
                yield
            finally:
                child.kill()
