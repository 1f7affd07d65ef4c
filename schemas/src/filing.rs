//! What the store's index says of one record. The record holds it too, so that each write can
//! change the index in the same transaction without reading it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::compact::is_default;
use crate::terraform::{Memory, StateLocation};
use crate::{Declared, Record, StatePath};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filing {
    pub source: String,
    /// The [`Declared::digest`], or `None` for a record that is *retired*: an orphan, or one that is
    /// being deleted.
    pub digest: Option<u64>,
    /// Whether the record's phase must be worked out from the record and its neighbours. If not, the
    /// resource is ready or queued, unless a pause holds it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_active: bool,
    /// Whether the record counts as queued, and not as ready. This stays as it is while the record
    /// is active, so that a drift check changes no count.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_queued: bool,
    /// Whether the resource or its Terraform state has ever moved.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_moved: bool,
    /// The digests of where its Terraform state is, and of where that is declared to be.
    #[serde(default, skip_serializing_if = "is_default")]
    pub places: BTreeSet<String>,
}

impl Filing {
    /// Returns how `record` is to be filed as it is now.
    pub fn of(record: &Record) -> Self {
        let (desired, declared) = (&record.desired, &record.desired.declared);
        let is_retired = desired.orphaned || declared.delete;
        let is_wanted = record.covered.generation != desired.generation
            || record.covered.requests != record.requests.count;
        let is_active = is_retired || is_eventful(record, is_wanted);
        let terraform = declared.module.program.terraform();
        let memory = terraform
            .and_then(|_| Memory::of(record))
            .unwrap_or_default();
        let last_seen = memory
            .location
            .as_ref()
            .filter(|_| memory.lineage.is_some());
        let places = terraform
            .map(|terraform| &terraform.state)
            .into_iter()
            .chain(last_seen);
        Self {
            source: declared.source.clone(),
            digest: (!is_retired).then(|| declared.digest(&record.path)),
            is_active,
            is_queued: if is_active {
                record.filing.as_ref().is_some_and(|old| old.is_queued)
            } else {
                is_wanted
            },
            has_moved: !record.former_paths.is_empty()
                || declared.moved_from.is_some()
                || !memory.left_behind.is_empty(),
            places: places.map(StateLocation::digest).collect(),
        }
    }
}

/// Whether a record that is not retired has more to tell than that it is ready or queued.
fn is_eventful(record: &Record, is_wanted: bool) -> bool {
    let observed = &record.observed;
    let may_wait = observed.is_behind
        || (is_wanted && !record.desired.declared.parents.is_empty())
        || record.member.is_some()
        || !record.slots.is_empty()
        || observed.exec.is_some();
    let has_work = record.run.is_some()
        || !record.outbox.is_empty()
        || observed
            .delivery
            .as_ref()
            .is_some_and(|delivery| delivery.pending)
        || (!is_wanted && record.due.is_some_and(|due| due.swept_since.is_some()));
    let has_trouble = record.stall.is_some()
        || record.backlog.is_some()
        || observed.held.is_some()
        || observed.parked
        || observed.retry_at.is_some()
        || observed
            .findings
            .as_ref()
            .is_some_and(|findings| findings.drift.is_some());
    let has_gauges = observed
        .success
        .as_ref()
        .is_some_and(|success| !success.gauges.is_empty());
    may_wait || has_work || has_trouble || has_gauges
}

impl Declared {
    /// Returns a number that changes with anything in the declaration of the resource at `path`.
    pub fn digest(&self, path: &StatePath) -> u64 {
        let text = serde_json::to_vec(&(path, self))
            .expect("a declaration has only string keys and UTF-8 paths");
        let hash = Sha256::digest(text);
        u64::from_be_bytes(std::array::from_fn(|place| hash[place]))
    }
}
