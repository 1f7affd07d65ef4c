//! Rows that qontract-reconcile can load, in a table that it may have made.

use serde_json::{Value, json};

use crate::support::table::{dynamodb, qontract_row};
use crate::support::{Sandbox, Setup, path, resource};

/// Attribute names and types, without the values.
fn shape(value: &Value) -> Value {
    let theirs = |map: &serde_json::Map<String, Value>| {
        map.iter()
            .filter(|(name, _)| !name.starts_with("trimtab_"))
            .map(|(name, value)| (name.clone(), shape(value)))
            .collect()
    };
    value.as_object().map_or(Value::Null, theirs)
}

#[test]
fn every_row_has_all_of_their_attributes_and_one_of_their_statuses() {
    let sandbox = Sandbox::new(Setup::RabbitMq);
    let row = |status: &str| {
        let row = dynamodb(&sandbox, "scan", json!({}))["Items"][0].take();
        assert_eq!(
            (shape(&row), &row["resource_status"]["S"]),
            (shape(&qontract_row("created")), &json!(status))
        );
        assert_eq!(
            row["time_stamp"]["S"].as_str().unwrap().len(),
            "2026-01-15T10:00:00.123456Z".len()
        );
        row["reconciliation"]["M"].clone()
    };
    let apply = |rest| {
        sandbox.declare(&[resource("db", rest)]);
        sandbox.ok("apply source");
    };
    sandbox.switch("hold-db", true);
    apply("spec: {size: 1}");
    row("RECONCILIATION_REQUESTED");
    let _worker = sandbox.worker();
    sandbox.await_runs(1);
    let (started, rendered) = (row("IN_PROGRESS"), &sandbox.json("render source")[0]);
    assert_eq!(
        (&started["input"]["S"], &started["resource_hash"]["S"]),
        (&rendered["input"], &rendered["resource_hash"])
    );
    sandbox.switch("hold-db", false);
    sandbox.wait(0);
    row("CREATED");
    ["hold-db", "fail-db"]
        .into_iter()
        .for_each(|name| sandbox.switch(name, true));
    apply("delete: true");
    sandbox.await_runs(2);
    row("DELETE_IN_PROGRESS");
    sandbox.switch("hold-db", false);
    sandbox.wait(1);
    assert_eq!(row("ERROR")["action"]["S"], "Destroy");
}

#[test]
fn init_adds_the_index_to_their_table_and_their_rows_are_left_alone() {
    let sandbox = Sandbox::uninitialised(Setup::RabbitMq);
    let key = "external_resource_key_hash";
    let table = json!({
        "KeySchema": [{"AttributeName": key, "KeyType": "HASH"}],
        "AttributeDefinitions": [{"AttributeName": key, "AttributeType": "S"}],
        "ProvisionedThroughput": {"ReadCapacityUnits": 5, "WriteCapacityUnits": 5},
    });
    dynamodb(&sandbox, "create_table", table);
    let mut theirs = qontract_row("created");
    theirs[key]["S"] = json!(path("theirs"));
    dynamodb(&sandbox, "put_item", json!({"Item": theirs}));
    sandbox.ok("init");
    assert_eq!(
        dynamodb(&sandbox, "describe_table", json!({}))["Table"]["GlobalSecondaryIndexes"][0]["IndexName"],
        "trimtab-due"
    );

    sandbox.declare(&[resource("theirs", ""), resource("ours", "")]);
    sandbox.up(1).says("its row was not written by trimtab");
    sandbox.exits(1, &format!("forget {}", path("theirs")));
    assert_eq!(sandbox.runs(), ["ours Apply 1"]);
    assert_eq!(
        dynamodb(&sandbox, "get_item", json!({"Key": {key: theirs[key]}}))["Item"],
        theirs
    );
}
