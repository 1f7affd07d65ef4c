//! Every retry delay in trimtab. The `backoff` crate is unmaintained, so only this module uses it.

use std::time::Duration;

use backoff::ExponentialBackoffBuilder;
use backoff::backoff::Backoff;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Interval;

/// How failures are retried: the delay doubles from `initial` up to `max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "a mapping with `initial`, `max` or `attempts`"
)]
pub struct RetryPolicy {
    pub initial: Interval,
    pub max: Interval,
    /// The total number of attempts, including the first.
    #[schemars(range(min = 1))]
    pub attempts: u32,
}

impl Default for RetryPolicy {
    fn default() -> Self {
        Self {
            initial: Interval::from_secs(10),
            max: Interval::from_secs(15 * 60),
            attempts: 10,
        }
    }
}

impl RetryPolicy {
    /// Enough doublings to take the shortest allowed interval past the longest.
    const MOST_DOUBLINGS: u32 = 40;

    pub const fn from_millis(initial: u64, max: u64, attempts: u32) -> Self {
        Self {
            initial: Interval::from_millis(initial),
            max: Interval::from_millis(max),
            attempts,
        }
    }

    /// Returns the wait after `failures` failures in a row. As jitter, `seed` takes off up to a
    /// fifth.
    pub fn delay(&self, failures: u32, seed: u64) -> Duration {
        let max = self.max.duration();
        // The `backoff` crate's own jitter cannot be seeded, and by default it gives up after 15
        // minutes, so both are turned off.
        let mut delays = ExponentialBackoffBuilder::new()
            .with_initial_interval(self.initial.duration().min(max))
            .with_max_interval(max)
            .with_multiplier(2.0)
            .with_randomization_factor(0.0)
            .with_max_elapsed_time(None)
            .build();
        for _ in 1..failures.min(Self::MOST_DOUBLINGS) {
            delays.next_backoff();
        }
        let millis = delays.current_interval.as_millis() as u64;
        Duration::from_millis(millis - seed % (millis / 5 + 1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_double_up_to_the_maximum_and_never_stop() {
        let seconds = [1, 2, 3, 7, 8, 5000]
            .map(|failures| RetryPolicy::default().delay(failures, 0).as_secs());
        assert_eq!(seconds, [10, 20, 40, 640, 900, 900]);
    }

    #[test]
    fn jitter_takes_off_at_most_a_fifth() {
        let delays: Vec<_> = (0..5000)
            .map(|seed| RetryPolicy::default().delay(1, seed).as_millis())
            .collect();
        assert_eq!(
            (delays.iter().min(), delays.iter().max()),
            (Some(&8000), Some(&10_000))
        );
    }
}
