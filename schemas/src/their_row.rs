//! A row of qontract-reconcile's table, as `adopt` finds it and `release` leaves it.

use serde::{Deserialize, Serialize};

use crate::{Action, Resources, StatePath, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum TheirStatus {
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

impl std::fmt::Display for TheirStatus {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// It has no `Debug`, since `input` may hold passwords.
#[derive(Clone)]
pub struct TheirRow {
    /// The state path or, in a legacy row, an MD5.
    pub key: String,
    pub path: StatePath,
    pub status: TheirStatus,
    /// As written, and as read.
    pub time_stamp: (String, Timestamp),
    pub action: Action,
    pub resource_hash: String,
    /// Empty in a placeholder for a resource that has never run.
    pub input: String,
    pub image: String,
    pub version: String,
    pub timeout_minutes: u64,
    pub resources: Resources,
}

/// What an adopted row said, kept until its first attempt under trimtab.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Adopted {
    pub at: Timestamp,
    pub status: TheirStatus,
    pub action: Action,
    pub time_stamp: String,
}
