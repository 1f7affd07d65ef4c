//! `history` across the fleet.

use crate::support::{Sandbox, Setup, path, resource};

fn changes_runs_and_actions_are_listed_newest_first(setup: Setup) {
    let sandbox = Sandbox::new(setup);
    sandbox.declare(&[resource("a", ""), resource("other", "")]);
    sandbox.switch("fail-a", true);
    let _worker = sandbox.worker();
    sandbox.exits(1, "apply source --wait --timeout 120s");
    sandbox.ok("pause test/** --reason freeze");
    sandbox.ok("resume test/**");
    sandbox.switch("fail-a", false);
    crate::support::eventually("its letter", || sandbox.json("dlq list")[0].is_object());
    sandbox.ok("dlq redrive --all");
    sandbox.await_phase(&path("a"), "ready");

    let expected = [
        "succeeded",
        "redriven",
        "resumed",
        "paused",
        "failed",
        "failed",
        "declared",
    ];
    assert_eq!(
        sandbox.column("history **/a --since 7d", "result"),
        expected
    );
    assert_eq!(
        sandbox.column("history ** --since 7d", "result").len(),
        expected.len() + 2
    );
    sandbox
        .ok("history --limit 3")
        .says("these are the latest 3");
    sandbox.ok("history --since 7d").says("freeze");
    assert_eq!(
        sandbox.column("history aws/** --since 7d", "result").len(),
        0
    );
    std::thread::sleep(std::time::Duration::from_millis(1100));
    assert_eq!(sandbox.column("history ** --since 1s", "result").len(), 0);
}

on_every_setup!(changes_runs_and_actions_are_listed_newest_first);

#[test]
fn an_uncommitted_edit_outside_the_source_is_not_credited_to_a_commit() {
    let sandbox = Sandbox::local();
    sandbox.write(
        "source/module.yaml",
        "kind: Module\ntype: test/thing\ncommand: [sh, ../scripts/run.sh]",
    );
    sandbox.write("scripts/run.sh", "true");
    sandbox.declare(&[resource("a", "")]);
    for line in [
        "init -q",
        "add source scripts",
        "-c user.name=platform -c user.email=platform@example.test commit -qm first",
    ] {
        assert!(
            sandbox
                .program("git")
                .args(line.split(' '))
                .status()
                .unwrap()
                .success()
        );
    }
    sandbox.ok("apply source");
    sandbox.write("scripts/run.sh", "false");
    sandbox.ok("apply source");
    let is_credited = sandbox
        .column("history --since 1d", "author")
        .into_iter()
        .map(|author| author.is_string());
    assert_eq!(Vec::from_iter(is_credited), [false, true]);
}
