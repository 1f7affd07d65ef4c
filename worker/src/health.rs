//! Stops the worker from receiving while the store is down, so that an outage uses up no message's
//! deliveries.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use tokio::sync::Notify;
use tracing::{error, info};
use trimtab_backends::store::sources;
use trimtab_backends::{BackendError, Backends, Store};
use trimtab_schemas::RetryPolicy;

/// For a store or broker that does not answer. A worker never gives up on one.
pub(crate) const RECONNECT: RetryPolicy = RetryPolicy::from_millis(250, 10_000, u32::MAX);

/// Starts out in doubt. It is no `watch` channel, since that wakes in a random order, which a seed could not replay.
#[derive(Default)]
pub(crate) struct StoreHealth {
    is_up: AtomicBool,
    changed: Notify,
}

impl StoreHealth {
    fn set(&self, is_up: bool) {
        self.is_up.store(is_up, SeqCst);
        self.changed.notify_waiters();
    }

    /// Something failed, and it may have been the store.
    pub(crate) fn doubt(&self) {
        self.set(false);
    }

    pub(crate) async fn until_up(&self) {
        self.until(true).await;
    }

    async fn until(&self, wanted: bool) {
        let mut changed = self.changed.notified();
        while self.is_up.load(SeqCst) != wanted {
            changed.await;
            changed = self.changed.notified();
        }
    }

    pub(crate) async fn watch(&self, backends: &Backends, telemetry: &crate::Telemetry) {
        loop {
            self.until(false).await;
            let mut failures = 0u32;
            while let Err(error) = probe(&*backends.store).await {
                failures = failures.saturating_add(1);
                telemetry.store_is_up.store(false, Relaxed);
                error!("{error}; waiting for the store");
                tokio::time::sleep(RECONNECT.delay(failures, backends.clock.fresh_id().seed()))
                    .await;
            }
            if failures > 0 {
                info!("{} answers again", backends.store.name());
            }
            telemetry.store_is_up.store(true, Relaxed);
            self.set(true);
        }
    }
}

/// Reads from each table.
async fn probe(store: &dyn Store) -> Result<(), BackendError> {
    let path = "trimtab/health/probe/none"
        .parse()
        .expect("it has four plain segments");
    store.get(&path).await?;
    sources::get(store, "default").await.map(drop)
}
