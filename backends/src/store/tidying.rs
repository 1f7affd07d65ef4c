//! The pass that audits the index, and frees the contents that nothing names.
//!
//! A content is saved before the record that names it is written. So one pass only *condemns* an
//! unnamed content, and a later pass removes it. Saving it again lifts the condemnation, and every
//! removal is conditional on that not having happened.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::TryStreamExt;
use trimtab_schemas::{Record, Timestamp};

use super::contents::{self, LIST, MOST_CHUNKS, PARTITION_PREFIX};
use super::index::{self, Audit};
use super::pages::Range;
use super::{Expect, Item, ItemKey, Order, Store, Write, WriteOutcome, objects, records};
use crate::{Clock, Result};

/// The time between two passes, and the least time for which a content stays condemned.
pub const INTERVAL: Duration = Duration::from_secs(12 * 3600);
/// DynamoDB counts the items that a transaction deletes towards its 4 MB.
const CHUNKS_PER_COMMIT: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tidied {
    pub audit: Audit,
    pub contents_freed: usize,
}

/// The item that says when the last pass began.
pub fn key() -> ItemKey {
    ItemKey {
        partition: "tidying".to_owned(),
        sort: "last".to_owned(),
    }
}

/// Makes a pass, unless any process has begun one within [`INTERVAL`].
pub async fn tidy_if_due(store: &dyn Store, clock: &dyn Clock) -> Result<Option<Tidied>> {
    let (last, now) = (store.get_item(&key()).await?, clock.now());
    let began: Option<Timestamp> = last.as_ref().map(|item| item.json(store)).transpose()?;
    if began.is_some_and(|began| now < began + INTERVAL && began < now + INTERVAL) {
        return Ok(None);
    }
    let claim = Item::replacing(key(), &now, last.map(|item| item.version), clock.fresh_id());
    match store.commit(vec![claim]).await? {
        WriteOutcome::Written => tidy(store, clock).await.map(Some),
        WriteOutcome::Conflict => Ok(None),
    }
}

/// Makes a pass. Two at once do no harm.
pub async fn tidy(store: &dyn Store, clock: &dyn Clock) -> Result<Tidied> {
    let audit = index::audit(store, clock).await?;
    Ok(Tidied {
        audit,
        contents_freed: free_contents(store, clock).await?,
    })
}

/// Lists the contents that format 1 stored, so that passes can free them. It reads every item.
pub async fn list_old_contents(store: &dyn Store) -> Result<()> {
    let mut after = None;
    loop {
        let page = store.scan_items(after).await?;
        for digest in page
            .items
            .iter()
            .filter_map(|item| item.key.partition.strip_prefix(PARTITION_PREFIX))
        {
            // A conflict means that it is listed.
            let _ = store
                .commit(vec![Write::PutItem(
                    contents::listing(digest),
                    Expect::Absent,
                )])
                .await?;
        }
        after = page.next;
        if after.is_none() {
            return Ok(());
        }
    }
}

/// Returns the digest of every content that `record` names. It searches the record's text, so that
/// no field can be overlooked.
fn named_by(record: &Record) -> Vec<String> {
    let text = record.encode();
    let starts = text.split(r#""digest":""#).skip(1);
    starts
        .filter_map(|rest| Some(rest.split_once('"')?.0.to_owned()))
        .collect()
}

async fn free_contents(store: &dyn Store, clock: &dyn Clock) -> Result<usize> {
    let listed = Range::under(LIST, "")
        .items(store)
        .map_ok(|item| (item.key.sort.clone(), item));
    let mut unnamed: BTreeMap<String, Item> = listed.try_collect().await?;
    unnamed.retain(|_, entry| entry.expires_at.is_none());
    if unnamed.is_empty() {
        return Ok(0);
    }
    let mut named = Vec::from_iter(
        objects::contents(store)
            .await?
            .iter()
            .filter_map(|list| unnamed.remove(list.digest())),
    );
    let mut pages = records::pages(store, "");
    while let Some(rows) = pages.try_next().await? {
        for row in rows {
            match row {
                Ok(record) => named.extend(
                    named_by(&record)
                        .iter()
                        .filter_map(|digest| unnamed.remove(digest)),
                ),
                // The row may name any content.
                Err(row) if row.is_own() => return Ok(0),
                Err(_) => {}
            }
        }
    }
    // Each conflict below is with a process that has saved the content again, or with another pass.
    for entry in named.into_iter().filter(|entry| !entry.body.is_empty()) {
        let _ = store
            .commit(vec![Write::PutItem(
                contents::listing(&entry.key.sort),
                Expect::Anything,
            )])
            .await?;
    }
    let (now, mut freed) = (clock.now(), 0);
    for entry in unnamed.into_values() {
        if entry.body.is_empty() {
            let _ = store
                .commit(vec![Item::replacing(
                    entry.key,
                    &now,
                    Some(entry.version),
                    clock.fresh_id(),
                )])
                .await?;
        } else if entry.json::<Timestamp>(store)? + INTERVAL <= now {
            freed += usize::from(remove(store, clock, entry).await?);
        }
    }
    Ok(freed)
}

/// Removes a condemned content, unless it is saved again meanwhile. Returns whether it did.
async fn remove(store: &dyn Store, clock: &dyn Clock, entry: Item) -> Result<bool> {
    let partition = [PARTITION_PREFIX, &entry.key.sort].concat();
    for _ in 0..MOST_CHUNKS {
        let chunks = store
            .list_items(&partition, None, Order::Ascending, CHUNKS_PER_COMMIT)
            .await?;
        if chunks.is_empty() {
            break;
        }
        let mut writes =
            Vec::from_iter(chunks.into_iter().map(|chunk| Write::DeleteItem(chunk.key)));
        writes.push(Write::CheckItem(entry.key.clone(), entry.version));
        if store.commit(writes).await? == WriteOutcome::Conflict {
            return Ok(false);
        }
    }
    // An item cannot be deleted on a condition, so the entry is left to expire. A save replaces it.
    let expired = Item {
        expires_at: Some(clock.now()),
        version: clock.fresh_id(),
        ..entry.clone()
    };
    let outcome = store
        .commit(vec![Write::PutItem(
            expired,
            Expect::Version(entry.version),
        )])
        .await?;
    Ok(outcome == WriteOutcome::Written)
}
