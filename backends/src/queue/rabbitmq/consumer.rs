//! Consumes one lane, and subscribes again after a cancel, a closed channel or a lost connection.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::{FutureExt, StreamExt};
use lapin::options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions, BasicRejectOptions};
use lapin::types::{AMQPValue, FieldTable};
use lapin::{Acker, Channel};
use trimtab_schemas::Lane;

use super::{Broker, Role, header};
use crate::Result;
use crate::queue::{Consumer, Delivery, Receipt};

pub(super) struct RabbitConsumer {
    broker: Arc<Broker>,
    queue: String,
    prefetch: u16,
    subscription: Option<(Channel, lapin::Consumer)>,
}

impl RabbitConsumer {
    pub(super) fn new(broker: Arc<Broker>, lane: Lane, capacity: usize) -> Self {
        let queue = Role::Lane(lane).queue_name(&broker.address.queue);
        // Twice the capacity keeps the next delivery at hand while an ack travels.
        let prefetch = (2 * capacity).clamp(1, 2000) as u16;
        Self {
            broker,
            queue,
            prefetch,
            subscription: None,
        }
    }

    async fn subscribe(&self) -> Result<(Channel, lapin::Consumer)> {
        let channel = self.broker.channel().await?;
        let subscribe = async {
            channel
                .basic_qos(self.prefetch, BasicQosOptions::default())
                .await?;
            let (options, arguments) = (BasicConsumeOptions::default(), FieldTable::default());
            channel
                .basic_consume(self.queue.as_str().into(), "".into(), options, arguments)
                .await
        };
        let stream = self
            .broker
            .call(&format!("consume {}", self.queue), subscribe)
            .await?;
        Ok((channel, stream))
    }
}

#[async_trait]
impl Consumer for RabbitConsumer {
    async fn receive(&mut self, max: usize, wait: Duration) -> Result<Vec<Delivery>> {
        let (channel, stream) = match &mut self.subscription {
            Some(subscription) => subscription,
            None => self.subscription.insert(self.subscribe().await?),
        };
        let mut next = tokio::time::timeout(wait, stream.next()).await.ok();
        let mut deliveries = Vec::new();
        let failure = loop {
            match next {
                None if channel.status().connected() => return Ok(deliveries),
                Some(Some(Ok(message))) => {
                    deliveries.push(delivery(&self.broker, channel, message))
                }
                Some(Some(Err(error))) => break self.broker.failure("receive", &error),
                _ => {
                    break self
                        .broker
                        .error("receive", "the broker ended the subscription");
                }
            }
            next = if deliveries.len() < max {
                stream.next().now_or_never()
            } else {
                None
            };
        };
        // The messages that were already taken are delivered again: the channel closes when its
        // last receipt is dropped.
        self.subscription = None;
        Err(failure)
    }
}

fn delivery(
    broker: &Arc<Broker>,
    channel: &Channel,
    message: lapin::message::Delivery,
) -> Delivery {
    let earlier = match header(&message.properties, "x-delivery-count") {
        Some(AMQPValue::LongLongInt(count)) => u32::try_from(*count).unwrap_or(0),
        Some(AMQPValue::LongInt(count)) => u32::try_from(*count).unwrap_or(0),
        _ => 0,
    };
    Delivery {
        broker_id: message
            .properties
            .message_id()
            .as_ref()
            .map(ToString::to_string),
        attempt: earlier.saturating_add(1),
        body: message.data,
        receipt: Box::new(RabbitReceipt {
            broker: broker.clone(),
            channel: channel.clone(),
            acker: message.acker,
        }),
    }
}

struct RabbitReceipt {
    broker: Arc<Broker>,
    channel: Channel,
    acker: Acker,
}

#[async_trait]
impl Receipt for RabbitReceipt {
    async fn ack(&self) -> Result<()> {
        ack(&self.broker, &self.acker).await
    }

    /// Holds the delivery for `delay` and then rejects it, because the broker cannot delay a
    /// message. The prefetch count limits how many are held.
    async fn retry(&self, delay: Duration) -> Result<()> {
        let (channel, acker) = (self.channel.clone(), self.acker.clone());
        tokio::spawn(async move {
            tokio::time::sleep(delay).await;
            // A reject counts towards the delivery limit; since RabbitMQ 4.3 a nack does not.
            // If it fails the channel is gone, which hands the message back too.
            let _ = acker.reject(BasicRejectOptions { requeue: true }).await;
            drop(channel);
        });
        Ok(())
    }

    /// Does nothing: a delivery stays with its consumer until the broker's consumer timeout, which
    /// cannot be extended.
    async fn extend(&self) -> Result<()> {
        Ok(())
    }
}

pub(super) async fn ack(broker: &Broker, acker: &Acker) -> Result<()> {
    match broker
        .call("ack", acker.ack(BasicAckOptions::default()))
        .await?
    {
        true => Ok(()),
        false => Err(broker.error("ack", "the channel has closed")),
    }
}
