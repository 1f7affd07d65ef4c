//! The built-in types. Each succeeds, and is then refused in words that quote its request.

use serde_json::json;

use super::quoting_cluster::{AWKWARD, QuotingCluster};
use super::search::Search;
use crate::gardener::Garden;
use crate::support::Sandbox;
use crate::support::cluster::{Cluster, ended, name};
use crate::{certificates, kubernetes_secrets, machine_pools, manifests, upgrades};

fn write_secrets(sandbox: &Sandbox, password: &str) {
    let secrets = json!({"team": {"token": "token-marker", "password": password}});
    sandbox.write(".trimtab/secrets.json", &secrets.to_string());
}

fn fail_at_once(sandbox: &Sandbox, module_type: &str) {
    sandbox.write(
        "source/module.yaml",
        &format!("kind: Module\ntype: {module_type}\nretry: {{attempts: 1}}"),
    );
}

#[test]
fn a_kubernetes_secret_leaks_nothing() {
    let mut sandbox = Sandbox::local();
    let (cluster, far_side) = (
        Cluster::new(&mut sandbox),
        QuotingCluster::start(&mut sandbox),
    );
    write_secrets(&sandbox, AWKWARD);
    kubernetes_secrets::database(&sandbox, "made-marker");
    let spec = "from: test/dev/thing/db, data: {given: {$secret: team, field: password}}";
    kubernetes_secrets::declare(&sandbox, &cluster, &far_side.connection("team"), spec);
    let search = Search::start(sandbox);
    search.reconcile(0);
    assert_eq!(cluster.secret("orders")["given"], AWKWARD);

    far_side.refuse("POST", "/secrets");
    cluster.delete("secrets/orders");
    search.reconcile(1).says("denied");
    search.assert_no_leak();
}

#[test]
fn manifests_leak_nothing() {
    let (mut sandbox, cluster) = manifests::setup();
    let far_side = QuotingCluster::start(&mut sandbox);
    sandbox.edit(
        "source/module.yaml",
        "{context: test}",
        &far_side.connection("team"),
    );
    write_secrets(&sandbox, "first-marker");
    let data = json!({"password": {"$secret": "team", "field": "password"}});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": data});
    manifests::declare(
        &sandbox,
        &cluster.namespace,
        "",
        &[secret, manifests::config("settings", data)],
    );
    let search = Search::start(sandbox);
    search.reconcile(0);

    write_secrets(&search.sandbox, AWKWARD);
    search.run("render source");
    search.run("plan source --run").says("~ data.password");
    far_side.refuse("P", "/namespaces/");
    search.run("plan source --run");
    search.reconcile(1).says("denied");
    search.assert_no_leak();
}

#[test]
fn gardener_leaks_nothing() {
    let mut sandbox = Sandbox::local();
    let (_garden, far_side) = (
        Garden::new(&mut sandbox, json!({})),
        QuotingCluster::start(&mut sandbox),
    );
    for _ in ["garden", "seed"] {
        sandbox.edit(
            "source/resources.yaml",
            "{context: test}",
            &far_side.connection("team"),
        );
    }
    write_secrets(&sandbox, "");
    fail_at_once(&sandbox, "gardener/in-place-status");
    let search = Search::start(sandbox);
    search.reconcile(0);
    far_side.refuse("GET", "/shoots");
    search.reconcile(1).says("denied: Bearer ***");
    search.assert_no_leak();
}

#[test]
fn machine_pools_leak_nothing() {
    let (sandbox, ocm, _) =
        machine_pools::with_cluster("rosa", json!([{"id": "named-client-secret-marker"}]));
    fail_at_once(&sandbox, "ocm/machine-pools");
    machine_pools::declare(
        &sandbox,
        "pools: [{id: a, instance_type: m6i, replicas: 1}]",
    );
    let search = Search::start(sandbox);
    search.reconcile(0);
    ocm.state().quotes = Some("/api/");
    search.reconcile(1).says("denied: Bearer ***");

    ocm.state().quotes = Some("/token");
    search.sandbox.write(
        ".trimtab/secrets.json",
        &json!({"ocm": {"secret": AWKWARD}}).to_string(),
    );
    search.run("plan source --run").says("client_secret=");
    search.reconcile(1).says("client_secret=");
    search.assert_no_leak();
}

#[test]
fn a_cluster_upgrade_and_its_role_job_leak_nothing() {
    let (mut sandbox, cluster, ocm) = upgrades::with_clusters(&[("a", "sts")]);
    let (far_side, path) = (QuotingCluster::start(&mut sandbox), upgrades::path("a"));
    sandbox.edit("source/module.yaml", "attempts: 2", "attempts: 1");
    sandbox.declare(&[upgrades::upgrade("a", "4.19.7", "")]);
    let search = Search::start(sandbox);
    let end_role_job = |exit_code| {
        let pod = cluster.await_pod(&path);
        far_side.print(&format!(
            "logged in with {}\n",
            cluster.secret(name(&cluster.list("secrets")[0]))["OCM_TOKEN"]
        ));
        cluster.set_status(&pod, ended(exit_code, "Error"));
    };
    search.run("apply source");
    end_role_job(1);
    search.settle(1).says(r#"logged in with "***""#);

    search.run("request **");
    end_role_job(0);
    ocm.finish_upgrade("a-id");
    search.settle(0);

    ocm.add_cluster("b", "sts", "other");
    far_side.refuse("POST", "/secrets");
    search
        .sandbox
        .declare(&["a", "b"].map(|name| upgrades::upgrade(name, "4.19.7", "")));
    search.reconcile(1).says("denied");
    ocm.state().quotes = Some("/api/");
    search.reconcile(1).says("denied: Bearer ***");
    search.assert_no_leak();
}

#[test]
fn a_certificate_leaks_neither_its_password_nor_its_key() {
    let (sandbox, authority) = certificates::with_authority();
    sandbox.edit("source/module.yaml", "attempts: 2", "attempts: 1");
    certificates::declare(&sandbox, "service_account_name: orders");
    let search = Search::start(sandbox);
    authority.lock().unwrap().is_refusing = true;
    search.reconcile(1).says("Invalid Credential. ***");
    authority.lock().unwrap().is_refusing = false;
    search.reconcile(0);
    let outputs = certificates::outputs(&search.sandbox);
    // Its first lines hold the public half, which the certificate has too.
    let private = outputs["tls.key"]
        .as_str()
        .unwrap()
        .lines()
        .nth(20)
        .unwrap();
    search.assert_no_leak().assert_lacks(private);
}

#[test]
fn groups_leak_nothing() {
    let mut sandbox = Sandbox::local();
    let (_cluster, far_side) = (
        Cluster::new(&mut sandbox),
        QuotingCluster::start(&mut sandbox),
    );
    write_secrets(&sandbox, AWKWARD);
    fail_at_once(&sandbox, "kubernetes/groups");
    sandbox.declare(&[
        format!("kind: Account\nname: kubernetes/test\nconnection: {}\n---\n", far_side.connection("team")),
        "kind: Resource\npath: kubernetes/test/groups/teams\nspec: {groups: {developers: [{user: dev1}]}}".to_owned(),
    ]);
    far_side.refuse("GET", "/apis/user.openshift.io");
    let search = Search::start(sandbox);
    search.reconcile(1).says("denied");
    search.assert_no_leak();
}
