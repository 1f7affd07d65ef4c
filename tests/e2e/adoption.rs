//! Taking over qontract-reconcile's table, and handing it back.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::deliveries::{DB, entry_of, tree_with_vault};
use crate::support::cluster::{ended, name};
use crate::support::table::{dynamodb, qontract_row};
use crate::support::tree::{PROD, RDS_MODULE, vector, vector_lines};
use crate::support::{Sandbox, Setup};

const KEY: &str = "external_resource_key_hash";

/// The sample tree, and a table that qontract-reconcile made.
fn with_rows(rows: &[Value]) -> Sandbox {
    let sandbox = Sandbox::uninitialised(Setup::RabbitMq).with_sample_tree();
    let (keys, definitions) = (
        json!([{"AttributeName": KEY, "KeyType": "HASH"}]),
        json!([{"AttributeName": KEY, "AttributeType": "S"}]),
    );
    dynamodb(
        &sandbox,
        "create_table",
        json!({"KeySchema": keys, "AttributeDefinitions": definitions, "BillingMode": "PAY_PER_REQUEST"}),
    );
    put(&sandbox, rows);
    sandbox
}

fn put(sandbox: &Sandbox, rows: &[Value]) {
    let puts: Vec<Value> = rows
        .iter()
        .map(|row| json!({"PutRequest": {"Item": row}}))
        .collect();
    dynamodb(
        sandbox,
        "batch_write_item",
        json!({"RequestItems": {&sandbox.name: puts}}),
    );
}

fn sample_rows() -> Vec<Value> {
    serde_json::from_str(&vector("tree-state.json")).unwrap()
}

fn by_key(rows: &[Value]) -> BTreeMap<String, Value> {
    rows.iter()
        .map(|row| (row[KEY]["S"].as_str().unwrap().to_owned(), row.clone()))
        .collect()
}

fn table(sandbox: &Sandbox) -> BTreeMap<String, Value> {
    by_key(
        dynamodb(sandbox, "scan", json!({}))["Items"]
            .as_array()
            .unwrap(),
    )
}

fn changes(sandbox: &Sandbox, line: &str) -> Vec<String> {
    let change = |row: &Value| {
        format!(
            "{} {}",
            row["change"].as_str().unwrap(),
            row["path"].as_str().unwrap().rsplit('/').next().unwrap()
        )
    };
    sandbox
        .json(line)
        .as_array()
        .unwrap()
        .iter()
        .map(change)
        .collect()
}

#[test]
fn after_adoption_the_plan_is_the_one_deletion_and_no_password_is_stored() {
    let sandbox = with_rows(&sample_rows());
    sandbox
        .exits(1, "plan source")
        .says("left alone until `trimtab adopt` takes it");
    sandbox.ok("adopt source --dry-run").says("19 adopted");
    assert_eq!(table(&sandbox), by_key(&sample_rows()));

    sandbox.ok("adopt source").says("19 adopted");
    assert_eq!(changes(&sandbox, "plan source"), ["delete loadtest-db"]);
    assert_eq!(
        sandbox.column("status --group-by reason", "reason"),
        ["up to date"]
    );
    assert!(!json!(table(&sandbox)).to_string().contains("FAKE"));
    let records = table(&sandbox)
        .into_values()
        .map(|row| row["trimtab_record"]["S"].as_str().unwrap().to_owned());
    let digests = Vec::from_iter(records.filter_map(|text| {
        trimtab_schemas::Record::decode(&text)
            .unwrap()
            .desired
            .declared
            .secrets_digest
    }));
    let is_keyed = |digest: &String| digest.split(':').count() == 3;
    assert!(
        !digests.is_empty() && digests.iter().all(is_keyed),
        "{digests:?}"
    );
    sandbox.ok("adopt source").says("no row is left to adopt");
}

#[test]
fn what_changed_since_the_old_loops_last_run_shows_in_the_plan() {
    let sandbox = with_rows(&sample_rows());
    sandbox.edit(
        PROD,
        "max_connections_percent: 80",
        "max_connections_percent: 90",
    );
    sandbox.edit(PROD, "0.9.4-hotfix", "0.9.5-hotfix");
    sandbox.edit(RDS_MODULE, "version: 0.9.3", "version: 0.9.9");
    sandbox.edit(".trimtab/secrets.json", "FAKE-notifier-password", "rotated");
    sandbox.ok("adopt source");
    let mut found = changes(&sandbox, "plan source");
    found.sort();
    assert_eq!(
        found,
        [
            "delete loadtest-db",
            "update bookings-proxy",
            "update tariffs-db",
            "update tracking-events"
        ]
    );
}

#[test]
fn every_kind_of_row_is_handled_and_legacy_keys_are_migrated() {
    let vectors = vector_lines("state-items.jsonl");
    let mut rows: Vec<Value> = vectors
        .iter()
        .map(|vector| vector["item"].clone())
        .collect();
    rows.push(
        json!({KEY: {"S": "aws/larkspur-prod/msk/tracking-events"}, "resource_status": {"S": "CREATED"}}),
    );
    let sandbox = with_rows(&rows);
    let returns = "  - {provider: rds, identifier: returns-db, managed_by_erv2: true, defaults: /aws/rds/postgres16-prod.yml}\n";
    sandbox.edit(PROD, "  # Still", &format!("{returns}  # Still"));
    sandbox
        .exits(1, "adopt source")
        .says("its row cannot be read")
        .says("13 adopted, 1 skipped, 1 failed");

    let (before, after) = (by_key(&rows), table(&sandbox));
    for untouched in [
        "aws/larkspur-prod/msk/tracking-events",
        "aws/larkspur-prod/rds/returns-db-replica",
    ] {
        assert_eq!(after[untouched], before[untouched]);
    }
    assert_eq!(after.len(), before.len());
    let phases = [
        "ready", "running", "queued", "retrying", "retrying", "queued", "running", "parked",
        "parked", "queued", "", "ready", "ready", "ready",
    ];
    for (vector, phase) in vectors.iter().zip(phases) {
        let path = vector["state_path"].as_str().unwrap();
        assert_eq!(
            after[path]["resource_status"]["S"], vector["status"],
            "{}",
            vector["name"]
        );
        let found = sandbox.json(&format!("status {path}"))[0]["phase"].clone();
        assert_eq!(found.as_str().unwrap_or(""), phase, "{}", vector["name"]);
        if phase == "ready" {
            assert_eq!(
                changes(&sandbox, &format!("plan source --only {path}")),
                [""; 0]
            );
            let expected = vector_lines("tree-expected.jsonl")
                .into_iter()
                .find(|line| line["state_path"] == path)
                .unwrap();
            assert_eq!(
                after[path]["reconciliation"]["M"]["resource_hash"]["S"],
                expected["resource_hash"]
            );
        }
    }
}

#[test]
fn release_leaves_the_rows_as_they_were_with_their_passwords() {
    let sandbox = with_rows(&sample_rows());
    for _ in 0..2 {
        sandbox.ok("adopt source --only aws/**");
        sandbox.ok("adopt source").says("2 adopted");
        assert_eq!(changes(&sandbox, "plan source"), ["delete loadtest-db"]);
        sandbox.ok("release **").says("19 released");

        assert_eq!(table(&sandbox), by_key(&sample_rows()));
    }
    assert_eq!(
        sandbox.column("history aws/larkspur-prod/rds/bookings-db", "result")[..2],
        ["released", "adopted"]
    );
    sandbox.exits(1, "release **").says("nothing to release");
}

#[test]
fn a_job_in_flight_is_taken_over_and_pending_outputs_are_delivered_and_nothing_else_starts() {
    let (sandbox, cluster, _vault) = tree_with_vault(Setup::RabbitMq);
    let (destroyed, cache) = (
        "aws/larkspur-stage/rds/loadtest-db",
        "aws/larkspur-prod/elasticache/quotes-cache",
    );
    cluster.receive_from_tree(&sandbox, "test");
    put(
        &sandbox,
        &[
            "delete-in-progress",
            "pending-secret-sync",
            "created",
            "old-without-resources",
        ]
        .map(qontract_row),
    );
    let job = cluster.create("jobs", vector("job-destroy.json").parse().unwrap());
    cluster.write_outputs(
        cache,
        json!({"db_endpoint": "cache.test", "db_port": "6379", "db_auth_token": "token"}),
    );
    let pod = cluster.await_pod(destroyed);
    sandbox
        .ok("adopt source")
        .says("a worker will follow its Job");

    let _worker = sandbox.worker();
    sandbox.await_phase(cache, "ready");
    assert_eq!(
        cluster.secret("quotes-cache-url")["url"],
        "rediss://cache.test:6379"
    );
    sandbox
        .exits(1, &format!("release {destroyed}"))
        .says("it is running");
    assert_eq!(
        Vec::from_iter(
            cluster
                .list("jobs")
                .iter()
                .map(|job| job["metadata"]["uid"].clone())
        ),
        [job["metadata"]["uid"].clone()]
    );

    assert_eq!(name(&cluster.await_pod(destroyed)), name(&pod));
    cluster.set_status(&pod, ended(0, "Completed"));
    sandbox.wait(0);
    assert_eq!(
        sandbox.column(&format!("history {destroyed}"), "result"),
        ["succeeded", "adopted"]
    );
}

#[test]
fn an_adopted_resource_is_destroyed_with_the_input_and_image_of_its_row() {
    let (sandbox, cluster, _vault) = tree_with_vault(Setup::RabbitMq);
    let (path, rows) = ("aws/larkspur-stage/rds/loadtest-db", sample_rows());
    put(&sandbox, &rows);
    sandbox.edit(RDS_MODULE, "0.10.0-rc1", "0.11.0");
    sandbox.edit(
        "source/resources/aws/rds/postgres16-stage.yml",
        "engine:",
        "changed: since\nengine:",
    );
    sandbox.ok("adopt source");
    let _worker = sandbox.worker();
    sandbox.ok(&format!("apply source --only {path}"));

    let pod = cluster.await_pod(path);
    assert_eq!(
        pod["spec"]["containers"][0]["image"],
        "registry.larkspur.example/er-next/aws-rds:0.10.0-rc1"
    );
    assert_eq!(
        cluster.input_of(&pod),
        by_key(&rows)[path]["reconciliation"]["M"]["input"]["S"]
            .as_str()
            .unwrap()
            .parse::<Value>()
            .unwrap()
    );
    assert_eq!(cluster.list("jobs").len(), 1);
}

#[test]
fn adoption_needs_their_table() {
    Sandbox::local()
        .with_sample_tree()
        .exits(1, "adopt source")
        .says("--store dynamodb://TABLE");
    let mistyped = Sandbox::uninitialised(Setup::RabbitMq).with_sample_tree();
    mistyped.exits(1, "adopt source").says("it does not exist");
}

#[test]
fn a_dependant_adopted_before_its_parent_still_runs_and_a_deleted_one_does_not() {
    let (sandbox, cluster, _vault) = tree_with_vault(Setup::RabbitMq);
    let [primary, replica, source, deleted] = [
        "bookings-db",
        "bookings-db-replica",
        "tariffs-db",
        "tariffs-db-reporting",
    ]
    .map(|name| format!("aws/larkspur-prod/rds/{name}"));
    let mut rows = by_key(&sample_rows());
    rows.get_mut(&deleted).unwrap()["resource_status"]["S"] = json!("DELETED");
    put(
        &sandbox,
        &[
            rows[&primary].clone(),
            qontract_row("reconciliation-requested"),
            rows[&source].clone(),
            rows[&deleted].clone(),
        ],
    );
    put(&sandbox, &[qontract_row("legacy-md5-key")]);
    cluster.receive_from_tree(&sandbox, "test");
    sandbox.ok(&format!("adopt source --only {replica}"));
    let _worker = sandbox.worker();
    crate::support::eventually("its timer to go", || {
        let row = &table(&sandbox)[&replica];
        let record: Value = row["trimtab_record"]["S"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap();
        record["due"].is_null()
    });

    sandbox
        .ok("adopt source")
        .says("is superseded by the row under this path, and was removed");
    cluster.succeed(&replica, json!({"db_host": "h"}));
    sandbox.ok(&format!("request {source}"));
    cluster.succeed(&source, json!({"db_host": "h"}));
    sandbox.wait(1).says("3 ready, 1 parked");
    assert_eq!(
        (
            sandbox.column(&format!("history {deleted}"), "result"),
            table(&sandbox).len()
        ),
        (vec![json!("adopted")], 4)
    );
}

#[test]
fn a_dependant_reads_an_adopted_resources_delivered_outputs_and_a_lost_secret_is_restored() {
    let (sandbox, cluster, vault) = tree_with_vault(Setup::RabbitMq);
    cluster.receive_from_tree(&sandbox, "test");
    let mut row = by_key(&sample_rows()).remove(DB).unwrap();
    let input = &mut row["reconciliation"]["M"]["input"]["S"];
    *input = json!(
        input
            .as_str()
            .unwrap()
            .replace(r#""parcelway-prod""#, &format!("\"{}\"", cluster.namespace))
    );
    put(&sandbox, &[row]);
    let delivered =
        json!({"db.host": "db.test", "external-resources/updated_at": "2026-01-15T10:00:00Z"});
    vault.write(&entry_of(&cluster, "bookings-database"), delivered.clone());
    let data = format!(
        "{{a: {{$output: {DB}, key: db_host}}, b: {{$output: {DB}, key: bookings-db-rds__db_host}}}}"
    );
    let copy = format!(
        "kind: Resource\npath: kubernetes/heron-prod-1/secret/copy\nspec: {{namespace: {}, name: copy, data: {data}}}",
        cluster.namespace
    );
    sandbox.write("source/trimtab/copy.yaml", &copy);
    sandbox.ok("adopt source");
    let _worker = sandbox.worker();
    sandbox.ok("apply source --only kubernetes/** --wait --timeout 60s");
    assert_eq!(
        cluster.secret("copy"),
        json!({"a": "db.test", "b": "db.test"})
    );

    sandbox.age(DB, |record| {
        record.observed.delivery.as_mut()?.next_at = Some(Default::default());
        record.due.as_mut()?.at = Default::default();
        Some(())
    });
    crate::support::eventually("the Secret", || {
        cluster.secret("bookings-database") == json!({"db.host": "db.test"})
    });
    assert_eq!(
        (
            vault.read(&entry_of(&cluster, "bookings-database")),
            cluster.list("jobs").len()
        ),
        (delivered, 0)
    );
}
