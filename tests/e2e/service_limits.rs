//! What AWS may do and the local servers never do, put in by a proxy in front of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};

use crate::support::proxy::{Call, Reply, tamper};
use crate::support::{Sandbox, Setup, after, path, resource};

const DYNAMODB: &str = "AWS_ENDPOINT_URL_DYNAMODB";

/// `fault` answers the calls that it wants to. The result counts them.
fn inject(
    sandbox: &mut Sandbox,
    variable: &str,
    fault: impl Fn(&mut Call) -> Option<Reply> + Send + Sync + 'static,
) -> Arc<AtomicUsize> {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    let url = tamper(&sandbox.env[variable], move |mut call| {
        let reply = fault(&mut call).inspect(|_| _ = counter.fetch_add(1, Ordering::SeqCst));
        reply.unwrap_or_else(|| call.forward())
    });
    sandbox.set(variable, url);
    count
}

/// A root, three dependants and one that needs all three: applied, then requested again.
fn converges(sandbox: &Sandbox, faults: &AtomicUsize) {
    let middle = ["a", "b", "c"];
    let last = resource("last", &format!("depends_on: {:?}", middle.map(path)));
    sandbox.declare(
        &[
            &middle.map(|name| resource(name, &after("root")))[..],
            &[resource("root", ""), last],
        ]
        .concat(),
    );
    let _worker = sandbox.spawn("worker --sweep-interval 1h");
    sandbox.ok("apply source --wait --timeout 120s");
    sandbox.ok(&format!("request {}", path("root")));
    sandbox.wait(0).says("5 ready");
    assert_eq!(sandbox.runs().len(), 10, "{:?}", sandbox.runs());
    assert!(faults.load(Ordering::SeqCst) > 0);
}

#[test]
fn an_unprocessed_key_is_not_an_absent_row() {
    let mut sandbox = Sandbox::new(Setup::Sqs);
    let table = sandbox.name.clone();
    let faults = inject(&mut sandbox, DYNAMODB, move |call| {
        let keys = call.body.get_mut("RequestItems")?[&table]["Keys"]
            .as_array_mut()
            .filter(|keys| keys.len() > 1)?;
        let left = keys.split_off(1);
        let (status, mut body) = call.forward();
        body["UnprocessedKeys"] = json!({&table: {"Keys": left}});
        Some((status, body))
    });
    converges(&sandbox, &faults);
}

#[test]
fn an_empty_or_short_page_is_not_the_end() {
    let mut sandbox = Sandbox::new(Setup::Sqs);
    let faults = inject(&mut sandbox, DYNAMODB, |call| {
        let bookmark = match call.operation.as_str() {
            "Scan" => json!({"external_resource_key_hash": {"S": "start"}}),
            "Query" => json!({"pk": {"S": "start"}}),
            _ => return None,
        };
        let request = call.body.as_object_mut().unwrap();
        match request.get("ExclusiveStartKey") {
            None => return Some((200, json!({"Items": [], "LastEvaluatedKey": bookmark}))),
            Some(start) if *start == bookmark => drop(request.remove("ExclusiveStartKey")),
            Some(_) => {}
        }
        request.insert("Limit".into(), 1.into());
        None
    });
    converges(&sandbox, &faults);
}

#[test]
fn a_write_that_landed_but_whose_reply_was_lost_has_its_effect_once() {
    let mut sandbox = Sandbox::new(Setup::Sqs);
    let writes = AtomicUsize::new(0);
    let faults = inject(&mut sandbox, DYNAMODB, move |call| {
        let is_write = matches!(call.operation.as_str(), "PutItem" | "TransactWriteItems");
        // As the SDK's own retry would: the second try fails the first one's condition.
        (is_write && writes.fetch_add(1, Ordering::SeqCst).is_multiple_of(2)).then(|| {
            call.body
                .as_object_mut()
                .unwrap()
                .remove("ClientRequestToken");
            call.forward();
            call.forward()
        })
    });
    converges(&sandbox, &faults);
}

#[test]
fn the_failed_entries_of_a_batch_are_sent_again() {
    let mut sandbox = Sandbox::new(Setup::Sqs);
    let faults = inject(&mut sandbox, "AWS_ENDPOINT_URL_SQS", |call| {
        let entries = call
            .body
            .get_mut("Entries")?
            .as_array_mut()
            .filter(|entries| entries.len() > 1)?;
        let failure = |entry: Value| json!({"Id": entry["Id"], "SenderFault": false, "Code": "InternalError"});
        let failed: Vec<Value> = entries.split_off(1).into_iter().map(failure).collect();
        let (status, mut body) = call.forward();
        body["Failed"] = json!(failed);
        Some((status, body))
    });
    converges(&sandbox, &faults);
}

#[test]
fn a_needless_wake_up_is_one_read_and_no_write() {
    let mut sandbox = Sandbox::new(Setup::RabbitMq);
    sandbox.declare(&[resource("db", "")]);
    sandbox.up(0);
    let about_db = inject(&mut sandbox, DYNAMODB, |call| {
        call.body
            .to_string()
            .contains("thing/db")
            .then(|| call.forward())
    });
    let mut worker = sandbox.spawn("worker --concurrency 1");
    let bodies = vec![
        json!({"state_path": path("db")}).to_string().into_bytes(),
        b"marker".to_vec(),
    ];
    crate::support::block_on(async {
        sandbox
            .queue()
            .await
            .send(trimtab_schemas::Lane::Foreground, bodies)
            .await
            .unwrap()
    });
    worker.await_log("dead-lettering");
    assert_eq!(worker.terminate(), Some(0));
    assert_eq!(about_db.load(Ordering::SeqCst), 1);
}

#[test]
fn a_throttled_transaction_is_tried_again() {
    let mut sandbox = Sandbox::new(Setup::Sqs);
    let transactions = AtomicUsize::new(0);
    let faults = inject(&mut sandbox, DYNAMODB, move |call| {
        let kind = "com.amazonaws.dynamodb.v20120810#TransactionCanceledException";
        (call.operation == "TransactWriteItems" && transactions.fetch_add(1, Ordering::SeqCst) < 3)
            .then(|| {
                (
                    400,
                    json!({"__type": kind, "CancellationReasons": [{"Code": "ThrottlingError"}]}),
                )
            })
    });
    converges(&sandbox, &faults);
}
