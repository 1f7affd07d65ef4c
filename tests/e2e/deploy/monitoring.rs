//! The alerts and the dashboard.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use serde_json::{Value, json};

use super::{file, succeeds};
use crate::support::proxy::tamper;
use crate::support::{Sandbox, Setup, eventually, path, resource, server_variable};

fn read(name: &str) -> String {
    fs::read_to_string(file(name)).unwrap()
}

fn promtool(sandbox: &Sandbox, arguments: &[&str]) {
    succeeds(
        sandbox
            .program(server_variable("TEST_PROMTOOL"))
            .args(arguments),
    );
}

fn queries() -> Vec<String> {
    let dashboard: Value = read("monitoring/dashboard.json").parse().unwrap();
    let targets = dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap());
    targets
        .map(|target| {
            target["expr"]
                .as_str()
                .unwrap()
                .replace("$__rate_interval", "5m")
        })
        .collect()
}

#[test]
fn the_alerts_pass_their_tests_and_each_has_a_section_of_the_runbook() {
    let sandbox = Sandbox::local();
    promtool(
        &sandbox,
        &[
            "check",
            "rules",
            "--lint-fatal",
            &file("monitoring/alerts.yaml"),
        ],
    );
    promtool(
        &sandbox,
        &["test", "rules", &file("monitoring/alerts.test.yaml")],
    );
    let (tests, runbook) = (
        read("monitoring/alerts.test.yaml"),
        read("../docs/guides/runbook.md"),
    );
    for rule in read("monitoring/alerts.yaml").split("- alert: ").skip(1) {
        let name = rule.lines().next().unwrap();
        assert!(
            tests.contains(&format!("alertname: {name}\n")),
            "{name} has no test"
        );
        let section = rule
            .split("runbook: ")
            .nth(1)
            .unwrap()
            .lines()
            .next()
            .unwrap()
            .replace('-', " ");
        assert!(
            runbook
                .to_lowercase()
                .replace('-', " ")
                .contains(&format!("\n## {section}\n")),
            "{name}: no section {section}"
        );
    }
}

#[test]
fn the_dashboards_queries_parse() {
    let sandbox = Sandbox::local();
    let rules = queries()
        .into_iter()
        .enumerate()
        .map(|(place, query)| json!({"record": format!("q{place}"), "expr": query}));
    sandbox.write(
        "rules.yaml",
        &json!({"groups": [{"name": "all", "rules": Value::from_iter(rules)}]}).to_string(),
    );
    promtool(&sandbox, &["check", "rules", "rules.yaml"]);
}

/// Each metric that `text` names, alone and with each label and value that it is selected by.
fn selections(text: &str) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for (start, _) in text.match_indices("trimtab_") {
        let end = text[start..]
            .find(|c: char| !c.is_ascii_lowercase() && c != '_')
            .unwrap();
        let (name, rest) = text[start..].split_at(end);
        found.push((name.to_owned(), String::new()));
        let matchers = rest
            .strip_prefix('{')
            .map(|rest| rest.split_once('}').unwrap().0.split(", "));
        // Prometheus adds `namespace`.
        for matcher in matchers
            .into_iter()
            .flatten()
            .filter(|matcher| !matcher.starts_with("namespace"))
        {
            let (label, values) = matcher.trim_end_matches('"').split_once('"').unwrap();
            let label = label.trim_end_matches(['=', '~', '!']);
            found.extend(
                values
                    .split('|')
                    .map(|value| (name.to_owned(), format!("{label}=\"{value}\""))),
            );
        }
    }
    found
}

#[test]
fn a_real_worker_serves_every_series_that_the_alerts_and_the_dashboard_name() {
    let mut sandbox = Sandbox::new(Setup::Sqs);
    sandbox.declare(&[resource("fails", ""), resource("works", "")]);
    sandbox.switch("fail-fails", true);
    // Reads of one record fail at first, so that a message is handed back.
    static IS_MENDED: AtomicBool = AtomicBool::new(false);
    let direct = server_variable("AWS_ENDPOINT_URL_DYNAMODB");
    let flaky = tamper(&direct, |call| {
        let is_ours =
            call.operation == "GetItem" && call.body["Key"].to_string().contains(&path("works"));
        if is_ours && !IS_MENDED.load(Relaxed) {
            return (
                400,
                json!({"__type": "ValidationException", "message": "not yet"}),
            );
        }
        call.forward()
    });
    sandbox.set("AWS_ENDPOINT_URL_DYNAMODB", flaky);
    let worker = sandbox.spawn("worker --listen 127.0.0.1:0");
    sandbox.set("AWS_ENDPOINT_URL_DYNAMODB", direct);
    sandbox.ok("apply source");
    worker.await_metric("handed_back");
    IS_MENDED.store(true, Relaxed);
    sandbox.wait(1);
    let wanted = selections(&(read("monitoring/alerts.yaml") + &queries().join("\n")));
    assert!(wanted.contains(&(
        "trimtab_resources".to_owned(),
        r#"phase="paused""#.to_owned()
    )));
    for (name, label) in wanted {
        eventually(&format!("{name} {label}"), || {
            let served = reqwest::blocking::get(worker.url() + "/metrics")
                .unwrap()
                .text()
                .unwrap();
            served
                .lines()
                .any(|line| line.split(['{', ' ']).next() == Some(&name) && line.contains(&label))
        });
    }
}
