//! A row of qontract-reconcile's table, as `adopt` finds it and `release` leaves it.

use serde::{Deserialize, Serialize};

use crate::{Action, Record, Resources, StatePath, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum QontractStatus {
    Created,
    Deleted,
    Abandoned,
    NotExists,
    InProgress,
    DeleteInProgress,
    Error,
    PendingSecretSync,
    ReconciliationRequested,
}

impl QontractStatus {
    /// Returns the status to write in the record's row. `is_behind` says that a run is due for a
    /// reason that the record does not show.
    pub fn of(record: &Record, is_behind: bool) -> Self {
        use QontractStatus::*;
        let observed = &record.observed;
        let pending = is_behind
            || record.covered.generation != record.desired.generation
            || record.covered.requests != record.requests.count;
        let adopted = observed.adopted.as_ref().map(|adopted| adopted.status);
        match (record.run.as_ref().map(|run| run.action), adopted) {
            (Some(Action::Apply), _) => InProgress,
            (Some(Action::Destroy), _) => DeleteInProgress,
            (None, Some(NotExists)) => NotExists,
            _ if pending && !record.desired.declared.delete => ReconciliationRequested,
            (None, Some(status)) => status,
            _ if observed.failure.is_some() || observed.held.is_some() => Error,
            _ if observed
                .delivery
                .as_ref()
                .is_some_and(|delivery| delivery.pending) =>
            {
                PendingSecretSync
            }
            _ if record.snapshot.is_some() => Created,
            _ => NotExists,
        }
    }
}

impl std::fmt::Display for QontractStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The fields that trimtab reads from a row. There is no `Debug`, since `input` may hold passwords.
#[derive(Clone)]
pub struct QontractRow {
    /// The state path or, in a legacy row, an MD5.
    pub key: String,
    pub path: StatePath,
    pub status: QontractStatus,
    /// The row's time stamp, as the original text and as a parsed time.
    pub time_stamp: (String, Timestamp),
    pub action: Action,
    pub resource_hash: String,
    /// The input of the last run. Empty in a placeholder row, for a resource that has never run.
    pub input: String,
    pub image: String,
    pub version: String,
    pub timeout_minutes: u64,
    pub resources: Resources,
}

static_assertions::assert_not_impl_any!(QontractRow: std::fmt::Debug);

/// What an adopted row said. The record keeps this until the resource's first attempt under
/// trimtab.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adopted {
    pub at: Timestamp,
    pub status: QontractStatus,
    pub action: Action,
    pub time_stamp: String,
}
