//! What `approve` and `unlock` allow.

use trimtab_schemas::terraform::StateLock;
use trimtab_schemas::{HistoryEntry, HistoryEvent, Place, Record, Timestamp};

use crate::request;

/// `None` unless that very plan is held. `id` and `reason` are the request's.
pub fn approve(
    record: &Record,
    plan_id: &str,
    id: &str,
    reason: &str,
    now: Timestamp,
) -> Option<Record> {
    held_plan(record).filter(|held| *held == plan_id)?;
    let mut next = request(record, id, Some(reason), now)?;
    next.observed.consent.get_or_insert_default().plan_id = Some(plan_id.to_owned());
    Some(next)
}

pub fn held_plan(record: &Record) -> Option<&str> {
    record
        .observed
        .held
        .as_ref()
        .and(record.observed.findings.as_ref()?.plan_id.as_deref())
}

pub fn unlock(
    record: &Record,
    lock: &StateLock,
    id: &str,
    reason: &str,
    now: Timestamp,
) -> Option<Record> {
    let mut next = request(record, id, Some(reason), now)?;
    next.observed.consent.get_or_insert_default().lock_id = Some(lock.id.clone());
    Some(next)
}

/// Finds the ended run that took `lock` and never released it.
///
/// That run failed on the lock's host, and had begun to lock its state by the time that the lock was created. A run is
/// in the history only once none of its processes lives, so the lock is safe to break.
pub fn lock_taker<'a>(lock: &StateLock, history: &'a [HistoryEntry]) -> Option<&'a HistoryEntry> {
    let host = lock.who.rsplit('@').next()?;
    history.iter().find(|entry| {
        let HistoryEvent::Ran {
            run,
            error: Some(_),
            halt: None,
            locked_since: Some(since),
            ..
        } = &entry.event
        else {
            return false;
        };
        let ran_there = match &run.place {
            Place::Process { host: own, .. } => own == host,
            // A Pod is named as the start of its Job's name and a suffix.
            Place::Job(job) => host.starts_with(&format!("{:.57}", job.name)),
            Place::Worker(_) => false,
        };
        ran_there && (run.started_at.max(*since)..=entry.at).contains(&lock.created_at)
    })
}
