//! The notices that wait for each receiver. A notice is written in the commit that it tells of, and
//! is removed in the one that gathers it into the receiver's [`Mailbag`].

use std::time::Duration;

use trimtab_schemas::Id;
use trimtab_schemas::notice::{Mailbag, Notice};

use super::{Expect, Item, ItemKey, Order, Store, WRITES_PER_COMMIT, Write, WriteOutcome};
use crate::Result;

/// How long a notice is kept if no worker has its receiver any more.
const RETENTION: Duration = Duration::from_secs(7 * 86_400);
/// The mailbag's sort key. It comes before every notice's, so that one call reads both.
const MAILBAG: &str = "#";
/// The most notices that one commit can gather.
pub const PAGE: usize = WRITES_PER_COMMIT - 1;

fn key(receiver: &str, sort: String) -> ItemKey {
    ItemKey {
        partition: format!("notice#{receiver}"),
        sort,
    }
}

fn key_of(receiver: &str, notice: &Notice) -> ItemKey {
    key(
        receiver,
        format!("{:013}#{}", notice.at.millis(), notice.id),
    )
}

pub fn add(receiver: &str, notice: &Notice) -> Write {
    Write::PutItem(
        Item::of_json(key_of(receiver, notice), notice, notice.at + RETENTION),
        Expect::Anything,
    )
}

/// A receiver's mailbag as it was read, and the oldest notices that are not in it yet.
#[derive(Default)]
pub struct Waiting {
    pub bag: Mailbag,
    pub notices: Vec<Notice>,
    version: Option<Id>,
}

/// The mailbag is read before the notices. So if a notice has been gathered since, the mailbag's
/// version is outdated, and [`replace`] fails.
pub async fn get(store: &dyn Store, receiver: &str) -> Result<Waiting> {
    let (mut waiting, own) = (Waiting::default(), key(receiver, MAILBAG.to_owned()));
    for item in store
        .list_items(&own.partition, None, Order::Ascending, PAGE + 1)
        .await?
    {
        if item.key == own {
            (waiting.bag, waiting.version) = (item.json(store)?, Some(item.version));
        } else if waiting.notices.len() < PAGE {
            waiting.notices.push(item.json(store)?);
        }
    }
    Ok(waiting)
}

/// Stores `bag`, into which the notices that were `read` have been gathered, and removes those.
pub async fn replace(
    store: &dyn Store,
    receiver: &str,
    read: &Waiting,
    bag: &Mailbag,
    version: Id,
) -> Result<WriteOutcome> {
    let mut writes = vec![Item::replacing(
        key(receiver, MAILBAG.to_owned()),
        bag,
        read.version,
        version,
    )];
    writes.extend(
        read.notices
            .iter()
            .map(|notice| Write::DeleteItem(key_of(receiver, notice))),
    );
    store.commit(writes).await
}
