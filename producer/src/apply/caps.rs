//! Stores a source's caps where workers find them for any resource in the account.

use trimtab_backends::store::{Conflicts, WRITES_PER_COMMIT, WriteOutcome, caps, pauses, pools};
use trimtab_backends::{Backends, Result, queue};
use trimtab_engine::account_pool;
use trimtab_schemas::{Lane, Pool, limits};

use super::{ApplyError, Writer};
use crate::CapChange;

/// A commit also writes the pauses and checks the epoch.
const CAPS_PER_COMMIT: usize = WRITES_PER_COMMIT - 2;

impl Writer<'_> {
    /// Returns once no worker trusts an earlier reading of the caps.
    pub(super) async fn write_caps(&self, changes: &[CapChange]) -> Result<(), ApplyError> {
        let (store, clock) = (&*self.backends.store, &*self.backends.clock);
        for batch in changes.chunks(store.page_size(CAPS_PER_COMMIT)) {
            let mut conflicts = Conflicts::new(store, clock, "the source's caps");
            loop {
                let (mut stored, version) = pauses::get(store).await?;
                stored.caps_version = Some(clock.fresh_id());
                let sets = batch
                    .iter()
                    .map(|change| caps::set(&change.account, &change.source, change.size));
                let writes = sets.chain([pauses::replace(&stored, version, clock.fresh_id())]);
                if self.commit(writes.collect()).await? == WriteOutcome::Written {
                    break;
                }
                conflicts.wait().await?;
            }
        }
        if !changes.is_empty() {
            tokio::time::sleep(pauses::TRUST + pauses::TRUST / 4).await;
        }
        Ok(())
    }
}

/// Wakes the resources that a raised or removed cap may let through. This only saves time: they
/// would also move up as the account's runs end.
pub(super) async fn wake_waiters(changes: &[CapChange], backends: &Backends) -> Result<()> {
    for change in changes {
        let (pool, room) = (
            account_pool(&change.account),
            change.size.unwrap_or(limits::CAP),
        );
        let line = pools::waiters(&*backends.store, &pool, room).await?;
        let paths = Vec::from_iter(line.iter().filter_map(|key| Some(Pool::waiter(key)?.1)));
        queue::wake(
            &*backends.queue,
            Lane::Foreground,
            &paths,
            "a cap has changed",
        )
        .await?;
    }
    Ok(())
}
