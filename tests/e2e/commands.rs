//! What the commands print, and how they exit.

mod home;
mod processes;
mod watch;

use serde_json::{Value, json};

use crate::support::{Sandbox, eventually, path, resource};

#[test]
fn wrong_usage_exits_2_and_never_shows_a_password() {
    let mut sandbox = Sandbox::local();
    for line in [
        "frobnicate",
        "why not/a/path",
        "status a/b",
        "dlq purge",
        "wait --timeout 5",
        "status --phase gone",
        "status --store s3://x",
    ] {
        sandbox.exits(2, line);
    }
    sandbox.set("TRIMTAB_QUEUE", "amqp://user:hunter2@127.0.0.1:port/");
    for ran in [sandbox.exits(2, "status"), sandbox.ok("status --help")] {
        assert!(!(ran.out + &ran.err).contains("hunter2"));
    }
}

#[test]
fn an_error_gives_its_cause_once() {
    let sandbox = Sandbox::local();
    sandbox.write("notes.db", &"This file is text. ".repeat(100));
    let ran = sandbox.exits(1, "status --store sqlite://notes.db");
    assert_eq!(ran.err.matches("Error code 26").count(), 1, "{}", ran.err);
}

#[test]
fn asking_about_an_unknown_resource_fails() {
    let sandbox = Sandbox::local();
    for command in ["why", "history", "logs", "outputs", "forget", "request"] {
        sandbox
            .exits(1, &format!("{command} {}", path("nobody")))
            .says("trimtab.db");
    }
}

#[test]
fn status_rows_can_be_filtered_grouped_and_requested_by_phase() {
    let sandbox = Sandbox::local();
    ["fail-a", "fail-b"]
        .into_iter()
        .for_each(|name| sandbox.switch(name, true));
    sandbox.declare(&["a", "b", "c"].map(|name| resource(name, "")));
    sandbox.up(1);
    let reason = "exit code 3: the quota is used up";
    let row = json!({"path": path("a"), "phase": "parked", "generation": 1, "applied_generation": 0, "attempts": 2, "reason": reason, "reason_code": "run_failed", "paused": false, "requested": false, "settled": true});
    assert_eq!(sandbox.status("a"), row);
    assert_eq!(
        sandbox.column("status test/*/*/* --phase ready", "path"),
        [path("c")]
    );
    assert_eq!(sandbox.column("status --group-by reason", "count"), [2, 1]);
    sandbox.ok("wait **/c");
    assert_eq!(
        sandbox.column("request ** --phase parked --reason quota-raised", "path"),
        [path("a"), path("b")]
    );
    sandbox
        .ok(&format!("why {}", path("a")))
        .says("is queued: requested: quota-raised (by ");
    sandbox
        .exits(1, "wait --timeout 200ms")
        .says("not settled after 200ms");
}

#[test]
fn logs_shows_the_last_run_or_a_chosen_one() {
    let sandbox = Sandbox::local();
    sandbox.script("db", r#"echo "generation $TRIMTAB_GENERATION""#);
    for size in 1..=2 {
        sandbox.declare(&[resource("db", &format!("spec: {{size: {size}}}"))]);
        sandbox.up(0);
    }
    let db = path("db");
    let first = sandbox.column(&format!("history {db}"), "run_id").remove(1);
    assert_eq!(sandbox.ok(&format!("logs {db}")).out, "generation 2\n");
    assert_eq!(
        sandbox
            .ok(&format!("logs {db} --run {}", first.as_str().unwrap()))
            .out,
        "generation 1\n"
    );
}

#[test]
fn in_a_pipe_up_prints_plain_lines_whatever_the_module_prints() {
    let sandbox = Sandbox::local();
    sandbox.script("bad", r"printf '\033[31mred\033[0m\r\007\n'; exit 1");
    sandbox.declare(&[resource("bad", ""), resource("good", "")]);
    let ran = sandbox.up(1);
    assert!(
        ran.err
            .contains("ready     test/dev/thing/good  applied in"),
        "{}",
        ran.err
    );
    assert!(
        ran.out.ends_with("1 ready, 1 parked; 2 ran\n"),
        "{}",
        ran.out
    );
    assert!(!(ran.out + &ran.err).contains(|c: char| c.is_control() && c != '\n'));
    assert_eq!(
        sandbox.exits(1, "up source -o json").json(),
        sandbox.json("status")
    );
}

#[test]
fn up_watch_follows_edits_and_outlives_a_mistake() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("db", "")]);
    let mut up = sandbox.spawn("up source --watch");
    up.await_log("watching source");
    sandbox.declare(&[resource("db", "spec: [")]);
    up.await_log("error: source/resources.yaml");
    sandbox.declare(&[resource("db", "spec: {size: 2}")]);
    eventually("the edit is applied", || {
        sandbox.status("db")["applied_generation"] == 2
    });
    assert_eq!(up.terminate(), Some(0));
}

#[test]
fn a_workers_json_logs_carry_path_and_run_id() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("db", "")]);
    let mut worker = sandbox.spawn("worker --log-format json");
    sandbox.ok("apply source --wait --timeout 120s");
    assert_eq!(worker.terminate(), Some(0));
    let lines: Vec<Value> = worker
        .log()
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    let run_id = sandbox
        .column(&format!("history {}", path("db")), "run_id")
        .remove(0);
    for message in ["run started", "run succeeded"] {
        let line = lines
            .iter()
            .find(|line| line["message"] == message)
            .unwrap();
        assert_eq!(
            (&line["span"]["path"], &line["run_id"]),
            (&json!(path("db")), &run_id)
        );
    }
}

#[test]
fn bash_completes_a_subcommand() {
    let sandbox = Sandbox::local();
    sandbox.write("completions", &sandbox.ok("completions bash").out);
    let script = r#". ./completions; COMP_WORDS=(trimtab dlq red); COMP_CWORD=2; _trimtab trimtab red dlq; echo "${COMPREPLY[@]}""#;
    assert_eq!(
        sandbox
            .program("bash")
            .args(["-c", script])
            .output()
            .unwrap()
            .stdout,
        b"redrive\n"
    );
}

#[test]
fn a_worker_reports_its_health_and_counts_its_runs() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("a", "")]);
    let worker = sandbox.worker();
    sandbox.ok("apply source --wait");
    assert!(["/healthz", "/readyz"].iter().all(|route| {
        reqwest::blocking::get(worker.url() + route)
            .unwrap()
            .status()
            == 200
    }));
    worker.await_metric(
        r#"trimtab_runs_total{type="test/thing",action="Apply",result="succeeded"} 1"#,
    );
    worker.await_metric(r#"trimtab_resources{phase="ready"} 1"#);
    worker.await_metric("trimtab_change_to_start_seconds_count 1");
    worker.await_metric(r#"trimtab_queue_lag_seconds_count{lane="foreground"}"#);
}

#[test]
fn every_example_is_valid() {
    for example in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        if !example.ends_with("publish") {
            assert_eq!(
                Sandbox::local()
                    .ok(&format!("validate {}", example.display()))
                    .err,
                ""
            );
        }
    }
}
