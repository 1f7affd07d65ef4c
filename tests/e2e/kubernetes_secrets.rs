//! The built-in type `kubernetes/*/secret/*`.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use rustix::process::Signal;
use serde_json::json;

use crate::support::cluster::Cluster;
use crate::support::cluster_proxy::ClusterProxy;
use crate::support::{Sandbox, Setup, eventually, path, resource, server_variable};

const SECRET: &str = "kubernetes/test/secret/orders";

pub(crate) fn declare(sandbox: &Sandbox, cluster: &Cluster, connection: &str, spec: &str) {
    let text = format!(
        "kind: Account\nname: kubernetes/test\nconnection: {connection}\n---\n\
         kind: Module\ntype: kubernetes/secret\nretry: {{initial: 50ms, attempts: 2}}\n---\n\
         kind: Resource\npath: {SECRET}\nspec: {{namespace: {}, name: orders, {spec}}}\n",
        cluster.namespace
    );
    sandbox.write("source/secret.yaml", &text);
}

pub(crate) fn database(sandbox: &Sandbox, password: &str) {
    let outputs =
        json!({"port": {"value": 5432}, "password": {"value": password, "sensitive": true}});
    sandbox.script("db", &format!("echo '{outputs}' >\"$WORK/output.json\""));
    sandbox.declare(&[resource("db", "")]);
}

#[test]
fn outputs_are_delivered_and_only_a_changed_value_restarts_only_the_consumers() {
    let mut sandbox = Sandbox::local();
    let cluster = Cluster::new(&mut sandbox);
    let ca = std::fs::read_to_string(server_variable("TEST_CA_FILE")).unwrap();
    sandbox.write(
        ".trimtab/secrets.json",
        &json!({"cluster": {"token": server_variable("TEST_KUBERNETES_TOKEN")}}).to_string(),
    );
    let connection = json!({"server": server_variable("TEST_KUBERNETES_URL"), "token": {"$secret": "cluster", "field": "token"}, "ca": ca});
    let spec = format!(
        "from: {0}, restart_consumers: true, data: {{db.port: {{$output: {0}, key: port}}}}",
        path("db")
    );
    declare(&sandbox, &cluster, &connection.to_string(), &spec);
    cluster.deploy(
        "mounts",
        json!({"volumes": [{"name": "v", "projected": {"sources": [{"secret": {"name": "orders"}}]}}]}),
        json!({}),
    );
    cluster.deploy(
        "reads",
        json!({}),
        json!({"env": [{"name": "P", "valueFrom": {"secretKeyRef": {"name": "orders", "key": "port"}}}]}),
    );
    cluster.deploy(
        "other",
        json!({}),
        json!({"envFrom": [{"secretRef": {"name": "other"}}]}),
    );

    for (password, restarts) in [("hunter2-one", 0), ("hunter2-one", 0), ("hunter2-two", 1)] {
        database(&sandbox, password);
        sandbox.run(&format!("request {}", path("db")));
        sandbox.up(0);
        assert_eq!(
            cluster.secret("orders"),
            json!({"port": "5432", "db.port": "5432", "password": password})
        );
        assert_eq!(
            ["mounts", "reads", "other"].map(|name| cluster.restarts(name)),
            [restarts, restarts, 0]
        );
        cluster.patch(
            "secrets/orders",
            json!({"metadata": {"labels": {"added": "by-another"}}}),
        );
    }
    sandbox
        .ok(&format!("logs {SECRET}"))
        .says("changed, in password")
        .says("restarted Deployment reads");

    cluster.delete("secrets/orders");
    sandbox.ok(&format!("request {SECRET}"));
    sandbox.up(0);
    assert_eq!(
        (&cluster.secret("orders")["port"], sandbox.runs().len()),
        (&json!("5432"), 3)
    );
}

#[test]
fn an_outage_reruns_no_module_and_loses_no_restart() {
    let mut sandbox = Sandbox::local();
    let cluster = Cluster::new(&mut sandbox);
    let is_up = Arc::new(AtomicBool::new(false));
    let shared = is_up.clone();
    ClusterProxy::start(move |(call, _)| shared.load(SeqCst) || !call.contains("deployments"))
        .add_context(&mut sandbox, "flaky");
    cluster.create("secrets", json!({"metadata": {"name": "orders", "labels": {"added": "by-another"}}, "stringData": {"old": "x"}}));
    cluster.deploy(
        "api",
        json!({"volumes": [{"name": "v", "secret": {"secretName": "orders"}}]}),
        json!({}),
    );
    database(&sandbox, "hunter2");
    declare(
        &sandbox,
        &cluster,
        "{context: flaky}",
        &format!("from: {}, restart_consumers: true", path("db")),
    );
    sandbox.up(1).says("cannot list Deployments");
    assert_eq!(
        (cluster.secret("orders"), cluster.restarts("api")),
        (json!({"port": "5432", "password": "hunter2"}), 0)
    );

    is_up.store(true, SeqCst);
    sandbox.ok("dlq redrive --all");
    sandbox.up(0);
    assert_eq!((cluster.restarts("api"), sandbox.runs().len()), (1, 1));
    assert_eq!(
        cluster.get("secrets/orders")["metadata"]["labels"]["added"],
        "by-another"
    );
}

#[test]
fn a_dry_run_writes_nothing_and_delete_removes_only_its_own_secret() {
    let mut sandbox = Sandbox::local();
    let cluster = Cluster::new(&mut sandbox);
    for (owner, is_kept) in [(SECRET, false), ("kubernetes/test/secret/other", true)] {
        declare(&sandbox, &cluster, "{context: test}", "data: {a: b}");
        sandbox.ok("plan source --run").says("orders: new, with a");
        assert!(cluster.secret("orders").is_null());
        sandbox.up(0);
        cluster.patch(
            "secrets/orders",
            json!({"metadata": {"annotations": {"trimtab/path": owner}}}),
        );
        sandbox.edit("source/secret.yaml", "spec:", "delete: true\nspec:");
        sandbox.up(0);
        assert_eq!(!cluster.secret("orders").is_null(), is_kept);
    }
}

#[test]
fn a_worker_that_was_frozen_past_its_lease_has_its_late_write_mended() {
    let mut sandbox = Sandbox::new(Setup::RabbitMq);
    let cluster = Cluster::new(&mut sandbox);
    let (caught, thawed) = (Arc::new(OnceLock::new()), Arc::new(OnceLock::new()));
    let shared = (caught.clone(), thawed.clone());
    let proxy = ClusterProxy::start(move |(call, _)| {
        if call.contains("/secrets") && shared.0.set(()).is_ok() {
            shared.1.wait();
        }
        true
    });
    proxy.add_context(&mut sandbox, "test");
    declare(
        &sandbox,
        &cluster,
        "{context: test}",
        "data: {generation: one}",
    );
    let frozen = sandbox.worker();
    sandbox.ok("apply source");
    eventually("the call", || caught.get().is_some());
    frozen.signal(Signal::STOP);

    let _other = sandbox.worker();
    declare(
        &sandbox,
        &cluster,
        "{context: test}",
        "data: {generation: two}",
    );
    sandbox.ok("apply source --wait --timeout 120s");
    thawed.set(()).unwrap();
    frozen.signal(Signal::CONT);
    eventually("one more run", || {
        sandbox
            .ok(&format!("history {SECRET}"))
            .out
            .contains("requested: a worker lost its lease")
    });
    assert_eq!(cluster.secret("orders"), json!({"generation": "two"}));
}

#[test]
fn a_bad_connection_or_spec_is_refused_with_its_line() {
    let mut sandbox = Sandbox::local();
    let cluster = Cluster::new(&mut sandbox);
    for (connection, spec, error) in [
        (
            "{}",
            "data: {a: b}",
            "secret.yaml:3: connection: give `server` and `token`",
        ),
        ("{contxt: test}", "data: {a: b}", "did you mean `context`?"),
        (
            "{via: kubernetes/test}",
            "data: {a: b}",
            "round in a circle",
        ),
        (
            "~",
            "data: {a: b}",
            "needs an Account `kubernetes/test` with a `connection`",
        ),
        (
            "{context: test}",
            "data: {a b: c}",
            "secret.yaml:11: spec: data: `a b` is not a valid key",
        ),
        ("{context: test}", "from: a/b/c/d", "depends on a/b/c/d"),
    ] {
        declare(&sandbox, &cluster, connection, spec);
        sandbox.exits(1, "validate source").says(error);
    }
    declare(
        &sandbox,
        &cluster,
        "{via: kubernetes/lender}",
        "data: {a: b}",
    );
    sandbox.write(
        "source/lender.yaml",
        "kind: Account\nname: kubernetes/lender\nconnection: {context: test}",
    );
    sandbox.up(0);
    let twin = format!(
        "kind: Resource\npath: {SECRET}-2\nspec: {{namespace: {}, name: orders, data: {{a: c}}}}",
        cluster.namespace
    );
    sandbox.write("source/twin.yaml", &twin);
    sandbox.exits(1, "apply source").says("both write Secret");
}
