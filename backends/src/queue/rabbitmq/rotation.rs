//! Lists the dead letters of a queue that may drop a message which is handed back.
//!
//! Each letter is taken from the head, published again at the tail, and only then acked.

use std::collections::HashSet;

use async_trait::async_trait;
use lapin::options::BasicGetOptions;

use super::dead_letters::letter_of;
use super::{RabbitQueue, Role, consumer};
use crate::queue::{DeadLetter, DeadLetters, MOST_DEAD_LETTERS};
use crate::{Queue, Result};

pub(super) struct Rotated {
    queue: RabbitQueue,
    letters: Vec<DeadLetter>,
}

impl Rotated {
    pub(super) async fn take(queue: RabbitQueue) -> Result<Self> {
        Ok(Self {
            letters: rotate(&queue, &HashSet::new()).await?,
            queue,
        })
    }
}

/// Goes once round the queue, and drops the letters whose ids are `unwanted`. Returns the other
/// letters, up to [`MOST_DEAD_LETTERS`].
async fn rotate(queue: &RabbitQueue, unwanted: &HashSet<&str>) -> Result<Vec<DeadLetter>> {
    let (broker, mut letters) = (&queue.0, Vec::new());
    let (channel, name) = (
        broker.channel().await?,
        Role::Dead.queue_name(&broker.address.queue),
    );
    for _ in 0..queue.dead_letter_count().await? {
        let get = channel.basic_get(name.as_str().into(), BasicGetOptions { no_ack: false });
        let Some(message) = broker.call("list dead letters", get).await? else {
            break;
        };
        let (acker, letter) = (message.delivery.acker.clone(), letter_of(message.delivery));
        if !unwanted.contains(letter.id.as_str()) {
            queue.dead_letter(letter.clone()).await?;
            letters.extend((letters.len() < MOST_DEAD_LETTERS).then_some(letter));
        }
        consumer::ack(broker, &acker).await?;
    }
    broker
        .call("list dead letters", channel.close(200, "done".into()))
        .await?;
    Ok(letters)
}

#[async_trait]
impl DeadLetters for Rotated {
    fn letters(&self) -> &[DeadLetter] {
        &self.letters
    }

    async fn remove(&mut self, places: &[usize]) -> Result<()> {
        let ids = HashSet::from_iter(
            places
                .iter()
                .filter_map(|place| Some(self.letters.get(*place)?.id.as_str())),
        );
        if ids.is_empty() {
            Ok(())
        } else {
            rotate(&self.queue, &ids).await.map(drop)
        }
    }

    async fn release(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
