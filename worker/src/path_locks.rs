//! One delivery per path at a time in this worker. It saves duplicate work; safety does not rest on it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use tokio::sync::OwnedMutexGuard;
use trimtab_schemas::StatePath;

const FEWEST_BEFORE_PRUNING: usize = 1024;

#[derive(Default)]
pub(crate) struct PathLocks(Mutex<HashMap<StatePath, Weak<tokio::sync::Mutex<()>>>>);

impl PathLocks {
    pub(crate) async fn lock(&self, path: &StatePath) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            if locks.len() >= FEWEST_BEFORE_PRUNING && locks.len() == locks.capacity() {
                locks.retain(|_, lock| lock.strong_count() > 0);
            }
            let lock = locks.get(path).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(path.clone(), Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}
