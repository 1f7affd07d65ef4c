//! How many calls to DynamoDB the common things cost.

use std::sync::{Arc, Mutex};

use serde_json::json;
use trimtab_schemas::Lane;

use crate::support::proxy::tamper;
use crate::support::{Process, Sandbox, Setup, after, block_on, path, resource};

type Calls = Arc<Mutex<Vec<String>>>;

/// A worker, started once all is ready, and those of its calls that name a resource.
fn watched_worker(resources: &[String]) -> (Sandbox, Process, Calls) {
    const DYNAMODB: &str = "AWS_ENDPOINT_URL_DYNAMODB";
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
        if call.body.to_string().contains(&path("")) {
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
    let (sandbox, worker, calls) = watched_worker(&[resource("db", "")]);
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
    let (sandbox, _worker, calls) = watched_worker(&Vec::from_iter((0..DEPTH).map(link)));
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
