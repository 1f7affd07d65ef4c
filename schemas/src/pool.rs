//! Slots that resources share, across all workers.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::{Id, Lane, StatePath, Timestamp};

/// Every change to a pool or its line is conditional on its version, and shares a transaction with the
/// record that it is for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pool {
    pub size: usize,
    pub holders: BTreeSet<StatePath>,
    /// `None` if it has never been written.
    #[serde(skip)]
    pub version: Option<Id>,
    /// The keys of its first waiters, in order.
    #[serde(skip)]
    pub line: Vec<String>,
}

impl Pool {
    /// Changes sort before drift checks, and then the earlier first.
    pub fn key(lane: Lane, now: Timestamp, path: &StatePath) -> String {
        format!("{}#{:013}#{path}", lane as u8, now.millis())
    }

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolChange {
    pub name: String,
    /// As it is to be, with the version that was read.
    pub pool: Pool,
    pub joins: Option<String>,
    pub leaves: Option<String>,
}
