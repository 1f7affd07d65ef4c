//! Compares the index with the records, and mends it. That builds the index of a format 1 store,
//! and puts right what someone has changed in the table by hand.
//!
//! Workers and applies may go on meanwhile, and an audit that dies can be begun again.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use trimtab_schemas::{Filing, Record, StatePath, limits};

use super::{
    COUNTS, List, Listed, PLACES, SHARDS, SUMS, amounts, catalogue, counter_name, entries, merged,
};
use crate::error::empty_if_uninitialised;
use crate::progress::Tally;
use crate::store::pages::Range;
use crate::store::{
    Conflicts, Expect, Item, ItemKey, Store, UnreadableRow, Write, WriteOutcome, commit_surely,
    records,
};
use crate::{Clock, Result};

/// A record takes up to 12 writes, and is at most 400 KB of a transaction's 4 MB.
const RECORDS_PER_COMMIT: usize = 8;
const MOST_UNREADABLE_NAMED: usize = 20;

/// What is stored once every record is in the index.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    /// Whether the table had a row that holds no readable record, such as one of qontract-reconcile's.
    pub has_other_rows: bool,
    /// The first of trimtab's own rows that could not be read, by key, each with the cause.
    pub unreadable: BTreeMap<String, String>,
}

impl Coverage {
    fn add(&mut self, row: &UnreadableRow) {
        self.has_other_rows = true;
        if row.is_own() && self.unreadable.len() < MOST_UNREADABLE_NAMED {
            self.unreadable.insert(
                row.key.clone(),
                limits::clip(&row.cause.to_string(), limits::CAUSE_BYTES),
            );
        }
    }

    fn write(&self) -> Write {
        let body = serde_json::to_vec(self).expect("an item has only string keys");
        Write::PutItem(Item::new(coverage_key(), body), Expect::Anything)
    }
}

pub fn coverage_key() -> ItemKey {
    ItemKey {
        partition: "index".to_owned(),
        sort: "coverage".to_owned(),
    }
}

pub(super) async fn coverage(store: &dyn Store) -> Result<Option<Coverage>> {
    empty_if_uninitialised(store.get_item(&coverage_key()).await)?
        .map(|item| item.json(store))
        .transpose()
}

/// Notes that a scan has found every record in the index, and `others` besides.
pub async fn note_as_complete(store: &dyn Store, others: &[UnreadableRow]) -> Result<()> {
    let mut found = Coverage::default();
    others.iter().for_each(|row| found.add(row));
    save(store, &found).await
}

async fn save(store: &dyn Store, found: &Coverage) -> Result<()> {
    if coverage(store).await?.as_ref() == Some(found) {
        return Ok(());
    }
    commit_surely(store, "the index's coverage", vec![found.write()]).await
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Audit {
    pub records: usize,
    /// How many records were written again, and how many entries and counters were mended.
    pub mended: usize,
}

/// Counters by [`counter_name`], each with its shards.
type Counters = BTreeMap<String, Vec<Item>>;

/// Reads the whole table and the whole index.
pub async fn audit(store: &dyn Store, clock: &dyn Clock) -> Result<Audit> {
    let (counters_before, hasher) = (counters(store).await?, RandomState::new());
    // Each stored entry's hash, and whether a record has been found that has the entry.
    let mut hashes = Vec::new();
    for partition in lists() {
        let mut items = whole(partition).items(store);
        while let Some(item) = items.try_next().await? {
            hashes.push(hasher.hash_one(item));
        }
    }
    hashes.sort_unstable();
    let mut is_claimed = vec![false; hashes.len()];

    let (mut done, mut found, mut expected) =
        (Audit::default(), Coverage::default(), BTreeMap::new());
    let (mut pages, mut tally) = (records::pages(store, ""), Tally::of("records checked"));
    while let Some(rows) = pages.try_next().await? {
        tally.add(rows.len());
        let mut misfiled = Vec::new();
        for row in rows {
            let Ok(record) = row.inspect_err(|row| found.add(row)) else {
                continue;
            };
            done.records += 1;
            let mut is_right = record.filing == Some(Filing::of(&record));
            if let Some(filing) = &record.filing {
                for entry in entries(&record.path, filing) {
                    match hashes.binary_search(&hasher.hash_one(entry)) {
                        Ok(place) => is_claimed[place] = true,
                        Err(_) => is_right = false,
                    }
                }
                for (key, amount) in amounts(&record.path, filing, 0) {
                    expected
                        .entry(counter_name(&key).to_owned())
                        .or_insert((key, 0))
                        .1 += amount;
                }
            }
            misfiled.extend((!is_right).then_some(record));
        }
        for some in misfiled.chunks(RECORDS_PER_COMMIT) {
            file_again(store, clock, some.to_vec()).await?;
        }
        done.mended += misfiled.len();
    }

    for partition in lists().filter(|_| is_claimed.contains(&false)) {
        let mut items = whole(partition).items(store);
        while let Some(item) = items.try_next().await? {
            if hashes
                .binary_search(&hasher.hash_one(&item))
                .is_ok_and(|place| !is_claimed[place])
            {
                done.mended += usize::from(drop_if_stale(store, clock, item).await?);
            }
        }
    }
    // What an unreadable record adds to the counters is not known.
    if found.unreadable.is_empty() {
        done.mended += correct(store, clock, counters_before, expected).await?;
    }
    save(store, &found).await.map(|()| done)
}

fn lists() -> impl Iterator<Item = String> {
    let short = [List::Retired.partition(), List::Moved.partition(), PLACES];
    (0..SHARDS).map(catalogue).chain(short.map(str::to_owned))
}

fn whole(partition: impl Into<String>) -> Range {
    Range {
        sizes: (4096, 4096),
        ..Range::under(partition, "")
    }
}

async fn counters(store: &dyn Store) -> Result<Counters> {
    let mut counters = Counters::new();
    for partition in [COUNTS, SUMS] {
        let mut items = whole(partition).items(store);
        while let Some(item) = items.try_next().await? {
            counters
                .entry(counter_name(&item.key).to_owned())
                .or_default()
                .push(item);
        }
    }
    Ok(counters)
}

/// Writes each record again, with all its entries.
async fn file_again(store: &dyn Store, clock: &dyn Clock, mut batch: Vec<Record>) -> Result<()> {
    let mut conflicts = Conflicts::new(store, clock, "the index");
    loop {
        let mut writes = Vec::new();
        for record in &mut batch {
            let changes = records::replace(record, clock);
            writes.extend(
                changes
                    .into_iter()
                    .filter(|write| !matches!(write, Write::PutItem(..))),
            );
            let all = record
                .filing
                .iter()
                .flat_map(|filing| entries(&record.path, filing));
            writes.extend(all.map(|entry| Write::PutItem(entry, Expect::Anything)));
        }
        if writes.is_empty() || store.commit(merged(writes)).await? == WriteOutcome::Written {
            return Ok(());
        }
        conflicts.wait().await?;
        let paths = Vec::from_iter(batch.into_iter().map(|record| record.path));
        batch = store
            .get_many(&paths)
            .await?
            .into_iter()
            .flatten()
            .collect();
    }
}

/// Removes an entry that no record was seen to have, unless one has it now. Returns whether it did.
async fn drop_if_stale(store: &dyn Store, clock: &dyn Clock, entry: Item) -> Result<bool> {
    let path: StatePath = entry.json::<Listed>(store)?.path;
    let has_entry = |record: &Record| {
        record
            .filing
            .iter()
            .flat_map(|filing| entries(&path, filing))
            .any(|own| own.key == entry.key)
    };
    match store.get(&path).await? {
        Some(Ok(record)) if has_entry(&record) => return Ok(false),
        Some(Err(row)) if row.is_own() => return Ok(false),
        _ => {
            commit_surely(
                store,
                "the index",
                vec![Write::DeleteItem(entry.key.clone())],
            )
            .await?
        }
    }
    // A record may have got the entry just before it was removed.
    let latest = store
        .get(&path)
        .await?
        .into_iter()
        .flatten()
        .filter(has_entry);
    file_again(store, clock, latest.collect())
        .await
        .map(|()| true)
}

/// Corrects each counter that differs from what the records add up to, and returns how many did.
/// One that has been written since `before` is left to the next audit, since the records may have
/// been read on either side of that write.
async fn correct(
    store: &dyn Store,
    clock: &dyn Clock,
    before: Counters,
    mut expected: BTreeMap<String, (ItemKey, i128)>,
) -> Result<usize> {
    let (now, mut corrected) = (counters(store).await?, 0);
    for (name, shards) in &now {
        expected
            .entry(name.clone())
            .or_insert_with(|| (shards[0].key.clone(), 0));
    }
    for (name, (key, wanted)) in expected {
        let shards = now.get(&name).map_or(&[][..], Vec::as_slice);
        let error = wanted - shards.iter().map(Item::number).sum::<i128>();
        if error == 0 || before.get(&name) != now.get(&name) {
            continue;
        }
        let (key, value, expect) = match shards.first() {
            Some(shard) => (
                shard.key.clone(),
                shard.number(),
                Expect::Version(shard.version),
            ),
            None => (key, 0, Expect::Absent),
        };
        let counter = Item {
            version: clock.fresh_id(),
            ..Item::new(key, (value + error).to_string().into_bytes())
        };
        corrected += usize::from(
            store.commit(vec![Write::PutItem(counter, expect)]).await? == WriteOutcome::Written,
        );
    }
    Ok(corrected)
}
