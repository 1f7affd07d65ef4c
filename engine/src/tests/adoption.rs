//! Tests of records that are adopted from qontract-reconcile's rows.

use serde_json::Value;
use trimtab_schemas::*;

use super::delivery::delivered_to;
use super::world::{World, path};
use crate::{Phase, adopt};

/// Returns a world with one resource, `db`, adopted from a row with this `status` and `action`.
/// `delete` says whether the tree marks it for deletion.
fn adopted(status: QontractStatus, action: Action, delete: bool) -> World {
    let mut world = World::default();
    let mut declared = Declared {
        delete,
        ..delivered_to("orders")
    };
    declared.module.tree = Some(TreeModule {
        overrides: None,
        outputs_image: "o".into(),
        must_output: true,
    });
    let row = QontractRow {
        resource_hash: String::new(),
        key: path("db").to_string(),
        path: path("db"),
        status,
        time_stamp: (String::new(), world.now),
        action,
        input: String::new(),
        image: String::new(),
        version: String::new(),
        timeout_minutes: 60,
        resources: Resources::default(),
    };
    let (input, module) = (declared.input.clone(), declared.module.clone());
    let snapshot = Snapshot {
        input,
        parent_outputs: Content::of("{}"),
        provision: Provision::new(),
        failed_with: None,
        adopted_hash: None,
        module,
    };
    let snapshot = (status != QontractStatus::NotExists).then_some(snapshot);
    world.records.insert(
        path("db"),
        Some(adopt(
            &row,
            declared,
            snapshot,
            world.now,
            uuid::Uuid::max().into(),
        )),
    );
    world
}

/// Returns the action of the first run that trimtab starts after adoption, in the situation that
/// one `line` of `decisions.jsonl` describes. That file lists what qontract-reconcile decides in
/// each situation.
fn first_action(line: &Value) -> Option<String> {
    let status: QontractStatus = serde_json::from_value(line["status"].clone()).unwrap();
    let delete = line["action"] == "Destroy";
    let mut world = adopted(
        status,
        if status == QontractStatus::DeleteInProgress {
            Action::Destroy
        } else {
            Action::Apply
        },
        delete,
    );
    world.edit("db", |declared| {
        declared.delete = delete;
        if line["spec_changed"] == true {
            declared.input = Content::of("2");
        }
        if line["overridden_changed"] == true {
            declared.module.tree.as_mut().unwrap().overrides = Some("changed".into());
        }
    });
    world.advance(if line["drift_expired"] == true {
        200_000
    } else {
        60
    });
    world
        .started
        .first()
        .map(|run| run.split(' ').nth(1).unwrap().to_owned())
}

#[test]
fn decisions_match_qontract_reconcile_except_for_its_known_faults() {
    let lines: Vec<Value> = include_str!("../../../tests/vectors/decisions.jsonl")
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    assert_eq!(lines.len(), 144);
    for line in lines {
        let (action, status) = (
            line["action"].as_str().unwrap(),
            line["status"].as_str().unwrap(),
        );
        let edited = line["spec_changed"] == true || line["overridden_changed"] == true;
        let runs = match (action, status) {
            // qontract-reconcile never acts on these deletions, but trimtab does.
            ("Destroy", "PENDING_SECRET_SYNC" | "RECONCILIATION_REQUESTED") => true,
            // qontract-reconcile ignores these rows for ever. trimtab parks them, and runs them
            // once a person edits or deletes the declaration.
            (_, "DELETED" | "ABANDONED") => action == "Destroy" || edited,
            _ => line["decision"] != "NOOP",
        };
        assert_eq!(
            first_action(&line),
            runs.then(|| action.to_owned()),
            "{line}"
        );
    }
}

#[test]
fn adoption_starts_no_destroy_and_no_apply_of_what_is_marked_for_deletion() {
    for status in [
        QontractStatus::Created,
        QontractStatus::Error,
        QontractStatus::ReconciliationRequested,
        QontractStatus::Deleted,
    ] {
        let mut world = adopted(status, Action::Apply, true);
        world.advance(3600);
        assert!(world.started.is_empty(), "{status}");
    }
}

#[test]
fn an_adopted_destroy_is_followed_by_an_apply_if_delete_is_no_longer_set() {
    let mut world = adopted(QontractStatus::DeleteInProgress, Action::Destroy, false);
    assert_eq!(world.phase("db"), Phase::Running);
    world.converge();
    assert_eq!(world.started, ["db Apply 2"]);
}

#[test]
fn a_channels_new_version_waits_for_the_next_run() {
    let mut world = adopted(QontractStatus::Created, Action::Apply, false);
    let newer = Program::Image {
        image: "i".into(),
        version: "2".into(),
    };
    world.edit("db", |declared| declared.module.program = newer.clone());
    world.drain();
    assert!(world.started.is_empty() && world.deliveries == 0);
    world.request("db", "r");
    world.drain();
    assert_eq!(
        world.record("db").snapshot.as_ref().unwrap().module.program,
        newer
    );
}
