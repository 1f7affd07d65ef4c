//! Computes `Record::due`, the one timer that says when a worker must next look at a record.

use std::time::Duration;

use trimtab_schemas::{Due, Lane, Place, Record, Run, Timestamp};

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Returns a timer for the time `at`.
pub(crate) fn at(at: Timestamp, lane: Lane) -> Option<Due> {
    Some(Due {
        at,
        lane,
        swept_since: None,
    })
}

/// Returns a timer that is due now in `lane`. If `current` is already due in the foreground lane,
/// the timer stays in that lane.
pub(crate) fn now_or_sooner(current: Option<Due>, now: Timestamp, lane: Lane) -> Option<Due> {
    let pending = current.filter(|due| has_fallen(due, now));
    at(now, pending.map_or(lane, |due| due.lane.min(lane)))
}

/// Whether the timer's time has come. A timer that a [`sweep`] has put off since then still counts.
pub(crate) fn has_fallen(due: &Due, now: Timestamp) -> bool {
    due.at <= now || due.swept_since.is_some()
}

/// Returns the timer for the next check on a run, in case no message announces the run's end.
/// Checks get rarer as the run ages.
pub(crate) fn next_look(run: &Run, now: Timestamp) -> Option<Due> {
    let half_its_age = now.since(run.started_at) / 2;
    let look = match &run.place {
        Place::Process { .. } => now + half_its_age.clamp(seconds(3), seconds(60)),
        // A watch announces a Job's end, and each check costs calls to the cluster.
        Place::Job(_) => now + half_its_age.clamp(seconds(5), seconds(300)),
        Place::Worker(lease) => lease.until,
    };
    at(
        if run.deadline > now {
            look.min(run.deadline)
        } else {
            look
        },
        Lane::Foreground,
    )
}

pub(crate) fn earlier(one: Option<Due>, other: Option<Due>) -> Option<Due> {
    one.into_iter().chain(other).min_by_key(|due| due.at)
}

/// Puts off the timer of a due record, or returns `None` if the record is not due.
///
/// A sweeper commits this before it sends the wake-up, so only one of several sweepers sends it.
/// The delay grows the longer the record stays due, so that sweeps do not flood a queue that is
/// already behind.
pub fn sweep(record: &Record, now: Timestamp) -> Option<Record> {
    let due = record.due.filter(|due| due.at <= now)?;
    let since = due.swept_since.unwrap_or(now);
    let (least, most) = match due.lane {
        Lane::Foreground => (seconds(10), seconds(120)),
        Lane::Background => (seconds(60), seconds(900)),
    };
    let mut next = record.clone();
    next.due = Some(Due {
        at: now + now.since(since).clamp(least, most),
        lane: due.lane,
        swept_since: Some(since),
    });
    Some(next)
}
