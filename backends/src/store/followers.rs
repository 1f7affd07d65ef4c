//! The last report of each `trimtab follow` process.

use trimtab_schemas::follower::{Followed, Follower};

use super::{Expect, Item, ItemKey, Order, Store, Write, commit_surely};
use crate::Result;

const PARTITION: &str = "follower";
const MOST_LISTED: usize = 1000;

fn key(followed: &Followed) -> ItemKey {
    ItemKey {
        partition: PARTITION.to_owned(),
        sort: followed.id(),
    }
}

pub async fn get(store: &dyn Store, followed: &Followed) -> Result<Option<Follower>> {
    let item = store.get_item(&key(followed)).await?;
    item.map(|item| item.json(store)).transpose()
}

/// Returns the followers in the order of their sources' names.
pub async fn list(store: &dyn Store) -> Result<Vec<Follower>> {
    let items = store
        .list_items(PARTITION, None, Order::Ascending, MOST_LISTED)
        .await?;
    let mut followers: Vec<Follower> = items
        .iter()
        .map(|item| item.json(store))
        .collect::<Result<_>>()?;
    followers.sort_by(|a, b| a.source.cmp(&b.source));
    Ok(followers)
}

pub async fn put(store: &dyn Store, follower: &Follower) -> Result<()> {
    let body = serde_json::json!(follower).to_string().into_bytes();
    write(
        store,
        Write::PutItem(Item::new(key(&follower.followed), body), Expect::Anything),
    )
    .await
}

pub async fn remove(store: &dyn Store, followed: &Followed) -> Result<()> {
    write(store, Write::DeleteItem(key(followed))).await
}

async fn write(store: &dyn Store, write: Write) -> Result<()> {
    commit_surely(store, "a follower's report", vec![write]).await
}
