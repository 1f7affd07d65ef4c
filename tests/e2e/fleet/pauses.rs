//! Pauses belong to those who made them.

use serde_json::json;

use crate::support::{Ran, Sandbox, Setup, path, resource};

on_every_setup!(a_window_and_an_incident_each_end_only_their_own_pause);

#[track_caller]
fn run_as(sandbox: &mut Sandbox, user: &str, code: i32, line: &str) -> Ran {
    sandbox.set("USER", user);
    sandbox.exits(code, line)
}

fn first_pause(sandbox: &Sandbox) -> String {
    sandbox.json("pause")[0]["id"].as_str().unwrap().to_owned()
}

fn a_window_and_an_incident_each_end_only_their_own_pause(setup: Setup) {
    let (sandbox, db) = (&mut Sandbox::new(setup), path("db"));
    sandbox.declare(&[resource("app", ""), resource("db", "")]);
    run_as(
        sandbox,
        "on-call",
        0,
        &format!("pause {db} --reason incident"),
    );
    run_as(sandbox, "window", 0, "pause test/** --reason freeze");
    sandbox.up(1).says("freeze (and 1 more)");
    let incident = first_pause(sandbox);
    sandbox
        .ok(&format!("why {db}"))
        .says(": incident")
        .says(&format!("`trimtab resume --id {incident}`"));

    run_as(sandbox, "window", 0, "resume test/**").says("incident) still holds");
    run_as(sandbox, "window", 1, "resume test/**")
        .says("you have no pause of test/**")
        .says(&incident);
    run_as(sandbox, "window", 1, &format!("resume {db}")).says("resume --id ID");
    sandbox.up(1);
    assert_eq!(sandbox.runs(), ["app Apply 1"]);

    run_as(sandbox, "window", 0, "pause test/** --reason freeze");
    let ended = run_as(sandbox, "on-call", 0, &format!("resume {db} -o json"));
    assert_eq!(ended.says("freeze) still holds").json(), json!([]));
    assert_eq!(sandbox.column("status", "phase"), ["paused"; 2]);
    run_as(sandbox, "on-call", 0, &format!("resume {db}")).says("made an exception to");
    assert_eq!(
        sandbox.json("pause")[1]["exception_to"],
        json!([first_pause(sandbox)])
    );
    sandbox.up(1);
    assert_eq!(sandbox.column("status", "phase"), ["paused", "ready"]);

    let freeze = first_pause(sandbox);
    run_as(sandbox, "colleague", 0, &format!("resume --id {freeze}")).says("ended pause");
    assert_eq!(sandbox.json("pause"), json!([]));
    sandbox
        .exits(1, &format!("resume --id {freeze}"))
        .says("no pause has that id");
}

#[test]
fn ending_a_pause_leaves_a_halt_and_lifting_a_halt_leaves_the_pauses() {
    let sandbox = &mut Sandbox::local();
    sandbox.module("rollout: {waves: ['**/stage']}");
    sandbox.declare(&[resource("prod", ""), resource("stage", "")]);
    sandbox.switch("fail-stage", true);
    sandbox.up(1);
    // This pause holds no resource, so nothing but the way it is named keeps its end from lifting the halt.
    sandbox.ok("pause test/dev/thing/later");
    sandbox.ok("resume test/**").says("stays halted");
    sandbox.ok("pause test/**");
    sandbox
        .ok(&format!("resume --id {}", first_pause(sandbox)))
        .says("stays halted");
    run_as(sandbox, "ann", 0, "pause test/**");
    run_as(sandbox, "bob", 1, "resume test/**").says("stays halted");

    run_as(sandbox, "bob", 0, "resume test/*/thing/* --rollout")
        .says("goes on")
        .says("still holds");
    sandbox.up(1);
    assert_eq!(sandbox.status("prod")["phase"], "paused");
    run_as(sandbox, "ann", 0, "resume test/**");
    sandbox.up(1);
    assert_eq!(sandbox.status("prod")["phase"], "ready");
}
