//! Failures that are not a module's. They are kept in the record, and retried without using its attempts.

use std::time::Duration;

use trimtab_schemas::{
    Backlog, Due, Fanout, Id, Lane, Outbox, Place, Record, RetryPolicy, Timestamp, Trouble, limits,
};

use crate::due;
use crate::run::CAUSE_BYTES;

const RETRY: RetryPolicy = RetryPolicy::from_millis(1000, 120_000, u32::MAX);

/// The trouble after one more failure.
pub(crate) fn again(earlier: Option<&Trouble>, cause: &str, now: Timestamp, fresh: Id) -> Trouble {
    let failures = earlier.map_or(1, |earlier| earlier.failures.saturating_add(1));
    Trouble {
        cause: limits::clip(cause, CAUSE_BYTES),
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

/// Adds the parts that have just failed to the backlog. `is_retry` says that the backlog itself was tried.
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
            trouble: again(old.as_ref().map(|old| &old.trouble), cause, now, fresh),
            outbox: merged(
                untried.map(|old| old.outbox).unwrap_or_default(),
                outbox.clone(),
            ),
        })),
    };
}

/// As many of the last of these names of entries as a record has room for. Only the workers' logs name the rest.
fn latest(mut entries: Vec<String>) -> Vec<String> {
    while entries.iter().map(String::len).sum::<usize>() > limits::SECRET_NAMES_BYTES {
        entries.remove(0);
    }
    entries
}

/// One outbox that does all that the two would.
pub(crate) fn merged(older: Outbox, newer: Outbox) -> Outbox {
    let older_secrets = latest(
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
        abandoned_secrets: latest([older.abandoned_secrets, newer.abandoned_secrets].concat()),
        input_copy_from: older.input_copy_from.or(newer.input_copy_from),
        input_copy: older.input_copy || newer.input_copy,
        clean_up: older.clean_up || newer.clean_up,
    }
}

/// Whether a run that no worker can see, or finish, is to be ended as interrupted.
///
/// Its supervisor or its cluster stops it at its deadline without any worker's help. This waits until that must have
/// happened, and until the trouble has lasted too long to be a blip.
pub fn is_given_up(record: &Record, now: Timestamp) -> bool {
    let (Some(run), Some(stall)) = (&record.run, &record.stall) else {
        return false;
    };
    let has_driver = record
        .snapshot
        .iter()
        .any(|snapshot| snapshot.module.program.has_driver());
    let (overdue, stalled) = match (&run.place, run.step.as_deref()) {
        (_, Some(step)) if step.only_waits() => return false,
        (Place::Process { .. }, _) => (if has_driver { 150 } else { 60 }, 20),
        (Place::Worker(_), step) if step.is_none_or(|step| step.job.is_none()) => (60, 20),
        _ => (600, 300),
    };
    now > run.deadline + Duration::from_secs(overdue)
        && now > stall.since + Duration::from_secs(stalled)
}
