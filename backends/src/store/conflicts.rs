//! Backoff and a limit for the retries of a compare-and-swap.

use trimtab_schemas::RetryPolicy;

use super::Store;
use crate::{BackendError, CallError, Clock, Result, Retries};

pub(super) const CONFLICT_RETRY: RetryPolicy = RetryPolicy::from_millis(2, 250, 30);

/// Counts how often in a row one write has lost to other writers.
pub struct Conflicts<'a> {
    store: &'a dyn Store,
    clock: &'a dyn Clock,
    /// Names what is being written, for the error.
    what: &'a str,
    retries: Retries,
}

impl<'a> Conflicts<'a> {
    pub fn new(store: &'a dyn Store, clock: &'a dyn Clock, what: &'a str) -> Self {
        Self {
            store,
            clock,
            what,
            retries: Retries::new(CONFLICT_RETRY),
        }
    }

    /// Counts one more conflict and waits before the next try. Fails once there have been too many.
    pub async fn wait(&mut self) -> Result<()> {
        let Some(pause) = self.retries.next_pause(self.clock.fresh_id().seed()) else {
            let action = format!("write {}", self.what);
            return Err(BackendError::new(
                self.store.name(),
                action,
                CallError::passing("it kept conflicting with other writers"),
            ));
        };
        tokio::time::sleep(pause).await;
        Ok(())
    }

    pub fn has_any(&self) -> bool {
        self.retries.failures() > 0
    }

    /// Starts counting afresh, after a write that landed.
    pub fn reset(&mut self) {
        self.retries = Retries::new(CONFLICT_RETRY);
    }
}
