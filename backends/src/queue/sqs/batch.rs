//! Batched calls. SQS answers 200 even when some entries failed, so each one is checked.

use aws_sdk_sqs::error::BuildError;
use aws_sdk_sqs::types::{
    BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry,
    DeleteMessageBatchRequestEntry, MessageAttributeValue, SendMessageBatchRequestEntry,
};
use futures::{StreamExt, TryStreamExt, stream};
use trimtab_schemas::limits;
use uuid::Uuid;

use super::{Role, Sqs};
use crate::aws::PARTIAL_BATCH_RETRY;
use crate::{BackendError, CallError, Result, Retries};

pub(super) const ENTRIES_PER_BATCH: usize = 10;
const BATCHES_AT_ONCE: usize = 8;

pub(super) struct Outgoing {
    pub(super) body: String,
    /// The message group on a FIFO queue. With `None`, the message gets a group of its own.
    pub(super) group: Option<String>,
    pub(super) attributes: Vec<(&'static str, String)>,
}

impl Outgoing {
    pub(super) fn bytes(&self) -> usize {
        let attributes = self
            .attributes
            .iter()
            .map(|(name, value)| name.len() + "String".len() + value.len());
        self.body.len() + attributes.sum::<usize>()
    }

    fn entry(self, place: usize, fifo: bool) -> Result<SendMessageBatchRequestEntry, BuildError> {
        let mut entry = SendMessageBatchRequestEntry::builder()
            .id(place.to_string())
            .message_body(self.body);
        for (name, value) in self.attributes {
            let value = MessageAttributeValue::builder()
                .data_type("String")
                .string_value(value)
                .build()?;
            entry = entry.message_attributes(name, value);
        }
        if fifo {
            // An id made from the content would swallow a second wake-up within five minutes.
            let fresh = Uuid::new_v4().to_string();
            entry = entry
                .message_group_id(self.group.unwrap_or_else(|| fresh.clone()))
                .message_deduplication_id(fresh);
        }
        entry.build()
    }
}

/// Splits `messages` into batches. A whole batch has the same size limit as one message.
fn into_batches(messages: Vec<Outgoing>) -> Vec<Vec<Outgoing>> {
    let mut batches: Vec<Vec<Outgoing>> = Vec::new();
    for message in messages {
        let fits = |batch: &&mut Vec<Outgoing>| {
            batch.len() < ENTRIES_PER_BATCH
                && batch
                    .iter()
                    .chain([&message])
                    .map(Outgoing::bytes)
                    .sum::<usize>()
                    <= limits::MESSAGE_BYTES
        };
        match batches.last_mut().filter(fits) {
            Some(batch) => batch.push(message),
            None => batches.push(vec![message]),
        }
    }
    batches
}

impl Sqs {
    pub(super) async fn send_all(&self, role: Role, messages: Vec<Outgoing>) -> Result<()> {
        let url = self.url(role).await?;
        let sends: Vec<_> = into_batches(messages)
            .into_iter()
            .map(|batch| self.send_batch(url, batch))
            .collect();
        stream::iter(sends)
            .buffer_unordered(BATCHES_AT_ONCE)
            .try_collect()
            .await
    }

    async fn send_batch(&self, url: &str, batch: Vec<Outgoing>) -> Result<()> {
        let entries = batch
            .into_iter()
            .enumerate()
            .map(|(place, message)| message.entry(place, self.is_fifo()));
        self.until_all_done("send", entries.collect(), |entries| async move {
            let call = self
                .client
                .send_message_batch()
                .queue_url(url)
                .set_entries(Some(entries))
                .send();
            Ok(call.await.map_err(self.failed("send"))?.failed)
        })
        .await
    }

    /// Deletes up to [`ENTRIES_PER_BATCH`] messages, by receipt handle.
    pub(super) async fn delete_batch(&self, role: Role, handles: &[String]) -> Result<()> {
        let url = self.url(role).await?;
        let entry = |(place, handle): (usize, &String)| {
            DeleteMessageBatchRequestEntry::builder()
                .id(place.to_string())
                .receipt_handle(handle)
                .build()
        };
        self.until_all_done(
            "ack",
            handles.iter().enumerate().map(entry).collect(),
            |entries| async move {
                let call = self
                    .client
                    .delete_message_batch()
                    .queue_url(url)
                    .set_entries(Some(entries))
                    .send();
                Ok(call.await.map_err(self.failed("ack"))?.failed)
            },
        )
        .await
    }

    /// Hides up to [`ENTRIES_PER_BATCH`] messages for `seconds`, by receipt handle.
    pub(super) async fn hide_batch(
        &self,
        role: Role,
        handles: &[String],
        seconds: i32,
    ) -> Result<()> {
        const ACTION: &str = "change a message's visibility";
        let url = self.url(role).await?;
        let entry = |(place, handle): (usize, &String)| {
            let entry = ChangeMessageVisibilityBatchRequestEntry::builder().id(place.to_string());
            entry
                .receipt_handle(handle)
                .visibility_timeout(seconds)
                .build()
        };
        self.until_all_done(
            ACTION,
            handles.iter().enumerate().map(entry).collect(),
            |entries| async move {
                let call = self
                    .client
                    .change_message_visibility_batch()
                    .queue_url(url)
                    .set_entries(Some(entries))
                    .send();
                Ok(call.await.map_err(self.failed(ACTION))?.failed)
            },
        )
        .await
    }

    /// Makes `call`, and repeats it for the entries that failed through no fault of the sender. An
    /// entry's id must be its index in `entries`.
    async fn until_all_done<E: Clone, F: Future<Output = Result<Vec<BatchResultErrorEntry>>>>(
        &self,
        action: &str,
        entries: Result<Vec<E>, BuildError>,
        call: impl Fn(Vec<E>) -> F,
    ) -> Result<()> {
        let entries =
            entries.map_err(|error| BackendError::new(&self.name, action, CallError::of(error)))?;
        let mut failed = call(entries.clone()).await?;
        let mut retries = Retries::new(PARTIAL_BATCH_RETRY);
        while !failed.is_empty()
            && !failed.iter().any(|entry| entry.sender_fault)
            && retries.wait().await
        {
            let again = failed
                .iter()
                .filter_map(|entry| entries.get(entry.id.parse::<usize>().ok()?).cloned());
            failed = call(again.collect()).await?;
        }
        match failed.first() {
            None => Ok(()),
            Some(entry) => {
                let cause = format!("{}: {}", entry.code, entry.message().unwrap_or("no detail"));
                Err(BackendError::new(
                    &self.name,
                    action,
                    CallError::passing(cause),
                ))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_cut_at_ten_entries_or_one_mebibyte() {
        let message = |bytes| Outgoing {
            body: "x".repeat(bytes),
            group: None,
            attributes: Vec::new(),
        };
        let sizes = [vec![10; 12], vec![600_000; 2]].concat();
        let batches = into_batches(sizes.into_iter().map(message).collect());
        assert_eq!(batches.iter().map(Vec::len).collect::<Vec<_>>(), [10, 3, 1]);
    }
}
