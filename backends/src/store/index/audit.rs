//! Compares the index with the records, and mends it. That builds the index of a format 1 store,
//! and puts right what someone has changed in the table by hand.
//!
//! Workers and applies may go on meanwhile, and an audit that dies can be begun again.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};

use futures::TryStreamExt;
use serde::{Deserialize, Serialize};
use trimtab_schemas::{Filing, Id, Record, StatePath, limits};

use super::{
    COUNTS, List, Listed, PLACES, QUEUED, SHARDS, SUMS, amounts, catalogue, catalogue_key,
    count_key, counter_name, entries, merged,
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
    let counters_before = counters(store).await?;
    let (mut survey, mut done) = (Survey::begin(store).await?, Audit::default());
    let (mut pages, mut tally) = (records::pages(store, ""), Tally::of("records checked"));
    while let Some(rows) = pages.try_next().await? {
        tally.add(rows.len());
        let mut misfiled = Vec::new();
        for row in rows {
            match row {
                Ok(record) => {
                    done.records += 1;
                    misfiled.extend((!survey.add(&record)).then_some(record));
                }
                Err(row) => survey.add_unreadable(store, &row).await?,
            }
        }
        done.mended += file_again(store, clock, misfiled).await?;
    }
    done.mended += file_again(store, clock, survey.missing_from_active(store).await?).await?;
    let has_unclaimed = survey.is_claimed.contains(&false);
    for partition in lists().filter(|_| has_unclaimed) {
        let mut items = whole(partition).items(store);
        while let Some(item) = items.try_next().await? {
            if survey
                .place_of(&item)
                .is_some_and(|place| !survey.is_claimed[place])
            {
                done.mended += usize::from(drop_if_stale(store, clock, item).await?);
            }
        }
    }
    done.mended += correct(
        store,
        clock,
        counters_before,
        survey.expected,
        &survey.unknown,
    )
    .await?;
    save(store, &survey.coverage).await.map(|()| done)
}

/// What the index held at the start, and what the rows read since call for.
#[derive(Default)]
struct Survey {
    hasher: RandomState,
    /// The hashes of the stored entries, sorted.
    hashes: Vec<u64>,
    /// For each of `hashes`, whether a record has been found that has the entry.
    is_claimed: Vec<bool>,
    active: HashSet<StatePath>,
    /// The write id of each active record that is not in `active`.
    unlisted: BTreeMap<StatePath, Id>,
    /// By [`counter_name`], a key of each counter and what it should hold.
    expected: BTreeMap<String, (ItemKey, i128)>,
    /// The counters to which an unreadable record may have added.
    unknown: HashSet<String>,
    coverage: Coverage,
}

impl Survey {
    async fn begin(store: &dyn Store) -> Result<Self> {
        let mut survey = Self {
            active: HashSet::from_iter(store.active().await?),
            ..Self::default()
        };
        for partition in lists() {
            let mut items = whole(partition).items(store);
            while let Some(item) = items.try_next().await? {
                survey.hashes.push(survey.hasher.hash_one(item));
            }
        }
        survey.hashes.sort_unstable();
        survey.is_claimed = vec![false; survey.hashes.len()];
        Ok(survey)
    }

    fn place_of(&self, entry: &Item) -> Option<usize> {
        self.hashes.binary_search(&self.hasher.hash_one(entry)).ok()
    }

    /// Returns whether the record is filed as it should be.
    fn add(&mut self, record: &Record) -> bool {
        let Some(filing) = &record.filing else {
            return false;
        };
        let mut is_right = *filing == Filing::of(record);
        for entry in entries(&record.path, filing) {
            match self.place_of(&entry) {
                Some(place) => self.is_claimed[place] = true,
                None => is_right = false,
            }
        }
        if filing.is_active && !self.active.contains(&record.path) {
            self.unlisted.insert(record.path.clone(), record.write_id);
        }
        self.count(&record.path, filing);
        is_right
    }

    fn count(&mut self, path: &StatePath, filing: &Filing) {
        for (key, amount) in amounts(path, filing, 0) {
            let name = counter_name(&key).to_owned();
            self.expected.entry(name).or_insert((key, 0)).1 += amount;
        }
    }

    /// Counts an unreadable record as the catalogue has it, which does not say whether it is queued.
    async fn add_unreadable(&mut self, store: &dyn Store, row: &UnreadableRow) -> Result<()> {
        self.coverage.add(row);
        if let Some(path) = row.key.parse::<StatePath>().ok().filter(|_| row.is_own())
            && let Some(entry) = store.get_item(&catalogue_key(&path)).await?
        {
            let (source, digest) = entry.json::<Listed>(store)?.declared.unzip();
            self.count(
                &path,
                &Filing {
                    source: source.unwrap_or_default(),
                    digest,
                    ..Filing::default()
                },
            );
            self.unknown
                .insert(counter_name(&count_key(&path.account(), QUEUED, 0)).to_owned());
        }
        Ok(())
    }

    /// Returns the active records that the store still does not list, although they have not changed.
    async fn missing_from_active(&mut self, store: &dyn Store) -> Result<Vec<Record>> {
        if self.unlisted.is_empty() {
            return Ok(Vec::new());
        }
        store
            .active()
            .await?
            .iter()
            .for_each(|path| _ = self.unlisted.remove(path));
        let rows = store
            .get_many(&Vec::from_iter(self.unlisted.keys().cloned()))
            .await?;
        let is_unchanged =
            |record: &Record| self.unlisted.get(&record.path) == Some(&record.write_id);
        Ok(rows.into_iter().flatten().filter(is_unchanged).collect())
    }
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

/// Writes each record again, with all its entries, and returns their number.
async fn file_again(store: &dyn Store, clock: &dyn Clock, records: Vec<Record>) -> Result<usize> {
    for batch in records.chunks(RECORDS_PER_COMMIT) {
        file_batch(store, clock, batch.to_vec()).await?;
    }
    Ok(records.len())
}

async fn file_batch(store: &dyn Store, clock: &dyn Clock, mut batch: Vec<Record>) -> Result<()> {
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
        .map(|_| true)
}

/// Corrects each counter that differs from what the records add up to, and returns how many did.
/// One that has been written since `before` is left to the next audit, since the records may have
/// been read on either side of that write.
async fn correct(
    store: &dyn Store,
    clock: &dyn Clock,
    before: Counters,
    mut expected: BTreeMap<String, (ItemKey, i128)>,
    unknown: &HashSet<String>,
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
        if error == 0 || unknown.contains(&name) || before.get(&name) != now.get(&name) {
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
