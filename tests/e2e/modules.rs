//! The module contract, and modules that misbehave.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{Sandbox, path, resource};

fn one(script: &str, module: &str) -> Sandbox {
    let sandbox = Sandbox::local();
    sandbox.module(module);
    sandbox.script("db", script);
    sandbox.declare(&[resource("db", "spec: {size: 10}")]);
    sandbox
}

fn log(sandbox: &Sandbox) -> String {
    sandbox.ok(&format!("logs {}", path("db"))).out
}

#[test]
fn a_module_gets_the_contract_and_none_of_the_workers_credentials() {
    let mut sandbox = one(
        r#"env; echo "work holds: $(ls -A "$WORK")""#,
        "  PORT: 8080",
    );
    [
        ("AWS_SECRET_ACCESS_KEY", "the-workers"),
        ("HOME", "/nowhere"),
        ("LC_TIME", "C"),
    ]
    .into_iter()
    .for_each(|(name, value)| sandbox.set(name, value));
    sandbox.up(0);
    let log = log(&sandbox);
    let run_id = format!(
        "TRIMTAB_RUN_ID={}",
        sandbox.json(&format!("why {}", path("db")))["last_run"]["run_id"]
            .as_str()
            .unwrap()
    );
    let expected = [
        "ACTION=Apply",
        "DRY_RUN=False",
        "TRIMTAB_GENERATION=1",
        "PORT=8080",
        "HOME=/nowhere",
        "LC_TIME=C",
        "work holds: output.json",
    ];
    for line in expected.into_iter().chain([run_id.as_str()]) {
        assert!(log.lines().any(|found| found == line), "no {line} in {log}");
    }
    assert!(
        !log.contains("AWS_") && !log.contains("TRIMTAB_QUEUE"),
        "{log}"
    );
    let provision = json!({"provision_provider": "test", "provisioner": "dev", "provider": "thing", "identifier": "db"});
    assert_eq!(
        sandbox.input("db"),
        json!({"data": {"size": 10}, "provision": provision})
    );
}

#[test]
fn arguments_reach_the_program_as_text() {
    let sandbox = one("", "");
    sandbox.write(
        "source/module.yaml",
        "kind: Module\ntype: test/thing\ncommand: [printf, '[%s]', '$(id); *', '', 'a b']",
    );
    sandbox.up(0);
    assert_eq!(log(&sandbox), "[$(id); *][][a b]");
}

#[test]
fn a_timeout_asks_first_and_then_ends_the_whole_group() {
    let script = r#"trap 'echo asked to stop; exit 0' TERM; (trap '' TERM; sleep 5; touch "$CONTROL/survived") & sleep 60 & wait"#;
    let sandbox = one(script, "timeout: 2s\nretry: {attempts: 1}");
    sandbox.up(1).says("timed out after 2s: asked to stop");
    let group = sandbox.pids("db")[0].to_string();
    let table = String::from_utf8(
        sandbox
            .program("ps")
            .args(["-A", "-o", "pgid=,stat="])
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap();
    assert!(
        !table
            .lines()
            .any(|line| line.split_whitespace().next() == Some(&group) && !line.contains('Z')),
        "{table}"
    );
}

#[test]
fn only_the_end_of_a_flood_of_output_is_kept() {
    let sandbox = one(
        "head -c 30000000 /dev/zero | tr '\\0' x; printf '\\377 last words'",
        "",
    );
    sandbox.up(0);
    let log = log(&sandbox);
    assert!(
        log.len() < 66_000
            && log.starts_with("(earlier output was dropped)")
            && log.ends_with("x\u{fffd} last words")
    );
}

#[test]
fn each_way_of_failing_has_its_own_cause() {
    for (script, cause) in [
        (
            r#"echo '{"a": 1}' >"$WORK/output.json""#,
            "output.json is invalid: `a` must be",
        ),
        (
            r#"rm "$WORK/output.json"; mkfifo "$WORK/output.json""#,
            "it is not a regular file",
        ),
        ("kill -KILL $$", "killed by signal 9"),
    ] {
        one(script, "retry: {attempts: 1}").up(1).says(cause);
    }
    let sandbox = one("", "");
    sandbox.write(
        "source/module.yaml",
        "kind: Module\ntype: test/thing\ncommand: [no-such-program]\nretry: {attempts: 1}",
    );
    sandbox.up(1).says("there is no program no-such-program");
}

#[test]
fn a_program_is_started_as_a_shell_would_or_the_cause_says_why_not() {
    for (text, mode, cause) in [
        (
            "echo \"ran with $1\"; exit 3",
            0o755,
            "exit code 3: ran with a b",
        ),
        ("#!/no/such/interpreter", 0o755, "the interpreter that"),
        ("\0for another machine", 0o755, "Exec format error"),
        ("#!/bin/sh", 0o644, "tool is not executable"),
    ] {
        let (sandbox, bin) = (one("", ""), tempfile::tempdir().unwrap());
        std::fs::write(bin.path().join("tool"), text).unwrap();
        std::fs::set_permissions(bin.path().join("tool"), Permissions::from_mode(mode)).unwrap();
        let module = json!({
            "kind": "Module", "type": "test/thing", "command": ["tool", "a b"],
            "env": {"PATH": bin.path()}, "retry": {"attempts": 1},
        });
        sandbox.write("source/module.yaml", &module.to_string());
        sandbox.up(1).says(cause);
    }
}

#[test]
fn inputs_and_outputs_larger_than_a_record_pass_through() {
    let sandbox = one(
        r#"printf '{"big": {"value": "%s"}}' "$(head -c 500000 /dev/zero | tr '\0' o)" >"$WORK/output.json""#,
        "",
    );
    let spec = format!(
        "spec: {{own: {}, from: {{$output: {}, key: big}}}}",
        "i".repeat(900_000),
        path("db")
    );
    sandbox.declare(&[resource("db", ""), resource("app", &spec)]);
    sandbox.up(0);
    assert!(
        sandbox.input("app")["data"]
            == json!({"own": "i".repeat(900_000), "from": "o".repeat(500_000)})
    );
}

#[test]
fn a_worker_that_may_not_run_commands_parks_the_resource_and_says_so() {
    let mut sandbox = one("", "");
    sandbox.set("TRIMTAB_ALLOW_COMMANDS", false);
    sandbox.exits(2, "up source").says("--allow-commands");
    let _worker = sandbox.worker();
    sandbox
        .exits(1, "apply source --wait --timeout 120s")
        .says("start it with --allow-commands");
    assert!(sandbox.runs().is_empty());
}

#[test]
fn a_child_that_leaves_the_group_does_not_outlive_the_run() {
    let sandbox = one(
        r#"bash -c 'set -m; sleep 60 & echo $! >"$CONTROL/child"'"#,
        "",
    );
    sandbox.up(0);
    let state = sandbox
        .program("ps")
        .args(["-o", "stat=", "-p", sandbox.read("control/child").trim()])
        .output()
        .unwrap()
        .stdout;
    assert!(state.is_empty() || state.starts_with(b"Z"));
}

#[test]
fn a_sensitive_value_is_masked_even_beside_a_malformed_output() {
    let script = r#"echo '{"a": 1, "b": {"value": "hunter2", "sensitive": true}}' | tee "$WORK/output.json""#;
    let sandbox = one(script, "retry: {attempts: 1}");
    sandbox.up(1);
    assert!(log(&sandbox).contains(r#""value": "***""#));
}
