//! Corrects the times that a writer whose clock ran fast has left in a record.

use std::time::Duration;

use trimtab_schemas::{Lane, Place, Record, Timestamp};

use crate::{due, lease};

/// A stored time may be this far ahead before it is corrected. Leases need clocks that are much
/// closer than this: see `lease::MARGIN`.
pub const TOLERANCE: Duration = Duration::from_secs(60);

/// Whether the record was written at a time that is still in the future. If so, its timer may fire
/// late.
pub fn is_from_the_future(record: &Record, now: Timestamp) -> bool {
    record
        .write_id
        .made_at()
        .is_some_and(|written_at| written_at > now + TOLERANCE)
}

/// Shortens each wait that a fast clock set too far ahead, so that it counts from `now`. A run's
/// deadline is not changed, because the run's supervisor or cluster enforces the timeout itself.
pub(crate) fn correct(record: &mut Record, now: Timestamp) {
    let is_ahead = |time: Timestamp, longest_wait: Duration| time > now + longest_wait + TOLERANCE;
    if is_from_the_future(record, now) {
        record.due = due::at(now, record.due.map_or(Lane::Foreground, |due| due.lane));
        record
            .stall
            .iter_mut()
            .for_each(|stall| stall.retry_at = now);
        record
            .backlog
            .iter_mut()
            .for_each(|backlog| backlog.trouble.retry_at = now);
        let pending = record
            .observed
            .delivery
            .iter_mut()
            .filter(|delivery| delivery.pending && !delivery.parked);
        pending.for_each(|delivery| delivery.next_at = delivery.next_at.min(Some(now)));
    }
    let observed = &mut record.observed;
    if let Some(ended_at) = observed
        .ended_at
        .filter(|ended_at| is_ahead(*ended_at, Duration::ZERO))
    {
        observed.retry_at = observed
            .retry_at
            .map(|retry_at| now + retry_at.since(ended_at));
        observed.ended_at = Some(now);
    }
    let of_run = record.run.as_mut().and_then(|run| match &mut run.place {
        Place::Worker(lease) => Some(lease),
        _ => None,
    });
    let leases = of_run.into_iter().chain(
        observed
            .delivery
            .as_mut()
            .and_then(|state| state.lease.as_mut()),
    );
    for lease in leases.filter(|lease| is_ahead(lease.until, lease::LENGTH)) {
        *lease = lease::fresh(lease.holder, now);
    }
}
