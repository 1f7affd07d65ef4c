//! `serve --access`, and commands with `--server`. The browser's test signs in at a provider.

use reqwest::Method;
use serde_json::{Value, json};
use trimtab_schemas::canonical::sha256_hex;

use crate::serve::{Server, documented_operations};
use crate::support::{Sandbox, after, path, resource};

/// Each token is its own name. Each may do all that those before it may.
const RANKS: [&str; 5] = ["nobody", "viewer", "operator", "approver", "repairer"];

/// `net` is ready, `db` is parked, and `app` is blocked by it. The token `outsider` is for `app` alone.
fn guarded() -> (Sandbox, Server) {
    let mut sandbox = Sandbox::local();
    sandbox.declare(&[
        resource("net", ""),
        resource("db", &after("net")),
        resource("app", &after("db")),
    ]);
    sandbox.switch("fail-db", true);
    sandbox.up(1);
    let tokens = RANKS
        .iter()
        .chain(&["outsider"])
        .map(|name| json!({"name": name, "sha256": sha256_hex(name.as_bytes())}));
    let grants = json!([
        {"token": "viewer", "role": "viewer"},
        {"token": "operator", "role": "operator"},
        {"token": "approver", "role": "approver"},
        {"token": "repairer", "role": "approver", "exec": true},
        {"token": "outsider", "role": "approver", "exec": true, "within": ["**/app"]},
    ]);
    sandbox.write(
        "access.yaml",
        &json!({"tokens": Vec::from_iter(tokens), "grants": grants}).to_string(),
    );
    sandbox.set("TRIMTAB_ACCESS", "access.yaml");
    sandbox.set("TRIMTAB_API_TOKEN", "shared");
    let server = Server::start(&sandbox);
    (sandbox, server)
}

/// The least rank that a route takes, and a body that is about `db`.
fn demands(method: &Method, route: &str) -> (&'static str, Value) {
    let about_db = json!({"glob": path("db")});
    match route.rsplit('/').next().unwrap() {
        "live" => ("operator", Value::Null),
        _ if method == Method::GET => ("viewer", Value::Null),
        "sign-out" => ("viewer", json!({})),
        "request" | "cancel" | "pause" | "resume" => ("operator", about_db),
        "redrive" | "purge" => ("operator", json!({"ids": ["none"]})),
        "unlock" => ("operator", json!({})),
        "recover" => ("operator", json!({"host": "none"})),
        "approve" => ("approver", json!({"plan_id": "none"})),
        "forget" => ("approver", json!({"glob": "**/db"})),
        "exec" => ("repairer", json!({"command": ["true"]})),
        _ => panic!("say which role {route} needs"),
    }
}

fn call(server: &Server, token: &str, method: &Method, route: &str) -> (u16, String) {
    let mut call = server.call(method.clone(), route).bearer_auth(token);
    if method == Method::POST {
        call = call.json(&demands(method, route).1);
    }
    let response = call.send().unwrap();
    (response.status().as_u16(), response.text().unwrap())
}

#[test]
fn every_route_takes_exactly_the_roles_that_it_should() {
    let (_sandbox, server) = guarded();
    let rank = |name| RANKS.iter().position(|rank| *rank == name);
    for (method, route) in documented_operations()
        .into_iter()
        .chain([(Method::GET, "/metrics".to_owned())])
    {
        assert_eq!(call(&server, "unknown", &method, &route).0, 401, "{route}");
        for (token, like) in RANKS
            .map(|name| (name, name))
            .into_iter()
            .chain([("shared", "approver")])
        {
            let (status, text) = call(&server, token, &method, &route);
            let expected: &[u16] = if rank(like) >= rank(demands(&method, &route).0) {
                &[200, 404, 409]
            } else {
                &[403]
            };
            assert!(
                expected.contains(&status),
                "{token} got {status} from {route}: {text}"
            );
        }
    }
}

#[test]
fn a_grant_within_a_glob_neither_shows_nor_steers_what_is_outside_it() {
    let (sandbox, server) = guarded();
    sandbox.ok(&format!("pause {} --reason private", path("net")));
    let before = sandbox.json("history --since 1d");
    for (method, route) in documented_operations() {
        let (status, text) = call(&server, "outsider", &method, &route);
        let is_about_db = route.contains("/db") || demands(&method, &route).1["glob"].is_string();
        assert!(!is_about_db || status == 403, "{route}: {status} {text}");
        assert!(
            !["thing/net", "quota", "private"]
                .iter()
                .any(|hidden| text.contains(hidden)),
            "{route}: {text}"
        );
    }
    for part in ["", "/graph", "/facts"] {
        let (status, text) = call(
            &server,
            "outsider",
            &Method::GET,
            &format!("resources/{}{part}", path("app")),
        );
        assert!(status == 200 && !text.contains("quota"), "{part}: {text}");
    }
    assert_eq!(call(&server, "outsider", &Method::GET, "/metrics").0, 403);
    let purge = server
        .call(Method::POST, "dead-letters/purge")
        .bearer_auth("outsider");
    purge.json(&json!({"selection": {}})).send().unwrap();
    assert_eq!(sandbox.column("dlq list", "path"), [path("db")]);
    assert_eq!(sandbox.json("history --since 1d"), before);
}

#[test]
fn commands_go_through_the_server_with_no_store_and_record_the_verified_name() {
    let ((sandbox, server), db) = (guarded(), path("db"));
    let mut laptop = Sandbox::local();
    laptop.set("TRIMTAB_SERVER", server.process.url());
    laptop.set("USER", "unverified");
    laptop
        .env
        .retain(|name, _| name != "TRIMTAB_STORE" && name != "TRIMTAB_QUEUE");
    laptop.exits(1, "status").says("needs a valid token");
    laptop.set("TRIMTAB_API_TOKEN", "viewer");
    let of_db = ["why", "history", "logs"].map(|command| format!("{command} {db}"));
    let others = [
        "status",
        "status --group-by reason",
        "status **/db --phase parked",
        "history --since 1d",
        "dlq list",
        "outputs test/dev/thing/net",
    ];
    for line in of_db.iter().map(String::as_str).chain(others) {
        assert_eq!(laptop.json(line), sandbox.json(line), "{line}");
        laptop.ok(line);
    }
    laptop
        .exits(1, "pause **")
        .says("needs the role `operator`");

    laptop.set("TRIMTAB_API_TOKEN", "repairer");
    laptop
        .ok(&format!("exec {db} -- printenv TRIMTAB_PATH"))
        .says(&db);
    laptop.ok("pause ** --reason freeze");
    laptop.ok("resume **");
    sandbox.switch("hold-db", true);
    let _worker = sandbox.worker();
    laptop.ok("dlq redrive --all");
    sandbox.await_runs(4);
    laptop.ok(&format!("cancel {db}"));
    laptop.exits(1, "wait --timeout 120s");
    ["hold-db", "fail-db"]
        .iter()
        .for_each(|name| sandbox.switch(name, false));
    sandbox.script("db", "echo mended");
    laptop.ok(&format!("request {db}"));
    laptop.ok(&format!("logs {db} --follow")).says("mended");
    laptop.ok("wait --timeout 120s");
    let names = sandbox.column("history --since 1d", "by");
    assert_eq!(
        Vec::from_iter(names.iter().filter_map(Value::as_str)),
        ["token repairer"; 7]
    );
    laptop.ok(&format!("forget {}", path("app")));
    crate::support::eventually("its removal", || laptop.column("status", "path").len() == 2);
    laptop.set("TRIMTAB_HOME", ".trimtab");
    laptop.exits(2, &format!("outputs {db} --show-secrets"));
    laptop.exits(2, "apply source").says("--server");
    assert!(!laptop.file(".trimtab").exists());
}
