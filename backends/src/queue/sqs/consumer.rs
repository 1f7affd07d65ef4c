//! Receives from SQS with long polls, and batches the acks.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_sqs::types::MessageSystemAttributeName::ApproximateReceiveCount;
use futures::channel::{mpsc, oneshot};
use futures::{SinkExt, StreamExt};
use trimtab_schemas::Lane;

use super::batch::ENTRIES_PER_BATCH;
use super::{LONG_POLL, Role, Sqs};
use crate::queue::{Consumer, Delivery, Receipt, VISIBILITY};
use crate::{BackendError, CallError, Result};

const ACK_CALLS_AT_ONCE: usize = 2;

/// A receipt handle, and where to say whether it was deleted.
type Ack = (String, oneshot::Sender<Result<()>>);

#[derive(Clone)]
pub(super) struct SqsConsumer {
    sqs: Arc<Sqs>,
    role: Role,
    acks: mpsc::Sender<Ack>,
}

impl SqsConsumer {
    pub(super) fn new(sqs: Arc<Sqs>, lane: Lane, capacity: usize) -> Self {
        let (acks, pending) = mpsc::channel(capacity);
        let role = Role::Lane(lane);
        tokio::spawn(delete_in_batches(sqs.clone(), role, pending));
        Self { sqs, role, acks }
    }
}

/// Deletes acked messages. Acks that arrive while calls are under way go together in the next call,
/// so no ack waits for a timer.
async fn delete_in_batches(sqs: Arc<Sqs>, role: Role, pending: mpsc::Receiver<Ack>) {
    let delete = |batch: Vec<Ack>| async {
        let (handles, waiters): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let result = sqs.delete_batch(role, &handles).await;
        waiters
            .into_iter()
            .for_each(|waiter| drop(waiter.send(result.clone())));
    };
    pending
        .ready_chunks(ENTRIES_PER_BATCH)
        .for_each_concurrent(ACK_CALLS_AT_ONCE, delete)
        .await;
}

pub(super) fn whole_seconds(length: Duration) -> i32 {
    i32::try_from(length.as_millis().div_ceil(1000)).unwrap_or(i32::MAX)
}

#[async_trait]
impl Consumer for SqsConsumer {
    async fn receive(&mut self, max: usize, wait: Duration) -> Result<Vec<Delivery>> {
        let call = (self
            .sqs
            .client
            .receive_message()
            .queue_url(self.sqs.url(self.role).await?))
        .max_number_of_messages(max.clamp(1, ENTRIES_PER_BATCH) as i32)
        .wait_time_seconds(whole_seconds(wait.min(LONG_POLL)))
        .visibility_timeout(whole_seconds(VISIBILITY))
        .message_system_attribute_names(ApproximateReceiveCount);
        let reply = call.send().await.map_err(self.sqs.failed("receive"))?;
        let delivery = |message: aws_sdk_sqs::types::Message| Delivery {
            attempt: (message
                .attributes()
                .and_then(|all| all.get(&ApproximateReceiveCount)?.parse().ok()))
            .unwrap_or(1),
            body: message.body.unwrap_or_default().into_bytes(),
            broker_id: message.message_id,
            receipt: Box::new(SqsReceipt {
                consumer: self.clone(),
                handle: message.receipt_handle.unwrap_or_default(),
            }),
        };
        Ok(reply
            .messages
            .unwrap_or_default()
            .into_iter()
            .map(delivery)
            .collect())
    }
}

struct SqsReceipt {
    consumer: SqsConsumer,
    handle: String,
}

#[async_trait]
impl Receipt for SqsReceipt {
    async fn ack(&self) -> Result<()> {
        let (reply, result) = oneshot::channel();
        // If the send fails, `reply` is dropped, and awaiting `result` reports that.
        let _ = self
            .consumer
            .acks
            .clone()
            .send((self.handle.clone(), reply))
            .await;
        result.await.unwrap_or_else(|_| {
            Err(BackendError::new(
                &self.consumer.sqs.name,
                "ack",
                CallError::passing("the consumer has stopped"),
            ))
        })
    }

    async fn retry(&self, delay: Duration) -> Result<()> {
        self.consumer
            .sqs
            .hide_batch(
                self.consumer.role,
                std::slice::from_ref(&self.handle),
                whole_seconds(delay),
            )
            .await
    }

    async fn extend(&self) -> Result<()> {
        self.retry(VISIBILITY).await
    }
}
