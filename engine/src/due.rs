//! The record's one timer.

use std::time::Duration;

use trimtab_schemas::{Due, Lane, Place, Record, Run, Timestamp};

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub(crate) fn at(at: Timestamp, lane: Lane) -> Option<Due> {
    Some(Due {
        at,
        lane,
        swept_since: None,
    })
}

/// Due now, without demoting a record that is already due in the foreground.
pub(crate) fn now_or_sooner(current: Option<Due>, now: Timestamp, lane: Lane) -> Option<Due> {
    let pending = current.filter(|due| has_fallen(due, now));
    at(now, pending.map_or(lane, |due| due.lane.min(lane)))
}

/// Whether the time came, even if a sweep has put it off since.
pub(crate) fn has_fallen(due: &Due, now: Timestamp) -> bool {
    due.at <= now || due.swept_since.is_some()
}

/// The next look at a run, in case its end goes unannounced. Looks thin out as it ages.
pub(crate) fn next_look(run: &Run, now: Timestamp) -> Option<Due> {
    let half_its_age = now.since(run.started_at) / 2;
    let look = match &run.place {
        Place::Process { .. } => now + half_its_age.clamp(seconds(3), seconds(60)),
        // A watch announces a Job's end, and a look costs calls to the cluster.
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

/// Puts off a due record before its wake-up is sent, so that only one sweeper sends it. The longer a
/// record stays due the rarer its wake-ups get, so a backlog does not feed itself.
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
