//! A record's outbox, which lists the work that must follow a commit, and its backlog, which keeps
//! the parts of that work that failed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::compact::is_default;
use crate::{Id, Lane, StatePath, Timestamp, WakeWave};

/// The work that must follow a commit. It is written in that commit, so a crash cannot lose it, and
/// each part is safe to repeat.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outbox {
    /// Wake the resource's dependants.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dependants: Option<Fanout>,
    /// Wake these former parents, whose Destroy may be waiting for this resource's edge to go.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parents: BTreeSet<StatePath>,
    /// Tell the parents that a change waits for them, which moves their runs to the foreground
    /// lane.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hurry: bool,
    /// Wake the first waiters of these pools, where a slot may have become free.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pools: BTreeSet<String>,
    /// Wake the members of the rollout's earliest wave.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wave: Option<WakeWave>,
    /// Send a dead letter that reports the resource as parked.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dead_letter: Option<ParkedNotice>,
    /// Remove this secret store entry, whose sensitive outputs a later run has replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stale_secret: Option<String>,
    /// Remove these earlier values of `stale_secret`, which could not be removed so far. Oldest
    /// first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub older_secrets: Vec<String>,
    /// Remove these secret store entries if they exist. A worker may have written them for runs
    /// that were then not recorded as successes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub abandoned_secrets: Vec<String>,
    /// Move the resource's copy of its parents' sensitive outputs from this former path.
    #[serde(default, skip_serializing_if = "is_default")]
    pub input_copy_from: Option<StatePath>,
    /// Remove the resource's copy of its parents' sensitive outputs, unless a snapshot still reads
    /// some.
    #[serde(default, skip_serializing_if = "is_default")]
    pub input_copy: bool,
    /// Remove what the latest run left behind: its files, or its Job.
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

    /// Returns only the parts that wake other resources, without the housekeeping.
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

/// An order to wake a resource's dependants, a page at a time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fanout {
    pub lane: Lane,
    /// The last dependant woken so far.
    pub after: Option<StatePath>,
    /// Set when the resource became ready without a run. The dependants then start no runs that
    /// would wake their own dependants, so each passes the wake-up on instead, once for each id.
    pub relay: Option<Id>,
}

/// The id and cause of the dead letter that reports a parked resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ParkedNotice {
    pub id: Id,
    pub cause: String,
}

/// The parts of earlier outboxes that failed. They are retried at `trouble.retry_at`, and hold
/// nothing else up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backlog {
    pub outbox: Outbox,
    pub trouble: Trouble,
}

/// A failure outside the module, which workers keep retrying without using the resource's attempts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    /// The cause of the latest failure.
    pub cause: String,
    /// See [`RunError::root_cause`](crate::RunError::root_cause).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_cause: Option<String>,
    #[serde(default, skip_serializing_if = "crate::compact::is_default")]
    pub class: crate::ErrorClass,
    pub since: Timestamp,
    pub failures: u32,
    pub retry_at: Timestamp,
    /// The worker that tried last cannot see the record's run, so the run's host may be lost.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_out_of_sight: bool,
}
