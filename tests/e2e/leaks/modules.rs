//! Modules that run as Jobs or under Terraform, and a tree's deliveries.

use serde_json::json;

use super::quoting_cluster::{AWKWARD, QuotingCluster};
use super::search::Search;
use crate::deliveries::{DB, tree_with_vault};
use crate::support::Setup;
use crate::support::cluster::{Cluster, ended};
use crate::support::tree::PROD;
use crate::{jobs, terraform};

fn job() -> (Search, Cluster, QuotingCluster, String) {
    let (mut sandbox, cluster, path) = jobs::applied("");
    let far_side = QuotingCluster::start(&mut sandbox);
    far_side.print("given hunter2-\x1b[31mmarker\x1b[m, made made\\-marker\n");
    (Search::start(sandbox), cluster, far_side, path)
}

#[test]
fn a_job_leaks_nothing_in_its_log_its_outputs_or_its_end() {
    let (search, cluster, _far_side, path) = job();
    cluster.succeed(
        &path,
        json!({"url": "db://u:hunter2-marker@h", "made": "made-marker"}),
    );
    search.settle(0);
    search
        .run(&format!("logs {path}"))
        .says("given ***, made ***");

    search.run("request **");
    let mut status = ended(1, "StartError");
    status["initContainerStatuses"][0]["state"]["terminated"]["message"] = json!("hunter2-marker");
    cluster.set_status(&cluster.await_pod(&path), status);
    search.settle(1).says("StartError: ***");
    search.assert_no_leak();
}

#[test]
fn a_job_that_cannot_start_leaks_nothing() {
    let (search, cluster, far_side, path) = job();
    far_side.print("");
    let waiting = json!({"waiting": {"reason": "InvalidImageName", "message": "hunter2-marker"}});
    let get_stuck = || {
        let status = json!({"initContainerStatuses": [{"name": "job", "state": waiting}]});
        cluster.set_status(&cluster.await_pod(&path), status);
    };
    get_stuck();
    search.settle(1).says("InvalidImageName");

    search
        .sandbox
        .edit("source/module.yaml", "version: '1'", "version: '2'");
    std::thread::scope(|scope| {
        scope.spawn(get_stuck);
        search.run("plan source --run").says("InvalidImageName");
    });

    far_side.refuse("POST", "/secrets");
    search.run("plan source --run").says("denied");
    search.reconcile(1).says("denied");
    search.assert_no_leak();
}

#[test]
fn terraform_leaks_nothing_in_an_output_an_address_or_a_wrapped_error() {
    let search = Search::start(terraform::with_tofu());
    let sandbox = &search.sandbox;
    let secret = format!(
        "{AWKWARD} ${{phrase}} with many words that is wrapped at some column or other by hunter2 himself"
    );
    sandbox.write(
        ".trimtab/secrets.json",
        &json!({"team": {"name": secret}}).to_string(),
    );
    terraform::declare(sandbox, "name: {$secret: team, field: name}, key: a", "");
    let outputs = "output \"plain\" { value = var.name }\noutput \"json\" { value = jsonencode([var.name]) }\n\
                   output \"encoded\" { value = base64encode(\"user:${var.name}\") }";
    let declare_code = |more, code| {
        terraform::declare_module(sandbox, more, code);
        // The code itself is stored, so it must hold no marker.
        sandbox.edit("source/code/main.tf", "hunter2-", "made-");
    };
    declare_code("", outputs);
    search.reconcile(0);
    for code in [
        "resource \"terraform_data\" \"each\" { for_each = toset([var.name]) }",
        "output \"number\" { value = tonumber(var.name) }",
    ] {
        declare_code("approval: always", code);
        search.run("plan source --run").says("***");
        search.reconcile(1);
        search.run(&format!("logs {}", terraform::PATH)).says("***");
    }
    search.assert_no_leak();
}

#[test]
fn a_trees_resource_and_its_delivery_leak_nothing() {
    let (mut sandbox, cluster, vault) = tree_with_vault(Setup::Sqlite);
    let far_side = QuotingCluster::start(&mut sandbox);
    cluster.receive_from_tree(&sandbox, "test");
    sandbox.edit(
        "source/trimtab/settings.yaml",
        "{context: test}",
        &far_side.connection("cluster/login"),
    );
    sandbox.edit(PROD, "identifier: bookings-db\n", "identifier: bookings-db\n    output_format:\n      provider: generic-secret\n      data: {loud: '{{ db.password | upper }}', key: '{{ key }}'}\n");
    vault.write("cluster/login", json!({"token": "token-marker"}));
    vault.write("certs/rds", json!({"key": "referred-marker"}));
    let search = Search::start(sandbox);
    let outputs = |password| json!({"db_password": password, "key": r#"__vault__:{"path":"certs/rds","field":"key"}"#});

    far_side.print(&format!("made {AWKWARD}\n"));
    search.run("render source");
    search.run(&format!("apply source --only {DB}"));
    cluster.succeed(DB, outputs(AWKWARD));
    search.settle(0);
    search.run(&format!("logs {DB}")).says("made ***");

    far_side.refuse("PUT", "/secrets");
    search.run(&format!("request {DB}"));
    cluster.succeed(DB, outputs("second-marker"));
    search
        .settle(1)
        .says("cannot deliver its outputs")
        .says("denied");
    let seen = search.assert_no_leak();
    // The first is what the template made. The sample tree's own secrets start with the second.
    ["MARKER", "FAKE-"]
        .iter()
        .for_each(|value| seen.assert_lacks(value));
}

#[test]
fn a_plans_values_hide_a_secret_after_its_rotation_and_after_its_reference_is_removed() {
    let search = Search::start(terraform::with_tofu());
    let sandbox = &search.sandbox;
    let set_secret = |value: &str| {
        sandbox.write(".trimtab/secrets.json", &{
            let mut all: serde_json::Value = sandbox.read(".trimtab/secrets.json").parse().unwrap();
            all["team"]["name"] = json!(value);
            all.to_string()
        })
    };
    let code = "resource \"terraform_data\" \"each\" {\n  for_each = toset([var.name])\n  input = {url = \"db://u:${var.name}@h\", encoded = base64encode(var.name)}\n}\n\
                resource \"terraform_data\" \"stale\" {\n  input = \"first ${var.name}\"\n  triggers_replace = var.key == \"last\"\n  lifecycle { ignore_changes = [input] }\n}";
    terraform::declare_module(sandbox, "", code);
    sandbox.edit("source/code/main.tf", "hunter2-", "made-");
    let secret = "{$secret: team, field: name}";
    terraform::declare(sandbox, &format!("name: {secret}, key: a"), "");
    set_secret("hunter2-first");
    search.reconcile(0);

    set_secret("hunter2-second");
    for (name, old, new) in [
        (secret, "a", "b"),
        ("plain", "b", "c"),
        ("plain", "c", "last"),
    ] {
        terraform::declare(sandbox, &format!("name: {name}, key: {new}"), "");
        let shown = format!("triggers_replace: \"{old}\" → \"{new}\"");
        search
            .run("plan source --run")
            .says(&shown)
            .says("(hidden)");
        search.run("plan source --run -o markdown");
        search.reconcile(1);
        search
            .run(&format!("why {}", terraform::PATH))
            .says(&shown)
            .says("(hidden)");
        terraform::approve(sandbox);
        search.reconcile(0);
    }
    search.assert_no_leak();
}
