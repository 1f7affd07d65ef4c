//! Converts records and items to and from DynamoDB attributes. In the state table, trimtab's own
//! attributes start with `trimtab_`.

use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::AttributeValue;
use trimtab_schemas::{Lane, Record, RecordError, Timestamp};

use super::qontract_item;
pub(super) use super::values::{Attributes, KEY, attributes, number, text, text_at};
use crate::store::{Handback, Item, ItemKey, Row, UnreadableRow, decode_row, is_active};

pub(super) const WRITE_ID: &str = "trimtab_write_id";
pub(super) const DUE_SHARD: &str = "trimtab_due_shard";
pub(super) const DUE_AT: &str = "trimtab_due_at";
pub(super) const RECORD: &str = "trimtab_record";
/// How many shards the index of timers has for each lane. Stored rows name their shard, so this
/// number may rise but never fall.
pub(in crate::store) const DUE_SHARDS: u64 = 12;
/// Active records are in the shards from this one on, and only they are. So the index of timers
/// also lists what is active, and the table needs no second index.
pub(super) const FIRST_ACTIVE_SHARD: u64 = 8;
/// The time under which an active record with no timer is listed: the start of the year 9000.
const NEVER: i64 = 221_845_392_000_000;

pub(super) const PARTITION: &str = "pk";
pub(super) const SORT: &str = "sk";
pub(super) const VERSION: &str = "item_version";
pub(super) const EXPIRES_AT: &str = "expires_at";
const BODY: &str = "body";
/// What has been added to a counter since its body was written.
pub(super) const ADDED: &str = "added";

pub(super) fn key(path: &str) -> Attributes {
    attributes([(KEY, text(path))])
}

pub(super) fn due_shard(lane: Lane, shard: u64) -> String {
    format!("{}#{shard}", lane.as_str())
}

pub(super) fn decode(item: &Attributes) -> Row {
    let key = text_at(item, KEY).unwrap_or_default();
    match text_at(item, RECORD) {
        Some(body) => decode_row(key, body),
        None => {
            // Report a legacy row under its path and not its MD5 key, or `apply` would create that
            // resource a second time.
            let path = qontract_item::path_of(item)
                .ok()
                .filter(|_| !key.contains('/'));
            let key = path.map_or_else(|| key.to_owned(), |path| path.to_string());
            Err(UnreadableRow {
                key,
                cause: RecordError::Foreign,
            })
        }
    }
}

pub(super) fn encode(record: &Record) -> Attributes {
    let mut item = qontract_item::encode(Handback {
        record,
        data: None,
        is_behind: false,
    });
    item.extend(attributes([
        (WRITE_ID, text(record.write_id)),
        (RECORD, AttributeValue::S(record.encode())),
    ]));
    let timer = record.due.map(|due| (due.lane, due.at.millis()));
    let (timer, shards) = match is_active(record) {
        true => (
            timer.or(Some((Lane::Foreground, NEVER))),
            FIRST_ACTIVE_SHARD..DUE_SHARDS,
        ),
        false => (timer, 0..FIRST_ACTIVE_SHARD),
    };
    if let Some((lane, at)) = timer {
        let shard = due_shard(
            lane,
            shards.start + record.path.spread() % (shards.end - shards.start),
        );
        item.extend(attributes([(DUE_SHARD, text(shard)), (DUE_AT, number(at))]));
    }
    item
}

pub(super) fn item_key(key: &ItemKey) -> Attributes {
    attributes([(PARTITION, text(&key.partition)), (SORT, text(&key.sort))])
}

pub(super) fn encode_item(item: Item) -> Attributes {
    let mut encoded = item_key(&item.key);
    encoded.extend(attributes([
        (VERSION, text(item.version)),
        (BODY, AttributeValue::B(Blob::new(item.body))),
    ]));
    // DynamoDB's time to live counts in seconds.
    encoded.extend(
        item.expires_at
            .map(|at| (EXPIRES_AT.to_owned(), number(at.millis() / 1000))),
    );
    encoded
}

pub(super) fn decode_item(item: &Attributes) -> Item {
    let owned = |name| text_at(item, name).unwrap_or_default().to_owned();
    let seconds = item
        .get(EXPIRES_AT)
        .and_then(|value| value.as_n().ok()?.parse::<i64>().ok());
    let mut decoded = Item {
        key: ItemKey {
            partition: owned(PARTITION),
            sort: owned(SORT),
        },
        version: owned(VERSION).parse().unwrap_or_default(),
        body: item
            .get(BODY)
            .and_then(|value| value.as_b().ok())
            .map(|blob| blob.as_ref().to_vec())
            .unwrap_or_default(),
        expires_at: seconds.map(|seconds| Timestamp::from_millis(seconds.saturating_mul(1000))),
    };
    if let Some(added) = item
        .get(ADDED)
        .and_then(|value| value.as_n().ok()?.parse::<i128>().ok())
    {
        decoded.body = (decoded.number() + added).to_string().into_bytes();
    }
    decoded
}
