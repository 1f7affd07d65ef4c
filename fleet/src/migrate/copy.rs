//! Copies one store's rows into another, a page at a time, and compares the two.

use std::collections::HashMap;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use trimtab_backends::store::{
    Conflicts, Expect, Item, ItemKey, WRITES_PER_COMMIT, Write, WriteOutcome, index, records,
    residence, tidying,
};
use trimtab_backends::{Clock, Store};
use trimtab_schemas::{Id, Record, StatePath};

use super::{Obstacle, Progress, own_record};
use crate::error::{FleetError, Result};

/// DynamoDB allows 4 MB in a transaction, and a row is less than twice the size of its record.
const BYTES_PER_COMMIT: usize = 1024 * 1024;
const READS_AT_ONCE: usize = 16;
/// An item that expires this soon is not compared, since either store may have dropped it.
const SOON: Duration = Duration::from_secs(600);

pub(super) struct Copier<'a> {
    pub(super) old: &'a dyn Store,
    pub(super) new: &'a dyn Store,
    /// The version of the new store's residence. Every write there is conditional on it, so a
    /// migration that another has overtaken writes nothing more.
    pub(super) new_version: Id,
    pub(super) clock: &'a dyn Clock,
    pub(super) progress: Progress<'a>,
}

/// Returns all of a store's items but its residence, a page at a time.
fn item_pages(store: &dyn Store) -> BoxStream<'_, Result<Vec<Item>>> {
    let next = move |after: Option<Option<ItemKey>>| async move {
        let Some(after) = after else { return Ok(None) };
        let mut page = store.scan_items(after).await?;
        page.items.retain(|item| item.key != residence::key());
        Ok(Some((page.items, page.next.map(Some))))
    };
    stream::try_unfold(Some(None), next).boxed()
}

/// Returns a store's own records, a page at a time.
fn record_pages(store: &dyn Store) -> BoxStream<'_, Result<Vec<Record>>> {
    let own = |rows: Vec<_>| {
        rows.into_iter()
            .filter_map(|row| own_record(row).transpose())
            .collect()
    };
    records::pages(store, "")
        .map(move |rows| own(rows?))
        .boxed()
}

pub(super) async fn count_items(store: &dyn Store) -> Result<usize> {
    item_pages(store)
        .try_fold(0, async |count, items| Ok(count + items.len()))
        .await
}

/// Whether `init` or an idle worker may have written the item to a store that has never been used.
fn is_of_set_up(item: &Item) -> bool {
    [index::coverage_key(), tidying::key()].contains(&item.key)
}

pub(super) async fn is_empty(store: &dyn Store) -> Result<bool> {
    Ok(record_pages(store)
        .try_all(async |page| page.is_empty())
        .await?
        && item_pages(store)
            .try_all(async |page| page.iter().all(is_of_set_up))
            .await?)
}

/// Splits `all` into parts that each fit one commit, with room for one more write.
fn batches<T>(all: Vec<T>, size: impl Fn(&T) -> usize) -> Vec<Vec<T>> {
    let (mut batches, mut bytes) = (Vec::<Vec<T>>::new(), 0);
    for one in all {
        bytes += size(&one);
        match batches
            .last_mut()
            .filter(|last| last.len() + 1 < WRITES_PER_COMMIT && bytes <= BYTES_PER_COMMIT)
        {
            Some(last) => last.push(one),
            None => {
                bytes = size(&one);
                batches.push(vec![one]);
            }
        }
    }
    batches
}

fn paths_of(records: &[Record]) -> Vec<StatePath> {
    records.iter().map(|record| record.path.clone()).collect()
}

impl Copier<'_> {
    /// Commits what `decide` returns to the new store, and decides again after a conflict.
    async fn write_new(&self, decide: impl AsyncFn() -> Result<Vec<Write>>) -> Result<()> {
        let mut conflicts = Conflicts::new(self.new, self.clock, "the copy");
        loop {
            let writes = [
                decide().await?,
                vec![Write::CheckItem(residence::key(), self.new_version)],
            ]
            .concat();
            if self.new.commit(writes).await? == WriteOutcome::Written {
                return Ok(());
            }
            conflicts.wait().await?;
        }
    }

    /// Removes what an earlier try, or an earlier stay, has left in the new store.
    pub(super) async fn clear(&self) -> Result<()> {
        let mut pages = record_pages(self.new);
        while let Some(page) = pages.try_next().await? {
            for paths in batches(paths_of(&page), |_| 0) {
                let deletion = |record: Record| Write::DeleteRecord(record.path, record.write_id);
                self.write_new(async || {
                    Ok(self
                        .new
                        .get_many(&paths)
                        .await?
                        .into_iter()
                        .flatten()
                        .map(deletion)
                        .collect())
                })
                .await?;
            }
        }
        let mut pages = item_pages(self.new);
        while let Some(page) = pages.try_next().await? {
            for items in batches(page, |item| item.body.len()) {
                self.write_new(async || {
                    Ok(items
                        .iter()
                        .map(|item| Write::DeleteItem(item.key.clone()))
                        .collect())
                })
                .await?;
            }
        }
        Ok(())
    }

    /// Gives each record a new write id in the old store, so that no earlier reader can change it, and
    /// returns the records as they then are.
    async fn fence(&self, mut batch: Vec<Record>) -> Result<Vec<Record>> {
        let mut conflicts = Conflicts::new(self.old, self.clock, "the records that are moving");
        while !batch.is_empty() {
            if let Some((obstacle, record)) = batch
                .iter()
                .find_map(|record| Some((Obstacle::of(record, self.new, self.clock)?, record)))
            {
                return Err(obstacle.refusal(std::slice::from_ref(&record.path), 1));
            }
            // The index is copied as it is, so no record's filing changes.
            let restamp = |record: &mut Record| {
                let read = std::mem::replace(&mut record.write_id, self.clock.fresh_id());
                Write::PutRecord(Box::new(record.clone()), Some(read))
            };
            let writes = batch.iter_mut().map(restamp).collect();
            if self.old.commit(writes).await? == WriteOutcome::Written {
                break;
            }
            conflicts.wait().await?;
            batch = records::get_known_formats(self.old, &paths_of(&batch)).await?;
        }
        Ok(batch)
    }

    pub(super) async fn fence_and_copy_records(&self) -> Result<()> {
        let (mut pages, mut done) = (record_pages(self.old), 0);
        while let Some(page) = pages.try_next().await? {
            for batch in batches(page, |record| record.encode().len()) {
                let batch = self.fence(batch).await?;
                self.write_new(async || {
                    // Those that are there already came from a write whose reply was lost.
                    let present = self.new.get_many(&paths_of(&batch)).await?;
                    if let Some(Err(row)) = present.iter().find(|row| row.is_err()) {
                        return Err(FleetError::Conflict(format!(
                            "{} has a row in the way: {row}",
                            self.new.name()
                        )));
                    }
                    let missing = batch.iter().filter(|record| {
                        present
                            .iter()
                            .flatten()
                            .all(|found| found.path != record.path)
                    });
                    Ok(missing
                        .map(|record| Write::PutRecord(Box::new(record.clone()), None))
                        .collect())
                })
                .await?;
                done += batch.len();
                (self.progress)("records copied", done);
            }
        }
        Ok(())
    }

    pub(super) async fn copy_items(&self) -> Result<()> {
        let (mut pages, mut done) = (item_pages(self.old), 0);
        while let Some(page) = pages.try_next().await? {
            for items in batches(page, |item| item.body.len()) {
                self.write_new(async || {
                    Ok(items
                        .iter()
                        .map(|item| Write::PutItem(item.clone(), Expect::Anything))
                        .collect())
                })
                .await?;
                done += items.len();
                (self.progress)("other rows copied", done);
            }
        }
        Ok(())
    }

    /// Reads the old store again, and refuses unless the new one has the same of each row.
    pub(super) async fn compare(&self) -> Result<()> {
        let differs = |what: String| {
            FleetError::Conflict(format!(
                "the copy of {what} differs from the original; migrate again"
            ))
        };
        let (mut pages, mut done) = (record_pages(self.old), 0);
        while let Some(page) = pages.try_next().await? {
            let copies: HashMap<_, _> = records::get_each(self.new, &paths_of(&page)).await?;
            if let Some(record) = page
                .iter()
                .find(|record| copies[&record.path].as_ref() != Some(*record))
            {
                return Err(differs(record.path.to_string()));
            }
            done += page.len();
            (self.progress)("rows compared", done);
        }
        let mut pages = item_pages(self.old);
        while let Some(page) = pages.try_next().await? {
            done += page.len();
            let lasting = page.into_iter().filter(|item| {
                item.expires_at
                    .is_none_or(|at| at > self.clock.now() + SOON)
            });
            let compare = async |item: Item| match self.new.get_item(&item.key).await? {
                Some(copy) if (copy.version, &copy.body) == (item.version, &item.body) => Ok(()),
                _ => Err(differs(format!("{} {}", item.key.partition, item.key.sort))),
            };
            stream::iter(lasting.map(Ok))
                .try_for_each_concurrent(READS_AT_ONCE, compare)
                .await?;
            (self.progress)("rows compared", done);
        }
        Ok(())
    }
}
