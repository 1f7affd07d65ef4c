//! Objects of any kind are awaited, and drift in a keyed list is mended.

use serde_json::{Value, json};

use super::{PATH, again, declare, setup, workload};
use crate::support::eventually;

#[test]
fn a_custom_object_is_awaited_from_before_its_first_status_until_it_is_ready() {
    let (sandbox, cluster) = setup();
    let (namespace, group) = (
        &cluster.namespace,
        format!("{}.example.test", cluster.namespace),
    );
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("databases.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"plural": "databases", "kind": "Database"}, "versions": [version]},
    });
    let database = json!({"apiVersion": format!("{group}/v1"), "kind": "Database", "metadata": {"name": "main"}});
    declare(
        &sandbox,
        namespace,
        "kinds: [CustomResourceDefinition, Database]",
        &[definition, database],
    );
    sandbox.ok("apply source");
    let _worker = sandbox.worker();
    let reason = || {
        sandbox.json(&format!("status {PATH}"))[0]["reason"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let report = |ready: &str| {
        let status = json!({"status": {"conditions": [{"type": "Ready", "status": ready, "message": "it is starting"}]}});
        cluster.kubectl(
            &sandbox,
            &format!(
                "patch databases.{group} main --subresource status --type merge -p {}",
                status.to_string().replace(' ', "-")
            ),
        );
    };
    eventually("the wait", || reason().contains("waiting for Database"));
    report("False");
    eventually("its own words", || {
        reason().ends_with("to roll out: it-is-starting")
    });
    report("True");
    sandbox.wait(0);
}

#[test]
fn an_edited_key_is_put_back_and_an_added_item_stays() {
    let (sandbox, cluster) = setup();
    let service = |name: &str, port: Value| json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"clusterIP": "None", "ports": [port]}});
    let container =
        json!({"ports": [{"containerPort": 80}], "env": [{"name": "OWN", "value": "1"}]});
    let objects = [
        service("plain", json!({"port": 80})),
        service("named", json!({"name": "web", "port": 80})),
        workload("Deployment", "a", container),
    ];
    declare(&sandbox, &cluster.namespace, "", &objects);
    sandbox.up(0);
    cluster.patch("services/plain", json!({"spec": {"ports": [{"port": 81}]}}));
    cluster.patch(
        "services/named",
        json!({"spec": {"ports": [{"name": "web", "port": 81}, {"name": "more", "port": 90}]}}),
    );
    let mut containers =
        cluster.get("deployments/app")["spec"]["template"]["spec"]["containers"].take();
    containers[0]["ports"][0]["containerPort"] = json!(81);
    containers[0]["env"]
        .as_array_mut()
        .unwrap()
        .push(json!({"name": "ADDED", "value": "2"}));
    cluster.patch(
        "deployments/app",
        json!({"spec": {"template": {"spec": {"containers": containers}}}}),
    );

    again(&sandbox);
    let numbers = |list: &Value, key: &str| {
        let mut numbers = Vec::from_iter(
            list.as_array()
                .unwrap()
                .iter()
                .map(|item| item[key].as_u64().unwrap()),
        );
        numbers.sort();
        numbers
    };
    let ports = ["plain", "named"].map(|name| {
        numbers(
            &cluster.get(&format!("services/{name}"))["spec"]["ports"],
            "port",
        )
    });
    assert_eq!(ports, [vec![80], vec![80, 90]]);
    let container = &cluster.get("deployments/app")["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        (
            numbers(&container["ports"], "containerPort"),
            &container["env"][1]["name"]
        ),
        (vec![80], &json!("ADDED"))
    );
}
