//! The list of resources that workers watch, so that no worker need scan the table to find them.

use std::collections::HashSet;

use trimtab_schemas::StatePath;

use super::{Expect, Item, ItemKey, Order, Store, Write, WriteOutcome};
use crate::{BackendError, CallError, Result};

const PARTITION: &str = "watched";
const PAGE: usize = 1000;

fn key(path: &StatePath) -> ItemKey {
    ItemKey {
        partition: PARTITION.to_owned(),
        sort: path.to_string(),
    }
}

pub async fn add(store: &dyn Store, path: &StatePath) -> Result<()> {
    match store
        .commit(vec![Write::PutItem(
            Item::new(key(path), Vec::new()),
            Expect::Anything,
        )])
        .await?
    {
        WriteOutcome::Written => Ok(()),
        WriteOutcome::Conflict => Err(BackendError::new(
            store.name(),
            format!("list {path} as watched"),
            CallError::passing("it conflicted with another writer"),
        )),
    }
}

/// Removes `path` from the list. The record may be created again meanwhile, so it is read
/// afterwards, and the path is put back if the record exists.
pub async fn remove_if_unused(store: &dyn Store, path: &StatePath) -> Result<()> {
    if store.commit(vec![Write::DeleteItem(key(path))]).await? == WriteOutcome::Written
        && store.get(path).await?.is_some()
    {
        add(store, path).await?;
    }
    Ok(())
}

pub async fn list(store: &dyn Store) -> Result<HashSet<StatePath>> {
    let (mut paths, mut after) = (HashSet::new(), None);
    loop {
        let page = store
            .list_items(PARTITION, after.as_deref(), Order::Ascending, PAGE)
            .await?;
        paths.extend(
            page.iter()
                .filter_map(|item| item.key.sort.parse::<StatePath>().ok()),
        );
        after = page.get(PAGE - 1).map(|last| last.key.sort.clone());
        if after.is_none() {
            return Ok(paths);
        }
    }
}
