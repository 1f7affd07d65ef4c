//! The changes to a record from `trimtab cancel` and `trimtab exec`.

use trimtab_schemas::{Cancel, ExecHold, Id, Lane, Record, Timestamp};

use crate::due;

/// Orders the run `run_id` to stop. Returns `None` if that is no longer the record's run, or has
/// been cancelled already.
pub fn cancel(record: &Record, run_id: Id, order: &Cancel, now: Timestamp) -> Option<Record> {
    let mut next = record.clone();
    let run = next
        .run
        .as_mut()
        .filter(|run| run.id == run_id && run.cancel.is_none())?;
    run.cancel = Some(Box::new(order.clone()));
    next.due = due::at(now, Lane::Foreground);
    Some(next)
}

/// Returns the hold of the command that works in the resource's folder, if one does.
pub fn exec_hold(record: &Record, now: Timestamp) -> Option<&ExecHold> {
    record
        .observed
        .exec
        .as_deref()
        .filter(|hold| hold.until > now)
}

/// Keeps runs from starting until `hold` ends. Returns `None` if the record has a run, or another
/// command's hold.
pub fn hold_for_exec(record: &Record, hold: &ExecHold, now: Timestamp) -> Option<Record> {
    if record.run.is_some() || exec_hold(record, now).is_some_and(|other| other.id != hold.id) {
        return None;
    }
    let mut next = record.clone();
    next.observed.exec = Some(Box::new(hold.clone()));
    // A worker then removes the hold of a command that died.
    next.due = due::earlier(next.due, due::at(hold.until, Lane::Foreground));
    Some(next)
}

/// Ends the hold `id`, and makes the record due for any run that waited.
pub fn release_exec(record: &Record, id: Id, now: Timestamp) -> Option<Record> {
    let mut next = record.clone();
    next.observed.exec.take().filter(|hold| hold.id == id)?;
    next.due = due::at(now, Lane::Foreground);
    Some(next)
}
