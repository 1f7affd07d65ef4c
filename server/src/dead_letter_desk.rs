//! Lets only one request at a time read the dead-letter queue, because a broker hides the letters
//! that one reader holds from all others.

use std::time::Duration;

use tokio::sync::Mutex;
use trimtab_backends::Backends;
use trimtab_fleet::actions::dead_letters::Listing;
use trimtab_schemas::Timestamp;

use crate::shared_reading::SharedReading;

/// The overview does not wait longer than this for the broker.
const COUNT_WAIT: Duration = Duration::from_secs(1);
const REST_PER_COUNT: u32 = 30;

#[derive(Default)]
pub(crate) struct DeadLetterDesk {
    pub(crate) listing: SharedReading<(Listing, Timestamp)>,
    count: SharedReading<u32>,
    /// Held while reading the queue. Two readers at once would each get only some of the letters.
    pub(crate) turn: Mutex<()>,
}

impl DeadLetterDesk {
    pub(crate) async fn count(&self, backends: &Backends) -> Option<u32> {
        let queue = backends.queue.clone();
        let count = self.count.get(
            REST_PER_COUNT,
            async move { queue.dead_letter_count().await },
        );
        Some(*tokio::time::timeout(COUNT_WAIT, count).await.ok()?.ok()?)
    }

    pub(crate) fn discard(&self) {
        self.listing.discard();
        self.count.discard();
    }
}
