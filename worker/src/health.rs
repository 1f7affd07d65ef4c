//! Stops the worker from receiving messages while the store is down, so that an outage does not use
//! up their delivery limit.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use tokio::sync::Notify;
use tracing::{error, info};
use trimtab_backends::store::sources;
use trimtab_backends::{BackendError, Backends, Store};
use trimtab_schemas::RetryPolicy;

/// The backoff for a store or broker that does not answer. A worker never stops retrying.
pub(crate) const RECONNECT: RetryPolicy = RetryPolicy::from_millis(250, 10_000, u32::MAX);

/// Whether the store is known to be up. It counts as down until the first probe succeeds.
///
/// This is not a `watch` channel, because a channel wakes its waiters in a random order, which the
/// simulation could not replay from a seed.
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

    /// Marks the store as down until a probe succeeds. Call it after any failure that may have been
    /// the store's.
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

    /// Probes the store whenever it is marked as down, until it answers. Never returns.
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

/// Checks that the store answers, with one read from each of its tables.
async fn probe(store: &dyn Store) -> Result<(), BackendError> {
    let path = "trimtab/health/probe/none"
        .parse()
        .expect("it has four plain segments");
    store.get(&path).await?;
    sources::get(store, "default").await.map(drop)
}
