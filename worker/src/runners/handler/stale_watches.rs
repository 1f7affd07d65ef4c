//! Tells the worker's watches which resources have just begun a run, and so must be watched afresh.

use std::collections::HashSet;

use parking_lot::Mutex;
use tokio::sync::Notify;
use trimtab_schemas::StatePath;

#[derive(Default)]
pub(crate) struct StaleWatches {
    paths: Mutex<HashSet<StatePath>>,
    added: Notify,
}

impl StaleWatches {
    pub(super) fn add(&self, path: &StatePath) {
        self.paths.lock().insert(path.clone());
        self.added.notify_one();
    }

    pub(crate) async fn until_one_is_added(&self) {
        self.added.notified().await;
    }

    pub(crate) fn take(&self) -> HashSet<StatePath> {
        std::mem::take(&mut self.paths.lock())
    }
}
