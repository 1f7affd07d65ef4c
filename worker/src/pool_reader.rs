//! Reads pools of slots for this worker's tasks. They take turns at each pool or share, since
//! transactions that overlap on one item all fail.

use std::collections::HashSet;

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use trimtab_backends::Result;
use trimtab_backends::store::{Store, pools};
use trimtab_schemas::{Extent, Pool, StatePath};

use crate::named_locks::NamedLocks;

#[derive(Default)]
pub(crate) struct PoolReader {
    locks: NamedLocks,
    /// The pools that were split when they were last read. This only chooses what to read first.
    split: Mutex<HashSet<String>>,
}

impl PoolReader {
    /// Returns what [`pools::get`] does, and a lock to hold until the change is committed.
    pub(crate) async fn read(
        &self,
        store: &dyn Store,
        name: &str,
        size: Option<usize>,
        path: &StatePath,
    ) -> Result<(Pool, OwnedMutexGuard<()>)> {
        if self.split.lock().contains(name) {
            let share = format!("{name}#{}", pools::share_of(store, path));
            let lock = self.locks.lock(&share).await;
            if let Some(pool) = pools::get_share(store, name, size, path).await? {
                return Ok((pool, lock));
            }
        }
        let lock = self.locks.lock(name).await;
        let pool = pools::get(store, name, size, path).await?;
        if matches!(pool.extent, Extent::Share { .. }) {
            self.split.lock().insert(name.to_owned());
        } else {
            self.split.lock().remove(name);
        }
        Ok((pool, lock))
    }
}
