//! `cancel`.

use serde_json::json;

use crate::support::{Sandbox, Setup, after, eventually, path, resource};

fn a_cancelled_run_is_interrupted_and_stays_parked_until_a_request(setup: Setup) {
    let sandbox = Sandbox::new(setup);
    let child = path("child");
    sandbox.declare(&[resource("parent", ""), resource("child", &after("parent"))]);
    sandbox.script("child", r#"trap 'echo saved; exit 1' INT TERM; touch "$CONTROL/ready"; while [ -e "$CONTROL/long" ]; do sleep 0.05; done"#);
    sandbox.switch("long", true);
    let _workers = [sandbox.worker(), sandbox.worker()];
    sandbox.ok("apply source");
    eventually("its trap", || sandbox.file("control/ready").exists());
    assert_eq!(
        sandbox.column("cancel test/** --reason wrong-region", "path"),
        [child.as_str()]
    );
    sandbox.wait(1);
    assert_eq!(sandbox.status("child")["reason_code"], "cancelled");
    let ended = &sandbox.json(&format!("history {child}"))[0];
    assert_eq!(
        [&ended["result"], &ended["reason"]],
        ["cancelled", "wrong-region"]
    );
    assert!(ended["by"].is_string());
    sandbox.ok(&format!("logs {child}")).says("saved");
    assert_eq!(sandbox.json("dlq list"), json!([]));

    sandbox.switch("long", false);
    sandbox.ok(&format!("request {}", path("parent")));
    sandbox.wait(1);
    assert_eq!(
        sandbox.runs(),
        ["parent Apply 1", "child Apply 1", "parent Apply 1"]
    );
    sandbox.ok(&format!("request {child}"));
    sandbox.wait(0);
}

on_every_setup!(a_cancelled_run_is_interrupted_and_stays_parked_until_a_request);

#[test]
fn a_module_that_ignores_the_interrupt_is_killed_and_the_cancel_hits_no_later_run() {
    let (sandbox, a) = (Sandbox::local(), path("a"));
    sandbox.declare(&[resource("a", "")]);
    sandbox.script("a", r#"trap '' INT TERM; touch "$CONTROL/ready"; while [ -e "$CONTROL/long" ]; do sleep 0.05; done"#);
    sandbox.switch("long", true);
    let _worker = sandbox.worker();
    sandbox.exits(1, "cancel **").says("nothing to cancel");
    sandbox.ok("apply source");
    eventually("its trap", || sandbox.file("control/ready").exists());
    let first = sandbox.json(&format!("why {a}"))["run"]["run_id"].clone();
    sandbox.ok(&format!("cancel {a}"));
    sandbox.declare(&[resource("a", "spec: {size: 2}")]);
    sandbox.ok("apply source");
    sandbox.await_runs(2);
    sandbox
        .exits(1, &format!("cancel {a} --run {}", first.as_str().unwrap()))
        .says("is not going");
    sandbox.switch("long", false);
    sandbox.wait(0);
    assert_eq!(
        sandbox.column(&format!("history {a}"), "result"),
        ["succeeded", "cancelled", "cancelling"]
    );
}

#[cfg(feature = "servers")]
#[test]
fn a_cancelled_job_is_deleted_and_not_made_again() {
    let (sandbox, cluster, a) = crate::jobs::applied("");
    let _worker = sandbox.worker();
    cluster.await_pod(&a);
    sandbox.ok(&format!("cancel {a}"));
    sandbox.wait(1).says("cancelled by");
    eventually("no leftovers", || {
        ["jobs", "pods", "secrets"]
            .iter()
            .all(|kind| cluster.list(kind).is_empty())
    });
}

#[cfg(feature = "servers")]
#[test]
fn a_cancelled_upgrade_that_has_not_begun_is_unscheduled() {
    use crate::upgrades::{upgrade, with_clusters};
    let (sandbox, _cluster, ocm) = with_clusters(&[("a", "rosa")]);
    let _worker = sandbox.worker();
    sandbox.declare(&[upgrade("a", "4.19.7", "")]);
    sandbox.ok("apply source");
    ocm.await_policy("a-id");
    sandbox.ok("cancel **");
    sandbox.wait(1).says("cancelled by");
    assert_eq!(ocm.state().lists["clusters/a-id/upgrade_policies"].len(), 0);
}

#[test]
fn a_redrive_of_all_letters_does_not_undo_a_cancel() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("a", "")]);
    sandbox.switch("fail-a", true);
    sandbox.up(1);
    sandbox.switch("hold-a", true);
    let _worker = sandbox.worker();
    sandbox.ok("request **");
    sandbox.await_runs(3);
    sandbox.ok("cancel **");
    sandbox.wait(1);
    sandbox.ok("dlq redrive --all");
    assert_eq!(sandbox.status("a")["reason_code"], "cancelled");
}
