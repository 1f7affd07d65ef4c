//! Caches one census of the whole fleet, for all the requests that it can answer.

use std::sync::Arc;

use trimtab_backends::Store;
use trimtab_backends::store::followers;
use trimtab_fleet::FleetError;
use trimtab_fleet::census::{Census, Selection};
use trimtab_schemas::follower::Follower;

use crate::error::ApiError;
use crate::shared_reading::SharedReading;

/// The latest [`Census`] of the whole fleet. The store is read only when a request asks.
pub(crate) struct FleetCache {
    store: Arc<dyn Store>,
    /// A census is reused for this many times as long as it took, so a costly one is taken less
    /// often.
    rest_per_reading: u32,
    reading: SharedReading<(Arc<Census>, Vec<Follower>)>,
}

impl FleetCache {
    pub(crate) fn new(store: Arc<dyn Store>, rest_per_reading: u32) -> Self {
        Self {
            store,
            rest_per_reading,
            reading: SharedReading::default(),
        }
    }

    async fn latest(&self) -> Result<Arc<(Arc<Census>, Vec<Follower>)>, ApiError> {
        let store = self.store.clone();
        let read = async move {
            let census = Census::take(&*store, &Selection::everything()).await?;
            Ok::<_, FleetError>((Arc::new(census), followers::list(&*store).await?))
        };
        Ok(self.reading.get(self.rest_per_reading, read).await?)
    }

    pub(crate) async fn whole(&self) -> Result<Arc<Census>, ApiError> {
        Ok(self.latest().await?.0.clone())
    }

    pub(crate) async fn followers(&self) -> Result<Vec<Follower>, ApiError> {
        Ok(self.latest().await?.1.clone())
    }

    /// Returns a census that is right for `selection` once the caller leaves out the entries that
    /// are not selected, and the counts of accounts that are not selected whole.
    pub(crate) async fn census(&self, selection: &Selection) -> Result<Arc<Census>, ApiError> {
        let whole = self.whole().await?;
        if whole
            .rest
            .counts
            .keys()
            .all(|(account, _)| !selection.splits(account))
        {
            return Ok(whole);
        }
        Ok(Arc::new(Census::take(&*self.store, selection).await?))
    }

    pub(crate) fn discard(&self) {
        self.reading.discard();
    }
}
