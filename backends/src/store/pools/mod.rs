//! Pools of slots: an item for the holders, and a row for each waiter.
//!
//! One item would be a bottleneck for a large cap. So while such a pool has room and no line, it is
//! *split* into [`shares`]. Callers see a [`Pool`] either way.

mod shares;

use futures::future::try_join_all;
use trimtab_schemas::{Extent, Id, Pool, PoolChange, Share, StatePath};

use super::{Expect, Item, ItemKey, Order, Store, Write, get_json};
use crate::Result;

/// A path's share follows from this number, so it must not change.
const SHARES: usize = 16;
/// A smaller pool is never split: it allows too few runs for its item to be busy.
const SMALLEST_SPLIT: usize = 32;

fn key(name: &str) -> ItemKey {
    ItemKey {
        partition: format!("pool#{name}"),
        sort: "holders".to_owned(),
    }
}

fn share_key(name: &str, number: usize) -> ItemKey {
    key(&format!("{number}#{name}"))
}

fn in_line(name: &str, sort: String) -> ItemKey {
    ItemKey {
        partition: format!("line#{name}"),
        sort,
    }
}

/// Returns the number of the share in which `path` holds its slot while a pool is split.
pub fn share_of(store: &dyn Store, path: &StatePath) -> usize {
    shares::number_of(path, store.page_size(SHARES))
}

/// Reads as much of a pool as `path` needs in order to take or give back a slot. `size` is given
/// to take one, and replaces the stored size.
pub async fn get(
    store: &dyn Store,
    name: &str,
    size: Option<usize>,
    path: &StatePath,
) -> Result<Pool> {
    let pool = get_own_item(store, name, size).await?;
    if !pool.is_split {
        return Ok(pool);
    }
    let numbers = 0..store.page_size(SHARES);
    let all = try_join_all(numbers.map(|number| read_share(store, name, number))).await?;
    let own = share_of(store, path);
    Ok(shares::alone(&all[own], own, size)
        .or_else(|| shares::with_loan(&all, own, size))
        .unwrap_or_else(|| shares::gathered(pool, all)))
}

/// Reads only the share of `path`. Returns `None` if the caller needs [`get`]: the pool is not
/// split, or a slot is to be taken and that share has none to give.
pub async fn get_share(
    store: &dyn Store,
    name: &str,
    size: Option<usize>,
    path: &StatePath,
) -> Result<Option<Pool>> {
    let own = share_of(store, path);
    let share = read_share(store, name, own).await?;
    Ok(shares::alone(&share, own, size))
}

/// Returns the keys of as many waiters from the head of a pool's line as it has free slots.
pub async fn next_in_line(store: &dyn Store, name: &str) -> Result<Vec<String>> {
    Ok(get_own_item(store, name, None).await?.line)
}

async fn read_share(store: &dyn Store, name: &str, number: usize) -> Result<Share> {
    let (share, version) = get_json(store, &share_key(name, number)).await?;
    Ok(Share { version, ..share })
}

/// Returns the keys of the first `count` waiters in a pool's line.
pub async fn waiters(store: &dyn Store, name: &str, count: usize) -> Result<Vec<String>> {
    let partition = in_line(name, String::new()).partition;
    let line = store
        .list_items(&partition, None, Order::Ascending, count)
        .await?;
    Ok(line.into_iter().map(|item| item.key.sort).collect())
}

/// Reads a pool's own item, with as many waiters from the head of its line as it has free slots.
async fn get_own_item(store: &dyn Store, name: &str, size: Option<usize>) -> Result<Pool> {
    let (stored, version): (Pool, _) = get_json(store, &key(name)).await?;
    let mut pool = Pool {
        version,
        size: size.unwrap_or(stored.size),
        ..stored
    };
    if pool.free() > 0 && !pool.has_no_line {
        pool.line = waiters(store, name, pool.free()).await?;
        pool.has_no_line = pool.line.is_empty();
    }
    Ok(pool)
}

/// Returns the writes for `change`. They split the pool if it now has room enough, and otherwise
/// close any shares that were gathered.
pub fn change(store: &dyn Store, change: PoolChange, version: Id) -> Vec<Write> {
    let PoolChange {
        name,
        mut pool,
        joins,
        leaves,
    } = change;
    let replace_share = |number, share: &Share| {
        Item::replacing(share_key(&name, number), share, share.version, version)
    };
    let read_versions = match std::mem::take(&mut pool.extent) {
        Extent::Whole => Vec::new(),
        Extent::Gathered(versions) => versions,
        Extent::Share {
            number,
            pool_size,
            lender,
        } => {
            // A split pool has no line. So if the record leaves one, it is outdated, and its write fails.
            debug_assert!(joins.is_none(), "a share that is offered has room");
            let own = Share {
                pool_size: Some(pool_size),
                size: pool.size,
                holders: pool.holders,
                version: pool.version,
            };
            let changed = lender.into_iter().chain([(number, own)]);
            return Vec::from_iter(changed.map(|(number, share)| replace_share(number, &share)));
        }
    };
    let is_large = pool.size >= store.page_size(SMALLEST_SPLIT);
    let shares = is_large
        .then(|| shares::split(&mut pool, store.page_size(SHARES)))
        .flatten()
        .unwrap_or_else(|| vec![Share::default(); read_versions.len()]);
    let mut writes = vec![Item::replacing(key(&name), &pool, pool.version, version)];
    for (number, share) in shares.into_iter().enumerate() {
        writes.push(match read_versions.get(number) {
            Some(read) => replace_share(
                number,
                &Share {
                    version: *read,
                    ..share
                },
            ),
            // The share is closed, and only a commit that changes the pool's own item opens it.
            None => Write::PutItem(
                Item::versioned(share_key(&name, number), &share, version),
                Expect::Anything,
            ),
        });
    }
    writes.extend(joins.map(|sort| {
        Write::PutItem(
            Item::new(in_line(&name, sort), Vec::new()),
            Expect::Anything,
        )
    }));
    writes.extend(leaves.map(|sort| Write::DeleteItem(in_line(&name, sort))));
    writes
}
