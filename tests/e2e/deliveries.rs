//! A tree's resources from Job to Secret, with the real control plane and a real Vault.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::support::cluster::{Cluster, ended};
use crate::support::cluster_proxy::ClusterProxy;
use crate::support::tree::{PROD, SETTINGS, vector};
use crate::support::{Sandbox, Setup, Vault, eventually, server_variable};

pub(crate) const DB: &str = "aws/larkspur-prod/rds/bookings-db";
const REPLICA: &str = "aws/larkspur-prod/rds/bookings-db-replica";

pub(crate) fn tree_with_vault(setup: Setup) -> (Sandbox, Cluster, Vault) {
    let mut sandbox = Sandbox::new(setup).with_sample_tree();
    let (cluster, vault) = (Cluster::new(&mut sandbox), Vault::mount(2));
    sandbox.env.extend(vault.variables());
    for (path, fields) in vector("tree-secrets.json")
        .parse::<Value>()
        .unwrap()
        .as_object()
        .unwrap()
    {
        vault.write(path, fields.clone());
    }
    (sandbox, cluster, vault)
}

pub(crate) fn delivered_to_vault(vault: &Vault, cluster: &Cluster, secret: &str) -> Value {
    let mut fields = vault.read(&entry_of(cluster, secret));
    let time = fields
        .as_object_mut()
        .map(|fields| fields.remove("external-resources/updated_at").unwrap());
    assert!(time.is_none_or(|time| {
        time.as_str()
            .unwrap()
            .parse::<trimtab_schemas::Timestamp>()
            .is_ok()
    }));
    fields
}

pub(crate) fn entry_of(cluster: &Cluster, secret: &str) -> String {
    format!(
        "platform/outputs/external-resources/heron-prod-1/{}/{secret}",
        cluster.namespace
    )
}

fn runs(sandbox: &Sandbox, path: &str) -> usize {
    sandbox
        .column(&format!("history {path}"), "run_id")
        .iter()
        .filter(|id| !id.is_null())
        .count()
}

#[test]
fn outputs_reach_vault_and_the_namespace_and_consumers_restart_only_on_a_change() {
    let (sandbox, cluster, vault) = tree_with_vault(Setup::Sqlite);
    cluster.receive_from_tree(&sandbox, "test");
    cluster.deploy(
        "api",
        json!({}),
        json!({"envFrom": [{"secretRef": {"name": "bookings-database"}}]}),
    );
    vault.write("certs/rds", json!({"bundle": "PEM"}));
    let outputs = |host| json!({"bookings-db-rds__db_host": host, "db_ca_cert": r#"__vault__:{"path":"certs/rds","field":"bundle"}"#});
    let _worker = sandbox.worker();
    sandbox.ok(&format!("apply source --only {DB}"));
    cluster.succeed(DB, outputs("one"));
    sandbox.wait(0);

    let (expected, first) = (
        json!({"db.host": "one", "db.ca_cert": "PEM"}),
        cluster.get("secrets/bookings-database"),
    );
    assert_eq!(
        [
            cluster.secret("bookings-database"),
            delivered_to_vault(&vault, &cluster, "bookings-database")
        ],
        [expected.clone(), expected]
    );
    let annotations = &first["metadata"]["annotations"];
    let of_ours = |name| {
        annotations[format!("external-resources/{name}")]
            .as_str()
            .unwrap()
    };
    assert_eq!(
        [
            "provision_provider",
            "provisioner_name",
            "provider",
            "identifier"
        ]
        .map(of_ours)
        .join("/"),
        DB
    );
    assert_eq!(
        [&annotations["qontract.recycle"], &annotations["owner"]],
        ["true", "shipping"]
    );
    assert!(
        of_ours("updated_at")
            .parse::<trimtab_schemas::Timestamp>()
            .is_ok()
    );

    for (host, restarts) in [("one", 0), ("two", 1)] {
        sandbox.ok(&format!("request {DB}"));
        cluster.succeed(DB, outputs(host));
        sandbox.wait(0);
        assert_eq!(
            (
                cluster.restarts("api"),
                cluster.get("secrets/bookings-database") == first
            ),
            (restarts, restarts == 0)
        );
    }
}

#[test]
fn a_template_gives_the_keys_and_a_clusters_own_file_gives_its_connection() {
    let (mut sandbox, cluster, vault) = tree_with_vault(Setup::Sqlite);
    let cache = "aws/larkspur-prod/elasticache/quotes-cache";
    sandbox.edit(
        PROD,
        "name: parcelway-prod",
        &format!("name: {}", cluster.namespace),
    );
    sandbox.write(
        "source/trimtab/cache.yaml",
        "kind: Module\ntype: aws/elasticache\nretry: {attempts: 1}",
    );
    sandbox.set("SSL_CERT_FILE", server_variable("TEST_CA_FILE"));
    let _worker = sandbox.worker();
    sandbox.ok(&format!("apply source --only {cache}"));
    cluster.succeed(
        cache,
        json!({"db_endpoint": "cache.test", "db_port": "6379", "db_auth_token": "a\"b: c"}),
    );
    assert!(
        sandbox
            .await_phase(cache, "parked")
            .contains("cluster heron-prod-1 has no serverUrl")
    );

    let server = format!(
        "serverUrl: {}\nformerServerUrl:",
        server_variable("TEST_KUBERNETES_URL")
    );
    sandbox.edit(
        "source/data/openshift/heron-prod-1/cluster.yml",
        "formerServerUrl:",
        &server,
    );
    vault.write(
        "platform/creds/clusters/heron-prod-1",
        json!({"token": server_variable("TEST_KUBERNETES_TOKEN")}),
    );
    sandbox.ok(&format!(
        "apply source --only {cache} --wait --timeout 120s"
    ));
    assert_eq!(
        cluster.secret("quotes-cache-url"),
        json!({"url": "rediss://cache.test:6379", "password": "a\"b: c"})
    );
    assert_eq!(runs(&sandbox, cache), 1);
    assert_eq!(
        delivered_to_vault(&vault, &cluster, "quotes-cache-url")["db.port"],
        "6379"
    );

    // The admin's token, and qontract-reconcile's helpers.
    let file = "source/data/openshift/heron-prod-1/cluster.yml";
    sandbox.edit(file, "\nautomationToken:", "\nclusterAdminAutomationToken:");
    sandbox.edit(PROD, "\nname:", "\nclusterAdmin: true\nname:");
    vault.write("extra", json!({"k": "p @"}));
    sandbox.edit(
        PROD,
        "rediss://",
        "{% b64encode %}a{% endb64encode %}{{ vault('extra', 'k') | urlescape }}://",
    );
    sandbox.ok(&format!("apply source --only {cache}"));
    cluster.succeed(
        cache,
        json!({"db_endpoint": "cache.test", "db_port": "6379", "db_auth_token": "token"}),
    );
    sandbox.wait(0);
    assert_eq!(
        cluster.secret("quotes-cache-url")["url"],
        "YQ==p%20%40://cache.test:6379"
    );
}

#[test]
fn a_cluster_outage_parks_the_delivery_but_reruns_no_module_and_holds_up_no_replica() {
    let (mut sandbox, cluster, _vault) = tree_with_vault(Setup::RabbitMq);
    let is_up = Arc::new(AtomicBool::new(false));
    let shared = is_up.clone();
    ClusterProxy::start(move |_| shared.load(SeqCst)).add_context(&mut sandbox, "flaky");
    cluster.receive_from_tree(&sandbox, "flaky");
    let _worker = sandbox.worker();
    sandbox.ok(&format!("apply source --only {DB}*"));
    cluster.succeed(DB, json!({"db_password": "hunter2-marker"}));
    cluster.await_pod(REPLICA);
    assert!(
        sandbox
            .await_phase(DB, "parked")
            .starts_with("cannot deliver its outputs: cluster heron-prod-1")
    );
    let rows = crate::support::table::dynamodb(&sandbox, "scan", json!({})).to_string();
    assert!(rows.contains("PENDING_SECRET_SYNC"));

    is_up.store(true, SeqCst);
    eventually("its dead letter", || {
        !sandbox.column("dlq list", "id").is_empty()
    });
    sandbox.ok("dlq redrive --all");
    sandbox.await_phase(DB, "ready");
    assert_eq!(
        (cluster.secret("bookings-database"), runs(&sandbox, DB)),
        (json!({"db.password": "hunter2-marker"}), 1)
    );
}

#[test]
fn a_secret_deleted_by_hand_returns_at_the_next_check_with_no_run() {
    let (sandbox, cluster, _vault) = tree_with_vault(Setup::Sqlite);
    cluster.receive_from_tree(&sandbox, "test");
    let _worker = sandbox.worker();
    sandbox.ok(&format!("apply source --only {DB}"));
    cluster.succeed(DB, json!({"db_host": "h"}));
    sandbox.wait(0);
    cluster.delete("secrets/bookings-database");

    // The check is an hour away, so that hour is taken off its timers.
    sandbox.age(DB, |record| {
        let hour = std::time::Duration::from_secs(3600);
        let (check, due) = (
            record.observed.delivery.as_mut()?.next_at.as_mut()?,
            &mut record.due.as_mut()?.at,
        );
        (*check, *due) = (*check - hour, *due - hour);
        Some(())
    });
    eventually("the Secret", || {
        cluster.secret("bookings-database") == json!({"db.host": "h"})
    });
    sandbox.wait(0);
    assert_eq!(runs(&sandbox, DB), 1);
}

#[test]
fn an_apply_that_must_deliver_and_leaves_no_outputs_has_failed_and_starts_no_replica() {
    let (sandbox, cluster, _vault) = tree_with_vault(Setup::Sqlite);
    cluster.receive_from_tree(&sandbox, "test");
    let _worker = sandbox.worker();
    sandbox.ok(&format!("apply source --only {DB}*"));
    cluster.set_status(&cluster.await_pod(DB), ended(1, "Error"));
    cluster.succeed(DB, Value::Null);
    sandbox
        .wait(1)
        .says("the outputs Secret external-resources-output-")
        .says("is missing");
    assert_eq!(
        (sandbox.column("status", "phase"), runs(&sandbox, REPLICA)),
        (vec![json!("parked"), json!("blocked")], 0)
    );
}

#[test]
fn a_change_or_a_parents_run_during_a_job_earns_one_more_run_with_its_own_result() {
    let (sandbox, cluster, _vault) = tree_with_vault(Setup::Sqlite);
    cluster.receive_from_tree(&sandbox, "test");
    let _worker = sandbox.worker();
    sandbox.ok(&format!("apply source --only {DB}*"));
    cluster.succeed(DB, json!({"db_host": "one"}));
    cluster.await_pod(REPLICA);
    sandbox.ok(&format!("request {DB}"));
    cluster.succeed(DB, json!({"db_host": "two"}));
    sandbox.await_phase(DB, "ready");
    cluster.succeed(REPLICA, json!({"db_host": "first"}));

    cluster.await_pod(REPLICA);
    sandbox.edit(
        PROD,
        "enhanced_monitoring: false",
        "enhanced_monitoring: true",
    );
    sandbox.ok(&format!("apply source --only {DB}*"));
    cluster.succeed(REPLICA, json!({"db_host": "second"}));
    for _ in 0..2 {
        cluster.set_status(&cluster.await_pod(REPLICA), ended(4, "Error"));
    }
    assert_eq!(sandbox.await_phase(REPLICA, "parked"), "exit code 4");
    assert_eq!(
        (
            cluster.secret("bookings-db-replica-rds"),
            runs(&sandbox, REPLICA)
        ),
        (json!({"db.host": "second"}), 4)
    );
}

#[test]
fn a_kafka_cluster_and_its_connector_added_together_run_in_order() {
    let (sandbox, cluster, vault) = tree_with_vault(Setup::Sqlite);
    let (kafka, connector) = (
        "aws/larkspur-prod/msk/tracking-events",
        "aws/larkspur-prod/msk-connect/tracking-archive",
    );
    cluster.receive_from_tree(&sandbox, "test");
    let events = "source/data/services/parcelway/namespaces/parcelway-events-prod.yml";
    sandbox.edit(
        events,
        "name: parcelway-events-prod",
        &format!("name: {}", cluster.namespace),
    );
    assert!(delivered_to_vault(&vault, &cluster, "tracking-kafka").is_null());
    let _worker = sandbox.worker();
    sandbox.ok("apply source --only */*/msk*/*");

    assert_eq!(
        cluster.input_of(&cluster.await_pod(kafka))["data"]["scram_users"]["notifier"]["password"],
        "FAKE-notifier-password"
    );
    cluster.succeed(
        kafka,
        json!({"bootstrap_brokers_sasl_iam": "new.test:9098"}),
    );
    assert_eq!(
        cluster.input_of(&cluster.await_pod(connector))["data"]["kafka_cluster_bootstrap_servers"],
        "new.test:9098"
    );
}

#[test]
fn a_new_target_is_noticed_and_a_new_state_bucket_is_refused() {
    let (sandbox, cluster, _vault) = tree_with_vault(Setup::Sqlite);
    let zone = "cloudflare/larkspur-edge/zone/parcelway-example";
    let _worker = sandbox.worker();
    sandbox.ok(&format!("apply source --only {zone}"));
    cluster.succeed(zone, Value::Null);
    sandbox.wait(0);

    sandbox.edit(
        "source/data/services/parcelway/namespaces/parcelway-edge.yml",
        "name: parcelway-edge",
        "name: moved",
    );
    sandbox
        .ok(&format!("plan source --only {zone}"))
        .says(r#"provision.target_namespace: "parcelway-edge" → "moved""#);
    sandbox.edit(SETTINGS, "-tfstate", "-elsewhere");
    sandbox
        .exits(1, &format!("apply source --only {zone}"))
        .says("would lose its Terraform state");
    assert_eq!(sandbox.column("status", "generation"), [1]);
}
