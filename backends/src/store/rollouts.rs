//! Rollouts: an item for the state, and a row for each member, in the order of waves.

use trimtab_schemas::{Id, Member, Record, RolloutState, StatePath};

use super::{Expect, Item, ItemKey, Order, Store, Write};
use crate::Result;

fn key(name: &str) -> ItemKey {
    ItemKey { partition: format!("rollout#{name}"), sort: "state".to_owned() }
}

fn row(name: &str, wave: usize, path: &str) -> ItemKey {
    ItemKey { partition: format!("waves#{name}"), sort: format!("{wave:03}#{path}") }
}

/// The members come first: one that is seen to have left has then been seen to start the soak.
pub async fn get(store: &dyn Store, name: &str) -> Result<RolloutState> {
    let head = members(store, name, None, 2).await?;
    let (has_several, first) = (head.len() > 1, head.into_iter().next());
    let item = store.get_item(&key(name)).await?;
    let stored: RolloutState = item.as_ref().map(|item| item.json(store)).transpose()?.unwrap_or_default();
    Ok(RolloutState { first, has_several, version: item.map(|item| item.version), ..stored })
}

pub async fn members(
    store: &dyn Store,
    name: &str,
    after: Option<&(usize, StatePath)>,
    limit: usize,
) -> Result<Vec<(usize, StatePath)>> {
    let after = after.map(|(wave, path)| row(name, *wave, path.as_str()).sort);
    let items =
        store.list_items(&row(name, 0, "").partition, after.as_deref(), Order::Ascending, limit).await?;
    let member = |item: &Item| {
        let (wave, path) = item.key.sort.split_once('#')?;
        Some((wave.parse().ok()?, path.parse().ok()?))
    };
    Ok(items.iter().filter_map(member).collect())
}

pub fn replace(name: &str, state: &RolloutState, version: Id) -> Write {
    Item::replacing(key(name), state, state.version, version)
}

/// What must share a transaction with the write of `record`, which was `old` before.
pub fn membership(old: Option<Member>, record: &Record) -> Vec<Write> {
    let [old, new] =
        [old, record.member].map(|member| Some(row(&record.rollout(), member?.wave, record.path.as_str())));
    if old == new {
        return Vec::new();
    }
    let joins = new.map(|key| Write::PutItem(Item::new(key, Vec::new()), Expect::Anything));
    old.map(Write::DeleteItem).into_iter().chain(joins).collect()
}
