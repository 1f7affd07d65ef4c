//! SQS cannot be browsed, so a listing receives the dead letters and then makes them visible again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use aws_sdk_sqs::types::QueueAttributeName;

use super::batch::ENTRIES_PER_BATCH;
use super::{Role, Sqs};
use crate::Result;
use crate::queue::{CAUSE_ATTRIBUTE, DeadLetter, DeadLetters, ID_ATTRIBUTE, MOST_DEAD_LETTERS};

/// How long a listing hides the letters that it has read, and so the longest that they stay hidden
/// if the process is killed.
const HOLD_SECONDS: i32 = 180;
/// How long a listing may read. It leaves time to redrive and remove the letters before
/// [`HOLD_SECONDS`] have passed.
const READ_TIME: Duration = Duration::from_secs(45);

const MOST_EMPTY_POLLS: u32 = 5;

pub(super) struct Held {
    sqs: Arc<Sqs>,
    letters: Vec<DeadLetter>,
    /// The receipt handle of each letter, or `None` once the letter is removed.
    handles: Vec<Option<String>>,
    is_whole: bool,
}

impl Sqs {
    async fn visible_dead_letters(&self) -> Result<u32> {
        let name = QueueAttributeName::ApproximateNumberOfMessages;
        let call = self
            .client
            .get_queue_attributes()
            .queue_url(self.url(Role::Dead).await?)
            .attribute_names(name.clone());
        let reply = call
            .send()
            .await
            .map_err(self.failed("count dead letters"))?;
        Ok(reply
            .attributes()
            .and_then(|all| all.get(&name)?.parse().ok())
            .unwrap_or(0))
    }
}

impl Held {
    pub(super) async fn take(sqs: Arc<Sqs>) -> Result<Self> {
        let mut held = Self {
            sqs,
            letters: Vec::new(),
            handles: Vec::new(),
            is_whole: false,
        };
        let (started, mut empty_polls) = (Instant::now(), 0);
        while held.letters.len() < MOST_DEAD_LETTERS && started.elapsed() < READ_TIME {
            match held.take_more().await {
                // Even a long poll may find nothing in a queue that is not empty.
                Ok(0) => {
                    empty_polls += 1;
                    held.is_whole = held
                        .sqs
                        .visible_dead_letters()
                        .await
                        .is_ok_and(|count| count == 0);
                    if held.is_whole || empty_polls == MOST_EMPTY_POLLS {
                        break;
                    }
                }
                Ok(_) => empty_polls = 0,
                Err(error) => return Box::new(held).release().await.and(Err(error)),
            }
        }
        Ok(held)
    }

    async fn take_more(&mut self) -> Result<usize> {
        let call = (self
            .sqs
            .client
            .receive_message()
            .queue_url(self.sqs.url(Role::Dead).await?))
        .max_number_of_messages(ENTRIES_PER_BATCH as i32)
        // A short poll asks only some servers, and may find nothing in a queue that is not empty.
        .wait_time_seconds(1)
        .visibility_timeout(HOLD_SECONDS)
        .message_attribute_names("All");
        let messages = call
            .send()
            .await
            .map_err(self.sqs.failed("list dead letters"))?
            .messages
            .unwrap_or_default();
        let count = messages.len();
        for message in messages {
            let attribute = |name| {
                message
                    .message_attributes()?
                    .get(name)?
                    .string_value
                    .clone()
            };
            let id = attribute(ID_ATTRIBUTE)
                .or(message.message_id.clone())
                .unwrap_or_default();
            let cause = attribute(CAUSE_ATTRIBUTE);
            self.letters.push(DeadLetter::new(
                id,
                cause,
                message.body.unwrap_or_default().into_bytes(),
            ));
            self.handles.push(message.receipt_handle);
        }
        Ok(count)
    }
}

#[async_trait]
impl DeadLetters for Held {
    fn letters(&self) -> &[DeadLetter] {
        &self.letters
    }

    fn is_whole(&self) -> bool {
        self.is_whole
    }

    async fn remove(&mut self, places: &[usize]) -> Result<()> {
        let handles: Vec<String> = places
            .iter()
            .filter_map(|place| self.handles.get_mut(*place)?.take())
            .collect();
        for batch in handles.chunks(ENTRIES_PER_BATCH) {
            self.sqs.delete_batch(Role::Dead, batch).await?;
        }
        Ok(())
    }

    async fn release(self: Box<Self>) -> Result<()> {
        let handles: Vec<String> = self.handles.into_iter().flatten().collect();
        for batch in handles.chunks(ENTRIES_PER_BATCH) {
            self.sqs.hide_batch(Role::Dead, batch, 0).await?;
        }
        Ok(())
    }
}
