//! Transitions that come from outside a resource's own deliveries.

use trimtab_schemas::{Fanout, Id, InputCopy, Lane, Link, Place, Record, Timestamp, limits};

use crate::{delivery, due, trouble};

const REMEMBERED_REQUESTS: usize = 32;
const REQUEST_ID_BYTES: usize = 64;
const REASON_BYTES: usize = 200;

/// Counts a request for a run, or gives `None` if this id has been counted.
pub fn request(record: &Record, id: &str, reason: Option<&str>, now: Timestamp) -> Option<Record> {
    let id = match id.len() {
        ..=REQUEST_ID_BYTES => id.to_owned(),
        _ => trimtab_schemas::canonical::sha256_hex(id.as_bytes()),
    };
    if record.requests.recent.contains(&id) {
        return None;
    }
    let mut next = record.clone();
    // Redriving a delivery's dead letter revives the delivery, and does not run the module.
    if record
        .observed
        .delivery
        .as_ref()
        .and_then(|state| state.dead_letter)
        .is_some_and(|letter| letter.to_string() == id)
    {
        delivery::renew(&mut next, now);
    } else {
        next.requests.count += 1;
        next.requests.last_trace = None;
        next.requests.last_reason = reason.map(|reason| limits::clip(reason, REASON_BYTES));
    }
    next.requests.recent.push_back(id);
    if next.requests.recent.len() > REMEMBERED_REQUESTS {
        next.requests.recent.pop_front();
    }
    next.due = due::at(now, Lane::Foreground);
    Some(next)
}

/// Makes a record due because a neighbour changed. It is written even if already due: the new write id
/// fails the commit of a worker that read the neighbour too early and is about to clear the timer.
pub fn nudge(record: &Record, lane: Lane, relay: Option<Id>, now: Timestamp) -> Record {
    let mut next = record.clone();
    // It is a change, or one waits for it.
    let own_lane = if record.observed.priority_boosted {
        Lane::Foreground
    } else {
        lane
    };
    next.due = due::now_or_sooner(record.due, now, own_lane);
    if relay.is_some() && relay != record.observed.relayed {
        next.observed.relayed = relay;
        next.outbox.dependants = Some(Fanout {
            lane,
            after: None,
            relay,
        });
    }
    next
}

/// Tells an ancestor that a change waits for it, which it passes on to its own parents.
pub fn hurry(record: &Record, now: Timestamp) -> Option<Record> {
    let mut next = record.clone();
    (next.observed.priority_boosted, next.outbox.hurry) = (true, true);
    next.due = due::at(now, Lane::Foreground);
    (!record.observed.priority_boosted).then_some(next)
}

/// Turns a record into one with nothing to destroy, which its next delivery removes.
pub fn forget(record: &Record, now: Timestamp) -> Record {
    let mut next = record.clone();
    next.desired.declared.delete = true;
    next.desired.generation += 1;
    next.desired.orphaned = false;
    next.run = None;
    next.observed.attempts = 0;
    next.observed.parked = false;
    next.observed.retry_at = None;
    clear_existence(&mut next);
    // Housekeeping that has failed would keep the record for as long as it does.
    if let Some(backlog) = next.backlog.take() {
        next.outbox = trouble::merged(backlog.outbox.signals(), next.outbox);
        if backlog.outbox.input_copy {
            next.observed.input_copy = InputCopy::Absent;
        }
    }
    next.due = due::at(now, Lane::Foreground);
    next
}

/// Has the record's run end as interrupted, if it is a process on `host`. `by` says that the host is lost for good.
pub fn give_up_run(record: &Record, host: &str, by: &str, now: Timestamp) -> Option<Record> {
    let mut next = record.clone();
    let run = next
        .run
        .as_mut()
        .filter(|run| matches!(&run.place, Place::Process { host: own, .. } if own == host))?;
    run.given_up_by = Some(limits::clip(by, REASON_BYTES));
    next.due = due::at(now, Lane::Foreground);
    Some(next)
}

/// Notes that nothing of the resource is managed any more.
pub(crate) fn clear_existence(record: &mut Record) {
    record.snapshot = None;
    record.snapshot_before_run = None;
    record.spare_snapshot = None;
    record.observed.success = None;
    record.observed.delivery = None;
    record.observed.held = None;
    record.observed.memory = None;
    record.observed.applied_generation = 0;
    record
        .links
        .values_mut()
        .for_each(|link| *link = Link::Declared);
}
