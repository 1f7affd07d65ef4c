//! Whose turn it is at a step that runs inside a worker.

use std::time::Duration;

use trimtab_schemas::{Id, Lease, Timestamp};

/// The worker must end each step within this.
pub const STEP: Duration = Duration::from_secs(30);
/// Allows for clocks that differ.
const MARGIN: Duration = Duration::from_secs(5);
pub(crate) const LENGTH: Duration = Duration::from_secs(45);

pub(crate) enum Claim {
    Mine,
    /// Commit this first.
    Take(Lease),
    Theirs(Timestamp),
}

pub fn fresh(holder: Id, now: Timestamp) -> Lease {
    Lease {
        holder,
        until: now + LENGTH,
    }
}

pub(crate) fn claim(current: Option<&Lease>, holder: Id, now: Timestamp) -> Claim {
    match current {
        Some(lease) if lease.holder != holder && lease.until > now => Claim::Theirs(lease.until),
        Some(lease) if lease.holder == holder && lease.until >= now + STEP + MARGIN => Claim::Mine,
        _ => Claim::Take(fresh(holder, now)),
    }
}
