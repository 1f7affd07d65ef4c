//! Past runs and their logs.

use std::time::Duration;

use futures::TryStreamExt;
use trimtab_schemas::{Action, Glob, HistoryEntry, HistoryEvent, StatePath, Timestamp};

use super::pages::Range;
use super::{Expect, Item, ItemKey, Order, Store, Write, WriteOutcome};
use crate::{BackendError, CallError, Result};

pub(super) const RETENTION: Duration = Duration::from_secs(90 * 86_400);
/// How many items one transaction copies. A log is up to 64 KiB, and a transaction up to 4 MB.
const ITEMS_PER_COPY: usize = 25;
/// The partition that lists the paths whose records were removed. Each history is a partition of
/// its own, and partitions cannot be listed.
const REMOVED: &str = "removed";

fn key(kind: &str, path: &StatePath, entry: &HistoryEntry) -> ItemKey {
    ItemKey {
        partition: partition(kind, path),
        sort: format!("{:013}#{}", entry.at.millis(), entry.id),
    }
}

fn partition(kind: &str, path: &StatePath) -> String {
    format!("{kind}#{path}")
}

/// Returns the writes that add `entry` to the history of `path`, and to the fleet's activity.
pub fn add(path: &StatePath, entry: &HistoryEntry, log: &str) -> Vec<Write> {
    let mut writes = add_without_activity(path, entry, log);
    writes.push(super::activity::add(path.into(), entry.clone()));
    writes
}

/// Like [`add`], for an action on many resources that the activity lists only once. The log is an
/// item of its own, so that listing the history does not read it.
pub fn add_without_activity(path: &StatePath, entry: &HistoryEntry, log: &str) -> Vec<Write> {
    let put = |kind, body| {
        let item = Item {
            expires_at: Some(entry.at + RETENTION),
            ..Item::new(key(kind, path, entry), body)
        };
        Write::PutItem(item, Expect::Anything)
    };
    let mut writes = vec![put(
        "history",
        serde_json::to_vec(entry).expect("an entry has only string keys"),
    )];
    writes.extend((!log.is_empty()).then(|| put("log", log.as_bytes().to_vec())));
    let is_last = match &entry.event {
        HistoryEvent::Ran {
            run, error: None, ..
        } => run.action == Action::Destroy,
        event => matches!(
            event,
            HistoryEvent::Forgotten { .. } | HistoryEvent::Released
        ),
    };
    writes.extend(is_last.then(|| note_removal(path, entry.at)));
    writes
}

/// Copies the history and logs of `from` to `to`. It is safe to repeat.
pub async fn copy(store: &dyn Store, from: &StatePath, to: &StatePath) -> Result<()> {
    for kind in ["history", "log"] {
        let mut after = None;
        loop {
            let page = store
                .list_items(
                    &partition(kind, from),
                    after.as_deref(),
                    Order::Ascending,
                    ITEMS_PER_COPY,
                )
                .await?;
            after = page
                .get(ITEMS_PER_COPY - 1)
                .map(|last| last.key.sort.clone());
            let copied = |mut item: Item| {
                item.key.partition = partition(kind, to);
                Write::PutItem(item, Expect::Anything)
            };
            if !page.is_empty()
                && store.commit(page.into_iter().map(copied).collect()).await?
                    == WriteOutcome::Conflict
            {
                let action = format!("copy the history of {from}");
                return Err(BackendError::new(
                    store.name(),
                    action,
                    CallError::passing("it conflicted with another writer"),
                ));
            }
            if after.is_none() {
                break;
            }
        }
    }
    Ok(())
}

/// Returns the write that notes that `path` had a record. The note is kept as long as the history.
pub fn note_removal(path: &StatePath, at: Timestamp) -> Write {
    let key = ItemKey {
        partition: REMOVED.to_owned(),
        sort: path.to_string(),
    };
    Write::PutItem(
        Item {
            expires_at: Some(at + RETENTION),
            ..Item::new(key, Vec::new())
        },
        Expect::Anything,
    )
}

/// Whether the store remembers a past resource that `glob` matches.
pub async fn remembers_any(store: &dyn Store, glob: &Glob) -> Result<bool> {
    if let Some(path) = glob.as_path()
        && !list(store, &path, 1).await?.is_empty()
    {
        return Ok(true);
    }
    let is_match = async |item: Item| item.key.sort.parse().is_ok_and(|path| glob.matches(&path));
    Range::under(REMOVED, "")
        .items(store)
        .try_any(is_match)
        .await
}

/// Returns up to `limit` entries of the history of `path`, newest first.
pub async fn list(store: &dyn Store, path: &StatePath, limit: usize) -> Result<Vec<HistoryEntry>> {
    let items = store
        .list_items(&partition("history", path), None, Order::Descending, limit)
        .await?;
    items.iter().map(|item| item.json(store)).collect()
}

pub async fn log(store: &dyn Store, path: &StatePath, entry: &HistoryEntry) -> Result<String> {
    let item = store.get_item(&key("log", path, entry)).await?;
    Ok(item
        .map(|item| String::from_utf8_lossy(&item.body).into_owned())
        .unwrap_or_default())
}
