//! Small JSON values that the runs of one built-in type leave for each other, by topic and name.

use serde::Serialize;
use serde::de::DeserializeOwned;
use trimtab_schemas::Id;

use super::{Item, ItemKey, Order, Store, WriteOutcome};
use crate::Result;

/// The most notes of one topic that are listed.
const MOST_LISTED: usize = 10_000;

fn key(topic: &str, name: &str) -> ItemKey {
    ItemKey {
        partition: format!("note#{topic}"),
        sort: name.to_owned(),
    }
}

/// Returns a note and its version, or the default and `None` if there is no such note.
pub async fn get<T: DeserializeOwned + Default>(
    store: &dyn Store,
    topic: &str,
    name: &str,
) -> Result<(T, Option<Id>)> {
    match store.get_item(&key(topic, name)).await? {
        Some(item) => Ok((item.json(store)?, Some(item.version))),
        None => Ok((T::default(), None)),
    }
}

/// Returns the notes of `topic`, each with its name.
pub async fn list<T: DeserializeOwned>(store: &dyn Store, topic: &str) -> Result<Vec<(String, T)>> {
    let items = store
        .list_items(
            &key(topic, "").partition,
            None,
            Order::Ascending,
            MOST_LISTED,
        )
        .await?;
    items
        .iter()
        .map(|item| Ok((item.key.sort.clone(), item.json(store)?)))
        .collect()
}

/// Writes a note as `version`, on condition that it still has the version that was `read`.
pub async fn replace(
    store: &dyn Store,
    (topic, name): (&str, &str),
    note: &impl Serialize,
    read: Option<Id>,
    version: Id,
) -> Result<WriteOutcome> {
    store
        .commit(vec![Item::replacing(key(topic, name), note, read, version)])
        .await
}
