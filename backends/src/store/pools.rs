//! Pools of slots: an item for the holders, and a row for each waiter.

use trimtab_schemas::{Id, Pool, PoolChange};

use super::{Expect, Item, ItemKey, Order, Store, Write};
use crate::Result;

fn key(name: &str) -> ItemKey {
    ItemKey {
        partition: format!("pool#{name}"),
        sort: "holders".to_owned(),
    }
}

fn in_line(name: &str, sort: String) -> ItemKey {
    ItemKey {
        partition: format!("line#{name}"),
        sort,
    }
}

/// Reads a pool, with as many waiters from the head of its line as it has free slots. `size`, if
/// given, replaces the stored size.
pub async fn get(store: &dyn Store, name: &str, size: Option<usize>) -> Result<Pool> {
    let item = store.get_item(&key(name)).await?;
    let stored: Pool = item
        .as_ref()
        .map(|item| item.json(store))
        .transpose()?
        .unwrap_or_default();
    let mut pool = Pool {
        version: item.map(|item| item.version),
        size: size.unwrap_or(stored.size),
        ..stored
    };
    if pool.free() > 0 && !pool.has_no_line {
        let line = store
            .list_items(
                &in_line(name, String::new()).partition,
                None,
                Order::Ascending,
                pool.free(),
            )
            .await?;
        pool.line = line.into_iter().map(|item| item.key.sort).collect();
        pool.has_no_line = pool.line.is_empty();
    }
    Ok(pool)
}

pub fn change(change: PoolChange, version: Id) -> Vec<Write> {
    let PoolChange {
        name,
        pool,
        joins,
        leaves,
    } = change;
    let mut writes = vec![Item::replacing(key(&name), &pool, pool.version, version)];
    writes.extend(joins.map(|sort| {
        Write::PutItem(
            Item::new(in_line(&name, sort), Vec::new()),
            Expect::Anything,
        )
    }));
    writes.extend(leaves.map(|sort| Write::DeleteItem(in_line(&name, sort))));
    writes
}
