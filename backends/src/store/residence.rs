//! Whether a fleet lives in this store, and the guard that refuses every call if it does not.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use trimtab_schemas::{Id, Lane, StatePath, Timestamp};

use super::{
    DueCursor, DuePage, Item, ItemKey, ItemPage, Order, Page, Row, SharedTable, Store, Write,
    WriteOutcome,
};
use crate::error::empty_if_uninitialised;
use crate::{BackendError, CallError, Result};

/// How long a process goes on using a store after it has seen [`Stay::Here`].
pub const TRUST: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Residence {
    /// Tells one fleet from another, whatever their stores are called. A fleet gets it at its first
    /// move, and keeps it.
    pub fleet: Option<Id>,
    pub stay: Stay,
}

/// Each name is that of the other store of a `trimtab migrate`, and is only for people to read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stay {
    #[default]
    Here,
    LeavingFor(String),
    /// The id is the version that the other store's residence had while its copy was made.
    LeftFor(String, Id),
    ArrivingFrom(String),
}

impl Stay {
    /// Says why the store must not be used, if it must not.
    pub fn refusal(&self) -> Option<String> {
        match self {
            Self::Here => None,
            Self::LeavingFor(other) => Some(format!(
                "its fleet is moving to {other}; if that `trimtab migrate` has died, run it again, or run `trimtab migrate --undo`"
            )),
            Self::LeftFor(other, _) => Some(format!(
                "its fleet has moved to {other}; give that as --store, with your credentials"
            )),
            Self::ArrivingFrom(other) => Some(format!(
                "it holds an unfinished copy of {other}; run `trimtab migrate` on that store"
            )),
        }
    }
}

pub fn key() -> ItemKey {
    ItemKey {
        partition: "residence".to_owned(),
        sort: "current".to_owned(),
    }
}

/// Returns the residence, and its version if it has ever been written.
pub async fn get(store: &dyn Store) -> Result<(Residence, Option<Id>)> {
    match empty_if_uninitialised(store.get_item(&key()).await)? {
        Some(item) => Ok((item.json(store)?, Some(item.version))),
        None => Ok(Default::default()),
    }
}

pub fn replace(residence: &Residence, read: Option<Id>, version: Id) -> Write {
    Item::replacing(key(), residence, read, version)
}

/// A store that checks its residence before a call, unless it has done so within [`TRUST`].
pub(crate) struct Guarded {
    store: Arc<dyn Store>,
    /// When the last check that passed began. It is on both clocks, since one stands still while the
    /// machine sleeps, and the other can be set back.
    checked_at: Mutex<Option<(Instant, SystemTime)>>,
}

impl Guarded {
    pub(crate) fn new(store: Arc<dyn Store>) -> Self {
        Self {
            store,
            checked_at: Mutex::new(None),
        }
    }

    async fn checked(&self) -> Result<&dyn Store> {
        let is_recent = |(steady, wall): (Instant, SystemTime)| {
            steady.elapsed() < TRUST && wall.elapsed().is_ok_and(|age| age < TRUST)
        };
        if !self.checked_at.lock().is_some_and(is_recent) {
            let began = (Instant::now(), SystemTime::now());
            if let Some(refusal) = get(&*self.store).await?.0.stay.refusal() {
                return Err(BackendError::new(
                    self.name(),
                    "use it",
                    CallError::needs_person(refusal),
                ));
            }
            *self.checked_at.lock() = Some(began);
        }
        Ok(&*self.store)
    }
}

#[async_trait]
impl Store for Guarded {
    fn name(&self) -> &str {
        self.store.name()
    }

    fn is_on_one_host(&self) -> bool {
        self.store.is_on_one_host()
    }

    fn scans_ranges(&self) -> bool {
        self.store.scans_ranges()
    }

    fn shared(&self) -> Option<&dyn SharedTable> {
        self.store.shared()
    }

    async fn init(&self) -> Result<Vec<String>> {
        let parts = self.store.init().await?;
        self.checked().await.map(|_| parts)
    }

    async fn get(&self, path: &StatePath) -> Result<Option<Row>> {
        self.checked().await?.get(path).await
    }

    async fn get_many(&self, paths: &[StatePath]) -> Result<Vec<Row>> {
        self.checked().await?.get_many(paths).await
    }

    async fn scan(&self, prefix: &str, after: Option<String>) -> Result<Page> {
        self.checked().await?.scan(prefix, after).await
    }

    async fn due(
        &self,
        lane: Lane,
        until: Timestamp,
        after: Option<DueCursor>,
        limit: usize,
    ) -> Result<DuePage> {
        self.checked().await?.due(lane, until, after, limit).await
    }

    async fn active(&self) -> Result<Vec<StatePath>> {
        self.checked().await?.active().await
    }

    async fn commit(&self, writes: Vec<Write>) -> Result<WriteOutcome> {
        let outcome = self.checked().await?.commit(writes).await?;
        // A slow write may have landed after a migration copied its row, and must not count as accepted.
        self.checked().await.map(|_| outcome)
    }

    async fn get_item(&self, key: &ItemKey) -> Result<Option<Item>> {
        self.checked().await?.get_item(key).await
    }

    async fn list_items(
        &self,
        partition: &str,
        after: Option<&str>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<Item>> {
        self.checked()
            .await?
            .list_items(partition, after, order, limit)
            .await
    }

    async fn scan_items(&self, after: Option<ItemKey>) -> Result<ItemPage> {
        self.checked().await?.scan_items(after).await
    }
}
