//! Backoff and a limit for the retries of one call.

use std::time::Duration;

use trimtab_schemas::RetryPolicy;

pub struct Retries {
    policy: RetryPolicy,
    failures: u32,
}

impl Retries {
    pub fn new(policy: RetryPolicy) -> Self {
        Self {
            policy,
            failures: 0,
        }
    }

    /// Counts a failure. Returns the pause before the next try, or `None` if the policy allows no
    /// more.
    ///
    /// `seed` shortens the pause a little, so that callers who failed together do not try again
    /// together.
    pub fn next_pause(&mut self, seed: u64) -> Option<Duration> {
        self.failures = self.failures.saturating_add(1);
        (self.failures < self.policy.attempts).then(|| self.policy.delay(self.failures, seed))
    }

    /// Counts a failure, and waits before the next try. Returns false at once if the policy allows
    /// no more.
    pub async fn wait(&mut self) -> bool {
        let Some(pause) = self.next_pause(0) else {
            return false;
        };
        tokio::time::sleep(pause).await;
        true
    }

    pub fn failures(&self) -> u32 {
        self.failures
    }
}
