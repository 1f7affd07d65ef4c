//! Lists dead letters on a channel of their own. Closing the channel hands back the letters that
//! were not acked.

use std::sync::Arc;

use async_trait::async_trait;
use lapin::message::Delivery;
use lapin::options::{BasicGetOptions, QueueDeclareOptions};
use lapin::types::FieldTable;
use lapin::{Acker, Channel};
use trimtab_schemas::canonical::sha256_hex;

use super::{Broker, Role, consumer, header};
use crate::Result;
use crate::queue::{CAUSE_ATTRIBUTE, DeadLetter, DeadLetters, ID_ATTRIBUTE, MOST_DEAD_LETTERS};

const SETTLE_POLLS: u32 = 100;
const SETTLE_PAUSE: std::time::Duration = std::time::Duration::from_millis(10);

pub(super) struct Held {
    broker: Arc<Broker>,
    channel: Channel,
    queue: String,
    letters: Vec<DeadLetter>,
    /// The acker of each letter, or `None` once the letter is removed.
    ackers: Vec<Option<Acker>>,
}

impl Held {
    /// Takes at most `count` letters. The caller does not check the delivery limit of a queue that
    /// it found empty, and a `count` of 0 makes sure that nothing is taken from such a queue.
    pub(super) async fn take(broker: Arc<Broker>, count: u32) -> Result<Self> {
        let channel = broker.channel().await?;
        let queue = Role::Dead.queue_name(&broker.address.queue);
        let (mut letters, mut ackers) = (Vec::new(), Vec::new());
        while letters.len() < MOST_DEAD_LETTERS.min(count as usize) {
            let get = channel.basic_get(queue.as_str().into(), BasicGetOptions { no_ack: false });
            let Some(message) = broker.call("list dead letters", get).await? else {
                break;
            };
            ackers.push(Some(message.delivery.acker.clone()));
            letters.push(letter_of(message.delivery));
        }
        Ok(Self {
            broker,
            channel,
            queue,
            letters,
            ackers,
        })
    }
}

pub(super) fn letter_of(message: Delivery) -> DeadLetter {
    let text = |name| {
        Some(
            header(&message.properties, name)?
                .as_long_string()?
                .to_string(),
        )
    };
    let message_id = || {
        message
            .properties
            .message_id()
            .as_ref()
            .map(ToString::to_string)
    };
    let id = text(ID_ATTRIBUTE)
        .or_else(message_id)
        .unwrap_or_else(|| sha256_hex(&message.data)[..32].to_owned());
    DeadLetter::new(id, text(CAUSE_ATTRIBUTE), message.data)
}

#[async_trait]
impl DeadLetters for Held {
    fn letters(&self) -> &[DeadLetter] {
        &self.letters
    }

    async fn remove(&mut self, places: &[usize]) -> Result<()> {
        let ackers: Vec<Acker> = places
            .iter()
            .filter_map(|place| self.ackers.get_mut(*place)?.take())
            .collect();
        for acker in ackers {
            consumer::ack(&self.broker, &acker).await?;
        }
        Ok(())
    }

    async fn release(self: Box<Self>) -> Result<()> {
        const ACTION: &str = "hand back dead letters";
        self.broker
            .call(ACTION, self.channel.close(200, "done".into()))
            .await?;
        // The letters return to the queue a moment after the close. Wait for that, so that the next
        // listing finds them all.
        let (channel, kept) = (
            self.broker.channel().await?,
            self.ackers.iter().flatten().count(),
        );
        let passive = QueueDeclareOptions {
            passive: true,
            ..Default::default()
        };
        for _ in 0..SETTLE_POLLS {
            let count =
                channel.queue_declare(self.queue.as_str().into(), passive, FieldTable::default());
            if self.broker.call(ACTION, count).await?.message_count() as usize >= kept {
                break;
            }
            tokio::time::sleep(SETTLE_PAUSE).await;
        }
        Ok(())
    }
}
