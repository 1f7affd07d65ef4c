//! The index: items from which commands learn about the fleet without reading every record.
//!
//! It changes in the transaction that changes a record, by the difference between the record's old
//! and new [`Filing`].
//!
//! - The *catalogue* has an entry for each record, in the order in which resources are listed.
//! - *Counts* say how many records each account has, and how many of those are queued.
//! - *Sums* add up the digests of what a source has declared in each [`Bucket`].
//! - Three short lists name the records that are retired, that have moved, and that use a Terraform
//!   state's place.
//!
//! This file has the keys and the writes. `read` has the questions, and `audit` builds and mends
//! the index.

mod audit;
mod read;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};
use trimtab_schemas::{AccountName, Filing, Id, Record, StatePath, canonical};

pub use self::audit::{Audit, Coverage, audit, coverage_key, note_as_complete};
pub use self::read::{Counts, Index, List};
use super::{Expect, Item, ItemKey, Write};

/// Stored items name their shard, so this number must not change.
const SHARDS: u64 = 8;
const COUNTS: &str = "index#count";
const SUMS: &str = "index#sum";
const PLACES: &str = "index#place";
const TOTAL: &str = "total";
const QUEUED: &str = "queued";

fn catalogue(shard: u64) -> String {
    format!("index#paths#{shard}")
}

fn catalogue_key(path: &StatePath) -> ItemKey {
    ItemKey {
        partition: catalogue(path.spread() % SHARDS),
        sort: path.sort_key(),
    }
}

/// The paths of one account that lie in one shard of the catalogue.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Bucket {
    account: AccountName,
    shard: u64,
}

impl Bucket {
    pub fn of(path: &StatePath) -> Self {
        Self {
            account: path.account(),
            shard: path.spread() % SHARDS,
        }
    }

    fn sum_key(&self, source: &str) -> ItemKey {
        ItemKey {
            partition: SUMS.to_owned(),
            sort: format!("{}{}#{}", sums_prefix(source), self.account, self.shard),
        }
    }
}

/// A source's name may hold any character, so keys hold its digest.
fn sums_prefix(source: &str) -> String {
    format!("{:.16}#", canonical::sha256_hex(source.as_bytes()))
}

/// A count is spread over shards, so that transactions seldom meet on one item.
fn count_key(account: &AccountName, kind: &str, shard: u64) -> ItemKey {
    ItemKey {
        partition: COUNTS.to_owned(),
        sort: format!("{account}#{kind}#{shard}"),
    }
}

/// The body of an entry in the catalogue or a list. Only the catalogue has more than the path.
#[derive(Debug, Serialize, Deserialize)]
struct Listed {
    path: StatePath,
    /// The source and the digest, unless the record is retired.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    declared: Option<(String, u64)>,
}

/// Returns the entries of the catalogue and the lists that a record with `filing` has.
fn entries(path: &StatePath, filing: &Filing) -> Vec<Item> {
    let entry = |partition: String, sort: String, declared| {
        let body = serde_json::to_vec(&Listed {
            path: path.clone(),
            declared,
        })
        .expect("an entry has only string keys");
        Item::new(ItemKey { partition, sort }, body)
    };
    let declared = filing.digest.map(|digest| (filing.source.clone(), digest));
    let ItemKey { partition, sort } = catalogue_key(path);
    let mut entries = vec![entry(partition, sort, declared)];
    let lists = [
        filing.digest.is_none().then_some(List::Retired),
        filing.has_moved.then_some(List::Moved),
    ];
    entries.extend(
        lists
            .into_iter()
            .flatten()
            .map(|list| entry(list.partition().to_owned(), path.to_string(), None)),
    );
    entries.extend(
        filing
            .places
            .iter()
            .map(|place| entry(PLACES.to_owned(), format!("{place}#{path}"), None)),
    );
    entries
}

/// Returns what a record with `filing` adds to each counter. `shard` chooses the shard of the counts.
fn amounts(path: &StatePath, filing: &Filing, shard: u64) -> impl Iterator<Item = (ItemKey, i128)> {
    let bucket = Bucket::of(path);
    let count = |kind| (count_key(&bucket.account, kind, shard), 1);
    let sum = filing
        .digest
        .map(|digest| (bucket.sum_key(&filing.source), digest.into()));
    [
        Some(count(TOTAL)),
        filing.is_queued.then(|| count(QUEUED)),
        sum,
    ]
    .into_iter()
    .flatten()
}

/// Returns the writes that take the index from `old` to `new` for the record at `path`. `version`
/// is new for the counters.
fn difference(
    path: &StatePath,
    old: Option<&Filing>,
    new: Option<&Filing>,
    version: Id,
) -> Vec<Write> {
    // Most writes change neither, or only whether the record is active, which the store itself lists.
    let is_same = |(old, new): (&Filing, &Filing)| {
        Filing {
            is_active: new.is_active,
            ..old.clone()
        } == *new
    };
    if old.zip(new).is_some_and(is_same) {
        return Vec::new();
    }
    let [before, after] = [old, new].map(|filing| {
        filing
            .map(|filing| entries(path, filing))
            .unwrap_or_default()
    });
    let gone = before
        .iter()
        .filter(|entry| after.iter().all(|kept| kept.key != entry.key));
    let mut writes = Vec::from_iter(gone.map(|entry| Write::DeleteItem(entry.key.clone())));
    let added = after.into_iter().filter(|entry| !before.contains(entry));
    writes.extend(added.map(|entry| Write::PutItem(entry, Expect::Anything)));
    let mut changes = BTreeMap::<ItemKey, i128>::new();
    for (filing, sign) in [(old, -1), (new, 1)] {
        for (key, amount) in filing
            .iter()
            .flat_map(|filing| amounts(path, filing, version.seed() % SHARDS))
        {
            *changes.entry(key).or_default() += sign * amount;
        }
    }
    let changed = changes.into_iter().filter(|(_, amount)| *amount != 0);
    writes.extend(changed.map(|(key, amount)| Write::Add(key, amount, version)));
    writes
}

/// Brings the filing of `record` up to date, and returns the writes that must be committed with it.
/// The record must already have its new write id.
pub fn refile(record: &mut Record) -> Vec<Write> {
    let new = Filing::of(record);
    let writes = difference(
        &record.path,
        record.filing.as_ref(),
        Some(&new),
        record.write_id,
    );
    record.filing = Some(new);
    writes
}

/// Returns the writes that must be committed with the removal of `record`. `fresh` is an unused id.
pub fn unfile(record: &Record, fresh: Id) -> Vec<Write> {
    difference(&record.path, record.filing.as_ref(), None, fresh)
}

/// Makes the writes for several records fit for one transaction, which may write to a row only
/// once. All that is added to one count goes to one of its shards.
pub fn merged(writes: Vec<Write>) -> Vec<Write> {
    let (mut others, mut counters) = (Vec::new(), BTreeMap::<String, (ItemKey, i128, Id)>::new());
    for write in writes {
        match write {
            Write::Add(key, amount, version) => match counters.entry(counter_name(&key).to_owned())
            {
                Entry::Occupied(mut found) => found.get_mut().1 += amount,
                Entry::Vacant(free) => drop(free.insert((key, amount, version))),
            },
            other => others.push(other),
        }
    }
    // An amount of 0 is still written: its new version tells an audit that a record has moved.
    others.extend(
        counters
            .into_values()
            .map(|(key, amount, version)| Write::Add(key, amount, version)),
    );
    others
}

/// Returns what the shards of one count have in common, or the whole key of a sum.
fn counter_name(key: &ItemKey) -> &str {
    let unsharded = key
        .sort
        .rsplit_once('#')
        .filter(|_| key.partition == COUNTS);
    unsharded.map_or(&key.sort, |(name, _)| name)
}
