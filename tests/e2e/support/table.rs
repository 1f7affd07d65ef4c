//! The state table as qontract-reconcile sees it.

use serde_json::{Value, json};

use super::{Sandbox, server_variable};

/// A row as qontract-reconcile writes it.
pub(crate) fn qontract_row(name: &str) -> Value {
    let vectors = super::tree::vector_lines("state-items.jsonl");
    vectors
        .into_iter()
        .find(|vector| vector["name"] == name)
        .unwrap()["item"]
        .take()
}

/// Calls DynamoDB with boto3, as a client that knows nothing of trimtab.
pub(crate) fn dynamodb(sandbox: &Sandbox, method: &str, mut arguments: Value) -> Value {
    let script = "import boto3, json, sys; call = getattr(boto3.client('dynamodb'), sys.argv[1]); \
                  print(json.dumps(call(**json.loads(sys.argv[2])), default=str))";
    if method != "batch_write_item" {
        arguments["TableName"] = json!(sandbox.name);
    }
    let output = sandbox
        .program(server_variable("TEST_PYTHON"))
        .args(["-c", script, method, &arguments.to_string()])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Puts items, in the JSON of DynamoDB's API, into the table whose name ends in `suffix`.
pub(crate) fn put_items(sandbox: &Sandbox, suffix: &str, items: &[Value]) {
    let script = "import base64, boto3, json, sys; client = boto3.client('dynamodb'); \
                  binary = lambda part: {'B': base64.b64decode(part['B'])} if 'B' in part else part; \
                  items = json.load(open('items.json'), object_hook=binary); \
                  [client.put_item(TableName=sys.argv[1], Item=item) for item in items]";
    sandbox.write("items.json", &json!(items).to_string());
    let mut python = sandbox.program(server_variable("TEST_PYTHON"));
    let output = python
        .args(["-c", script, &format!("{}{suffix}", sandbox.name)])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}
