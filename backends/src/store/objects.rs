//! Each source's list of the Kubernetes objects that its resources declare.

use trimtab_schemas::Content;
use trimtab_schemas::objects::DeclaredObjects;

use super::{Expect, Item, ItemKey, Order, Store, Write, contents};
use crate::Result;

const PARTITION: &str = "objects";
const MOST_SOURCES: usize = 10_000;

fn key(source: &str) -> ItemKey {
    ItemKey {
        partition: PARTITION.to_owned(),
        sort: source.to_owned(),
    }
}

pub async fn get(store: &dyn Store, source: &str) -> Result<Option<DeclaredObjects>> {
    match store.get_item(&key(source)).await? {
        Some(item) => contents::load(store, &item.json(store)?).await.map(Some),
        None => Ok(None),
    }
}

/// The lists of all sources.
pub async fn list(store: &dyn Store) -> Result<Vec<DeclaredObjects>> {
    let mut lists = Vec::new();
    for content in contents(store).await? {
        lists.push(contents::load(store, &content).await?);
    }
    Ok(lists)
}

/// Returns the contents that hold the lists of all sources.
pub(super) async fn contents(store: &dyn Store) -> Result<Vec<Content>> {
    let items = store
        .list_items(PARTITION, None, Order::Ascending, MOST_SOURCES)
        .await?;
    items.iter().map(|item| item.json(store)).collect()
}

/// Saves the list's content, and returns the write that makes it the source's current list.
pub async fn prepare(store: &dyn Store, objects: &DeclaredObjects) -> Result<Write> {
    let content = contents::save(store, &serde_json::json!(objects).to_string()).await?;
    let body = serde_json::json!(content).to_string().into_bytes();
    Ok(Write::PutItem(
        Item::new(key(&objects.source), body),
        Expect::Anything,
    ))
}

pub fn remove(source: &str) -> Write {
    Write::DeleteItem(key(source))
}
