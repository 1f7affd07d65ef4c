//! The work that follows a commit, and what is left of it while it keeps failing.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::record::is_default;
use crate::{Id, Lane, StatePath, Timestamp, WaveCall};

/// What must still follow a commit. Each part is safe to repeat.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outbox {
    #[serde(default, skip_serializing_if = "is_default")]
    pub dependants: Option<Fanout>,
    /// Former parents, whose Destroy may be waiting for this edge to go.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parents: BTreeSet<StatePath>,
    /// The parents are to be told that a change waits for them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hurry: bool,
    /// Pools in which a waiter's turn may have come.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pools: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub wave: Option<WaveCall>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dead_letter: Option<ParkedNotice>,
    /// An entry of sensitive outputs that a later run has replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stale_secret: Option<String>,
    /// Earlier such entries that could not be removed, oldest first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub older_secrets: Vec<String>,
    /// Entries that a worker may have written for runs that were then not recorded as successes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub abandoned_secrets: Vec<String>,
    /// The former path under which its copy of its parents' sensitive outputs still lies.
    #[serde(default, skip_serializing_if = "is_default")]
    pub input_copy_from: Option<StatePath>,
    /// The copy of its parents' sensitive outputs is to be removed, unless the snapshot still reads some.
    #[serde(default, skip_serializing_if = "is_default")]
    pub input_copy: bool,
    /// The latest run's files are still to be removed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub clean_up: bool,
}

/// The entry of the secret store that holds a run's sensitive outputs.
pub fn outputs_entry(path: &StatePath, run: Id) -> String {
    format!("trimtab/outputs/{path}/{run}")
}

impl Outbox {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn stale_secrets(&self) -> impl Iterator<Item = &String> {
        self.older_secrets.iter().chain(&self.stale_secret)
    }

    /// Only the parts that wake other resources. The rest is housekeeping.
    pub fn signals(&self) -> Self {
        let Self {
            dependants,
            parents,
            hurry,
            pools,
            wave,
            ..
        } = self.clone();
        Self {
            dependants,
            parents,
            hurry,
            pools,
            wave,
            ..Self::default()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fanout {
    pub lane: Lane,
    /// The last dependant woken so far.
    pub after: Option<StatePath>,
    /// Set when the resource became ready without a run. No runs will carry the news down the graph,
    /// so each dependant passes it on, once per id.
    pub relay: Option<Id>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ParkedNotice {
    pub id: Id,
    pub cause: String,
}

/// The parts of earlier outboxes that failed. They are retried on a timer of their own, and hold nothing else up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    pub outbox: Outbox,
    pub trouble: Trouble,
}

/// Something that a worker keeps trying, and that uses none of the resource's attempts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    /// That of the latest failure.
    pub cause: String,
    /// See [`RunError::root_cause`](crate::RunError::root_cause).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_cause: Option<String>,
    #[serde(default, skip_serializing_if = "crate::record::is_default")]
    pub class: crate::ErrorClass,
    pub since: Timestamp,
    pub failures: u32,
    pub retry_at: Timestamp,
    /// The worker that tried last cannot see the record's run, so the run's host may be lost.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_out_of_sight: bool,
}
