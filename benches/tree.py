"""How long a large app-interface tree takes to validate."""

import json
from pathlib import Path
from typing import Any

from rig import Bench, medians, report
from scale import timed

NAMESPACES, CLUSTERS, USERS = 2000, 20, 1000
EXAMPLE = Path(__file__).parent.parent / "examples/app-interface"
INTEGRATIONS = ["openshift-resources", "openshift-vault-secrets", "openshift-rolebindings"]


def ref(name: str) -> dict[str, str]:
    return {"$ref": f"/{name}.json"}


def write_tree(root: Path) -> None:
    """Each namespace has ten objects, of which four are its own files, and a role with two members."""

    def write(name: str, text: str) -> None:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)

    def data(file: str, schema: str, /, **fields: Any) -> None:
        write(f"data/{file}.json", json.dumps({"$schema": f"/{schema}-1.yml", **fields}, indent=1))

    for name in ["resources/shop/settings.yml", "resources/shop/database.yml", "data/settings.yml"]:
        write(name, (EXAMPLE / name).read_text())
    for name in [
        "resources/shared/alerts.yml",
        "resources/shared/dashboard.yml",
        "data/shared/monitoring.yml",
    ]:
        write(name, (EXAMPLE / name).read_text())
    write("trimtab/source.yaml", f"kind: Source\nintegrations: {INTEGRATIONS}")
    data("environment", "app-sre/environment", name="production", parameters={"LOG_LEVEL": "info"})
    for number in range(CLUSTERS):
        token = {"path": f"clusters/{number}", "field": "token"}
        name, url = f"cluster-{number}", "https://127.0.0.1:1"
        data(name, "openshift/cluster", name=name, serverUrl=url, automationToken=token)
    deployment = (EXAMPLE / "resources/shop/deployment.yml").read_text()
    for number in range(NAMESPACES):
        name = f"team-{number}"
        entries: list[dict[str, Any]] = [
            {"provider": "vault-secret", "path": f"{name}/{secret}", "version": 1} for secret in ["a", "b"]
        ]
        for service in range(4):
            write(f"resources/{name}/{service}.yml", deployment.replace("shop", f"service-{service}"))
            entries.append({"provider": "resource", "path": f"/{name}/{service}.yml"})
        variables = {"database": name, "regions": ["eu"], "features": {"wishlist": True}}
        for template in ["settings", "database"]:
            entries.append(
                {"provider": "resource-template", "path": f"/shop/{template}.yml", "variables": variables}
            )
        data(
            f"namespaces/{name}",
            "openshift/namespace",
            name=name,
            cluster=ref(f"cluster-{number % CLUSTERS}"),
            environment=ref("environment"),
            managedRoles=True,
            managedResourceTypes=["ConfigMap", "Secret", "Deployment", "PrometheusRule"],
            sharedResources=[{"$ref": "/shared/monitoring.yml"}],
            openshiftResources=entries,
        )
        data(
            f"roles/{name}", "access/role", access=[{"namespace": ref(f"namespaces/{name}"), "role": "view"}]
        )
    for number in range(USERS):
        roles = [ref(f"roles/team-{(2 * number + step) % NAMESPACES}") for step in range(4)]
        data(f"users/{number}", "access/user", github_username=f"user-{number}", roles=roles)


def tree() -> None:
    with Bench() as bench:
        write_tree(bench.folder / "tree")
        seconds, memory = medians(lambda: timed(bench, "validate tree"))
        report(
            "validate 2,000 namespaces, 20,000 objects, 4,000 bindings", f"{seconds:.2f} s, {memory:.0f} MiB"
        )
