//! Caches one scan of the store, for all the requests that need the whole fleet.

use std::sync::Arc;

use trimtab_backends::Store;
use trimtab_fleet::view::{Scope, View};

use crate::shared_reading::{ReadingFailed, SharedReading};

/// The latest [`View`] of the whole fleet. The store is scanned only when a request asks.
pub(crate) struct FleetCache {
    store: Arc<dyn Store>,
    /// A scan is reused for this many times as long as it took, so a large table is read less
    /// often.
    rest_per_scan: u32,
    reading: SharedReading<View>,
}

impl FleetCache {
    pub(crate) fn new(store: Arc<dyn Store>, rest_per_scan: u32) -> Self {
        Self {
            store,
            rest_per_scan,
            reading: SharedReading::default(),
        }
    }

    pub(crate) async fn view(&self) -> Result<Arc<View>, ReadingFailed> {
        let store = self.store.clone();
        let scan = async move { View::load(&*store, &Scope::All).await };
        self.reading.get(self.rest_per_scan, scan).await
    }

    pub(crate) fn discard(&self) {
        self.reading.discard();
    }
}
