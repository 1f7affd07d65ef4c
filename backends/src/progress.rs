//! Tells a person how far a long piece of work has got.

use std::time::{Duration, Instant};

/// The `tracing` target of these messages, which commands show by default.
pub const TARGET: &str = "trimtab::progress";
const INTERVAL: Duration = Duration::from_secs(3);

/// Counts the things done, and logs the count every few seconds. Short work logs nothing.
pub struct Tally {
    what: &'static str,
    done: usize,
    told_at: Instant,
}

impl Tally {
    /// `what` follows the count, as in "resources stored".
    pub fn of(what: &'static str) -> Self {
        Self {
            what,
            done: 0,
            told_at: Instant::now(),
        }
    }

    pub fn add(&mut self, count: usize) {
        self.done += count;
        if self.told_at.elapsed() >= INTERVAL {
            self.told_at = Instant::now();
            tracing::info!(target: TARGET, "{} {} so far", self.done, self.what);
        }
    }
}
