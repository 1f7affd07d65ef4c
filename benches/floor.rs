//! The least that any worker on RabbitMQ and DynamoDB must do: `floor URL NAME CONCURRENCY [COMMAND...]`.
//!
//! A message's body is a key. With no command it reads the item and acks.

use anyhow::{Context, Result, ensure};
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::types::AttributeValue::{N, S};
use futures::StreamExt;
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions};
use lapin::types::FieldTable;
use lapin::{Connection, ConnectionProperties};

struct Floor {
    client: Client,
    table: String,
    command: Vec<String>,
}

impl Floor {
    async fn write(&self, key: &str, read: u64) -> Result<()> {
        let put = self
            .client
            .put_item()
            .table_name(&self.table)
            .item("key", S(key.to_owned()));
        let put = put
            .item("version", N((read + 1).to_string()))
            .condition_expression("version = :read");
        put.expression_attribute_values(":read", N(read.to_string()))
            .send()
            .await?;
        Ok(())
    }

    async fn handle(&self, key: &str) -> Result<()> {
        let get = self
            .client
            .get_item()
            .table_name(&self.table)
            .key("key", S(key.to_owned()));
        let item = get
            .consistent_read(true)
            .send()
            .await?
            .item
            .context("no such item")?;
        let Some((program, arguments)) = self.command.split_first() else {
            return Ok(());
        };
        let version = item["version"].as_n().ok().context("no version")?.parse()?;
        self.write(key, version).await?;
        ensure!(
            tokio::process::Command::new(program)
                .args(arguments)
                .status()
                .await?
                .success()
        );
        self.write(key, version + 1).await
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [url, name, concurrency, command @ ..] = &arguments[..] else {
        eprintln!("benches/run starts this program");
        return Ok(());
    };
    let client =
        Client::new(&aws_config::load_defaults(aws_config::BehaviorVersion::latest()).await);
    let floor: &Floor = Box::leak(Box::new(Floor {
        client,
        table: name.clone(),
        command: command.to_vec(),
    }));
    let connection = Connection::connect(url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    channel
        .basic_qos(concurrency.parse()?, BasicQosOptions::default())
        .await?;
    let (options, table) = (BasicConsumeOptions::default(), FieldTable::default());
    let mut deliveries = channel
        .basic_consume(name.as_str().into(), "".into(), options, table)
        .await?;
    while let Some(delivery) = deliveries.next().await.transpose()? {
        // One that fails is never acked, so the rate shows it.
        tokio::spawn(async move {
            floor
                .handle(&String::from_utf8_lossy(&delivery.data))
                .await
                .inspect_err(|error| eprintln!("{error:#}"))?;
            anyhow::Ok(delivery.acker.ack(BasicAckOptions::default()).await?)
        });
    }
    Ok(())
}
