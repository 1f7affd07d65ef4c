//! Reason codes, and the grouping of resources by root cause.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use trimtab_engine::ReasonCode;

use crate::support::{Sandbox, after, path, resource};

/// Each group as its count, phase, code and the resource that it is behind.
fn groups(sandbox: &Sandbox) -> Vec<Value> {
    let groups = sandbox.json("status --group-by reason");
    let fields = ["count", "phase", "reason_code", "behind"];
    let row = |group: &Value| json!(fields.map(|field| &group[field]));
    groups.as_array().unwrap().iter().map(row).collect()
}

#[test]
fn the_manual_lists_every_code() {
    let page = include_str!("../../docs/reference/reasons.md");
    let table = page.split_once("| Meaning |\n|---|---|\n").unwrap().1;
    let listed = table.lines().map(|row| row.split('`').nth(1).unwrap());
    let codes = ReasonCode::ALL.iter().map(ToString::to_string);
    assert_eq!(
        BTreeSet::from_iter(listed.map(str::to_owned)),
        BTreeSet::from_iter(codes)
    );
}

#[test]
fn a_chain_behind_one_failure_is_one_group_and_a_second_failure_has_its_own() {
    let sandbox = Sandbox::local();
    let mut resources = vec![
        resource("link0", ""),
        resource("other", ""),
        resource("behind-other", &after("other")),
    ];
    let link = |n| resource(&format!("link{n}"), &after(&format!("link{}", n - 1)));
    resources.extend((1..=8).map(link));
    sandbox.declare(&resources);
    sandbox.ok("apply source");
    assert_eq!(sandbox.status("link0")["reason_code"], "newly_declared");
    sandbox.switch("fail-link0", true);
    sandbox.switch("fail-other", true);
    sandbox.up(1);
    assert_eq!(
        groups(&sandbox),
        [
            json!([8, "blocked", "parent_not_ready", path("link0")]),
            json!([2, "parked", "run_failed", null]),
            json!([1, "blocked", "parent_not_ready", path("other")]),
        ]
    );
    let why = sandbox.json(&format!("why {}", path("link8")));
    assert_eq!(why["reason_code"], "parent_not_ready");

    sandbox.switch("fail-link0", false);
    sandbox.switch("fail-other", false);
    sandbox.ok("request ** --phase parked");
    sandbox.up(0);
    assert_eq!(groups(&sandbox), [json!([11, "ready", "up_to_date", null])]);
}

#[test]
fn one_cluster_that_refuses_connections_is_one_group() {
    let sandbox = Sandbox::local();
    // The port is held for the test, and nothing listens on it.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let server = socket.local_addr().unwrap();
    let mut source = format!(
        "kind: Account\nname: kubernetes/prod\nconnection: {{server: 'https://{server}', token: t}}\n\
         ---\nkind: Module\ntype: kubernetes/secret\nretry: {{attempts: 1}}\n"
    );
    for name in ["orders", "billing", "search", "mail"] {
        source += &format!(
            "---\nkind: Resource\npath: kubernetes/prod/secret/{name}\n\
             spec: {{namespace: team-{name}, name: {name}-login, data: {{user: app}}}}\n"
        );
    }
    sandbox.write("source/resources.yaml", &source);
    sandbox.up(1);
    assert_eq!(groups(&sandbox), [json!([4, "parked", "run_failed", null])]);
}
