//! In-memory timers that fire short backoffs on time. A timer that is not kept here is found by the
//! next sweep.

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use trimtab_backends::Clock;
use trimtab_schemas::{StatePath, Timestamp};

/// The longest wait that gets a timer here. For longer waits, a sweep's few seconds of lateness do
/// not matter.
const HORIZON: Duration = Duration::from_secs(120);
const MOST_TIMERS: usize = 10_000;

#[derive(Default)]
pub(crate) struct Timers {
    pending: Mutex<BTreeSet<(Timestamp, StatePath)>>,
    changed: Notify,
}

impl Timers {
    fn pending(&self) -> MutexGuard<'_, BTreeSet<(Timestamp, StatePath)>> {
        self.pending.lock()
    }

    pub(crate) fn set(&self, path: &StatePath, at: Timestamp, now: Timestamp) {
        let mut pending = self.pending();
        if at.since(now) <= HORIZON && pending.len() < MOST_TIMERS {
            pending.insert((at, path.clone()));
            self.changed.notify_one();
        }
    }

    /// Waits until some timers have fired, and gives their paths.
    pub(crate) async fn fired(&self, clock: &dyn Clock) -> Vec<StatePath> {
        loop {
            let now = clock.now();
            let (fired, next): (Vec<_>, _) = {
                let mut pending = self.pending();
                let fired = std::iter::from_fn(|| {
                    pending
                        .first()
                        .is_some_and(|(at, _)| *at <= now)
                        .then(|| pending.pop_first())?
                });
                (
                    fired.map(|(_, path)| path).collect(),
                    pending.first().map(|(at, _)| at.since(now)),
                )
            };
            if !fired.is_empty() {
                return fired;
            }
            let _ = tokio::time::timeout(next.unwrap_or(HORIZON), self.changed.notified()).await;
        }
    }
}
