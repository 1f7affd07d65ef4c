//! Lets only one request at a time read the dead-letter queue, because a broker hides the letters
//! that one reader holds from all others.

use tokio::sync::Mutex;

use crate::dead_letter_summary::DeadLetterSummary;
use crate::shared_reading::SharedReading;

#[derive(Default)]
pub(crate) struct DeadLetterDesk {
    pub(crate) listing: SharedReading<DeadLetterSummary>,
    /// Held while reading the queue. Two readers at once would each get only some of the letters.
    pub(crate) turn: Mutex<()>,
}
