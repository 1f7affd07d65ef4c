//! RabbitMQ quorum queues, reached through the default exchange.

mod address;
mod broker;
mod consumer;
mod dead_letters;
mod rotation;

use std::sync::Arc;

use async_trait::async_trait;
use lapin::options::{BasicPublishOptions, QueueDeclareOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Confirmation};
use trimtab_schemas::Lane;
use uuid::Uuid;

pub use self::address::RabbitAddress;
use self::broker::Broker;
use super::{
    CAUSE_ATTRIBUTE, Consumer, DELIVERY_LIMIT, DeadLetter, DeadLetters, ID_ATTRIBUTE, Queue, Role,
};
use crate::Result;

const PERSISTENT: u8 = 2;
const UNCONFIRMED_AT_ONCE: usize = 500;

/// The delivery limit of the dead-letter queue. Each listing hands every letter back, so under the
/// default limit the 20th listing would drop it.
const DEAD_LETTER_LIMIT: i32 = i32::MAX;
/// The limit that the first release declared, which existing queues may still have. RabbitMQ 4
/// takes it as no limit, but 3.13 drops a letter the first time that it is handed back.
const FORMER_DEAD_LETTER_LIMIT: i32 = -1;

#[derive(Clone)]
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

    /// Creates the queue, or fails if it exists with other arguments.
    async fn declare(&self, role: Role, dead_letter_limit: i32) -> Result<()> {
        let (channel, name) = (
            self.0.channel().await?,
            role.queue_name(&self.0.address.queue),
        );
        let options = QueueDeclareOptions {
            durable: true,
            ..Default::default()
        };
        let declare = channel.queue_declare(
            name.as_str().into(),
            options,
            self.arguments(role, dead_letter_limit),
        );
        self.0
            .call(&format!("declare queue {name}"), declare)
            .await
            .map(drop)
    }

    fn arguments(&self, role: Role, dead_letter_limit: i32) -> FieldTable {
        match role {
            Role::Dead => table([
                ("x-queue-type", text("quorum")),
                ("x-delivery-limit", AMQPValue::LongInt(dead_letter_limit)),
            ]),
            Role::Lane(_) => table([
                ("x-queue-type", text("quorum")),
                (
                    "x-delivery-limit",
                    AMQPValue::LongInt(DELIVERY_LIMIT as i32),
                ),
                ("x-dead-letter-exchange", text("")),
                (
                    "x-dead-letter-routing-key",
                    text(&Role::Dead.queue_name(&self.0.address.queue)),
                ),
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
        let options = BasicPublishOptions {
            mandatory: true,
            ..Default::default()
        };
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
                    return Err(self.0.not_initialised(&action));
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
        let mut names = Vec::new();
        for role in Role::ALL {
            if let Err(error) = self.declare(role, DEAD_LETTER_LIMIT).await {
                self.declare(role, FORMER_DEAD_LETTER_LIMIT)
                    .await
                    .map_err(|_| error)?;
            }
            names.push(format!(
                "RabbitMQ queue {}",
                role.queue_name(&self.0.address.queue)
            ));
        }
        Ok(names)
    }

    async fn send(&self, lane: Lane, bodies: Vec<Vec<u8>>) -> Result<()> {
        for batch in bodies.chunks(UNCONFIRMED_AT_ONCE) {
            self.publish(Role::Lane(lane), batch, FieldTable::default())
                .await?;
        }
        Ok(())
    }

    fn consumer(&self, lane: Lane, capacity: usize) -> Box<dyn Consumer> {
        Box::new(consumer::RabbitConsumer::new(
            self.0.clone(),
            lane,
            capacity,
        ))
    }

    async fn dead_letter(&self, letter: DeadLetter) -> Result<()> {
        let headers = table([
            (ID_ATTRIBUTE, text(&letter.id)),
            (CAUSE_ATTRIBUTE, text(&letter.cause)),
        ]);
        self.publish(Role::Dead, &[letter.body], headers).await
    }

    async fn dead_letter_count(&self) -> Result<u32> {
        let (channel, name) = (
            self.0.channel().await?,
            Role::Dead.queue_name(&self.0.address.queue),
        );
        let look = channel.queue_declare(
            name.as_str().into(),
            QueueDeclareOptions {
                passive: true,
                ..Default::default()
            },
            FieldTable::default(),
        );
        Ok(self
            .0
            .call("count dead letters", look)
            .await?
            .message_count())
    }

    async fn dead_letters(&self) -> Result<Box<dyn DeadLetters>> {
        // A queue with another delivery limit may drop letters that are handed back. A client
        // cannot read a queue's arguments, but the broker refuses a declaration whose arguments
        // differ.
        let count = self.dead_letter_count().await?;
        if count > 0 && self.declare(Role::Dead, DEAD_LETTER_LIMIT).await.is_err() {
            return Ok(Box::new(rotation::Rotated::take(self.clone()).await?));
        }
        Ok(Box::new(
            dead_letters::Held::take(self.0.clone(), count).await?,
        ))
    }

    async fn close(&self) {
        self.0.close().await;
    }
}
