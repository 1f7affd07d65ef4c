//! Lets one request at a time hold the dead letters, since a broker hides them from the others meanwhile.

use tokio::sync::Mutex;

use crate::dead_letter_summary::DeadLetterSummary;
use crate::shared_reading::SharedReading;

#[derive(Default)]
pub(crate) struct DeadLetterDesk {
    pub(crate) listing: SharedReading<DeadLetterSummary>,
    /// Two who read the queue at once would each get only some of its letters.
    pub(crate) turn: Mutex<()>,
}
