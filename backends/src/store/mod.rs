//! The state store: resource records, and a second table of everything else.

mod conflicts;
pub mod contents;
mod dynamodb;
pub mod edges;
pub mod history;
pub mod objects;
pub mod pauses;
pub mod pools;
pub mod records;
pub mod rollouts;
mod shared;
pub mod sources;
mod sqlite;
pub mod watched;

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use trimtab_schemas::{Id, Lane, Record, RecordError, StatePath, Timestamp};

pub use self::conflicts::Conflicts;
pub(crate) use self::dynamodb::DynamoStore;
pub use self::shared::{Handback, SharedTable};
pub(crate) use self::sqlite::SqliteStore;
use crate::{BackendError, CallError, Result};

/// DynamoDB's limit on one transaction, which every store keeps to.
pub const WRITES_PER_COMMIT: usize = 100;

/// A row of the state table. One bad row must not hide the others, so it is a value and not an error.
pub type Row = std::result::Result<Record, UnreadableRow>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {cause}")]
pub struct UnreadableRow {
    pub key: String,
    pub cause: RecordError,
}

#[derive(Debug)]
pub struct Page {
    /// May be empty although more follow.
    pub rows: Vec<Row>,
    pub next: Option<String>,
}

/// One page of the index of timers.
#[derive(Debug)]
pub struct DuePage {
    pub paths: Vec<StatePath>,
    /// `None` once the index has been read to its end.
    pub next: Option<DueCursor>,
}

/// For each shard of the index that has more to give: the time and key of the last entry that it gave.
#[derive(Clone, Debug, Default)]
pub struct DueCursor(pub BTreeMap<u64, (Timestamp, String)>);

impl DueCursor {
    /// Passes over all the timers before `time`.
    pub fn after(time: Timestamp) -> Self {
        Self(
            (0..dynamodb::DUE_SHARDS)
                .map(|shard| (shard, (time, "0".to_owned())))
                .collect(),
        )
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ItemKey {
    pub partition: String,
    pub sort: String,
}

/// A row of the second table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    pub key: ItemKey,
    /// The compare-and-swap token, for items that need one.
    pub version: Id,
    pub body: Vec<u8>,
    /// The store may drop the item at any time after this.
    pub expires_at: Option<Timestamp>,
}

impl Item {
    pub fn new(key: ItemKey, body: Vec<u8>) -> Self {
        Self {
            key,
            version: Id::default(),
            body,
            expires_at: None,
        }
    }

    /// The write that replaces the version that was read, or creates the item.
    fn replacing(
        key: ItemKey,
        value: &impl serde::Serialize,
        read: Option<Id>,
        version: Id,
    ) -> Write {
        let body = serde_json::to_vec(value).expect("an item has only string keys");
        Write::PutItem(
            Self {
                version,
                ..Self::new(key, body)
            },
            read.map_or(Expect::Absent, Expect::Version),
        )
    }

    fn json<T: DeserializeOwned>(&self, store: &dyn Store) -> Result<T> {
        let action = || format!("read item {} {}", self.key.partition, self.key.sort);
        serde_json::from_slice(&self.body).map_err(|error| {
            BackendError::new(
                store.name(),
                action(),
                CallError::permanent(&error).with_source(error),
            )
        })
    }
}

/// The condition of a write: on a record's write id, or an item's version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    Anything,
    Absent,
    Version(Id),
}

#[derive(Clone, Debug)]
pub enum Write {
    /// `None` expects no row at all, not even another program's.
    PutRecord(Box<Record>, Option<Id>),
    DeleteRecord(StatePath, Id),
    PutItem(Item, Expect),
    DeleteItem(ItemKey),
    CheckItem(ItemKey, Id),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum WriteOutcome {
    Written,
    /// Read again and decide again. The write that got in the way may be this very one, retried by
    /// the SDK after a lost reply.
    Conflict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Ascending,
    Descending,
}

/// Every read is consistent except [`due`](Store::due).
#[async_trait]
pub trait Store: Send + Sync {
    fn name(&self) -> &str;

    /// How many rows a caller takes at a time, where it would take `usual`. Small pages show faults at their edges.
    fn page_size(&self, usual: usize) -> usize {
        usual
    }

    /// Creates what is missing, and names all that the store consists of.
    async fn init(&self) -> Result<Vec<String>>;

    async fn get(&self, path: &StatePath) -> Result<Option<Row>>;

    /// The rows that exist, in any order.
    async fn get_many(&self, paths: &[StatePath]) -> Result<Vec<Row>>;

    async fn scan(&self, after: Option<String>) -> Result<Page>;

    /// `None` for a store that qontract-reconcile cannot use.
    fn shared(&self) -> Option<&dyn SharedTable> {
        None
    }

    /// About `limit` of the paths due by `until`, oldest first. It may lag, so it can only justify a wake-up.
    async fn due(
        &self,
        lane: Lane,
        until: Timestamp,
        after: Option<DueCursor>,
        limit: usize,
    ) -> Result<DuePage>;

    /// All or nothing: up to [`WRITES_PER_COMMIT`] writes, each to another row.
    async fn commit(&self, writes: Vec<Write>) -> Result<WriteOutcome>;

    async fn get_item(&self, key: &ItemKey) -> Result<Option<Item>>;

    /// A partition's items by sort key, beyond `after`. Fewer than `limit` means that no more exist.
    async fn list_items(
        &self,
        partition: &str,
        after: Option<&str>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<Item>>;
}

fn decode_row(key: &str, body: &str) -> Row {
    Record::decode(body).map_err(|cause| UnreadableRow {
        key: key.to_owned(),
        cause,
    })
}
