//! Messages from other publishers, and dead letters.

use serde_json::json;
use trimtab_schemas::Lane;

use crate::support::{Sandbox, Setup, block_on, eventually, path, resource};

on_every_setup!(
    an_ordinary_clients_request_is_honoured_once,
    bad_messages_are_dead_lettered_intact_and_hold_up_no_good_one,
    a_parked_resource_is_listed_and_a_redrive_revives_it,
);

/// With boto3 or pika where there is a broker. On FIFO, all share one group.
fn publish(sandbox: &Sandbox, setup: Setup, body: &str) {
    #[cfg(feature = "servers")]
    if !matches!(setup, Setup::Sqlite | Setup::Postgres) {
        use crate::support::server_variable;
        let examples = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/publish");
        let mut python = sandbox.program(server_variable("TEST_PYTHON"));
        python.args(["-W", "ignore::DeprecationWarning"]);
        match sandbox.env["TRIMTAB_QUEUE"].strip_prefix("sqs://") {
            Some(queue) => python.args([&format!("{examples}/sqs.py"), queue]),
            None => python.args([
                &format!("{examples}/amqp.py"),
                &server_variable("TEST_AMQP_URL"),
                &sandbox.name,
            ]),
        };
        return assert!(python.arg(body).status().unwrap().success());
    }
    #[cfg(not(feature = "servers"))]
    assert_eq!(setup, Setup::Sqlite);
    block_on(async {
        sandbox
            .queue()
            .await
            .send(Lane::Foreground, vec![body.into()])
            .await
            .unwrap()
    });
}

fn an_ordinary_clients_request_is_honoured_once(setup: Setup) {
    let sandbox = Sandbox::new(setup);
    sandbox.declare(&[resource("db", ""), resource("marker", "")]);
    let _worker = sandbox.spawn("worker --concurrency 1");
    sandbox.ok("apply source --wait --timeout 120s");
    let request = json!({"state_path": path("db"), "request": true, "id": "1f0c3a52-7e0b-4d55-9d0e-6f1f3b1c2a10", "reason": "webhook"});
    publish(&sandbox, setup, &request.to_string());
    sandbox.await_runs(3);
    publish(
        &sandbox,
        setup,
        &json!({"Type": "Notification", "Message": request.to_string()}).to_string(),
    );
    publish(
        &sandbox,
        setup,
        &json!({"state_path": path("db"), "action": "Destroy"}).to_string(),
    );
    publish(
        &sandbox,
        setup,
        &json!({"state_path": path("marker"), "request": true}).to_string(),
    );
    sandbox.await_runs(4);
    sandbox.wait(0);
    assert_eq!(sandbox.runs()[2..], ["db Apply 1", "marker Apply 1"]);
    assert_eq!(
        sandbox.column(&format!("history {}", path("db")), "cause"),
        ["requested: webhook", "newly declared"]
    );
}

fn bad_messages_are_dead_lettered_intact_and_hold_up_no_good_one(setup: Setup) {
    let sandbox = Sandbox::new(setup);
    sandbox.declare(&[resource("db", "")]);
    let _worker = sandbox.worker();
    sandbox.ok("apply source --wait --timeout 120s");
    let bad = [
        ("{not json é".to_owned(), json!(null), "not JSON"),
        (
            json!({"state_path": path("db"), "version": 7}).to_string(),
            json!(null),
            "version 7 is unknown",
        ),
        (
            json!({"state_path": path("nobody")}).to_string(),
            json!(path("nobody")),
            "unknown path",
        ),
    ];
    bad.iter()
        .for_each(|(body, ..)| publish(&sandbox, setup, body));
    let own_and_late =
        trimtab_schemas::Message::wake(path("removed").parse().unwrap(), "late").to_bytes();
    publish(&sandbox, setup, str::from_utf8(&own_and_late).unwrap());
    publish(
        &sandbox,
        setup,
        &json!({"state_path": path("db"), "request": true}).to_string(),
    );
    sandbox.await_runs(2);

    eventually("three dead letters", || {
        sandbox.column("dlq list", "id").len() >= 3
    });
    let letters = sandbox.json("dlq list");
    assert_eq!(letters.as_array().unwrap().len(), 3);
    for (body, path, cause) in &bad {
        let letter = letters
            .as_array()
            .unwrap()
            .iter()
            .find(|letter| letter["body"] == *body)
            .unwrap();
        assert!(
            letter["path"] == *path && letter["cause"].as_str().unwrap().contains(cause),
            "{letter}"
        );
    }
    assert_eq!(
        sandbox.json(&format!("dlq show {}", letters[0]["id"].as_str().unwrap())),
        letters[0]
    );
    sandbox.exits(1, "dlq purge no-such-id");
    assert_eq!(
        sandbox.column("dlq purge --cause JSON", "body"),
        [bad[0].0.as_str()]
    );
    assert_eq!(
        sandbox.column("dlq purge --path test/**", "body"),
        [bad[2].0.as_str()]
    );
    assert_eq!(
        sandbox.column("dlq purge --all", "body"),
        [bad[1].0.as_str()]
    );
    assert_eq!(sandbox.json("dlq list"), json!([]));
}

fn a_parked_resource_is_listed_and_a_redrive_revives_it(setup: Setup) {
    let sandbox = Sandbox::new(setup);
    sandbox.switch("fail-db", true);
    sandbox.declare(&[resource("db", "")]);
    let _worker = sandbox.worker();
    sandbox.exits(1, "apply source --wait --timeout 120s");
    let letters = sandbox.json("dlq list");
    assert_eq!(
        (letters.as_array().unwrap().len(), &letters[0]["path"]),
        (1, &json!(path("db")))
    );
    assert_eq!(
        letters[0]["cause"],
        "Apply failed after 2 attempts: exit code 3: the quota is used up"
    );

    sandbox.switch("fail-db", false);
    sandbox.ok(&format!(
        "dlq redrive {}",
        letters[0]["id"].as_str().unwrap()
    ));
    sandbox.wait(0);
    assert_eq!(sandbox.json("dlq list"), json!([]));
    assert_eq!(sandbox.runs().len(), 3);
}

#[test]
fn a_dead_letter_that_another_tool_moves_back_revives_its_resource_too() {
    let sandbox = Sandbox::local();
    sandbox.switch("fail-db", true);
    sandbox.declare(&[resource("db", "")]);
    sandbox.up(1);
    sandbox.switch("fail-db", false);
    publish(
        &sandbox,
        Setup::Sqlite,
        sandbox.json("dlq list")[0]["body"].as_str().unwrap(),
    );
    let _worker = sandbox.worker();
    eventually("it is ready", || sandbox.status("db")["phase"] == "ready");
}

#[test]
fn a_body_that_is_not_text_is_kept_byte_for_byte() {
    let sandbox = Sandbox::new(Setup::Sqlite);
    block_on(async {
        sandbox
            .queue()
            .await
            .send(Lane::Foreground, vec![vec![0xFF, 0, 0x1B]])
            .await
            .unwrap()
    });
    let _worker = sandbox.worker();
    eventually("its dead letter", || {
        sandbox.column("dlq list", "body_base64") == ["/wAb"]
    });
}
