//! App-interface trees as a source, with no server.

use serde_json::{Value, json};

use crate::support::Sandbox;
use crate::support::tree::{PROD, RDS_MODULE, SETTINGS, vector_lines};

const STAGE: &str = "source/data/services/parcelway/namespaces/parcelway-stage.yml";

fn sample() -> Sandbox {
    Sandbox::local().with_sample_tree()
}

fn data(sandbox: &Sandbox, path: &str) -> Value {
    sandbox.json(&format!("render source {path}"))[0]["input"]
        .as_str()
        .unwrap()
        .parse::<Value>()
        .unwrap()["data"]
        .take()
}

/// The errors, and the identifiers that they leave out.
fn refused(sandbox: &Sandbox) -> (Vec<String>, Vec<String>) {
    let report = sandbox.exits(1, "validate source -o json").json();
    let error = |error: &Value| {
        let file = error["file"].as_str().unwrap().rsplit('/').next().unwrap();
        format!(
            "{file}:{}: {}",
            error["line"],
            error["cause"].as_str().unwrap()
        )
    };
    let identifier = |path: &Value| {
        path.as_str()
            .unwrap()
            .rsplit('/')
            .next()
            .unwrap()
            .to_owned()
    };
    (
        report["errors"]
            .as_array()
            .unwrap()
            .iter()
            .map(error)
            .collect(),
        report["left_out"]
            .as_array()
            .unwrap()
            .iter()
            .map(identifier)
            .collect(),
    )
}

#[test]
fn the_sample_tree_renders_byte_for_byte_as_in_qontract_reconcile() {
    let (rows, expected) = (
        sample().json("render source --show-secrets"),
        vector_lines("tree-expected.jsonl"),
    );
    assert_eq!(rows.as_array().unwrap().len(), expected.len());
    for (row, line) in rows.as_array().unwrap().iter().zip(&expected) {
        assert_eq!(row["path"], line["state_path"]);
        for field in ["action", "input", "resource_hash", "linked"] {
            assert_eq!(row[field], line[field], "{field} of {}", row["path"]);
        }
    }
}

#[test]
fn channels_and_overrides_choose_the_module_as_in_qontract_reconcile() {
    let source = trimtab_producer::load(
        &sample().file("source"),
        &[],
        &Default::default(),
        trimtab_qontract::read_tree,
    )
    .unwrap();
    for line in vector_lines("tree-expected.jsonl") {
        let resource = source
            .resources
            .iter()
            .find(|resource| line["state_path"] == resource.path.as_str())
            .unwrap();
        let (ours, mut theirs) = (json!(*resource.module), line["module"].clone());
        theirs["resources"]["limits"]
            .as_object_mut()
            .unwrap()
            .retain(|_, amount| !amount.is_null());
        let minutes = |interval: trimtab_schemas::Interval| interval.duration().as_secs() / 60;
        let (outputs_image, outputs_version) = ours["tree"]["outputs_image"]
            .as_str()
            .unwrap()
            .rsplit_once(':')
            .unwrap();
        let restated = json!({
            "image": ours["program"]["image"]["image"],
            "version": ours["program"]["image"]["version"],
            "reconcile_drift_interval_minutes": resource.policy.drift_interval.map(minutes),
            "reconcile_timeout_minutes": minutes(resource.policy.timeout),
            "outputs_secret_sync": resource.delivery.is_some(),
            "outputs_secret_image": outputs_image,
            "outputs_secret_version": outputs_version,
            "resources": ours["job"]["resources"],
            "overridden": !ours["tree"]["overrides"].is_null(),
        });
        assert_eq!(restated, theirs, "{}", resource.path);
    }
}

#[test]
fn secrets_stay_references_and_validate_counts_what_it_ignores() {
    let sandbox = sample();
    assert!(!sandbox.ok("render source").out.contains("FAKE"));
    sandbox.write(
        "source/data/other.yml",
        "$schema: /access/user-1.yml\nname: [never read",
    );
    sandbox
        .ok("validate source")
        .says("19 resources valid")
        .says("ignored: 2 resources that trimtab does not manage, 1 file of other kinds");
}

#[test]
fn values_files_are_yaml_1_1_and_only_overrides_lose_their_floats() {
    let sandbox = sample();
    sandbox.write(
        "source/resources/aws/kms/symmetric.yml",
        "a.b.c: yes\na: {keep: 2:15, x.y: 010}\nfloat: 3.0\ndescription: {deep: 1}\ntags: {lost: 2026-01-31}",
    );
    sandbox.edit(
        PROD,
        "description: Encrypts the bookings database",
        "description: ~\n      whole: 8.0",
    );
    let found = data(&sandbox, "aws/larkspur-prod/kms/bookings-key");
    assert_eq!(found["a"], json!({"b": true, "keep": 135, "x.y": 8}));
    assert_eq!(
        json!([
            found["float"],
            found["whole"],
            found.get("description").unwrap(),
            found["tags"].get("lost")
        ])
        .to_string(),
        "[3.0,8,null,null]"
    );
}

#[test]
fn a_broken_part_is_reported_once_with_its_file_and_stops_only_what_depends_on_it() {
    let cases: [(&str, &str, &str, &str, &[&str]); 12] = [
        (
            STAGE,
            "/vpcs/stage-west.yml",
            "/vpcs/gone.yml",
            "parcelway-stage.yml:66: $ref: there is no file",
            &["carrier-rates"],
        ),
        (
            "source/resources/aws/kms/symmetric.yml",
            "---",
            "a: [",
            "symmetric.yml:",
            &["bookings-key", "label-signing-key"],
        ),
        (
            "source/resources/aws/rds/postgres17-params.yml",
            "---",
            "day: 2026-01-31",
            "postgres17-params.yml:1: `2026-01-31` is a date",
            &["tariffs-db", "tariffs-db-reporting"],
        ),
        (
            PROD,
            "/aws/rds-proxy/bookings.yml",
            "/../data/services/parcelway/app.yml",
            "there is no values file",
            &["bookings-proxy"],
        ),
        (
            PROD,
            "kms_key_id: bookings-key",
            "kms_key_id: label-signing-key",
            "aws/larkspur-prod has no managed kms",
            &["bookings-db", "bookings-db-replica"],
        ),
        (
            PROD,
            "replica_source: bookings-db",
            "replica_source: bookings-db-replica",
            "closes a cycle",
            &["bookings-db-replica"],
        ),
        (
            PROD,
            "us-west-2b",
            "eu-west-1b",
            "supportedDeploymentRegions",
            &["bookings-db-replica"],
        ),
        (
            PROD,
            "debug_logging: false",
            "debug_logging: {$secret: a/b, field: c}",
            "only for native declarations",
            &["bookings-proxy"],
        ),
        (
            STAGE,
            "channel: stable",
            "version: 1.10",
            "version: expected text (quote it)",
            &["quotes-cache-stage"],
        ),
        (
            STAGE,
            "/vpcs/stage-west.yml",
            "/account.yml",
            "not a /aws/vpc-1.yml",
            &["carrier-rates"],
        ),
        (
            STAGE,
            "channel: stable",
            "channel: beta",
            "has no channel `beta`",
            &["quotes-cache-stage"],
        ),
        (
            STAGE,
            "delete: true",
            "delete: 'true'",
            "delete: expected true or false",
            &["loadtest-db"],
        ),
    ];
    for (file, old, new, cause, stopped) in cases {
        let sandbox = sample();
        sandbox.edit(file, old, new);
        let (errors, left_out) = refused(&sandbox);
        assert!(
            errors.len() == 1 && errors[0].contains(cause),
            "{new}: {errors:?}"
        );
        assert_eq!(left_out, stopped, "{new}");
        sandbox.exits(1, "apply source");
        assert!(sandbox.column("status", "path").len() >= 16, "{new}");
    }
}

#[test]
fn a_namespace_that_cannot_be_read_orphans_nothing() {
    let sandbox = sample();
    sandbox.ok("apply source");
    for (old, new) in [
        ("labels: {}", "labels: {"),
        ("$schema:", "schema:"),
        ("larkspur-prod/account.yml", "gone.yml"),
    ] {
        let intact = sandbox.read(PROD);
        sandbox.edit(PROD, old, new);
        assert_eq!(
            sandbox
                .exits(1, "plan source -o json")
                .says("parcelway-prod.yml")
                .json(),
            json!([])
        );
        sandbox.write(PROD, &intact);
    }
}

#[test]
fn two_declarations_of_one_path_or_for_one_secret_are_errors_that_name_both() {
    let sandbox = sample();
    sandbox.edit(
        PROD,
        "identifier: invoices-db",
        "identifier: tariffs-db-reporting\n    managed_by_erv2: true",
    );
    sandbox.edit(
        PROD,
        "output_resource_name: quotes-cache-url",
        "output_resource_name: bookings-proxy-rds-proxy",
    );
    let (errors, left_out) = refused(&sandbox);
    assert!(
        errors[0].starts_with("parcelway-prod.yml")
            && errors[0].contains("parcelway-events-prod.yml"),
        "{errors:?}"
    );
    assert!(
        errors[1].contains("quotes-cache")
            && errors[1].contains("both write Secret parcelway-prod/bookings-proxy-rds-proxy")
    );
    assert_eq!(
        left_out,
        ["quotes-cache", "bookings-proxy", "tariffs-db-reporting"]
    );
    assert_eq!(
        sandbox
            .exits(1, "plan source -o json")
            .json()
            .as_array()
            .unwrap()
            .len(),
        15
    );
}

#[test]
fn links_stay_within_an_account_and_a_needed_source_is_not_deleted() {
    let sandbox = sample();
    sandbox.edit(
        STAGE,
        "identifier: bookings-db-stage",
        "identifier: bookings-db",
    );
    assert_eq!(
        sandbox.column("render source */*/rds/bookings-db", "linked"),
        [
            json!(["aws/larkspur-prod/rds/bookings-db-replica"]),
            json!([])
        ]
    );

    sandbox.ok("apply source");
    sandbox.edit(
        PROD,
        "identifier: bookings-db\n",
        "identifier: bookings-db\n    delete: true\n",
    );
    assert_eq!(
        sandbox
            .exits(1, "plan source -o json")
            .says("bookings-db-replica still depends on it")
            .json(),
        json!([])
    );
}

#[test]
fn a_channels_new_version_waits_for_the_next_run_but_new_overrides_do_not() {
    let sandbox = sample();
    let generations = || sandbox.column("status aws/larkspur-prod/rds/*-db", "generation");
    sandbox.ok("apply source");
    sandbox.edit(RDS_MODULE, "version: 0.9.3", "version: 0.9.9");
    sandbox
        .ok("apply source")
        .says("update aws/larkspur-prod/rds/bookings-db (starts no run)");
    assert_eq!(generations(), [1, 1]);

    sandbox.edit(PROD, "0.9.4-hotfix", "0.9.5-hotfix");
    sandbox.ok("apply source");
    assert_eq!(generations(), [1, 2]);
}

#[test]
fn a_connector_is_accepted_before_its_cluster_has_outputs_but_a_kafka_user_must_be_whole() {
    let sandbox = sample();
    sandbox.edit(".trimtab/secrets.json", "tracking-kafka", "not-yet");
    sandbox.ok("apply source");
    assert_eq!(
        sandbox.column("status */*/msk-connect/*", "reason"),
        ["waiting for aws/larkspur-prod/msk/tracking-events"]
    );

    sandbox.edit(
        ".trimtab/secrets.json",
        r#""username""#,
        r#""extra": "x", "username""#,
    );
    sandbox
        .exits(1, "apply source")
        .says("must not have the field `extra`");
}

#[test]
fn native_declarations_lie_beside_a_tree_and_are_not_yaml_1_1() {
    let sandbox = sample();
    let resource = "kind: Resource\npath: test/dev/thing/a\ndepends_on: [aws/larkspur-prod/rds/tariffs-db]\nspec: {country: NO}";
    sandbox.write(
        "source/trimtab/a.yaml",
        &format!("kind: Module\ntype: test/thing\ncommand: [sh]\n---\n{resource}"),
    );
    assert_eq!(data(&sandbox, "test/dev/thing/a"), json!({"country": "NO"}));

    sandbox.write("source/trimtab/b.yaml", "kind: Resource\npath: [");
    assert_eq!(refused(&sandbox).1, [""; 0]);
    sandbox.write("source/trimtab/b.yaml", "");

    sandbox.edit(SETTINGS, "settings-1.yml", "settings-2.yml");
    let (errors, left_out) = refused(&sandbox);
    assert_eq!((errors.len(), left_out.len()), (1, 20), "{errors:?}");
}

#[test]
fn validate_names_an_output_format_that_qontract_reconcile_could_not_render() {
    sample()
        .ok("validate source")
        .says("works here, but would fail under qontract-reconcile: `db");
}

#[test]
fn two_paths_that_would_share_an_outputs_secret_are_refused() {
    let sandbox = sample();
    sandbox.edit(
        PROD,
        "identifier: invoices-db",
        "identifier: proxy-bookings-proxy\n    managed_by_erv2: true",
    );
    assert!(refused(&sandbox).0[0].contains("both write the outputs Secret"));
}
