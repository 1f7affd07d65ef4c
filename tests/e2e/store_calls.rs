//! How many calls to DynamoDB the common things cost.

use std::sync::{Arc, Mutex};

use serde_json::json;
use trimtab_schemas::Lane;

use crate::support::proxy::tamper;
use crate::support::{Process, Sandbox, Setup, after, block_on, path, resource};

type Calls = Arc<Mutex<Vec<String>>>;

const DYNAMODB: &str = "AWS_ENDPOINT_URL_DYNAMODB";

/// A worker, started once all is ready, and those of its calls that hold one of `names`.
fn watched_worker(resources: &[String], names: Vec<String>) -> (Sandbox, Process, Calls) {
    let (mut sandbox, calls) = (Sandbox::new(Setup::Sqs), Calls::default());
    // A queue of its own keeps late wake-ups from the worker that is watched.
    let queue = sandbox.env["TRIMTAB_QUEUE"].clone();
    sandbox.set("TRIMTAB_QUEUE", "sqlite://first.db");
    sandbox.declare(resources);
    let mut first = sandbox.worker();
    sandbox.ok("apply source --wait --timeout 120s");
    first.terminate();
    sandbox.set("TRIMTAB_QUEUE", queue);

    let (direct, seen) = (sandbox.env[DYNAMODB].clone(), calls.clone());
    let proxy = tamper(&direct, move |call| {
        if names
            .iter()
            .any(|name| call.body.to_string().contains(name))
        {
            seen.lock().unwrap().push(call.operation.clone());
        }
        call.forward()
    });
    sandbox.set(DYNAMODB, proxy);
    let worker = sandbox.spawn("worker --sweep-interval 1h --listen 127.0.0.1:0");
    sandbox.set(DYNAMODB, direct);
    (sandbox, worker, calls)
}

#[test]
fn a_needless_wake_up_is_one_read() {
    let (sandbox, worker, calls) = watched_worker(&[resource("db", "")], vec![path("")]);
    let body = json!({"state_path": path("db")}).to_string();
    block_on(async {
        sandbox
            .queue()
            .await
            .send(Lane::Foreground, vec![body.into()])
            .await
            .unwrap()
    });
    worker.await_metric(r#"result="acked"} 1"#);
    assert_eq!(*calls.lock().unwrap(), ["GetItem"]);
}

#[test]
fn a_chains_ancestors_are_read_in_batches() {
    const DEPTH: usize = 24;
    let link = |n: usize| {
        resource(
            &n.to_string(),
            &n.checked_sub(1)
                .map(|n| after(&n.to_string()))
                .unwrap_or_default(),
        )
    };
    let (sandbox, _worker, calls) =
        watched_worker(&Vec::from_iter((0..DEPTH).map(link)), vec![path("")]);
    sandbox.ok(&format!("request {}", path("0")));
    sandbox.wait(0);
    assert_eq!(sandbox.runs().len(), 2 * DEPTH);
    let batches = calls
        .lock()
        .unwrap()
        .iter()
        .filter(|call| *call == "BatchGetItem")
        .count();
    // A level at a time would take 276 for the ancestors alone.
    assert!((DEPTH..8 * DEPTH).contains(&batches), "{batches}");
}

#[test]
fn a_plain_run_is_four_calls() {
    let (sandbox, worker, calls) =
        watched_worker(&[resource("db", "")], vec![path(""), "pauses".to_owned()]);
    sandbox.ok(&format!("request {}", path("db")));
    worker.await_log("run succeeded");
    sandbox.wait(0);
    // The record, the pauses, the start and the result.
    assert_eq!(
        *calls.lock().unwrap(),
        ["GetItem", "GetItem", "PutItem", "TransactWriteItems"]
    );
}

#[test]
fn a_published_request_is_stored_with_the_start_of_its_run() {
    let (sandbox, worker, calls) = watched_worker(&[resource("db", "")], vec![path("")]);
    let body = json!({"state_path": path("db"), "request": true, "id": "once"}).to_string();
    let publish = || {
        block_on(async {
            sandbox
                .queue()
                .await
                .send(Lane::Foreground, vec![body.clone().into()])
                .await
                .unwrap()
        })
    };
    publish();
    worker.await_log("run succeeded");
    publish();
    worker.await_metric(r#"result="acked"} 2"#);
    assert_eq!(
        *calls.lock().unwrap(),
        ["GetItem", "PutItem", "TransactWriteItems", "GetItem"]
    );
}

#[test]
fn in_a_large_fleet_small_work_scans_nothing_and_makes_few_calls() {
    let (mut sandbox, calls) = (crate::large_fleet::large(Setup::Sqs), Calls::default());
    sandbox.declare(&[resource("db", "")]);
    sandbox.ok("apply source");
    let seen = calls.clone();
    let proxy = tamper(&sandbox.env[DYNAMODB].clone(), move |call| {
        seen.lock().unwrap().push(call.operation.clone());
        call.forward()
    });
    sandbox.set(DYNAMODB, proxy);
    let is_cheap = |line: &str| {
        sandbox.ok(line);
        let made = std::mem::take(&mut *calls.lock().unwrap());
        assert!(
            made.len() <= 40 && !made.contains(&"Scan".to_owned()),
            "{line}: {made:?}"
        );
    };
    let changes = [
        vec![resource("db", "")],
        vec![resource("db", "spec: {size: 2}")],
        vec![resource("db", "spec: {size: 2}"), resource("app", "")],
        vec![resource("app", "")],
    ];
    for resources in changes {
        sandbox.declare(&resources);
        ["plan source", "apply source"]
            .into_iter()
            .for_each(is_cheap);
    }
    [
        "status test/**",
        "request bulk/a1/filler/f-10*",
        "pause test/dev/*/a*",
    ]
    .into_iter()
    .for_each(is_cheap);
}
