//! The questions that the index answers.

use std::collections::{BTreeMap, HashMap};

use futures::future::try_join_all;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use trimtab_schemas::{AccountName, Glob, StatePath, natural_key};

use super::audit::{Coverage, coverage};
use super::{
    Bucket, COUNTS, Listed, PLACES, QUEUED, SHARDS, SUMS, catalogue, catalogue_key, sums_prefix,
};
use crate::store::pages::Range;
use crate::store::{Item, Store};
use crate::{BackendError, Result};

/// A table with no more records than this is read whole, which takes one call and also finds rows
/// that the index cannot know of.
const SMALL_TABLE: usize = 300;

#[derive(Clone, Copy, Debug)]
pub enum List {
    /// The orphans, and the records that are being deleted.
    Retired,
    /// See [`Filing::has_moved`](trimtab_schemas::Filing::has_moved).
    Moved,
}

impl List {
    pub(super) fn partition(self) -> &'static str {
        match self {
            Self::Retired => "index#retired",
            Self::Moved => "index#moved",
        }
    }
}

/// One account's records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub total: i64,
    pub queued: i64,
}

/// An index that has every record.
pub struct Index<'a> {
    store: &'a dyn Store,
    pub coverage: Coverage,
}

impl<'a> Index<'a> {
    /// Returns `None` if the caller should scan the table instead: it is small, or has records
    /// that the index lacks.
    pub async fn open(store: &'a dyn Store) -> Result<Option<Self>> {
        let Some(coverage) = coverage(store).await? else {
            return Ok(None);
        };
        let (mut counters, mut total) = (counters(store, 256), 0);
        while let Some((_, counts)) = counters.try_next().await? {
            total += counts.total;
            if total > store.page_size(SMALL_TABLE) as i64 {
                return Ok(Some(Self { store, coverage }));
            }
        }
        Ok(None)
    }

    /// Returns the counts of each account that has a record.
    pub async fn counts(&self) -> Result<BTreeMap<AccountName, Counts>> {
        let (mut counters, mut all) = (counters(self.store, 8192), BTreeMap::<_, Counts>::new());
        while let Some((account, part)) = counters.try_next().await? {
            let own = all.entry(account).or_default();
            (own.total, own.queued) = (own.total + part.total, own.queued + part.queued);
        }
        all.retain(|_, own| own.total > 0);
        Ok(all)
    }

    /// Returns the sum of the digests that `source` has stored in each bucket where it has any.
    pub async fn sums(&self, source: &str) -> Result<HashMap<Bucket, i128>> {
        let sum_of = |item: Item| {
            let mut parts = item.key.sort.split('#').skip(1);
            let bucket = Bucket {
                account: parts.next()?.parse().ok()?,
                shard: parts.next()?.parse().ok()?,
            };
            Some((bucket, item.number())).filter(|(_, sum)| *sum != 0)
        };
        let items = Range::under(SUMS, sums_prefix(source)).items(self.store);
        items
            .try_filter_map(async |item| Ok(sum_of(item)))
            .try_collect()
            .await
    }

    /// Returns the paths that `source` has stored in `bucket`, with their digests. It leaves out
    /// the retired.
    pub async fn declared_in(
        &self,
        source: &str,
        bucket: &Bucket,
    ) -> Result<Vec<(StatePath, u64)>> {
        let prefix = natural_key(&format!("{}/", bucket.account));
        let mut entries = listed(self.store, Range::under(catalogue(bucket.shard), prefix));
        let mut found = Vec::new();
        while let Some((_, Listed { path, declared })) = entries.try_next().await? {
            found.extend(
                declared
                    .filter(|(owner, _)| owner == source)
                    .map(|(_, digest)| (path, digest)),
            );
        }
        Ok(found)
    }

    pub async fn has(&self, path: &StatePath) -> Result<bool> {
        Ok(self.store.get_item(&catalogue_key(path)).await?.is_some())
    }

    pub async fn list(&self, list: List) -> Result<Vec<StatePath>> {
        self.paths_in(Range::under(list.partition(), "")).await
    }

    /// Returns the records that have the [place](trimtab_schemas::Filing::places) with this digest.
    pub async fn users_of(&self, place: &str) -> Result<Vec<StatePath>> {
        self.paths_in(Range {
            sizes: (4, 512),
            ..Range::under(PLACES, format!("{place}#"))
        })
        .await
    }

    async fn paths_in(&self, range: Range) -> Result<Vec<StatePath>> {
        listed(self.store, range)
            .map_ok(|(_, entry)| entry.path)
            .try_collect()
            .await
    }

    /// Returns the paths that match `glob`, in the order of [`StatePath::sort_key`], from beyond
    /// `after`. It reads the entries that start as the glob does, up to any digits before its first
    /// wildcard.
    pub async fn paths(
        &self,
        glob: &Glob,
        after: Option<&StatePath>,
    ) -> Result<BoxStream<'a, Result<StatePath>>> {
        // A number's key starts with its length, which a prefix does not settle. One more character
        // goes, since a key that equals the prefix would be missed.
        let mut prefix = natural_key(glob.prefix().trim_end_matches(|c: char| c.is_ascii_digit()));
        prefix.pop();
        let store = self.store;
        let open = |shard| {
            let range = Range {
                after: after.map(StatePath::sort_key),
                sizes: (32, 2048),
                ..Range::under(catalogue(shard), &*prefix)
            };
            async move {
                let mut entries = listed(store, range);
                Ok::<_, BackendError>((entries.try_next().await?, entries))
            }
        };
        let shards = try_join_all(Vec::from_iter((0..SHARDS).map(open))).await?;
        let next = |mut shards: Vec<(Option<(String, Listed)>, Entries<'a>)>| async move {
            let unfinished = shards.iter_mut().filter(|(head, _)| head.is_some());
            let earliest = unfinished.min_by(|(one, _), (other, _)| key_of(one).cmp(key_of(other)));
            let Some((head, rest)) = earliest else {
                return Ok(None);
            };
            let taken = std::mem::replace(head, rest.try_next().await?);
            Ok(taken.map(|(_, entry)| (entry.path, shards)))
        };
        let glob = glob.clone();
        Ok(stream::try_unfold(shards, next)
            .try_filter(move |path| std::future::ready(glob.matches(path)))
            .boxed())
    }
}

/// Returns what each shard of each count holds.
fn counters(store: &dyn Store, first_page: usize) -> BoxStream<'_, Result<(AccountName, Counts)>> {
    let read = |item: Item| {
        let (mut parts, number) = (item.key.sort.split('#'), item.number() as i64);
        let account = parts.next()?.parse().ok()?;
        let (total, queued) = if parts.next()? == QUEUED {
            (0, number)
        } else {
            (number, 0)
        };
        Some((account, Counts { total, queued }))
    };
    let items = Range {
        sizes: (first_page, 8192),
        ..Range::under(COUNTS, "")
    }
    .items(store);
    items
        .try_filter_map(move |item| std::future::ready(Ok(read(item))))
        .boxed()
}

/// Entries with their sort keys.
type Entries<'a> = BoxStream<'a, Result<(String, Listed)>>;

fn key_of(head: &Option<(String, Listed)>) -> &str {
    head.as_ref().map_or("", |(key, _)| key)
}

fn listed(store: &dyn Store, range: Range) -> Entries<'_> {
    let read = move |item: Result<Item>| {
        let item = item?;
        let entry = item.json(store)?;
        Ok((item.key.sort, entry))
    };
    range.items(store).map(read).boxed()
}
