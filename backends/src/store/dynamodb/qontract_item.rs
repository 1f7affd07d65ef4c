//! The attributes that qontract-reconcile reads and writes.
//!
//! qontract-reconcile's loader fails on a single malformed row, so every row carries all these
//! attributes. For a row that has a record, they are derived at each write and never read back.

use std::collections::BTreeMap;

use aws_sdk_dynamodb::types::AttributeValue;
use serde::de::{DeserializeOwned, IntoDeserializer, value};
use trimtab_schemas::{
    Action, Interval, Invalid, Program, QontractRow, QontractStatus, Quantity, Record, Resources,
    StatePath, input_document, limits,
};

use super::values::{Attributes, KEY, attributes, number, text};
use crate::store::Handback;

pub(super) const TIME_STAMP: &str = "time_stamp";
pub(super) const STATUS: &str = "resource_status";
const NAMES: [&str; 4] = [
    "provision_provider",
    "provisioner_name",
    "provider",
    "identifier",
];
const UNSET: &str = "None";
/// The drift interval that stands for `never`, which qontract-reconcile's format cannot express: a
/// hundred years.
const NEVER_MINUTES: u64 = 100 * 365 * 24 * 60;

fn map<const N: usize>(entries: [(&str, AttributeValue); N]) -> AttributeValue {
    AttributeValue::M(attributes(entries))
}

pub(super) fn encode(
    Handback {
        record,
        data,
        is_behind,
    }: Handback<'_>,
) -> Attributes {
    let started_at = record.run.as_ref().map(|run| run.started_at);
    let stamp = started_at
        .or(record.observed.ended_at)
        .unwrap_or(record.desired.changed_at);
    let stamp = match &record.observed.adopted {
        Some(adopted) => adopted.time_stamp.clone(),
        None => format!("{stamp:.6}"),
    };
    let segments = record.path.segments();
    attributes([
        (KEY, text(&record.path)),
        (TIME_STAMP, text(stamp)),
        (STATUS, text(QontractStatus::of(record, is_behind))),
        (
            "external_resource_key",
            map::<4>(std::array::from_fn(|index| {
                (NAMES[index], text(segments[index]))
            })),
        ),
        ("reconciliation", reconciliation(record, data)),
    ])
}

/// Builds the `reconciliation` attribute, which describes the last run that started. Before the
/// first run its fields are empty, as in qontract-reconcile's own placeholder.
fn reconciliation(record: &Record, data: Option<(String, String)>) -> AttributeValue {
    let snapshot = record.snapshot.as_ref();
    let (input, hash) = snapshot.map_or_else(Default::default, |snapshot| {
        let (data, hash) = data.unwrap_or_else(|| {
            let (inline, digest) = (snapshot.input.inline(), snapshot.input.digest());
            let data =
                inline.map_or_else(|| format!(r#"{{"$content": "{digest}"}}"#), str::to_owned);
            (
                data,
                snapshot
                    .adopted_hash
                    .as_deref()
                    .unwrap_or(digest)
                    .to_owned(),
            )
        });
        (
            input_document(&record.path, &data, &snapshot.provision),
            hash,
        )
    });
    let (image, version) = match snapshot.map(|snapshot| &snapshot.module.program) {
        Some(Program::Image { image, version }) => (image.as_str(), version.as_str()),
        _ => ("", ""),
    };
    let last_run = record.run.as_ref().or(record.observed.last_run.as_ref());
    let adopted = record
        .observed
        .adopted
        .as_ref()
        .map(|adopted| adopted.action);
    let action = adopted
        .or(last_run.map(|run| run.action))
        .unwrap_or(Action::Apply);
    let policy = &record.desired.declared.policy;
    let minutes = |interval: Interval| interval.duration().as_secs().div_ceil(60).max(1);
    let resources = snapshot
        .map(|snapshot| snapshot.module.job.resources.clone())
        .unwrap_or_default();
    let amounts = |of: &BTreeMap<String, Quantity>| {
        map(["cpu", "memory"]
            .map(|name| (name, text(of.get(name).map_or(UNSET, |amount| &amount.0)))))
    };
    map([
        ("resource_hash", text(hash)),
        ("action", text(action)),
        ("input", text(input)),
        (
            "module_configuration",
            map([
                ("image", text(image)),
                ("version", text(version)),
                (
                    "drift_detection_minutes",
                    number(policy.drift_interval.map_or(NEVER_MINUTES, minutes)),
                ),
                ("timeout_minutes", number(minutes(policy.timeout))),
                (
                    "resources",
                    map([
                        ("requests", amounts(&resources.requests)),
                        ("limits", amounts(&resources.limits)),
                    ]),
                ),
            ]),
        ),
    ])
}

/// Returns the nested attribute at `place`, a list of names joined by dots.
fn find<'a>(item: &'a Attributes, place: &str) -> Option<&'a AttributeValue> {
    match place.split_once('.') {
        Some((name, below)) => find(item.get(name)?.as_m().ok()?, below),
        None => item.get(place),
    }
}

fn text_of<'a>(item: &'a Attributes, place: &str) -> Result<&'a String, Invalid> {
    find(item, place)
        .and_then(|value| value.as_s().ok())
        .ok_or_else(|| format!("it has no text at {place}").into())
}

fn word_of<T: DeserializeOwned>(item: &Attributes, place: &str) -> Result<T, Invalid> {
    let word = text_of(item, place)?;
    T::deserialize(word.as_str().into_deserializer()).map_err(|_: value::Error| {
        format!("its {place} `{}` is unknown", limits::clip(word, 60)).into()
    })
}

/// Returns the state path that a row is for. A legacy row's key is an MD5 hash, and not the path.
pub(super) fn path_of(item: &Attributes) -> Result<StatePath, Invalid> {
    let segment = |name| text_of(item, &format!("external_resource_key.{name}")).cloned();
    let segments: Vec<String> = NAMES.into_iter().map(segment).collect::<Result<_, _>>()?;
    segments
        .join("/")
        .parse()
        .map_err(|error| format!("{error}").into())
}

pub(super) fn decode(item: &Attributes) -> Result<QontractRow, Invalid> {
    let (key, path, stamp) = (
        text_of(item, KEY)?,
        path_of(item)?,
        text_of(item, TIME_STAMP)?,
    );
    if key.contains('/') && key != path.as_str() {
        return Err(format!("its external_resource_key names {path}").into());
    }
    let at = stamp.parse().or_else(|_| format!("{stamp}Z").parse());
    let module = |name: &str| format!("reconciliation.module_configuration.{name}");
    let amounts = |kind: &str| {
        let amount = |name: &str| {
            let amount = text_of(item, &module(&format!("resources.{kind}.{name}"))).ok()?;
            (amount != UNSET).then(|| (name.to_owned(), Quantity(amount.clone())))
        };
        ["cpu", "memory"].into_iter().filter_map(amount).collect()
    };
    let timeout =
        find(item, &module("timeout_minutes")).and_then(|value| value.as_n().ok()?.parse().ok());
    Ok(QontractRow {
        key: key.clone(),
        path,
        status: word_of(item, STATUS)?,
        time_stamp: (
            stamp.clone(),
            at.map_err(|_| "its time_stamp is not a time")?,
        ),
        action: word_of(item, "reconciliation.action")?,
        resource_hash: text_of(item, "reconciliation.resource_hash")?.clone(),
        input: text_of(item, "reconciliation.input")?.clone(),
        image: text_of(item, &module("image"))?.clone(),
        version: text_of(item, &module("version"))?.clone(),
        timeout_minutes: timeout.ok_or("its timeout_minutes is missing or not a whole number")?,
        resources: Resources {
            requests: amounts("requests"),
            limits: amounts("limits"),
        },
    })
}
