//! What `approve` and `unlock` allow.

use trimtab_schemas::terraform::StateLock;
use trimtab_schemas::{HistoryEntry, HistoryEvent, Place, Record, Timestamp};

use crate::request;

/// `None` unless that very plan is held. `id` and `reason` are the request's.
pub fn approve(record: &Record, plan_id: &str, id: &str, reason: &str, now: Timestamp) -> Option<Record> {
    held_plan(record).filter(|held| *held == plan_id)?;
    let mut next = request(record, id, Some(reason), now)?;
    next.observed.consent.get_or_insert_default().plan_id = Some(plan_id.to_owned());
    Some(next)
}

pub fn held_plan(record: &Record) -> Option<&str> {
    record.observed.held.as_ref().and(record.observed.findings.as_ref()?.plan_id.as_deref())
}

pub fn unlock(record: &Record, lock: &StateLock, id: &str, reason: &str, now: Timestamp) -> Option<Record> {
    let mut next = request(record, id, Some(reason), now)?;
    next.observed.consent.get_or_insert_default().lock_id = Some(lock.id.clone());
    Some(next)
}

/// The run that may have taken `lock`: it was going on that host at that time, and failed for another reason. A run is in the
/// history only once nothing of it lives.
pub fn lock_taker<'a>(lock: &StateLock, history: &'a [HistoryEntry]) -> Option<&'a HistoryEntry> {
    let host = lock.who.rsplit('@').next()?;
    history.iter().find(|entry| {
        let HistoryEvent::Ran { run, error: Some(error), halt: None, .. } = &entry.event else {
            return false;
        };
        let ran_there = match &run.place {
            Place::Process { host: own, .. } => own == host,
            // A Pod is named as the start of its Job's name and a suffix.
            Place::Job(job) => host.starts_with(&format!("{:.57}", job.name)),
            Place::Worker(_) => false,
        };
        ran_there && !error.starts_with(LOCKED) && (run.started_at..=entry.at).contains(&lock.created_at)
    })
}

/// How the cause begins when a run could not take the lock, and so cannot be the one that holds it.
pub const LOCKED: &str = "its state is locked";
/// In a run's log, before the time at which a command that takes the lock begins.
pub const LOCKING: &str = "locking the state at ";
/// In a run's log, once that command holds no lock.
pub const UNLOCKED: &str = "the lock is not held";

/// Whether a run's log shows that it began a command by `lock`'s time, and never saw that let go.
pub fn left_lock(lock: &StateLock, log: &str) -> bool {
    let last = log.lines().rfind(|line| line.starts_with(LOCKING) || *line == UNLOCKED);
    last.and_then(|line| line.strip_prefix(LOCKING)?.parse::<Timestamp>().ok())
        .is_some_and(|began| began <= lock.created_at)
}
