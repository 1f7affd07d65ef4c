//! The edges of the dependency graph, listed by parent. The dependant adds and removes its own
//! rows.

use trimtab_schemas::StatePath;

use super::{Expect, Item, ItemKey, Order, Store, Write};
use crate::{BackendError, CallError, Result};

fn partition(parent: &StatePath) -> String {
    format!("edge#{parent}")
}

fn key(parent: &StatePath, dependant: &StatePath) -> ItemKey {
    ItemKey {
        partition: partition(parent),
        sort: dependant.to_string(),
    }
}

pub fn add(parent: &StatePath, dependant: &StatePath) -> Write {
    Write::PutItem(
        Item::new(key(parent, dependant), Vec::new()),
        Expect::Anything,
    )
}

pub fn remove(parent: &StatePath, dependant: &StatePath) -> Write {
    Write::DeleteItem(key(parent, dependant))
}

pub async fn dependants(
    store: &dyn Store,
    parent: &StatePath,
    after: Option<&StatePath>,
    limit: usize,
) -> Result<Vec<StatePath>> {
    let items = store
        .list_items(
            &partition(parent),
            after.map(StatePath::as_str),
            Order::Ascending,
            limit,
        )
        .await?;
    let parsed: Result<_, _> = items.iter().map(|item| item.key.sort.parse()).collect();
    parsed.map_err(|error| {
        BackendError::new(
            store.name(),
            format!("list the dependants of {parent}"),
            CallError::permanent(&error).with_source(error),
        )
    })
}
