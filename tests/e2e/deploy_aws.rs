//! The Terraform module in `deploy/`, applied to moto with the real provider.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use crate::deploy::{fails, file, succeeds};
use crate::support::proxy::{Call, tamper};
use crate::support::{Sandbox, after, path, resource, server_variable};

fn tofu(sandbox: &Sandbox, line: &str) -> Command {
    let mut command = sandbox.program(format!("{}/tofu", server_variable("TEST_TOFU_DIR")));
    command
        .arg("-chdir=module")
        .args(line.split(' '))
        .arg("-no-color");
    command
}

fn initialised(queues: &str) -> Sandbox {
    let mut sandbox = Sandbox::local();
    let settings = [
        ("AWS_ENDPOINT_URL", server_variable("TEST_MOTO_URL")),
        ("AWS_REGION", "us-east-1".to_owned()),
        ("AWS_DEFAULT_REGION", "us-east-1".to_owned()),
        ("AWS_ACCESS_KEY_ID", "test".to_owned()),
        ("AWS_SECRET_ACCESS_KEY", "test".to_owned()),
        ("TF_CLI_CONFIG_FILE", server_variable("TEST_TOFU_CONFIG")),
        ("TF_VAR_name", sandbox.name.clone()),
        ("TF_VAR_queues", queues.to_owned()),
    ];
    settings
        .into_iter()
        .for_each(|(name, value)| sandbox.set(name, value));
    succeeds(
        sandbox
            .program("cp")
            .args(["-R", &file("terraform"), "module"]),
    );
    succeeds(&mut tofu(&sandbox, "fmt -check"));
    // The provider is installed under Terraform's registry's name.
    sandbox.edit(
        "module/versions.tf",
        "hashicorp/aws",
        "registry.terraform.io/hashicorp/aws",
    );
    succeeds(&mut tofu(&sandbox, "init"));
    sandbox
}

/// Gives the module's outputs too.
fn applied(queues: &str) -> (Sandbox, Value) {
    let sandbox = initialised(queues);
    succeeds(&mut tofu(&sandbox, "apply -auto-approve"));
    let outputs = succeeds(&mut tofu(&sandbox, "output -json"))
        .parse()
        .unwrap();
    (sandbox, outputs)
}

fn boto3(sandbox: &Sandbox, script: &str, arguments: &[&str]) -> Value {
    let script = format!("import boto3, json, sys\n{script}\nprint(json.dumps(result))");
    let mut python = sandbox.program(server_variable("TEST_MOTO_PYTHON"));
    succeeds(python.args(["-c", &script]).args(arguments))
        .parse()
        .unwrap()
}

/// All of the tables and queues whose names start so that bears on how they behave.
fn shape(sandbox: &Sandbox, name: &str) -> Value {
    let script = r#"
name, db, sqs, result = sys.argv[1], boto3.client('dynamodb'), boto3.client('sqs'), {}
for table in (t for page in db.get_paginator('list_tables').paginate() for t in page['TableNames'] if t.startswith(name)):
    found = db.describe_table(TableName=table)['Table']
    result['table ' + table] = {
        'keys': found['KeySchema'],
        'attributes': {a['AttributeName']: a['AttributeType'] for a in found['AttributeDefinitions']},
        'billing': found['BillingModeSummary']['BillingMode'],
        'indexes': [[i['IndexName'], i['KeySchema'], i['Projection']] for i in found.get('GlobalSecondaryIndexes', [])],
        'expiry': db.describe_time_to_live(TableName=table)['TimeToLiveDescription'],
    }
for url in sqs.list_queues(QueueNamePrefix=name).get('QueueUrls', []):
    found = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=['All'])['Attributes']
    found['RedrivePolicy'] = {k: str(v) for k, v in json.loads(found.get('RedrivePolicy') or '{}').items()}
    # AWS encrypts a new queue unless it is told not to; moto does not.
    result['queue ' + url] = {k: v for k, v in found.items() if 'Timestamp' not in k and k != 'SqsManagedSseEnabled'}
result = json.loads(json.dumps(result).replace(name, 'NAME'))"#;
    boto3(sandbox, script, &[name])
}

fn assert_is_what_init_creates(sandbox: &Sandbox, suffix: &str) {
    let other = format!("init-{}", sandbox.name);
    sandbox.ok(&format!(
        "init --store dynamodb://{other} --queue sqs://{other}{suffix}"
    ));
    let made = shape(sandbox, &sandbox.name);
    assert_eq!(made.as_object().unwrap().len(), 5);
    assert_eq!(made, shape(sandbox, &other));
}

/// Each as `ACTION ARN`.
fn granted(sandbox: &Sandbox, policy: &Value) -> BTreeSet<String> {
    let script = "document = boto3.client('iam').get_policy_version(PolicyArn=sys.argv[1], VersionId='v1')['PolicyVersion']['Document']\n\
                  result = [f\"{action} {s['Resource']}\" for s in document['Statement'] for action in s['Action']]";
    serde_json::from_value(boto3(sandbox, script, &[policy.as_str().unwrap()])).unwrap()
}

/// What IAM would ask of a call, in the form of [`granted`].
fn needed(
    Call {
        operation, body, ..
    }: &Call,
) -> Vec<String> {
    let on_table = |action: &str, table: &str| {
        format!("dynamodb:{action} arn:aws:dynamodb:us-east-1:123456789012:table/{table}")
    };
    let table_of = |request: &Value| {
        let index = request["IndexName"]
            .as_str()
            .map(|index| format!("/index/{index}"));
        request["TableName"].as_str().unwrap().to_owned() + &index.unwrap_or_default()
    };
    if let Some(queue) = body["QueueUrl"].as_str().or(body["QueueName"].as_str()) {
        let (action, name) = (
            operation.trim_end_matches("Batch"),
            queue.rsplit('/').next().unwrap(),
        );
        vec![format!(
            "sqs:{action} arn:aws:sqs:us-east-1:123456789012:{name}"
        )]
    } else if let Some(items) = body["TransactItems"].as_array() {
        let writes = items.iter().flat_map(|item| item.as_object().unwrap());
        writes
            .map(|(kind, write)| on_table(&format!("{kind}Item"), &table_of(write)))
            .collect()
    } else if let Some(tables) = body["RequestItems"].as_object() {
        tables
            .keys()
            .map(|table| on_table(operation, table))
            .collect()
    } else {
        vec![on_table(operation, &table_of(body))]
    }
}

/// moto does not check a policy's resources, so a proxy in front of it does.
#[derive(Clone, Default)]
struct Iam {
    refused: Arc<Mutex<BTreeSet<String>>>,
    /// moto undoes a failed transaction by restoring whole tables, other writers' changes and all.
    tables: Arc<Mutex<()>>,
}

impl Iam {
    fn endpoint(&self, granted: BTreeSet<String>) -> String {
        let iam = self.clone();
        tamper(&server_variable("TEST_MOTO_URL"), move |call| {
            let needed = needed(&call);
            if let Some(lacking) = needed.iter().find(|need| !granted.contains(*need)) {
                iam.refused.lock().unwrap().insert(lacking.clone());
                return (
                    400,
                    json!({"__type": "AccessDeniedException", "message": lacking}),
                );
            }
            let _alone = needed[0]
                .starts_with("dynamodb:")
                .then(|| iam.tables.lock().unwrap());
            call.forward()
        })
    }
}

#[test]
fn it_makes_what_init_does_and_each_part_works_with_only_its_policy() {
    let (mut sandbox, outputs) = applied("standard");
    assert_is_what_init_creates(&sandbox, "");
    // moto adds spaces to a redrive policy, which the provider takes for a change.
    succeeds(&mut tofu(
        &sandbox,
        "plan -detailed-exitcode -exclude=aws_sqs_queue.lane",
    ));

    let iam = Iam::default();
    let [worker, producer, page, publisher, preview, cutover] = [
        "worker",
        "producer",
        "page",
        "publisher",
        "preview",
        "cutover",
    ]
    .map(|who| iam.endpoint(granted(&sandbox, &outputs["policy_arns"]["value"][who])));
    sandbox.set("TRIMTAB_STORE", outputs["store"]["value"].as_str().unwrap());
    sandbox.set("TRIMTAB_QUEUE", outputs["queue"]["value"].as_str().unwrap());
    sandbox.set("AWS_ENDPOINT_URL", cutover);
    sandbox.ok("init");
    sandbox.set("AWS_ENDPOINT_URL", worker);
    let worker = sandbox.worker();

    sandbox.write(
        "source/account.yaml",
        "kind: Account\nname: test/dev\nmax_concurrent_runs: 1",
    );
    let large = format!("spec: {{text: {}}}", "x".repeat(20_000));
    sandbox.declare(&[
        resource("a", &large),
        resource("b", &after("a")),
        resource("c", ""),
    ]);
    sandbox.switch("fail-c", true);
    sandbox.set("AWS_ENDPOINT_URL", &producer);
    sandbox
        .exits(1, "apply source --wait --timeout 120s")
        .says("parked");

    // The page makes the calls that these commands do.
    sandbox.set("AWS_ENDPOINT_URL", &page);
    crate::support::eventually("a dead letter", || {
        sandbox.column("dlq list", "path") == [json!(path("c"))]
    });
    sandbox.switch("fail-c", false);
    sandbox.ok("dlq redrive --all");
    sandbox.await_phase(&path("c"), "ready");
    for verb in ["why", "history", "logs", "pause", "request", "resume"] {
        sandbox.ok(&format!("{verb} {}", path("a")));
    }
    sandbox.wait(0);

    sandbox.set("AWS_ENDPOINT_URL", &preview);
    sandbox.edit("source/resources.yaml", "xxx", "yyy");
    sandbox.ok("plan source --run").says("1 affected");

    sandbox.set("AWS_ENDPOINT_URL", &publisher);
    let (runs, message) = (
        sandbox.runs().len(),
        json!({"state_path": path("c"), "request": true}).to_string(),
    );
    let send = "result = boto3.client('sqs').send_message(QueueUrl=sys.argv[1], MessageBody=sys.argv[2])['MessageId']";
    boto3(
        &sandbox,
        send,
        &[outputs["queue_url"]["value"].as_str().unwrap(), &message],
    );
    sandbox.await_runs(runs + 1);

    sandbox.set("AWS_ENDPOINT_URL", &producer);
    sandbox.declare(&[
        resource("a", &large),
        resource("b", &format!("{}\ndelete: true", after("a"))),
        resource("c", ""),
    ]);
    sandbox.ok("apply source --wait --timeout 120s");
    worker.await_metric(r#"trimtab_resources{phase="ready"} 2"#);
    // A change that waits moves to another wave.
    sandbox.switch("hold-a", true);
    for waves in ["'**/a'", "'**/c', '**/a'"] {
        sandbox.module(&format!("  VERSION: 2\nrollout: {{waves: [{waves}]}}"));
        sandbox.ok("apply source");
    }
    sandbox.switch("hold-a", false);
    sandbox.wait(0);
    let renamed = resource("d", &format!("moved_from: {}", path("c")));
    sandbox.declare(&[resource("a", &large), renamed]);
    // A worker may still be taking it out of its wave.
    crate::support::eventually("the rename", || {
        sandbox.run("apply source").out.contains("1 moved")
    });
    assert_eq!(*iam.refused.lock().unwrap(), BTreeSet::new());

    sandbox.set("AWS_ENDPOINT_URL", &page);
    sandbox
        .exits(1, &format!("forget {}", path("d")))
        .says("dynamodb:DeleteItem");
    sandbox.set("AWS_ENDPOINT_URL", &publisher);
    sandbox.exits(1, "status").says("AccessDenied");
}

#[test]
fn its_fifo_queues_are_those_that_init_makes() {
    let (sandbox, outputs) = applied("fifo");
    assert_is_what_init_creates(&sandbox, ".fifo");
    assert_eq!(
        outputs["queue"]["value"],
        format!("sqs://{}.fifo", sandbox.name)
    );
}

#[test]
fn it_validates_refuses_a_bad_name_and_makes_no_queue_for_rabbitmq() {
    let sandbox = initialised("none");
    assert!(!succeeds(&mut tofu(&sandbox, "validate")).contains("Warning"));
    assert!(fails(&mut tofu(&sandbox, "plan -var name=a.b")).contains("3 to 64 letters"));
    succeeds(&mut tofu(&sandbox, "apply -auto-approve"));
    assert_eq!(shape(&sandbox, &sandbox.name).as_object().unwrap().len(), 2);
    let policies: Value = succeeds(&mut tofu(&sandbox, "output -json"))
        .parse()
        .unwrap();
    let worker = granted(&sandbox, &policies["policy_arns"]["value"]["worker"]);
    assert!(!worker.is_empty() && worker.iter().all(|grant| grant.starts_with("dynamodb:")));
}
