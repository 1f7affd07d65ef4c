//! Pauses, rollouts, piles of dead letters, and what `why` knows.

mod parent_outputs;
mod pauses;

use serde_json::json;

use crate::support::{Sandbox, Setup, after, path, resource};

on_every_setup!(
    a_pause_covers_what_is_declared_later_and_a_resume_may_be_narrower,
    a_bad_version_stops_in_its_first_wave_until_it_is_resumed,
    dead_letters_are_grouped_and_those_of_ready_resources_are_resolved,
);

fn a_pause_covers_what_is_declared_later_and_a_resume_may_be_narrower(setup: Setup) {
    let sandbox = Sandbox::new(setup);
    sandbox.declare(&[resource("a", "")]);
    sandbox.up(0);
    sandbox.ok("pause test/dev/** --reason freeze");
    sandbox.declare(&[
        resource("a", "spec: {n: 2}"),
        resource("b", ""),
        resource("c", ""),
    ]);
    sandbox
        .up(1)
        .says("3 paused")
        .says("test/dev/** was paused by")
        .says(": freeze");
    assert_eq!(sandbox.runs(), ["a Apply 1"]);

    let _worker = sandbox.worker();
    sandbox.ok("resume **/b");
    sandbox.wait(1);
    assert_eq!(
        sandbox.column("status", "phase"),
        ["paused", "ready", "paused"]
    );
    assert_eq!(sandbox.column("pause", "paused"), [true, false]);
    sandbox.ok("resume test/** --reason thawed");
    sandbox.wait(0);
    assert_eq!(
        (sandbox.runs().len(), sandbox.json("pause")),
        (4, json!([]))
    );
    assert_eq!(
        sandbox.column(&format!("history {}", path("a")), "reason")[1..3],
        ["thawed", "freeze"]
    );
}

fn a_bad_version_stops_in_its_first_wave_until_it_is_resumed(setup: Setup) {
    let sandbox = Sandbox::new(setup);
    let version = |version: u32| {
        sandbox.module(&format!(
            "  VERSION: {version}\nrollout: {{waves: ['**/*-stage'], soak: 1s, max_concurrent: 1}}"
        ))
    };
    sandbox.declare(&["a-prod", "b-prod", "c-stage"].map(|name| resource(name, "")));
    version(1);
    let _workers = [sandbox.worker(), sandbox.worker()];
    sandbox.ok("apply source --wait --timeout 120s");
    let steps = Vec::from_iter(
        sandbox
            .journal()
            .iter()
            .map(|line| line.starts_with("start")),
    );
    assert_eq!(
        (sandbox.runs()[0].as_str(), &steps[..]),
        ("c-stage Apply 1", &[true, false].repeat(3)[..])
    );

    sandbox.switch("fail-c-stage", true);
    version(2);
    sandbox
        .exits(1, "apply source --wait --timeout 120s")
        .says("its rollout was halted when test/dev/thing/c-stage failed");
    assert_eq!(sandbox.runs()[3..], ["c-stage Apply 2"; 2]);
    sandbox.switch("fail-c-stage", false);
    version(3);
    sandbox.exits(1, "apply source --wait --timeout 120s");
    assert_eq!(sandbox.column("status", "phase"), ["held", "held", "ready"]);
    sandbox.ok("pause test/**");
    sandbox
        .ok("resume test/**")
        .says("stays halted; `resume --rollout`");
    sandbox
        .exits(1, "resume **/a-prod")
        .says("it also holds test/dev/thing/b-prod");
    sandbox.ok("resume **/*-prod").says("goes on");
    sandbox.wait(0);
    assert_eq!(sandbox.column("status", "applied_generation"), [3; 3]);
}

#[test]
fn a_resource_that_needs_a_later_wave_is_refused() {
    let sandbox = Sandbox::local();
    sandbox.module("rollout: {waves: ['**/early']}");
    sandbox.declare(&[resource("early", &after("late")), resource("late", "")]);
    sandbox
        .exits(1, "validate source")
        .says("resources.yaml:2: test/dev/thing/early could never start");
}

fn dead_letters_are_grouped_and_those_of_ready_resources_are_resolved(setup: Setup) {
    let (sandbox, names) = (Sandbox::new(setup), ["one", "two", "three", "other"]);
    sandbox.declare(&names.map(|name| resource(name, "")));
    names
        .iter()
        .for_each(|name| sandbox.script(name, &format!("echo no quota for {name}; exit 3")));
    sandbox.script("other", "exit 4");
    sandbox.up(1);
    names.iter().for_each(|name| sandbox.script(name, ""));
    sandbox.ok("request **/one");
    sandbox.up(1);
    assert_eq!(
        sandbox.column("status --phase parked --group-by reason", "count"),
        [2, 1]
    );
    let serve = sandbox.spawn("serve --listen 127.0.0.1:0");
    serve.await_metric("trimtab_dead_letters_waiting 4");
    let groups = sandbox.json("dlq list --group-by cause");
    assert_eq!(
        [
            &groups[0]["count"],
            &groups[0]["resolved"],
            &groups[1]["count"]
        ],
        [3, 1, 1]
    );
    assert!(
        groups[0]["cause"]
            .as_str()
            .unwrap()
            .ends_with("no quota for …")
    );

    sandbox
        .ok("dlq redrive --cause quota --rate 1")
        .says("redrove 2 dead letters, and removed 1 resolved");
    sandbox.up(1);
    assert_eq!(
        (sandbox.runs().len(), sandbox.column("dlq list", "path")),
        (8 + 3, vec![json!(path("other"))])
    );
    sandbox.ok("dlq purge --resolved").says("purged 0");
}

#[test]
fn why_follows_the_parents_back_to_the_fields_that_changed() {
    let sandbox = Sandbox::local();
    for size in [1, 2] {
        let root = resource(
            "a",
            &format!("spec: {{disk: {{size: {size}}}, name: same}}"),
        );
        sandbox.declare(&[root, resource("b", &after("a")), resource("c", &after("b"))]);
        sandbox.up(0);
    }
    let chain = &sandbox.json(&format!("why {}", path("c")))["chain"];
    assert_eq!(
        json!([chain[0]["path"], chain[1]["path"], chain[1]["fields"]]),
        json!([path("b"), path("a"), ["spec.disk.size"]])
    );
    sandbox
        .ok(&format!("why {}", path("c")))
        .says("test/dev/thing/a: declaration changed (spec.disk.size)");
}

#[test]
fn new_account_credentials_revive_what_is_parked() {
    let sandbox = Sandbox::local();
    sandbox.edit("source/module.yaml", "test/thing", "aws/thing");
    let account =
        "kind: Account\nname: aws/dev\nconnection: {credentials: {$secret: aws, field: file}}";
    sandbox.declare(&[format!(
        "{account}\n---\nkind: Resource\npath: aws/dev/thing/a"
    )]);
    sandbox.script(
        "a",
        r#"grep -q renewed "$AWS_SHARED_CREDENTIALS_FILE" || exit 1"#,
    );
    for (credentials, code) in [("expired", 1), ("renewed", 0)] {
        sandbox.write(
            ".trimtab/secrets.json",
            &json!({"aws": {"file": credentials}}).to_string(),
        );
        sandbox.up(code);
    }
}

#[test]
fn the_series_of_qontract_reconcile_are_given_only_when_asked_for() {
    let mut sandbox = Sandbox::local();
    sandbox.declare(&[resource("a", "")]);
    sandbox.switch("fail-a", true);
    sandbox.up(1);
    let scrape = |sandbox: &Sandbox| {
        let worker = sandbox.worker();
        worker.await_metric(r#"trimtab_resources{phase="parked"} 1"#);
        reqwest::blocking::get(worker.url() + "/metrics")
            .unwrap()
            .text()
            .unwrap()
    };
    assert!(!scrape(&sandbox).contains(r#""a""#));
    sandbox.set("TRIMTAB_QONTRACT_METRICS", true);
    let text = scrape(&sandbox);
    let labels =
        r#"{provision_provider="test",provisioner_name="dev",provider="thing",identifier="a","#;
    for (name, end) in [
        ("reconcile_errors_total", "} 2"),
        ("resource_status", r#"status="ERROR"} 1"#),
        ("reconcile_time", ""),
    ] {
        let start = format!("external_resources_{name}{labels}");
        assert!(
            text.lines()
                .any(|line| line.starts_with(&start) && line.ends_with(end)),
            "{name} in {text}"
        );
    }
}

#[test]
fn a_broken_file_in_the_first_wave_keeps_a_change_from_the_later_ones() {
    let sandbox = Sandbox::local();
    sandbox.module("rollout: {waves: ['**/stage', '**/mistyped']}");
    sandbox.write("source/stage.yaml", &resource("stage", ""));
    sandbox.declare(&[resource("prod", "")]);
    sandbox.up(0).says("wave `**/mistyped` matches no resource");
    sandbox.module("  VERSION: 2\nrollout: {waves: ['**/stage']}");
    sandbox.write("source/stage.yaml", "kind: [");
    sandbox
        .up(1)
        .says("prod is left as it is, since test/dev/thing/stage, in an earlier wave, is left out");
    assert_eq!(sandbox.runs(), ["stage Apply 1", "prod Apply 1"]);
}

#[test]
fn pause_and_resume_list_numbers_by_value() {
    let sandbox = Sandbox::local();
    sandbox.declare(&["app-10", "app-2"].map(|name| resource(name, "")));
    sandbox.ok("apply source");
    for line in ["pause **", "resume **"] {
        assert_eq!(sandbox.column(line, "path"), ["app-2", "app-10"].map(path));
    }
}
