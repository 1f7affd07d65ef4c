//! Leases, which let one worker at a time run a built-in type's step or a delivery.

use std::time::Duration;

use trimtab_schemas::{Id, Lease, Timestamp};

/// The longest that a worker may spend on one step.
pub const STEP: Duration = Duration::from_secs(30);
/// Spare time on a lease, in case workers' clocks differ.
const MARGIN: Duration = Duration::from_secs(5);
/// How long a new lease lasts.
pub(crate) const LENGTH: Duration = Duration::from_secs(45);

/// What a worker that wants to run a step must do about the lease.
pub(crate) enum Claim {
    /// This worker holds the lease, with enough time left for a whole step.
    Mine,
    /// This worker may take or renew the lease, and must commit this value before the step.
    Take(Lease),
    /// Another worker holds the lease until this time.
    HeldByOther(Timestamp),
}

/// Returns a new lease for the worker `holder`.
pub fn fresh(holder: Id, now: Timestamp) -> Lease {
    Lease {
        holder,
        until: now + LENGTH,
    }
}

pub(crate) fn claim(current: Option<&Lease>, holder: Id, now: Timestamp) -> Claim {
    match current {
        Some(lease) if lease.holder != holder && lease.until > now => {
            Claim::HeldByOther(lease.until)
        }
        Some(lease) if lease.holder == holder && lease.until >= now + STEP + MARGIN => Claim::Mine,
        _ => Claim::Take(fresh(holder, now)),
    }
}
