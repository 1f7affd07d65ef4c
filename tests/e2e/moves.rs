//! `moved_from`, and promise 10: a rename makes no second copy.

use serde_json::json;

use crate::support::{Sandbox, Setup, after, path, resource};

on_every_setup!(a_move_carries_record_history_and_outputs_and_is_harmless_if_left_in);

fn moved(name: &str, from: &str, rest: &str) -> String {
    resource(name, &format!("moved_from: {}\n{rest}", path(from)))
}

fn reading(parent: &str) -> String {
    format!("spec: {{key: {{$output: {}, key: key}}}}", path(parent))
}

fn running(resources: &[String]) -> Sandbox {
    let sandbox = Sandbox::local();
    sandbox.declare(resources);
    sandbox.up(0);
    sandbox
}

fn a_move_carries_record_history_and_outputs_and_is_harmless_if_left_in(setup: Setup) {
    let sandbox = Sandbox::new(setup);
    sandbox.script(
        "old",
        r#"echo made; echo '{"key": {"value": "a-long-key", "sensitive": true}}' >"$WORK/output.json""#,
    );
    sandbox.declare(&[
        resource("old", ""),
        resource("reader", &reading("old")),
        resource("later", &after("old")),
    ]);
    sandbox.up(0);

    let declare = |rest: &str| {
        let reader = moved("viewer", "reader", &format!("{}\n{rest}", reading("new")));
        sandbox.declare(&[
            moved("new", "old", rest),
            reader,
            resource("later", &format!("{}\n{rest}", after("new"))),
        ]);
    };
    declare("");
    let plan = sandbox.json("plan source");
    assert_eq!(
        (&plan[0]["change"], &plan[0]["moved_from"]),
        (&json!("move"), &json!(path("old")))
    );
    sandbox.up(0).says("2 moved, 1 unchanged");
    assert_eq!(
        sandbox.column("status", "path"),
        ["later", "new", "viewer"].map(path)
    );
    assert_eq!(
        sandbox.json(&format!("outputs {} --show-secrets", path("new")))["key"],
        "a-long-key"
    );
    assert_eq!(
        sandbox.column(&format!("history {}", path("new")), "result"),
        ["moved", "succeeded"]
    );
    sandbox.ok(&format!("logs {}", path("new"))).says("made");
    // Only the spec that changed runs, and its module still knows it by its first name.
    assert_eq!(sandbox.runs()[3..], ["reader Apply 2"]);
    assert_eq!(sandbox.input("reader")["provision"]["identifier"], "reader");
    sandbox.up(0).says("3 unchanged");

    declare("delete: true");
    sandbox.up(0);
    assert_eq!(
        (
            sandbox.runs().last().unwrap().as_str(),
            sandbox.json("status")
        ),
        ("old Destroy 2", json!([]))
    );
    assert!(!sandbox.read(".trimtab/secrets.json").contains("a-long-key"));
    sandbox.up(0).says("no changes");
}

#[test]
fn a_new_resource_like_an_orphan_is_refused_until_someone_says_what_was_meant() {
    let elsewhere = "kind: Resource\npath: test/prod/thing/old\nspec: {size: 2}\n---\n".to_owned();
    let lookalikes = [
        (
            resource("new", "spec: {size: 1}"),
            "has the same spec as the orphan",
        ),
        (elsewhere, "has the same identifier as the orphan"),
        (
            moved("new", "odl", "spec: {size: 2}"),
            "is `moved_from` a path that has no record",
        ),
    ];
    for (way, (lookalike, cause)) in lookalikes.into_iter().enumerate() {
        let sandbox = running(&[resource("old", "spec: {size: 1}")]);
        sandbox.declare(std::slice::from_ref(&lookalike));
        for _ in 0..2 {
            sandbox
                .up(1)
                .says(cause)
                .says(&format!("moved_from: {}", path("old")));
        }
        assert_eq!(sandbox.runs().len(), 1);
        match way {
            0 => sandbox.declare(&[lookalike, resource("old", "delete: true")]),
            1 => drop(sandbox.ok(&format!("forget {}", path("old")))),
            _ => sandbox.edit("source/resources.yaml", "odl", "old"),
        }
        sandbox.up(0);
        assert_eq!(sandbox.column("status", "phase"), ["ready"]);
    }
}

#[test]
fn reverting_a_move_is_refused_and_moving_back_is_not() {
    let sandbox = running(&[resource("old", "")]);
    sandbox.declare(&[moved("new", "old", "spec: {size: 2}")]);
    sandbox.up(0);
    sandbox.declare(&[resource("old", "")]);
    sandbox.up(1).says(&format!("was moved to {}", path("new")));
    sandbox.declare(&[moved("old", "new", "spec: {size: 2}")]);
    sandbox.up(0);
    assert_eq!(sandbox.runs(), ["old Apply 1", "old Apply 2"]);
}

#[test]
fn reverting_a_move_is_refused_while_the_moved_row_cannot_be_read() {
    let sandbox = running(&[resource("old", "")]);
    sandbox.declare(&[moved("new", "old", "")]);
    sandbox.up(0);
    rusqlite::Connection::open(sandbox.file(".trimtab/trimtab.db"))
        .unwrap()
        .execute_batch(r#"UPDATE records SET body = '{"format": 99}'"#)
        .unwrap();

    sandbox.declare(&[resource("old", "")]);
    sandbox
        .exits(1, "apply source")
        .says(&format!("second copy of {}", path("new")));
    sandbox.declare(&[resource("new", ""), resource("other", "")]);
    sandbox.exits(1, "apply source").says("1 created");
}

#[test]
fn reverting_a_rename_is_refused_while_the_renamed_resource_awaits_its_destroy() {
    let sandbox = running(&[moved("new", "old", "")]);
    sandbox.declare(&[moved("new", "old", "delete: true")]);
    sandbox.ok("apply source");
    sandbox.declare(&[resource("old", "spec: {size: 2}")]);
    sandbox
        .exits(1, "apply source")
        .says(&format!("was moved to {}", path("new")));
}

#[test]
fn a_deletion_under_a_former_path_is_refused_since_it_would_destroy_nothing() {
    let sandbox = running(&[resource("old", "")]);
    sandbox.declare(&[moved("new", "old", "")]);
    sandbox.up(0);

    sandbox.declare(&[resource("old", "delete: true")]);
    sandbox
        .up(1)
        .says(&format!("Declare {} with `delete: true`", path("new")));
    sandbox.declare(&[resource("new", "delete: true")]);
    sandbox.up(0);
    assert_eq!(sandbox.runs(), ["old Apply 1", "old Destroy 2"]);
}

#[test]
fn a_move_that_is_unclear_or_would_escape_a_pause_is_refused() {
    let sandbox = running(&[resource("old", "")]);
    for (resources, cause) in [
        (
            vec![resource("old", ""), moved("new", "old", "")],
            "which is still declared",
        ),
        (
            vec![moved("a", "old", ""), moved("b", "old", "")],
            "both write `moved_from",
        ),
        (
            vec![moved("new", "old", "delete: true")],
            "and deleted in one step",
        ),
    ] {
        sandbox.declare(&resources);
        sandbox.exits(1, "plan source").says(cause);
    }
    sandbox.ok(&format!("pause {}", path("old")));
    sandbox.declare(&[moved("new", "old", "")]);
    sandbox.exits(1, "plan source").says("would escape a pause");
    sandbox.ok(&format!("pause {}", path("new")));
    sandbox.ok("apply source").says("1 moved");
}

#[test]
fn a_running_resource_moves_only_after_its_run() {
    let sandbox = Sandbox::new(Setup::Sqlite);
    sandbox.switch("hold-old", true);
    sandbox.declare(&[resource("old", "")]);
    let _worker = sandbox.worker();
    sandbox.ok("apply source");
    sandbox.await_runs(1);
    sandbox.declare(&[moved("new", "old", "")]);
    sandbox.exits(1, "apply source").says("cannot be moved yet");
    sandbox.switch("hold-old", false);
    sandbox.run("wait --timeout 120s");
    sandbox.ok("apply source --wait").says("1 moved");
    assert_eq!(
        (sandbox.runs().len(), &sandbox.status("new")["phase"]),
        (1, &json!("ready"))
    );
}

#[test]
fn another_source_takes_a_resource_and_the_first_cannot_make_it_again() {
    let sandbox = running(&[resource("a", ""), resource("b", "spec: {size: 2}")]);
    sandbox.write("team/module.yaml", &sandbox.read("source/module.yaml"));
    let taking = [moved("a", "a", ""), moved("c", "b", "spec: {size: 3}")].concat();
    sandbox.write(
        "team/all.yaml",
        &format!("{taking}kind: Source\nname: team"),
    );
    sandbox.ok("up team").says("2 moved");
    sandbox
        .up(1)
        .says("belongs to source `team`")
        .says(&format!("{} was moved to", path("b")));
    assert_eq!(sandbox.column("status", "path"), ["a", "c"].map(path));
    assert!(sandbox.runs().contains(&"b Apply 2".to_owned()));
}

#[test]
fn a_source_is_renamed_in_one_step_and_its_former_name_is_then_free() {
    let sandbox = running(&[resource("a", ""), resource("gone", "spec: {size: 2}")]);
    sandbox.declare(&[resource("a", "")]);
    sandbox.ok("apply source");
    sandbox.write("source/source.yaml", "{kind: Source, name: platform}");
    sandbox
        .exits(1, "apply source")
        .says("give the Source `moved_from: default`");
    sandbox.write(
        "source/source.yaml",
        "{kind: Source, name: platform, moved_from: default}",
    );
    sandbox
        .ok("plan source")
        .says("takes over 2 resources from its former name `default`");
    sandbox.ok("apply source");
    let source_of = |name| sandbox.json(&format!("why {}", path(name)))["source"].clone();
    assert_eq!(["a", "gone"].map(source_of), ["platform"; 2]);

    sandbox.write("next/module.yaml", &sandbox.read("source/module.yaml"));
    sandbox.write("next/all.yaml", &resource("b", "spec: {size: 3}"));
    sandbox.ok("up next");
    sandbox.ok("apply source").says("1 unchanged");
    assert_eq!(
        (source_of("b"), sandbox.runs().len()),
        (json!("default"), 3)
    );
}

#[test]
fn a_path_in_which_only_the_type_changes_is_no_new_resource() {
    let sandbox = running(&[resource("a", "")]);
    sandbox.edit("source/module.yaml", "test/thing", "test/gadget");
    sandbox.edit("source/resources.yaml", "dev/thing", "dev/gadget");
    sandbox.up(1).says(&format!("moved_from: {}", path("a")));
    assert_eq!(sandbox.runs().len(), 1);
}
