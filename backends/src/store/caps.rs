//! The caps that sources declare: an item for each account and source. A commit that changes one
//! must also change [`Pauses::caps_version`](trimtab_schemas::Pauses::caps_version).

use std::collections::{BTreeMap, BTreeSet};

use futures::TryStreamExt;
use trimtab_schemas::{AccountName, Cap, Id};

use super::pages::Range;
use super::{Expect, Item, ItemKey, Store, Write};
use crate::Result;
use crate::error::empty_if_uninitialised;

const PARTITION: &str = "caps";

/// Each account's caps, lowest first.
pub type Caps = BTreeMap<AccountName, BTreeSet<Cap>>;

pub async fn all(store: &dyn Store) -> Result<Caps> {
    let items: Result<Vec<Item>> = Range::under(PARTITION, "").items(store).try_collect().await;
    let mut caps = Caps::new();
    for item in empty_if_uninitialised(items)? {
        let (account, cap) = item.json(store)?;
        caps.entry(account).or_default().insert(cap);
    }
    Ok(caps)
}

/// Returns the write that stores the cap of `source` on `account`, or removes it if `size` is `None`.
pub fn set(account: &AccountName, source: &str, size: Option<usize>) -> Write {
    let key = ItemKey {
        partition: PARTITION.to_owned(),
        sort: format!("{account}#{source}"),
    };
    let Some(size) = size else {
        return Write::DeleteItem(key);
    };
    let cap = Cap {
        size,
        source: source.to_owned(),
    };
    Write::PutItem(
        Item::versioned(key, &(account, cap), Id::default()),
        Expect::Anything,
    )
}
