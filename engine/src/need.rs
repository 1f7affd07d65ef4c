//! Works out whether a resource needs a run now and, if it does not, when it next will.

use trimtab_schemas::{Cause, Due, Lane, Record, Timestamp};

use crate::due;
use crate::graph::{Known, uncovered_parents};

/// A run that is due: why, and in which lane.
#[derive(Debug)]
pub(crate) struct Wanted {
    pub(crate) cause: Cause,
    pub(crate) lane: Lane,
}

/// Returns the run that is due for a record with no run, if any is. `known` must hold the record's
/// parents.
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
    // A run that follows a parent's run inherits that run's lane. So what follows from a drift
    // check stays in the background, unless a change waits for it.
    let parent = uncovered_parents(record, known).min_by_key(|(_, success)| success.lane);
    let awaits_a_person = record.observed.is_cancelled
        || (record.observed.parked && record.observed.adopted.is_some());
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

/// Returns the retry, renewal or drift check that is due at `now`, if any is.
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

/// Returns the timer for the next retry or, with no retry pending, for the next renewal or drift
/// check. A parked resource also gets one more attempt each time its drift interval passes, unless
/// it was cancelled.
pub(crate) fn timer(record: &Record) -> Option<Due> {
    let observed = &record.observed;
    if observed.is_cancelled {
        return None;
    } else if let Some(retry_at) = observed.retry_at {
        return due::at(
            observed
                .lapse_at
                .filter(|at| Some(*at) > observed.ended_at)
                .map_or(retry_at, |at| at.min(retry_at)),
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

/// Returns the renewal timer, unless an attempt has ended since `renew_at` or the resource is being
/// deleted.
fn renewal(record: &Record) -> Option<Due> {
    let observed = &record.observed;
    let renew_at = observed
        .success
        .as_ref()
        .and_then(|success| success.renew_at);
    let times = renew_at.into_iter().chain(observed.lapse_at);
    let at = times.filter(|at| Some(*at) > observed.ended_at).min()?;
    due::at(at, Lane::Foreground).filter(|_| !record.desired.declared.delete)
}

/// Returns the time from which the drift interval counts, which is normally the end of the last
/// attempt. If a drift check was already overdue at adoption, the interval counts from the
/// adoption, so that adopting starts no runs.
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
