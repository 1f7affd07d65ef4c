//! A broker of one test's own, which it may therefore kill.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use trimtab_schemas::Lane;

use crate::support::{Sandbox, Setup, block_on};

/// Killed with SIGKILL when dropped. Started again for the same sandbox, it has the same address and files.
pub(super) struct Broker {
    setup: Setup,
    keeper: Child,
    url: String,
}

impl Broker {
    pub(super) fn start(setup: Setup, sandbox: &Sandbox) -> Self {
        let mut keeper = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/rig/broker"))
            .arg(match setup {
                Setup::RabbitMq => "rabbitmq",
                Setup::Postgres => "postgres",
                _ => "sqs",
            })
            .arg(sandbox.file("broker"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let url = BufReader::new(keeper.stdout.take().unwrap()).lines().next();
        Self {
            setup,
            keeper,
            url: url.expect("the broker did not start").unwrap(),
        }
    }

    pub(super) fn serve(&self, sandbox: &mut Sandbox) {
        match self.setup {
            Setup::RabbitMq => sandbox.set(
                "TRIMTAB_QUEUE",
                format!("{}?queue={}", self.url, sandbox.name),
            ),
            Setup::Postgres => ["TRIMTAB_STORE", "TRIMTAB_QUEUE"]
                .into_iter()
                .for_each(|name| sandbox.set(name, &self.url)),
            _ => sandbox.set("AWS_ENDPOINT_URL_SQS", &self.url),
        }
    }

    pub(super) fn publish(&self, sandbox: &Sandbox, body: String) {
        if self.setup != Setup::Sqs {
            block_on(async {
                sandbox
                    .queue()
                    .await
                    .send(Lane::Foreground, vec![body.into()])
                    .await
                    .unwrap()
            });
        } else {
            // `queue()` would take the shared endpoint from this process's environment.
            self.sqs(
                "SendMessage",
                json!({"QueueUrl": self.sqs_url(&sandbox.name), "MessageBody": body}),
            );
        }
    }

    /// How many messages went.
    pub(super) fn purge(&self, queue: &str) -> u32 {
        if self.setup == Setup::Postgres {
            let gone =
                "WITH gone AS (DELETE FROM trimtab.messages RETURNING 1) SELECT count(*) FROM gone";
            return crate::postgres::psql(&self.url, gone).parse().unwrap();
        } else if self.setup == Setup::RabbitMq {
            return block_on(async {
                let connection = lapin::Connection::connect(&self.url, Default::default())
                    .await
                    .unwrap();
                let channel = connection.create_channel().await.unwrap();
                channel
                    .queue_purge(queue.into(), Default::default())
                    .await
                    .unwrap()
            });
        }
        let url = self.sqs_url(queue);
        let counts = [
            "ApproximateNumberOfMessages",
            "ApproximateNumberOfMessagesNotVisible",
        ];
        let held = self.sqs(
            "GetQueueAttributes",
            json!({"QueueUrl": url, "AttributeNames": counts}),
        );
        self.sqs("PurgeQueue", json!({"QueueUrl": url}));
        counts
            .iter()
            .map(|count| {
                held["Attributes"][count]
                    .as_str()
                    .unwrap()
                    .parse::<u32>()
                    .unwrap()
            })
            .sum()
    }

    fn sqs_url(&self, queue: &str) -> Value {
        self.sqs("GetQueueUrl", json!({"QueueName": queue}))["QueueUrl"].take()
    }

    fn sqs(&self, operation: &str, body: Value) -> Value {
        let call = (reqwest::blocking::Client::new().post(&self.url))
            .header("x-amz-target", format!("AmazonSQS.{operation}"))
            .header("content-type", "application/x-amz-json-1.0")
            .body(body.to_string());
        call.send()
            .unwrap()
            .error_for_status()
            .unwrap()
            .json()
            .unwrap_or_default()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.keeper.wait();
    }
}
