//! Pools of slots, which limit how many resources run at once across all workers.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Id, Lane, StatePath, Timestamp};

/// The slots of one cap, lock or rollout, and the line of resources that wait for one.
///
/// Every change to a pool or its line is conditional on the pool's version, and is in one
/// transaction with the record that takes, awaits or gives back the slot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub size: usize,
    pub holders: BTreeSet<StatePath>,
    /// Whether the line is known to be empty, so that it need not be read.
    #[serde(default)]
    pub has_no_line: bool,
    /// The version that was read. `None` if the pool has never been written.
    #[serde(skip)]
    pub version: Option<Id>,
    /// The keys of the first waiters, in order. The store reads only as many as there are free
    /// slots.
    #[serde(skip)]
    pub line: Vec<String>,
}

impl Pool {
    /// Returns a waiter's key in the line. Keys sort the foreground lane first, and then by time of
    /// joining.
    pub fn key(lane: Lane, now: Timestamp, path: &StatePath) -> String {
        format!("{}#{:013}#{path}", lane as u8, now.millis())
    }

    /// Returns the lane and path in a waiter's [`key`](Self::key).
    pub fn waiter(key: &str) -> Option<(Lane, StatePath)> {
        Some((
            if key.starts_with('0') {
                Lane::Foreground
            } else {
                Lane::Background
            },
            key.rsplit('#').next()?.parse().ok()?,
        ))
    }

    pub fn free(&self) -> usize {
        self.size.saturating_sub(self.holders.len())
    }
}

/// What one commit changes in a pool and its line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolChange {
    pub name: String,
    /// The pool's new state, with the `version` that was read.
    pub pool: Pool,
    /// The key to add to the line.
    pub joins: Option<String>,
    /// The key to remove from the line.
    pub leaves: Option<String>,
}
