//! Tracks the delivery of a resource's outputs to the secret store and a Kubernetes Secret.
//!
//! A delivery counts its own attempts, so a failed delivery never runs the module again.

use std::time::Duration;

use trimtab_schemas::{
    DeliveryState, Due, Fanout, HistoryEntry, HistoryEvent, Id, Lane, ParkedNotice, Record,
    RunError, Timestamp, limits,
};

use crate::{due, need};

/// How often a finished delivery is repeated as a check, unless the drift interval is shorter.
pub(crate) const CHECK_INTERVAL: Duration = Duration::from_secs(3600);

/// Why a delivery failed.
#[derive(Clone, Debug)]
pub struct Undelivered {
    pub error: RunError,
    /// Whether the outputs reached the secret store before the failure. Dependants read them there,
    /// so they need not wait for the rest.
    pub is_stored: bool,
}

/// Returns the timer for the next delivery: in the foreground lane while one is pending and not
/// parked, and otherwise in the background lane. An orphan or a resource being deleted has none.
pub(crate) fn timer(record: &Record) -> Option<Due> {
    let state = record
        .observed
        .delivery
        .as_ref()
        .filter(|_| !record.desired.declared.delete && !record.desired.orphaned)?;
    due::at(
        state.next_at?,
        if state.pending && !state.parked {
            Lane::Foreground
        } else {
            Lane::Background
        },
    )
}

/// Follows a successful Apply. Starts a delivery, which holds the dependants back until the outputs
/// are stored. If no delivery is declared, the dependants are woken at once.
pub(crate) fn after_success(record: &mut Record, now: Timestamp) {
    record
        .observed
        .delivery
        .get_or_insert_default()
        .holds_dependants = true;
    renew(record, now);
}

/// Makes the delivery due now, with all its attempts back. No delivery begins before the resource's
/// outputs are known.
///
/// If no delivery is declared, this drops the delivery's state and releases the dependants.
pub(crate) fn renew(record: &mut Record, now: Timestamp) {
    if record.desired.declared.delivery.is_none() {
        release_dependants(record);
        record.observed.delivery = None;
    } else if record.observed.delivery.is_some()
        || record
            .observed
            .success
            .as_ref()
            .is_some_and(|success| !success.has_unknown_outputs())
    {
        let old = record.observed.delivery.take().unwrap_or_default();
        let state = DeliveryState {
            pending: true,
            next_at: Some(now),
            attempts: 0,
            failure: None,
            parked: false,
            ..old
        };
        record.observed.delivery = Some(state);
    }
}

/// Has the outputs delivered again. A worker calls this after losing its lease in mid-delivery,
/// since its late write may have replaced newer values with older ones.
pub fn redeliver(record: &Record, now: Timestamp) -> Record {
    let mut next = record.clone();
    renew(&mut next, now);
    next.due = due::now_or_sooner(record.due, now, Lane::Foreground);
    next
}

/// If the delivery was holding the dependants back, stops doing so and adds their wake-up to the
/// outbox.
fn release_dependants(record: &mut Record) {
    let held = record
        .observed
        .delivery
        .as_mut()
        .is_some_and(|state| std::mem::take(&mut state.holds_dependants));
    if let Some(success) = record.observed.success.as_ref().filter(|_| held) {
        let relay = record
            .outbox
            .dependants
            .take()
            .and_then(|fanout| fanout.relay);
        record.outbox.dependants = Some(Fanout {
            lane: success.lane,
            after: None,
            relay,
        });
    }
}

/// Records the result of one delivery, and schedules a retry or the next routine check, or parks
/// the delivery. Returns an entry for the history, unless this was a routine check that passed.
pub(crate) fn finish(
    record: &mut Record,
    result: &Result<(), Undelivered>,
    now: Timestamp,
    fresh: Id,
) -> Option<HistoryEntry> {
    if result.as_ref().err().is_none_or(|error| error.is_stored) {
        release_dependants(record);
    }
    // `drift_start` reads `adopted`, so store its answer before clearing that field.
    record.observed.ended_at = need::drift_start(record);
    record.observed.adopted = None;
    let policy = record.desired.declared.policy;
    let next_check = policy
        .drift_delay(&record.path)
        .map(|drift| now + drift.min(CHECK_INTERVAL));
    let state = record.observed.delivery.as_mut()?;
    let error = result
        .as_ref()
        .err()
        .map(|undelivered| limits::clip(&undelivered.error.cause, limits::CAUSE_BYTES));
    let is_news = state.pending || error.is_some();
    *state = DeliveryState {
        pending: error.is_some(),
        failure: error.clone(),
        root_cause: result
            .as_ref()
            .err()
            .and_then(|undelivered| undelivered.error.root_cause_to_store()),
        next_at: next_check,
        lease: None,
        ..state.clone()
    };
    match &error {
        None => (state.attempts, state.parked) = (0, false),
        Some(cause) => {
            state.attempts = state.attempts.saturating_add(1);
            if !state.parked && state.attempts < policy.retry.attempts {
                state.next_at = Some(now + policy.retry.delay(state.attempts, fresh.seed()));
            } else if !state.parked {
                (state.parked, state.dead_letter) = (true, Some(fresh));
                record.outbox.dead_letter = Some(ParkedNotice {
                    id: fresh,
                    cause: format!("cannot deliver its outputs: {cause}"),
                });
            }
        }
    }
    is_news.then_some(HistoryEntry {
        id: fresh,
        at: now,
        event: HistoryEvent::Delivered { error },
    })
}
