//! Each source's epoch, which fences out an apply that a later one has overtaken.

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use trimtab_schemas::Id;

use super::pages::Range;
use super::{Expect, Item, ItemKey, Store, Write, commit_surely};
use crate::Result;
use crate::error::empty_if_uninitialised;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceState {
    pub epoch: u64,
    /// The last clean checkout that was applied.
    pub commit: Option<GitCommit>,
    /// The source's former name, once it has taken over all the resources of that name. Another
    /// source may have used the name since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub moved_from: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GitCommit {
    pub id: String,
    /// The committer's time, in seconds since 1970.
    pub time: i64,
}

fn key(source: &str) -> ItemKey {
    ItemKey {
        partition: "source".to_owned(),
        sort: source.to_owned(),
    }
}

/// Returns the source's state, and the version that stands for its epoch in [`raise`] and
/// [`unchanged`].
pub async fn get(store: &dyn Store, source: &str) -> Result<Option<(SourceState, Id)>> {
    let item = store.get_item(&key(source)).await?;
    item.map(|item| Ok((item.json(store)?, item.version)))
        .transpose()
}

/// Whether `source` has taken over all the resources of the source `former`.
pub async fn has_taken_over(store: &dyn Store, source: &str, former: &str) -> Result<bool> {
    let state = get(store, source).await?;
    Ok(state.is_some_and(|(state, _)| state.moved_from.as_deref() == Some(former)))
}

pub fn raise(source: &str, state: &SourceState, from: Option<Id>, to: Id) -> Write {
    Item::replacing(key(source), state, from, to)
}

pub fn unchanged(source: &str, version: Id) -> Write {
    Write::CheckItem(key(source), version)
}

/// Gives every source's state a new version, so that no apply that has begun can write again.
pub async fn overtake_all(store: &dyn Store, version: Id) -> Result<()> {
    let mut states = Range::under(key("").partition, "").items(store);
    while let Some(item) = states.try_next().await? {
        commit_surely(
            store,
            "a source's epoch",
            vec![Write::PutItem(Item { version, ..item }, Expect::Anything)],
        )
        .await?;
    }
    Ok(())
}

const MOVING: &str = "moving";

fn moving_key(source: &str) -> ItemKey {
    ItemKey {
        partition: MOVING.to_owned(),
        sort: source.to_owned(),
    }
}

/// Returns the write that notes that an apply of `source` is about to move records, or has relinked
/// all their dependants. While such a note stands, plans look for dependants that are left over.
pub fn note_moving(source: &str, is_moving: bool) -> Write {
    match is_moving {
        true => Write::PutItem(Item::new(moving_key(source), Vec::new()), Expect::Anything),
        false => Write::DeleteItem(moving_key(source)),
    }
}

/// Returns the sources that have such a note.
pub async fn moving(store: &dyn Store) -> Result<Vec<String>> {
    let names = Range::under(MOVING, "")
        .items(store)
        .map_ok(|item| item.key.sort);
    empty_if_uninitialised(names.try_collect().await)
}
