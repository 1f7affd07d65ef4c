//! The changes to a record that come from outside the `decide` loop: from a request, an operator's
//! command, or another resource.

use trimtab_schemas::{
    Dependants, Fanout, Id, InputCopy, Lane, Link, Place, Record, Timestamp, limits,
};

use crate::{delivery, due, trouble};

/// How many request ids a record keeps, in order to recognise a message that arrives twice.
const REMEMBERED_REQUESTS: usize = 32;
const REQUEST_ID_BYTES: usize = 64;
const REASON_BYTES: usize = 200;

/// Adds a request for a run, and makes the record due. Returns `None` if a request with this `id`
/// has already been counted.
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

/// Makes a record due because something that it may wait for has changed, such as a parent or a
/// pool. With a `relay` id that it has not seen, the record also wakes its own dependants.
///
/// Write the result even if the record was already due. A worker may have read the parent just
/// before the change, and be about to clear this record's timer. The new write id fails that
/// worker's commit, so it reads again and sees the change.
pub fn make_due(record: &Record, lane: Lane, relay: Option<Id>, now: Timestamp) -> Record {
    let mut next = record.clone();
    // A boosted record has a change pending, or a change waits for it, so it is woken in the
    // foreground.
    let own_lane = if record.observed.priority_boosted {
        Lane::Foreground
    } else {
        lane
    };
    next.due = due::now_or_sooner(record.due, now, own_lane);
    next.observed.is_behind |= !record.desired.declared.parents.is_empty();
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

/// Notes that `parent` has a dependant, which its successes must wake. Returns `None` if that is
/// known already.
pub fn note_dependant(parent: &Record) -> Option<Record> {
    (parent.observed.dependants != Dependants::Some).then(|| {
        let mut next = parent.clone();
        next.observed.dependants = Dependants::Some;
        next
    })
}

/// Moves an ancestor's next run to the foreground lane, because a change waits for it. The ancestor
/// then does the same to its own parents. Returns `None` if it is already boosted.
pub fn hurry(record: &Record, now: Timestamp) -> Option<Record> {
    let mut next = record.clone();
    (next.observed.priority_boosted, next.outbox.hurry) = (true, true);
    next.due = due::at(now, Lane::Foreground);
    (!record.observed.priority_boosted).then_some(next)
}

/// Marks a record as deleted with nothing to destroy, for `trimtab forget`. A worker then removes
/// the record, and runs no Destroy. A run that is under way is dropped from the record, but is not
/// stopped.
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
    // Drop the housekeeping in the backlog, which would keep the record for as long as it keeps
    // failing. The parts that wake other resources are kept.
    if let Some(backlog) = next.backlog.take() {
        next.outbox = trouble::merged(backlog.outbox.signals(), next.outbox);
        if backlog.outbox.input_copy {
            next.observed.input_copy = InputCopy::Absent;
        }
    }
    next.due = due::at(now, Lane::Foreground);
    next
}

/// Notes that `host` is lost for good, on the word of the person `by`. A worker that cannot see the
/// record's run then ends it as interrupted. Returns `None` unless the run is a process on `host`.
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

/// Clears all that the record knows of the real resource, so that nothing is left to destroy.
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
