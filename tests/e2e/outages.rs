//! Stores and brokers that are missing, unreachable, or go away and come back.

use serde_json::json;
use trimtab_schemas::Lane;

use crate::support::proxy::Link;
use crate::support::{Sandbox, Setup, block_on, path, resource};

fn behind_a_link(sandbox: &mut Sandbox, variable: &str) -> Link {
    let link = Link::to(&sandbox.env[variable]);
    sandbox.set(variable, &link.url);
    link
}

#[test]
fn a_worker_waits_for_init_and_commands_ask_for_it() {
    for setup in [Setup::Sqs, Setup::RabbitMq] {
        let sandbox = Sandbox::uninitialised(setup);
        sandbox.declare(&[resource("db", "")]);
        sandbox.exits(1, "apply source").says("run `trimtab init`");
        sandbox.exits(1, "dlq list").says("run `trimtab init`");
        let worker = sandbox.worker();
        worker.await_log("waiting for the store");
        sandbox.ok("init");
        sandbox.ok("apply source --wait --timeout 120s");
    }
}

#[test]
fn an_unreachable_broker_is_named_without_its_password() {
    let mut sandbox = Sandbox::new(Setup::RabbitMq);
    let link = behind_a_link(&mut sandbox, "TRIMTAB_QUEUE");
    sandbox.set("TRIMTAB_QUEUE", link.url.replace(":guest@", ":hunter2@"));
    sandbox.set("TRIMTAB_LOG", "trace");
    let place = crate::support::proxy::authority(&link.url);
    let refused = sandbox.exits(1, "init");
    link.cut();
    let mut worker = sandbox.worker();
    worker.await_log("waiting for the queue");
    assert_eq!(worker.terminate(), Some(0));
    for text in [refused.err, sandbox.exits(1, "dlq list").err, worker.log()] {
        assert!(text.contains(&place) && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn what_is_applied_while_the_broker_is_away_runs_when_it_is_back() {
    for (setup, variable) in [
        (Setup::RabbitMq, "TRIMTAB_QUEUE"),
        (Setup::Sqs, "AWS_ENDPOINT_URL_SQS"),
    ] {
        let mut sandbox = Sandbox::new(setup);
        let link = behind_a_link(&mut sandbox, variable);
        let worker = sandbox.worker();
        sandbox.declare(&[resource("db", "")]);
        sandbox.ok("apply source --wait --timeout 120s");
        link.cut();
        worker.await_log("waiting for the queue");
        sandbox.declare(&[resource("db", "spec: {size: 2}")]);
        sandbox
            .exits(1, "apply source")
            .says("the changes are stored");
        link.mend();
        sandbox.wait(0);
        assert_eq!(sandbox.runs(), ["db Apply 1", "db Apply 2"]);
    }
}

#[test]
fn a_store_outage_loses_no_request_and_no_result() {
    let mut sandbox = Sandbox::new(Setup::RabbitMq);
    let link = behind_a_link(&mut sandbox, "AWS_ENDPOINT_URL_DYNAMODB");
    let worker = sandbox.worker();
    sandbox.switch("hold-db", true);
    sandbox.declare(&[resource("db", "")]);
    sandbox.ok("apply source");
    sandbox.await_runs(1);

    link.cut();
    sandbox
        .exits(1, "status")
        .says(&format!("dynamodb://{} at {}", sandbox.name, link.url));
    sandbox.switch("hold-db", false);
    let request = json!({"state_path": path("db"), "request": true}).to_string();
    block_on(async {
        sandbox
            .queue()
            .await
            .send(Lane::Foreground, vec![request.into()])
            .await
            .unwrap()
    });
    worker.await_log("waiting for the store");
    link.mend();
    sandbox.await_runs(2);
    sandbox.wait(0);
    assert_eq!(
        sandbox.column(&format!("history {}", path("db")), "result"),
        ["succeeded"; 2]
    );
    assert_eq!(sandbox.json("dlq list"), json!([]));
}

#[test]
fn a_worker_subscribes_again_after_its_queue_was_deleted() {
    let sandbox = Sandbox::new(Setup::RabbitMq);
    let worker = sandbox.spawn("worker --sweep-interval 1h");
    sandbox.declare(&[resource("db", "")]);
    sandbox.ok("apply source --wait --timeout 120s");
    block_on(async {
        let connection = lapin::Connection::connect(
            &crate::support::server_variable("TEST_AMQP_URL"),
            Default::default(),
        )
        .await
        .unwrap();
        connection
            .create_channel()
            .await
            .unwrap()
            .queue_delete(sandbox.name.as_str().into(), Default::default())
            .await
            .unwrap();
    });
    worker.await_log("waiting for the queue");
    sandbox.ok("init");
    sandbox.ok(&format!("request {}", path("db")));
    sandbox.wait(0);
    assert_eq!(sandbox.runs().len(), 2);
}
