//! The pauses as this worker last read them, so that runs in quick succession share one read.

use parking_lot::Mutex;
use tokio::time::Instant;
use trimtab_backends::store::pauses::{self, TRUST};
use trimtab_backends::{Backends, Result};
use trimtab_schemas::{Pauses, StatePath, Timestamp};

/// The last reading, with when it began. That is on both clocks, since one stands still while the
/// machine sleeps, and the other can be set back.
#[derive(Default)]
pub(crate) struct RecentPauses(Mutex<Option<(Instant, Timestamp, Pauses)>>);

impl RecentPauses {
    /// Returns pauses by which to decide for `path`, whose record the caller has already read.
    ///
    /// An earlier reading serves only to show that `path` is not paused, and only within [`TRUST`].
    /// `pause` waits that long before it writes the records. So either its write fails the caller's
    /// commit, or the caller read the record after that write, and reads the pauses anew.
    pub(crate) async fn get(&self, backends: &Backends, path: &StatePath) -> Result<Pauses> {
        let (steady, wall) = (Instant::now(), backends.clock.now());
        if let Some((read_steady, read_wall, pauses)) = &*self.0.lock()
            && steady < *read_steady + TRUST
            && wall < *read_wall + TRUST
            && pauses.of(path).is_none()
        {
            return Ok(pauses.clone());
        }
        let pauses = pauses::get(&*backends.store).await?.0;
        *self.0.lock() = Some((steady, wall, pauses.clone()));
        Ok(pauses)
    }
}
