//! RabbitMQ quorum queues, reached through the default exchange.

mod address;
mod broker;
mod consumer;
mod dead_letters;

use std::sync::Arc;

use async_trait::async_trait;
use lapin::options::{BasicPublishOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Confirmation};
use trimtab_schemas::Lane;
use uuid::Uuid;

pub use self::address::RabbitAddress;
use self::broker::Broker;
use super::{CAUSE_ATTRIBUTE, Consumer, DELIVERY_LIMIT, DeadLetter, DeadLetters, ID_ATTRIBUTE, Queue, Role};
use crate::Result;

const PERSISTENT: u8 = 2;
const UNCONFIRMED_AT_ONCE: usize = 500;

pub(crate) struct RabbitQueue(Arc<Broker>);

fn text(value: &str) -> AMQPValue {
    AMQPValue::LongString(value.into())
}

fn table<const N: usize>(entries: [(&str, AMQPValue); N]) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in entries {
        table.insert(name.into(), value);
    }
    table
}

fn header<'a>(properties: &'a BasicProperties, name: &str) -> Option<&'a AMQPValue> {
    properties.headers().as_ref()?.inner().get(name)
}

impl RabbitQueue {
    pub(crate) fn open(address: &RabbitAddress) -> Result<Self> {
        Ok(Self(Arc::new(Broker::new(address)?)))
    }

    fn arguments(&self, role: Role) -> FieldTable {
        match role {
            // Each listing hands every letter back, and under the default limit the 20th would drop it.
            Role::Dead => {
                table([("x-queue-type", text("quorum")), ("x-delivery-limit", AMQPValue::LongInt(-1))])
            }
            Role::Lane(_) => table([
                ("x-queue-type", text("quorum")),
                ("x-delivery-limit", AMQPValue::LongInt(DELIVERY_LIMIT as i32)),
                ("x-dead-letter-exchange", text("")),
                ("x-dead-letter-routing-key", text(&Role::Dead.queue_name(&self.0.address.queue))),
                ("x-dead-letter-strategy", text("at-least-once")),
                // Under the default, `drop-head`, dead-lettering falls back to at most once.
                ("x-overflow", text("reject-publish")),
            ]),
        }
    }

    async fn publish(&self, role: Role, bodies: &[Vec<u8>], headers: FieldTable) -> Result<()> {
        let queue = role.queue_name(&self.0.address.queue);
        let action = format!("send to {queue}");
        let channel = self.0.publisher().await?;
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let publish = async {
            let mut confirms = Vec::new();
            for body in bodies {
                let properties = (BasicProperties::default().with_delivery_mode(PERSISTENT))
                    .with_message_id(Uuid::new_v4().to_string().into())
                    .with_headers(headers.clone());
                confirms.push(
                    channel
                        .basic_publish("".into(), queue.as_str().into(), options, body, properties)
                        .await?,
                );
            }
            futures::future::try_join_all(confirms).await
        };
        for confirmation in self.0.call(&action, publish).await? {
            match confirmation {
                Confirmation::Ack(None) => {}
                // A message with nowhere to go is returned, and then acked all the same.
                Confirmation::Ack(Some(_)) => {
                    return Err(self.0.error(&action, crate::error::NOT_INITIALISED));
                }
                _ => return Err(self.0.error(&action, "the broker refused the message")),
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Queue for RabbitQueue {
    fn name(&self) -> &str {
        self.0.address.shown()
    }

    async fn init(&self) -> Result<Vec<String>> {
        let channel = self.0.channel().await?;
        let mut names = Vec::new();
        for role in Role::ALL {
            let name = role.queue_name(&self.0.address.queue);
            let options = QueueDeclareOptions { durable: true, ..Default::default() };
            let declare = channel.queue_declare(name.as_str().into(), options, self.arguments(role));
            self.0.call(&format!("declare queue {name}"), declare).await?;
            names.push(format!("RabbitMQ queue {name}"));
        }
        Ok(names)
    }

    async fn send(&self, lane: Lane, bodies: Vec<Vec<u8>>) -> Result<()> {
        for batch in bodies.chunks(UNCONFIRMED_AT_ONCE) {
            self.publish(Role::Lane(lane), batch, FieldTable::default()).await?;
        }
        Ok(())
    }

    fn consumer(&self, lane: Lane, capacity: usize) -> Box<dyn Consumer> {
        Box::new(consumer::RabbitConsumer::new(self.0.clone(), lane, capacity))
    }

    async fn dead_letter(&self, letter: DeadLetter) -> Result<()> {
        let headers = table([(ID_ATTRIBUTE, text(&letter.id)), (CAUSE_ATTRIBUTE, text(&letter.cause))]);
        self.publish(Role::Dead, &[letter.body], headers).await
    }

    async fn dead_letter_count(&self) -> Result<u32> {
        let (channel, name) = (self.0.channel().await?, Role::Dead.queue_name(&self.0.address.queue));
        let look = channel.queue_declare(
            name.as_str().into(),
            QueueDeclareOptions { passive: true, ..Default::default() },
            FieldTable::default(),
        );
        Ok(self.0.call("count dead letters", look).await?.message_count())
    }

    async fn dead_letters(&self) -> Result<Box<dyn DeadLetters>> {
        Ok(Box::new(dead_letters::Held::take(self.0.clone()).await?))
    }

    async fn close(&self) {
        self.0.close().await;
    }
}
