//! Pools of slots, which limit how many resources run at once across all workers.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Id, Lane, StatePath, Timestamp};

/// The slots of one cap, lock or rollout, and the line of resources that wait for one.
///
/// Every change is conditional on the version of each item that it rests on, and is in one
/// transaction with the record that takes, awaits or gives back the slot.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub size: usize,
    pub holders: BTreeSet<StatePath>,
    /// Whether the line is known to be empty, so that it need not be read.
    #[serde(default)]
    pub has_no_line: bool,
    /// Whether the slots and their holders are in [shares](Share) for now, and not in `holders`.
    #[serde(default, skip_serializing_if = "crate::compact::is_default")]
    pub is_split: bool,
    /// Which stored items this value was read from.
    #[serde(skip)]
    pub extent: Extent,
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

/// Some of the slots of a large pool that has no line. Runs in different shares do not contend.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    /// The pool's size when it was split. `None` once the share is closed.
    pub pool_size: Option<usize>,
    pub size: usize,
    pub holders: BTreeSet<StatePath>,
    #[serde(skip)]
    pub version: Option<Id>,
}

impl Share {
    pub fn free(&self) -> usize {
        self.size.saturating_sub(self.holders.len())
    }
}

/// What a [`Pool`] was read from, and so what a change to it must write.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Extent {
    /// The pool's own item.
    #[default]
    Whole,
    /// The pool's own item and all its shares, which had these versions.
    Gathered(Vec<Option<Id>>),
    /// One share, which stands in for the pool.
    Share {
        number: usize,
        pool_size: usize,
        /// The share that lends this one some slots, with its number, as it is after the loan.
        lender: Option<(usize, Share)>,
    },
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
