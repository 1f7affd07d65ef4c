//! Turns a row of qontract-reconcile's table into a trimtab record, for `trimtab adopt`.

use trimtab_schemas::job::tree_job_name;
use trimtab_schemas::*;

use crate::declare::created;
use crate::{Produced, delivery, due, need};

/// Builds the record that carries on from `row`.
///
/// `declared` holds what the row was last run with, and whether the tree marks the resource for
/// deletion. `snapshot` is `None` if the row is a placeholder for a resource that has never run.
pub fn adopt(
    row: &QontractRow,
    mut declared: Declared,
    snapshot: Option<Snapshot>,
    now: Timestamp,
    fresh: Id,
) -> Record {
    use QontractStatus::*;
    let is_destroying =
        row.status == DeleteInProgress || (row.status == Error && row.action == Action::Destroy);
    let awaits_deletion = declared.delete;
    // Keep `delete` only if the Destroy has already begun, or there is nothing to destroy. Adoption
    // must not begin a Destroy: only `trimtab apply` does that.
    declared.delete &= is_destroying || snapshot.is_none();
    let desired = Desired {
        origin: Default::default(),
        declared,
        generation: 1,
        revision: None,
        commit_note: None,
        changed_at: now,
        orphaned: false,
        destroy_with_declared_module: false,
        destroy_with_declared_spec: false,
    };
    let mut record = created(&row.path, desired, now);
    let (written, stamp) = row.time_stamp.clone();
    record.observed.adopted = Some(Adopted {
        at: now,
        status: row.status,
        action: row.action,
        time_stamp: written,
    });
    let parents = record.desired.declared.parents.clone();
    if snapshot.is_some() {
        record.covered = Coverage {
            generation: 1,
            requests: 0,
            parents: parents
                .iter()
                .map(|path| (path.clone(), Id::default()))
                .collect(),
        };
        record.links = parents.into_iter().map(|path| (path, Link::Used)).collect();
        record.observed.ended_at = Some(stamp);
    }
    record.snapshot = snapshot;

    match row.status {
        Deleted | Abandoned => park(
            &mut record,
            format!(
                "its adopted row says {}: `request` applies it, and `forget` drops it",
                row.status
            ),
            fresh,
        ),
        _ if record.snapshot.is_none() => {}
        Created => succeeded(&mut record),
        PendingSecretSync => {
            succeeded(&mut record);
            record.observed.delivery = Some(DeliveryState::default());
            delivery::renew(&mut record, now);
        }
        InProgress => in_flight(&mut record, row, Action::Apply, now, fresh),
        DeleteInProgress => in_flight(&mut record, row, Action::Destroy, now, fresh),
        // The statuses below would lead to an Apply, which must not run on a resource that is about
        // to be destroyed.
        _ if awaits_deletion && !is_destroying => park(
            &mut record,
            "it is marked for deletion: run `trimtab apply` to start its Destroy".to_owned(),
            fresh,
        ),
        Error => {
            record.observed.attempts = 1;
            record.observed.failure = Some(failure(format!(
                "its last {} under qontract-reconcile failed",
                row.action
            )));
            record.observed.retry_at =
                Some(now + record.desired.declared.policy.retry.delay(1, fresh.seed()));
        }
        ReconciliationRequested | NotExists => {
            record.requests.count = 1;
            record.requests.last_reason = Some("before adoption".to_owned());
        }
    }
    let is_idle = record.run.is_none()
        && record.outbox.is_empty()
        && record.covered.generation == 1
        && record.requests.count == 0;
    if is_idle {
        record.due = due::earlier(need::timer(&record), delivery::timer(&record));
    }
    record
}

fn failure(cause: String) -> Failure {
    Failure {
        cause,
        exit_code: None,
        log_tail: String::new(),
        root_cause: None,
    }
}

/// Records a success from before adoption. It has the nil run id and no outputs.
fn succeeded(record: &mut Record) {
    record.observed.applied_generation = 1;
    record.observed.success = Some(Success {
        run_id: Id::default(),
        lane: Lane::Foreground,
        outputs: Content::of("{}"),
        sensitive_outputs: None,
        renew_at: None,
        gauges: Vec::new(),
    });
}

/// Parks an adopted resource until a person revives it. `ended_at` is cleared so that no drift
/// check gives the resource another attempt.
fn park(record: &mut Record, cause: String, fresh: Id) {
    record.covered.generation = 1;
    record.observed = Observed {
        attempts: 1,
        parked: true,
        failure: Some(failure(cause.clone())),
        ended_at: None,
        ..record.observed.clone()
    };
    record.outbox.dead_letter = Some(ParkedNotice { id: fresh, cause });
}

/// Makes a Job that qontract-reconcile has started the record's current run.
fn in_flight(record: &mut Record, row: &QontractRow, action: Action, now: Timestamp, fresh: Id) {
    record.run = Some(Run {
        origin: Default::default(),
        id: fresh,
        action,
        generation: 1,
        attempt: 1,
        cause: Cause::Adopted,
        revision: None,
        commit_note: None,
        lane: Lane::Foreground,
        started_at: now,
        // Count the whole timeout from now. The Job still has its own deadline, and trimtab's must
        // not come before it.
        deadline: now + std::time::Duration::from_secs(row.timeout_minutes.saturating_mul(60)),
        step: None,
        given_up_by: None,
        cancel: None,
        is_postponed: false,
        place: Place::Job(JobPlace {
            name: tree_job_name(&row.path),
            ..JobPlace::default()
        }),
    });
    // The tree no longer marks the resource for deletion, so an Apply must follow this Destroy.
    if action == Action::Destroy && !record.desired.declared.delete {
        record.desired.generation = 2;
    }
}

/// Whether `record` rests on a success from before adoption, whose outputs qontract-reconcile has
/// delivered and trimtab does not know.
pub fn awaits_delivered_outputs(record: &Record) -> bool {
    let observed = &record.observed;
    record.desired.declared.delivery.is_some()
        && !record.desired.declared.delete
        && record.run.is_none()
        && observed
            .success
            .as_ref()
            .is_some_and(Success::has_unknown_outputs)
        && observed
            .delivery
            .as_ref()
            .is_none_or(|state| !state.pending)
}

/// Gives an adopted success the outputs that were delivered for it, and starts the routine checks
/// of that delivery. Returns `None` if the record no longer awaits them.
pub fn with_delivered_outputs(
    record: &Record,
    produced: &Produced,
    now: Timestamp,
) -> Option<Record> {
    let mut next = awaits_delivered_outputs(record).then(|| record.clone())?;
    let success = next.observed.success.as_mut()?;
    success.outputs = produced.outputs.clone();
    success.sensitive_outputs = produced.sensitive_outputs.clone();
    next.observed
        .delivery
        .get_or_insert_default()
        .next_at
        .get_or_insert(now + delivery::CHECK_INTERVAL);
    next.due = due::earlier(next.due, delivery::timer(&next));
    Some(next)
}
