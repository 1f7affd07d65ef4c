//! Failures that are not the module's fault: a *stall*, when a worker cannot go on with a record,
//! and a *backlog*, when parts of an outbox fail. The record keeps both, and they are retried
//! without using the resource's attempts.

use std::time::Duration;

use trimtab_schemas::{
    Backlog, Due, Fanout, Id, Lane, Outbox, Place, Record, RetryPolicy, Timestamp, Trouble, limits,
};

use crate::due;

const RETRY: RetryPolicy = RetryPolicy::from_millis(1000, 120_000, u32::MAX);

/// Returns the [`Trouble`] after one more failure, with the time of its next retry.
pub(crate) fn after_failure(
    earlier: Option<&Trouble>,
    cause: &str,
    now: Timestamp,
    fresh: Id,
) -> Trouble {
    let failures = earlier.map_or(1, |earlier| earlier.failures.saturating_add(1));
    Trouble {
        cause: limits::clip(cause, limits::CAUSE_BYTES),
        since: earlier.map_or(now, |earlier| earlier.since),
        failures,
        retry_at: now + RETRY.delay(failures, fresh.seed()),
        root_cause: None,
        class: Default::default(),
        is_out_of_sight: false,
    }
}

pub(crate) fn backlog_timer(record: &Record) -> Option<Due> {
    due::at(record.backlog.as_ref()?.trouble.retry_at, Lane::Foreground)
}

/// Updates the backlog after an outbox was carried out, adding the parts that `failed`. `is_retry`
/// says that the old backlog was tried too, so that only its parts that failed again are kept.
pub(crate) fn set_aside(
    record: &mut Record,
    failed: Option<&(Outbox, String)>,
    is_retry: bool,
    now: Timestamp,
    fresh: Id,
) {
    let old = record.backlog.take();
    let untried = old.clone().filter(|_| !is_retry);
    record.backlog = match failed {
        None => untried,
        Some((outbox, cause)) => Some(Box::new(Backlog {
            trouble: after_failure(old.as_ref().map(|old| &old.trouble), cause, now, fresh),
            outbox: merged(
                untried.map(|old| old.outbox).unwrap_or_default(),
                outbox.clone(),
            ),
        })),
    };
}

/// Drops the oldest names of secret store entries until the rest fit in a record. A dropped entry
/// stays in the secret store, and only the workers' logs name it.
fn newest_that_fit(mut entries: Vec<String>) -> Vec<String> {
    while entries.iter().map(String::len).sum::<usize>() > limits::SECRET_NAMES_BYTES {
        entries.remove(0);
    }
    entries
}

/// Combines two outboxes into one that does the work of both.
pub(crate) fn merged(older: Outbox, newer: Outbox) -> Outbox {
    let older_secrets = newest_that_fit(
        older
            .stale_secrets()
            .chain(newer.stale_secrets())
            .cloned()
            .collect(),
    );
    let dependants = match (older.dependants, newer.dependants) {
        (Some(older), Some(newer)) => Some(Fanout {
            lane: older.lane.min(newer.lane),
            after: None,
            relay: newer.relay.or(older.relay),
        }),
        (older, newer) => older.or(newer),
    };
    Outbox {
        dependants,
        parents: &older.parents | &newer.parents,
        hurry: older.hurry || newer.hurry,
        pools: &older.pools | &newer.pools,
        wave: older.wave.into_iter().chain(newer.wave).min(),
        dead_letter: newer.dead_letter.or(older.dead_letter),
        stale_secret: None,
        older_secrets,
        abandoned_secrets: newest_that_fit(
            [older.abandoned_secrets, newer.abandoned_secrets].concat(),
        ),
        input_copy_from: older.input_copy_from.or(newer.input_copy_from),
        input_copy: older.input_copy || newer.input_copy,
        clean_up: older.clean_up || newer.clean_up,
    }
}

/// Whether a stalled run, which workers cannot see or finish, is to be ended as interrupted.
///
/// The run's supervisor or cluster stops it at its deadline, with no help from a worker. So this
/// waits until the run must have been stopped, and until the stall has lasted too long to be a
/// brief outage.
pub fn is_given_up(record: &Record, now: Timestamp) -> bool {
    let (Some(run), Some(stall)) = (&record.run, &record.stall) else {
        return false;
    };
    let has_driver = record
        .snapshot
        .iter()
        .any(|snapshot| snapshot.module.program.has_driver());
    // The seconds that must have passed since the deadline, and since the stall began.
    let (overdue, stalled) = match (&run.place, run.step.as_deref()) {
        (_, Some(step)) if step.only_waits() => return false,
        (Place::Process { .. }, _) => (if has_driver { 150 } else { 60 }, 20),
        (Place::Worker(_), step) if step.is_none_or(|step| step.job.is_none()) => (60, 20),
        _ => (600, 300),
    };
    now > run.deadline + Duration::from_secs(overdue)
        && now > stall.since + Duration::from_secs(stalled)
}
