//! Past runs and their logs.

use std::time::Duration;

use trimtab_schemas::{HistoryEntry, StatePath};

use super::{Expect, Item, ItemKey, Order, Store, Write};
use crate::Result;

const RETENTION: Duration = Duration::from_secs(90 * 86_400);

fn key(kind: &str, path: &StatePath, entry: &HistoryEntry) -> ItemKey {
    ItemKey { partition: partition(kind, path), sort: format!("{:013}#{}", entry.at.millis(), entry.id) }
}

fn partition(kind: &str, path: &StatePath) -> String {
    format!("{kind}#{path}")
}

/// The log is an item of its own, so that listing the history does not pay for it.
pub fn add(path: &StatePath, entry: &HistoryEntry, log: &str) -> Vec<Write> {
    let put = |kind, body| {
        let item = Item { expires_at: Some(entry.at + RETENTION), ..Item::new(key(kind, path, entry), body) };
        Write::PutItem(item, Expect::Anything)
    };
    let mut writes = vec![put("history", serde_json::to_vec(entry).expect("an entry has only string keys"))];
    writes.extend((!log.is_empty()).then(|| put("log", log.as_bytes().to_vec())));
    writes
}

/// Newest first.
pub async fn list(store: &dyn Store, path: &StatePath, limit: usize) -> Result<Vec<HistoryEntry>> {
    let items = store.list_items(&partition("history", path), None, Order::Descending, limit).await?;
    items.iter().map(|item| item.json(store)).collect()
}

pub async fn log(store: &dyn Store, path: &StatePath, entry: &HistoryEntry) -> Result<String> {
    let item = store.get_item(&key("log", path, entry)).await?;
    Ok(item.map(|item| String::from_utf8_lossy(&item.body).into_owned()).unwrap_or_default())
}
