//! The state store: resource records, and a second table of everything else.

pub mod activity;
pub mod caps;
mod conflicts;
pub mod contents;
mod dynamodb;
pub mod edges;
pub mod followers;
pub mod history;
pub mod index;
pub mod live;
pub mod notes;
pub mod notices;
pub mod objects;
mod pages;
pub mod pauses;
pub mod pools;
mod postgres;
pub mod records;
pub mod residence;
pub mod rollouts;
pub mod sessions;
mod shared;
pub mod sources;
mod sqlite;
pub mod tidying;
pub mod watched;

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use trimtab_schemas::{Id, Lane, Record, RecordError, StatePath, Timestamp};

pub use self::conflicts::Conflicts;
pub(crate) use self::dynamodb::DynamoStore;
pub(crate) use self::postgres::PostgresStore;
pub use self::shared::{Handback, SharedTable};
pub(crate) use self::sqlite::SqliteStore;
use crate::{BackendError, CallError, Result, Retries};

/// DynamoDB's limit on one transaction, which every store keeps to.
pub const WRITES_PER_COMMIT: usize = 100;

/// The size of a page of a scan, in a store that lets it be chosen. An item may be far larger than a usual row.
const SCANNED_ROWS: usize = 1000;
const SCANNED_ITEMS: usize = 100;

/// A row of the state table. An unreadable row is a value and not a failed call, so that it does
/// not hide the other rows.
pub type Row = std::result::Result<Record, UnreadableRow>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {cause}")]
pub struct UnreadableRow {
    pub key: String,
    pub cause: RecordError,
}

impl UnreadableRow {
    /// Whether trimtab wrote the row, and not qontract-reconcile.
    pub fn is_own(&self) -> bool {
        self.cause != RecordError::Foreign
    }
}

#[derive(Debug)]
pub struct Page {
    /// The page's rows. There may be none although more pages follow.
    pub rows: Vec<Row>,
    pub next: Option<String>,
}

impl Page {
    /// Returns the first key of the next page of `prefix`, and the first key beyond `prefix`.
    fn range(prefix: &str, after: Option<String>) -> (String, String) {
        (
            after.map_or_else(|| prefix.to_owned(), |after| after + "\u{1}"),
            format!("{prefix}{}", char::MAX),
        )
    }

    /// Makes a page of up to [`SCANNED_ROWS`] that are in the order of their keys.
    fn in_order(rows: Vec<Row>) -> Self {
        let key = |row: &Row| {
            row.as_ref()
                .map_or_else(|row| row.key.clone(), |record| record.path.to_string())
        };
        Self {
            next: rows.last().filter(|_| rows.len() == SCANNED_ROWS).map(key),
            rows,
        }
    }
}

#[derive(Debug)]
pub struct ItemPage {
    pub items: Vec<Item>,
    pub next: Option<ItemKey>,
}

impl ItemPage {
    fn in_order(items: Vec<Item>) -> Self {
        Self {
            next: items
                .last()
                .filter(|_| items.len() == SCANNED_ITEMS)
                .map(|item| item.key.clone()),
            items,
        }
    }
}

/// One page of the index of timers.
#[derive(Debug)]
pub struct DuePage {
    pub paths: Vec<StatePath>,
    /// `None` once the index has been read to its end.
    pub next: Option<DueCursor>,
}

/// A position in the index of timers. For each shard that has more entries, it holds the time and
/// key of the last entry that was read.
#[derive(Clone, Debug, Default)]
pub struct DueCursor(pub BTreeMap<u64, (Timestamp, String)>);

impl DueCursor {
    /// Returns a cursor that skips all the timers before `time`.
    pub fn after(time: Timestamp) -> Self {
        Self(
            (0..dynamodb::DUE_SHARDS)
                .map(|shard| (shard, (time, "0".to_owned())))
                .collect(),
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ItemKey {
    pub partition: String,
    pub sort: String,
}

/// A row of the second table.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Item {
    pub key: ItemKey,
    /// The compare-and-swap token, for items that need one.
    pub version: Id,
    pub body: Vec<u8>,
    /// The store may drop the item at any time after this.
    pub expires_at: Option<Timestamp>,
}

impl Item {
    /// Returns the value of a counter. See [`Write::Add`].
    pub fn number(&self) -> i128 {
        String::from_utf8_lossy(&self.body)
            .parse()
            .unwrap_or_default()
    }

    pub fn new(key: ItemKey, body: Vec<u8>) -> Self {
        Self {
            key,
            version: Id::default(),
            body,
            expires_at: None,
        }
    }

    fn of_json(key: ItemKey, value: &impl serde::Serialize, expires_at: Timestamp) -> Self {
        Self {
            expires_at: Some(expires_at),
            ..Self::versioned(key, value, Id::default())
        }
    }

    fn versioned(key: ItemKey, value: &impl serde::Serialize, version: Id) -> Self {
        let body = serde_json::to_vec(value).expect("an item has only string keys");
        Self {
            version,
            ..Self::new(key, body)
        }
    }

    /// Returns the write that replaces the version `read`, or creates the item if `read` is `None`.
    fn replacing(
        key: ItemKey,
        value: &impl serde::Serialize,
        read: Option<Id>,
        version: Id,
    ) -> Write {
        Write::PutItem(
            Self::versioned(key, value, version),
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

/// Reads an item as a value, with its version. An absent item gives the default value.
async fn get_json<T: DeserializeOwned + Default>(
    store: &dyn Store,
    key: &ItemKey,
) -> Result<(T, Option<Id>)> {
    let Some(item) = store.get_item(key).await? else {
        return Ok(Default::default());
    };
    Ok((item.json(store)?, Some(item.version)))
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
    /// Writes the record if the stored one has this write id. `None` expects no row at all, not
    /// even qontract-reconcile's.
    PutRecord(Box<Record>, Option<Id>),
    DeleteRecord(StatePath, Id),
    PutItem(Item, Expect),
    DeleteItem(ItemKey),
    CheckItem(ItemKey, Id),
    /// Adds to a *counter*, and gives it this version. A counter is an item whose body is a decimal
    /// number, and counts as 0 while it is absent.
    Add(ItemKey, i128, Id),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum WriteOutcome {
    Written,
    /// A condition failed, or another write overlapped: read again and decide again. The other
    /// write may be this very one, which the SDK retried after a lost reply.
    Conflict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Ascending,
    Descending,
}

impl Order {
    /// Returns the comparison for "beyond", the direction, and a key before all others.
    fn in_sql(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Ascending => (">", "ASC", ""),
            Self::Descending => ("<", "DESC", "\u{10ffff}"),
        }
    }
}

/// The database of records and items. Every read is strongly consistent, except
/// [`due`](Store::due) and [`active`](Store::active).
#[async_trait]
pub trait Store: Send + Sync {
    fn name(&self) -> &str;

    /// Whether only the processes of one host can use the store, so that they also share a disk.
    fn is_on_one_host(&self) -> bool {
        false
    }

    /// Whether [`scan`](Store::scan) reads only the rows that start with its prefix.
    fn scans_ranges(&self) -> bool {
        false
    }

    /// Returns the page size for a caller that would use `usual`. The simulation returns small
    /// sizes, to find bugs at the edges of pages.
    fn page_size(&self, usual: usize) -> usize {
        usual
    }

    /// Creates the tables that are missing, and returns the names of all the store's parts, for
    /// display.
    async fn init(&self) -> Result<Vec<String>>;

    async fn get(&self, path: &StatePath) -> Result<Option<Row>>;

    /// Returns the rows that exist for `paths`, in any order.
    async fn get_many(&self, paths: &[StatePath]) -> Result<Vec<Row>>;

    /// Returns a page of the rows whose keys start with `prefix`, in any order.
    async fn scan(&self, prefix: &str, after: Option<String>) -> Result<Page>;

    /// Returns access to qontract-reconcile's rows, or `None` for a store that it cannot use.
    fn shared(&self) -> Option<&dyn SharedTable> {
        None
    }

    /// Returns about `limit` of the paths that are due by `until`, oldest first. The index may lag,
    /// so a result justifies only a wake-up.
    async fn due(
        &self,
        lane: Lane,
        until: Timestamp,
        after: Option<DueCursor>,
        limit: usize,
    ) -> Result<DuePage>;

    /// Returns the paths of the records that are [active](trimtab_schemas::Filing::is_active), in any
    /// order. The list may lag.
    async fn active(&self) -> Result<Vec<StatePath>>;

    /// Commits up to [`WRITES_PER_COMMIT`] writes atomically. No two may be to the same row.
    async fn commit(&self, writes: Vec<Write>) -> Result<WriteOutcome>;

    async fn get_item(&self, key: &ItemKey) -> Result<Option<Item>>;

    /// Returns a partition's items in the order of their sort keys, starting beyond `after`. Fewer
    /// than `limit` means that no more exist.
    async fn list_items(
        &self,
        partition: &str,
        after: Option<&str>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<Item>>;

    /// Returns a page of the items of all partitions, in any order.
    async fn scan_items(&self, after: Option<ItemKey>) -> Result<ItemPage>;
}

fn check_size(store: &dyn Store, writes: &[Write]) -> Result<()> {
    if writes.len() > WRITES_PER_COMMIT {
        return Err(BackendError::new(
            store.name(),
            "write",
            CallError::permanent("too many writes for one transaction"),
        ));
    }
    Ok(())
}

/// Commits writes that have no condition. They can still lose to an overlapping transaction, so
/// they are tried again. `what` names them in the error.
pub async fn commit_surely(store: &dyn Store, what: &str, writes: Vec<Write>) -> Result<()> {
    let mut retries = Retries::new(conflicts::CONFLICT_RETRY);
    while store.commit(writes.clone()).await? == WriteOutcome::Conflict {
        if !retries.wait().await {
            let cause = CallError::passing("it kept conflicting with other writers");
            return Err(BackendError::new(
                store.name(),
                format!("write {what}"),
                cause,
            ));
        }
    }
    Ok(())
}

fn is_active(record: &Record) -> bool {
    record
        .filing
        .as_ref()
        .is_some_and(|filing| filing.is_active)
}

fn decode_row(key: &str, body: &str) -> Row {
    Record::decode(body).map_err(|cause| UnreadableRow {
        key: key.to_owned(),
        cause,
    })
}
