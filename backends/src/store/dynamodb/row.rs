//! Records and items as DynamoDB attributes.
//!
//! qontract-reconcile's loader fails on one malformed row, so every row carries all of its attributes.
//! They are derived from the record at each write and never read back; ours start with `trimtab_`.

use std::collections::HashMap;

use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::AttributeValue;
use trimtab_schemas::{Action, Interval, Lane, Program, Record, RecordError, Timestamp, input_document};

use crate::store::{Item, ItemKey, Row, UnreadableRow, decode_row};

pub(super) type Attributes = HashMap<String, AttributeValue>;

pub(super) const KEY: &str = "external_resource_key_hash";
pub(super) const WRITE_ID: &str = "trimtab_write_id";
pub(super) const DUE_SHARD: &str = "trimtab_due_shard";
pub(super) const DUE_AT: &str = "trimtab_due_at";
const RECORD: &str = "trimtab_record";
/// Per lane. Stored rows name their shard, so this may rise but never fall.
pub(super) const DUE_SHARDS: u64 = 8;

pub(super) const PARTITION: &str = "pk";
pub(super) const SORT: &str = "sk";
pub(super) const VERSION: &str = "item_version";
pub(super) const EXPIRES_AT: &str = "expires_at";
const BODY: &str = "body";

/// The shared shape has no way to say `never`, so it says a hundred years.
const NEVER_MINUTES: u64 = 100 * 365 * 24 * 60;

pub(super) fn text(value: impl ToString) -> AttributeValue {
    AttributeValue::S(value.to_string())
}

pub(super) fn number(value: impl ToString) -> AttributeValue {
    AttributeValue::N(value.to_string())
}

fn attributes<const N: usize>(entries: [(&str, AttributeValue); N]) -> Attributes {
    entries.into_iter().map(|(name, value)| (name.to_owned(), value)).collect()
}

fn map<const N: usize>(entries: [(&str, AttributeValue); N]) -> AttributeValue {
    AttributeValue::M(attributes(entries))
}

pub(super) fn text_at<'a>(item: &'a Attributes, name: &str) -> Option<&'a str> {
    item.get(name)?.as_s().ok().map(String::as_str)
}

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
        None => Err(UnreadableRow { key: key.to_owned(), cause: RecordError::Foreign }),
    }
}

pub(super) fn encode(record: &Record) -> Attributes {
    let [provision_provider, provisioner_name, provider, identifier] = record.path.segments();
    let started_at = record.run.as_ref().map(|run| run.started_at);
    let stamp = started_at.or(record.observed.ended_at).unwrap_or(record.desired.changed_at);
    let mut item = attributes([
        (KEY, text(&record.path)),
        ("time_stamp", text(format!("{stamp:.6}"))),
        ("resource_status", text(shared_status(record))),
        (
            "external_resource_key",
            map([
                ("provision_provider", text(provision_provider)),
                ("provisioner_name", text(provisioner_name)),
                ("provider", text(provider)),
                ("identifier", text(identifier)),
            ]),
        ),
        ("reconciliation", reconciliation(record)),
        (WRITE_ID, text(record.write_id)),
        (RECORD, AttributeValue::S(record.encode())),
    ]);
    if let Some(due) = record.due {
        let shard = due_shard(due.lane, record.path.spread() % DUE_SHARDS);
        item.extend(attributes([(DUE_SHARD, text(shard)), (DUE_AT, number(due.at.millis()))]));
    }
    item
}

fn shared_status(record: &Record) -> &'static str {
    let pending = record.covered.generation != record.desired.generation
        || record.covered.requests != record.requests.count;
    match record.run.as_ref().map(|run| run.action) {
        Some(Action::Apply) => "IN_PROGRESS",
        Some(Action::Destroy) => "DELETE_IN_PROGRESS",
        None if pending && !record.desired.declared.delete => "RECONCILIATION_REQUESTED",
        None if record.observed.failure.is_some() => "ERROR",
        None if record.snapshot.is_some() => "CREATED",
        None => "NOT_EXISTS",
    }
}

/// The last started run. Before the first, the fields are empty, as in qontract-reconcile's placeholder.
fn reconciliation(record: &Record) -> AttributeValue {
    let snapshot = record.snapshot.as_ref();
    let input = snapshot.map(|snapshot| match snapshot.input.inline() {
        Some(data) => input_document(&record.path, data),
        None => input_document(&record.path, &format!(r#"{{"$content": "{}"}}"#, snapshot.input.digest())),
    });
    let (image, version) = match snapshot.map(|snapshot| &snapshot.module.program) {
        Some(Program::Image { image, version }) => (image.as_str(), version.as_str()),
        _ => ("", ""),
    };
    let action =
        record.run.as_ref().or(record.observed.last_run.as_ref()).map_or(Action::Apply, |run| run.action);
    let policy = &record.desired.declared.policy;
    let minutes = |interval: Interval| interval.duration().as_secs().div_ceil(60).max(1);
    let unset = || map([("cpu", text("None")), ("memory", text("None"))]);
    map([
        ("resource_hash", text(snapshot.map_or("", |snapshot| snapshot.input.digest()))),
        ("action", text(action)),
        ("input", text(input.unwrap_or_default())),
        (
            "module_configuration",
            map([
                ("image", text(image)),
                ("version", text(version)),
                ("drift_detection_minutes", number(policy.drift_interval.map_or(NEVER_MINUTES, minutes))),
                ("timeout_minutes", number(minutes(policy.timeout))),
                ("resources", map([("requests", unset()), ("limits", unset())])),
            ]),
        ),
    ])
}

pub(super) fn item_key(key: &ItemKey) -> Attributes {
    attributes([(PARTITION, text(&key.partition)), (SORT, text(&key.sort))])
}

pub(super) fn encode_item(item: Item) -> Attributes {
    let mut encoded = item_key(&item.key);
    encoded
        .extend(attributes([(VERSION, text(item.version)), (BODY, AttributeValue::B(Blob::new(item.body)))]));
    // DynamoDB's time to live counts in seconds.
    encoded.extend(item.expires_at.map(|at| (EXPIRES_AT.to_owned(), number(at.millis() / 1000))));
    encoded
}

pub(super) fn decode_item(item: &Attributes) -> Item {
    let owned = |name| text_at(item, name).unwrap_or_default().to_owned();
    let seconds = item.get(EXPIRES_AT).and_then(|value| value.as_n().ok()?.parse::<i64>().ok());
    Item {
        key: ItemKey { partition: owned(PARTITION), sort: owned(SORT) },
        version: owned(VERSION).parse().unwrap_or_default(),
        body: item
            .get(BODY)
            .and_then(|value| value.as_b().ok())
            .map(|blob| blob.as_ref().to_vec())
            .unwrap_or_default(),
        expires_at: seconds.map(|seconds| Timestamp::from_millis(seconds.saturating_mul(1000))),
    }
}
