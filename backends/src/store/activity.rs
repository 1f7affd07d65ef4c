//! The history of the whole fleet, by time. Every run adds to it, so it is spread over several
//! partitions, which a reader merges.

use futures::future::try_join_all;
use trimtab_schemas::{Activity, Glob, HistoryEntry, Timestamp, canonical};

use super::history::RETENTION;
use super::{Expect, Item, ItemKey, Order, Store, Write};
use crate::Result;

/// Stored items name their shard, so this number may rise but never fall.
const SHARDS: u64 = 8;

fn partition(shard: u64) -> String {
    format!("activity#{shard}")
}

/// The position before which all entries are earlier than `time`.
pub fn position_of(time: Timestamp) -> String {
    format!("{:013}", time.millis())
}

pub fn add(subject: Glob, entry: HistoryEntry) -> Write {
    // One action may give several resources an entry with the same time and id.
    let digest = canonical::sha256_hex(subject.to_string().as_bytes());
    let spread = entry.id.seed() ^ u64::from_str_radix(&digest[..8], 16).unwrap_or_default();
    let key = ItemKey {
        partition: partition(spread % SHARDS),
        sort: format!("{}-{}-{digest:.16}", position_of(entry.at), entry.id),
    };
    let expires_at = entry.at + RETENTION;
    Write::PutItem(
        Item::of_json(key, &Activity { subject, entry }, expires_at),
        Expect::Anything,
    )
}

/// Returns the next entries before the position `before`, newest first, each with its position. It
/// reads about `count`, and returns none only at the end.
pub async fn page(
    store: &dyn Store,
    before: Option<&str>,
    count: usize,
) -> Result<Vec<(String, Activity)>> {
    let each = count.div_ceil(SHARDS as usize);
    let read = async |shard| {
        store
            .list_items(&partition(shard), before, Order::Descending, each)
            .await
    };
    let shards = try_join_all((0..SHARDS).map(read)).await?;
    // A shard that has more may have entries anywhere before its last one.
    let unfinished = shards.iter().filter_map(|items| items.get(each - 1));
    let oldest = unfinished
        .map(|item| item.key.sort.clone())
        .max()
        .unwrap_or_default();
    let mut items = shards.concat();
    items.retain(|item| item.key.sort >= oldest);
    items.sort_unstable_by(|a, b| b.key.sort.cmp(&a.key.sort));
    items
        .iter()
        .map(|item| Ok((item.key.sort.clone(), item.json(store)?)))
        .collect()
}
