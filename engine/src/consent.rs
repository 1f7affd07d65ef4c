//! Records a person's consent: `trimtab approve` for a held plan, and `trimtab unlock` for a lock
//! on a Terraform state.

use trimtab_schemas::terraform::StateLock;
use trimtab_schemas::{HistoryEntry, HistoryEvent, Place, Record, RunHalt, Timestamp};

use crate::request;

/// Approves the held plan `plan_id`, and requests a run to apply it. `id` and `reason` are those of
/// that [`request`].
///
/// Returns `None` if `plan_id` is not the plan that is held, or if the request was already counted.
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

/// Returns the id of the plan that waits for approval, if there is one.
pub fn held_plan(record: &Record) -> Option<&str> {
    record
        .observed
        .held
        .as_ref()
        .and(record.observed.findings.as_ref()?.plan_id.as_deref())
}

/// Allows the next run to break `lock`, and requests that run. `id` and `reason` are those of that
/// [`request`]. Returns `None` if the request was already counted.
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
/// Such a run failed on the host that the lock names, and the lock was created between the run's
/// starting to lock its state and its end. A run enters the history only after all its processes
/// are gone, so a lock that is traced to one is safe to break.
pub fn lock_taker<'a>(lock: &StateLock, history: &'a [HistoryEntry]) -> Option<&'a HistoryEntry> {
    let host = lock.who.rsplit('@').next()?;
    history.iter().find(|entry| {
        let HistoryEvent::Ran {
            run,
            error: Some(_),
            halt: None | Some(RunHalt::Cancelled),
            locked_since: Some(since),
            ..
        } = &entry.event
        else {
            return false;
        };
        let ran_there = match &run.place {
            Place::Process { host: own, .. } => own == host,
            // A Pod's host name is the first characters of its Job's name, plus a suffix.
            Place::Job(job) => host.starts_with(&format!("{:.57}", job.name)),
            Place::Worker(_) => false,
        };
        ran_there && (run.started_at.max(*since)..=entry.at).contains(&lock.created_at)
    })
}
