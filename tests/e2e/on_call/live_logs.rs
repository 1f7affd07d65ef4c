//! `logs --follow`.

use crate::support::{Sandbox, Setup, path, resource};

const WAIT: &str = r#"until [ -e "$CONTROL/$go" ]; do sleep 0.05; done"#;

fn output_shows_while_it_runs_with_a_secret_masked_across_two_reads(setup: Setup) {
    let mut sandbox = Sandbox::new(setup);
    sandbox.write(
        ".trimtab/secrets.json",
        r#"{"team": {"password": "hunter2-marker"}}"#,
    );
    sandbox.module("  PASSWORD: {$secret: team, field: password}");
    sandbox.set(
        "TRIMTAB_SECRETS",
        format!("file://{}", sandbox.file(".trimtab/secrets.json").display()),
    );
    sandbox.declare(&[resource("a", "")]);
    sandbox.script("a", &format!("echo first; printf 'it is hunter2-'; go=second; {WAIT}; echo marker; go=third; {WAIT}; echo third"));
    sandbox.ok("apply source");
    let mut follower = sandbox.spawn(&format!("logs {} --follow", path("a")));
    let _workers = [sandbox.worker(), sandbox.worker()];
    follower.await_log("first");
    sandbox.switch("second", true);
    follower.await_log("it is ***\n");
    assert_eq!(sandbox.status("a")["phase"], "running");
    sandbox.switch("third", true);
    assert_eq!(follower.exit_code(), Some(0));
    let shown = follower.log();
    assert!(!shown.contains("hunter2"), "{shown}");
    assert_eq!(
        ["first", "***", "third"].map(|text| shown.matches(text).count()),
        [1; 3],
        "{shown}"
    );
}

on_every_setup!(output_shows_while_it_runs_with_a_secret_masked_across_two_reads);

#[test]
fn a_secret_that_the_run_makes_is_not_left_in_the_store_by_following() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("a", "")]);
    let output =
        r#"printf '{"key": {"value": "hunter2-%s", "sensitive": true}}' made >"$WORK/output.json""#;
    sandbox.script(
        "a",
        &format!("printf 'hunter2-%s\\n' made; go=end; {WAIT}; {output}"),
    );
    let _worker = sandbox.worker();
    sandbox.ok("apply source");
    let mut follower = sandbox.spawn(&format!("logs {} -f", path("a")));
    follower.await_log("hunter2-made");
    sandbox.switch("end", true);
    assert_eq!(follower.exit_code(), Some(0));
    for file in ["trimtab.db", "trimtab.db-wal"] {
        let bytes = std::fs::read(sandbox.file(&format!(".trimtab/{file}"))).unwrap();
        assert!(
            !String::from_utf8_lossy(&bytes).contains("hunter2-made"),
            "{file}"
        );
    }
    assert_eq!(
        sandbox.ok(&format!("logs {} --follow", path("a"))).out,
        "***\n"
    );
}

#[test]
fn a_run_that_a_pause_holds_back_is_waited_for() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("a", "")]);
    sandbox.up(0);
    sandbox.script("a", "echo second");
    sandbox.ok("pause **");
    sandbox.ok("request **");
    let (_worker, follower) = (
        sandbox.worker(),
        sandbox.spawn(&format!("logs {} -f", path("a"))),
    );
    follower.await_log("paused");
    sandbox.ok("resume **");
    follower.await_log("second");
}
