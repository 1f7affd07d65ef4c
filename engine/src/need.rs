//! Whether a resource needs a run, and if not, when it will.

use trimtab_schemas::{Cause, Due, Lane, Record, Timestamp};

use crate::due;
use crate::graph::{Known, uncovered_parents};

#[derive(Debug)]
pub(crate) struct Wanted {
    pub(crate) cause: Cause,
    pub(crate) lane: Lane,
}

/// The run that is due, for a record that is not running. `known` holds its parents.
pub(crate) fn wanted(record: &Record, known: &Known, now: Timestamp) -> Option<Wanted> {
    let foreground = |cause| {
        Some(Wanted {
            cause,
            lane: Lane::Foreground,
        })
    };
    let delete = record.desired.declared.delete;
    if record.covered.generation != record.desired.generation {
        return foreground(match (delete, &record.snapshot) {
            (true, _) => Cause::Deleted,
            (false, None) => Cause::Created,
            (false, Some(_)) => Cause::Changed,
        });
    }
    if record.covered.requests != record.requests.count {
        return foreground(Cause::Requested(record.requests.last_reason.clone()));
    }
    // What follows from a drift check stays in the background with it, until a change waits for it.
    let parent = uncovered_parents(record, known).min_by_key(|(_, success)| success.lane);
    let awaits_a_person = record.observed.parked && record.observed.adopted.is_some();
    if let Some((parent, success)) = parent.filter(|_| !delete && !awaits_a_person) {
        let lane = if record.observed.priority_boosted {
            Lane::Foreground
        } else {
            success.lane
        };
        return Some(Wanted {
            cause: Cause::Parent(parent.clone()),
            lane,
        });
    }
    timed(record, now)
}

/// The run that time alone has made due.
pub(crate) fn timed(record: &Record, now: Timestamp) -> Option<Wanted> {
    let timer = timer(record).filter(|timer| timer.at <= now)?;
    let cause = match record.observed.retry_at {
        Some(_) => Cause::Retry,
        None if renewal(record) == Some(timer) => Cause::Renewal,
        None => Cause::Drift,
    };
    Some(Wanted {
        cause,
        lane: timer.lane,
    })
}

/// The next retry, or else the next drift check, which also gives a parked resource one attempt.
pub(crate) fn timer(record: &Record) -> Option<Due> {
    let observed = &record.observed;
    if let Some(retry_at) = observed.retry_at {
        return due::at(
            retry_at,
            observed
                .last_run
                .as_ref()
                .map_or(Lane::Foreground, |run| run.lane),
        );
    }
    let drift = drift_start(record).zip(record.desired.declared.policy.drift_delay(&record.path));
    due::earlier(
        renewal(record),
        drift.and_then(|(start, delay)| due::at(start + delay, Lane::Background)),
    )
}

/// An attempt that ended after it has answered it.
fn renewal(record: &Record) -> Option<Due> {
    let at = record
        .observed
        .success
        .as_ref()?
        .renew_at
        .filter(|at| Some(*at) > record.observed.ended_at)?;
    due::at(at, Lane::Foreground).filter(|_| !record.desired.declared.delete)
}

/// What the drift interval counts from. Adoption starts nothing, so what was overdue by then counts from then.
pub(crate) fn drift_start(record: &Record) -> Option<Timestamp> {
    let (ended_at, adopted_at) = (
        record.observed.ended_at?,
        record.observed.adopted.as_ref().map(|adopted| adopted.at),
    );
    let delay = record
        .desired
        .declared
        .policy
        .drift_delay(&record.path)
        .unwrap_or_default();
    Some(
        adopted_at
            .filter(|adopted_at| ended_at + delay <= *adopted_at)
            .unwrap_or(ended_at),
    )
}
