//! One reading of the table, shared by all who look.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::Mutex;
use trimtab_backends::Store;

use crate::view::{Scope, View};

const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(600);

/// It reads nothing while no one looks.
pub(crate) struct FleetCache {
    store: Arc<dyn Store>,
    /// A reading serves for this many times as long as it took, so a large table is read less often.
    rest_per_scan: u32,
    latest: Mutex<Option<(Arc<View>, Instant)>>,
}

impl FleetCache {
    pub(crate) fn new(store: Arc<dyn Store>, rest_per_scan: u32) -> Self {
        Self { store, rest_per_scan, latest: Mutex::default() }
    }

    pub(crate) async fn view(&self) -> Result<Arc<View>> {
        let mut latest = self.latest.lock().await;
        if let Some((view, _)) = latest.as_ref().filter(|(_, stale_at)| Instant::now() < *stale_at) {
            return Ok(view.clone());
        }
        let started = Instant::now();
        let view = Arc::new(View::load(&*self.store, &Scope::All).await?);
        *latest = Some((
            view.clone(),
            Instant::now() + (started.elapsed() * self.rest_per_scan).clamp(SHORTEST_REST, LONGEST_REST),
        ));
        Ok(view)
    }
}
