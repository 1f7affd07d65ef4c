//! The changes to a record when a run starts, ends or is refused.

use trimtab_schemas::{
    Action, Cause, Content, Coverage, Failure, Findings, HistoryEntry, HistoryEvent, Id, InputCopy,
    Lane, Link, Module, Origin, ParkedNotice, Place, Program, Record, Run, RunError, RunHalt, Slot,
    Snapshot, Success, Timestamp, canonical, limits, outputs_entry,
};

use crate::graph::{Known, success_of};
use crate::need::Wanted;
use crate::signal::clear_existence;
use crate::{delivery, due, slots};

const TAIL_BYTES: usize = 2048;
const TAIL_LINES: usize = 10;

/// How a run ended. Secrets are already masked in all its text.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    /// What the run produced, or the cause of its failure.
    pub result: Result<Produced, RunError>,
    /// Whether the module may have done anything. False only if it certainly did nothing.
    pub executed: bool,
    pub exit_code: Option<i32>,
    pub log: String,
    pub halt: Option<RunHalt>,
    pub findings: Option<Findings>,
    /// When the run began to lock its Terraform state, if it never saw that lock released.
    pub locked_since: Option<Timestamp>,
    /// The new value of `Observed::memory`. `None` keeps the stored one.
    pub memory: Option<Content>,
    /// The new value of `Observed::lapse_at`, if the run failed. `None` keeps the stored one.
    pub lapse_at: Option<Timestamp>,
}

/// Whether a built-in type's Apply must end at its next step, because the declaration has changed
/// or gone. Otherwise the run could work towards an outdated spec for days.
pub fn is_superseded(record: &Record, run: &Run) -> bool {
    run.step.is_some()
        && run.action == Action::Apply
        && (record.desired.orphaned
            || (record.desired.generation != run.generation && !is_of_old_version(record, run)))
}

/// Whether `run` repeats the version last applied, while a rollout holds the change back.
fn is_of_old_version(record: &Record, run: &Run) -> bool {
    record.member.is_some_and(|member| !member.started)
        && run.generation == record.observed.applied_generation
}

/// A successful run's outputs, already stored where [`Success`] says.
#[derive(Clone, Debug, PartialEq)]
pub struct Produced {
    pub outputs: Content,
    pub sensitive_outputs: Option<String>,
    pub renew_at: Option<Timestamp>,
    pub gauges: Vec<trimtab_schemas::Gauge>,
}

/// Returns the module that the next run would use, which for an Apply is the declared one.
///
/// A Destroy uses the module of the last Apply, since that made the resource. It uses the declared
/// module instead if the old one could not be started, or if the Module was edited after `delete`
/// was set. If the command is unchanged, it runs in the folder that is declared now.
pub fn next_module(record: &Record) -> Module {
    let declared = &record.desired.declared;
    // A built-in type's module is just its connection, and only the current connection is of use.
    let is_builtin = matches!(declared.module.program, Program::Builtin { .. });
    let keeps_old = declared.delete && !record.desired.destroy_with_declared_module && !is_builtin;
    let Some(snapshot) = record.snapshot.as_ref().filter(|_| keeps_old) else {
        return declared.module.clone();
    };
    let mut module = snapshot.module.clone();
    if let (Program::Command { argv: old, .. }, Program::Command { argv: new, .. }) =
        (&module.program, &declared.module.program)
        && old == new
    {
        module.program = declared.module.program.clone();
    }
    module
}

/// Notes that the attempt now beginning covers the current generation, the requests so far and each
/// parent's latest success, so that none of them calls for another run. Unless this is a retry or a
/// drift check, the resource also gets all its attempts back.
fn cover(record: &mut Record, wanted: &Wanted, known: &Known) {
    let parents = record.desired.declared.parents.iter();
    record.covered = Coverage {
        generation: record.desired.generation,
        requests: record.requests.count,
        parents: parents
            .filter_map(|path| Some((path.clone(), success_of(known, path)?.run_id)))
            .collect(),
    };
    record
        .member
        .iter_mut()
        .for_each(|member| member.started = true);
    record.observed.retry_at = None;
    record.observed.is_cancelled = false;
    record.observed.priority_boosted = false;
    record.observed.is_behind = false;
    record.observed.held = None;
    record.observed.adopted = None;
    if !matches!(wanted.cause, Cause::Retry | Cause::Drift) {
        record.observed.attempts = 0;
        record.observed.parked = false;
    }
}

/// What is needed to start a run.
pub(crate) struct Start {
    pub(crate) id: Id,
    pub(crate) wanted: Wanted,
    pub(crate) place: Place,
    /// The parents' outputs that the spec reads. `None` for a Destroy or a run of the old version,
    /// which reuse those of the last Apply.
    pub(crate) parent_outputs: Option<Content>,
}

/// Returns where a run with this `cause` comes from, for `trimtab why` and for traces.
fn origin(record: &Record, cause: &Cause, known: &Known) -> Origin {
    match (cause, &record.observed.last_run) {
        (Cause::Created | Cause::Changed | Cause::Deleted, _) => record.desired.origin.clone(),
        (Cause::Requested(_), _) => Origin {
            trace: record.requests.last_trace,
            ..Origin::default()
        },
        (Cause::Retry, Some(last)) => Origin {
            first_cause: Some(last.first_cause().clone()),
            ..last.origin.clone()
        },
        (Cause::Parent(parent), _) => {
            let run = known
                .get(parent)
                .and_then(|parent| parent.as_ref()?.observed.last_run.as_ref());
            Origin {
                parent_run: run.map(|run| run.id),
                trace: run.map(Run::span),
                ..Origin::default()
            }
        }
        _ => Origin::default(),
    }
}

/// Starts an Apply of the snapshot, while a rollout holds the change back. This does not call
/// [`cover`], so the change still needs its own run.
pub(crate) fn start_old_version(record: &mut Record, start: Start, now: Timestamp) {
    let last = record.observed.last_run.as_ref();
    let run = Run {
        id: start.id,
        action: Action::Apply,
        generation: record.observed.applied_generation,
        attempt: 1,
        cause: start.wanted.cause,
        origin: Origin::default(),
        revision: last.and_then(|run| run.revision.clone()),
        commit_note: last.and_then(|run| run.commit_note.clone()),
        lane: start.wanted.lane,
        started_at: now,
        deadline: now + record.desired.declared.policy.timeout.duration(),
        place: start.place,
        step: None,
        given_up_by: None,
        is_postponed: false,
        cancel: None,
    };
    (record.snapshot_before_run, record.observed.retry_at) = (record.snapshot.clone(), None);
    record.due = due::next_look(&run, now);
    record.run = Some(run);
}

/// Starts an Apply or a Destroy of the current generation. An Apply takes a new snapshot of its
/// input and module, which a later Destroy will use.
pub(crate) fn start(record: &mut Record, start: Start, known: &Known, now: Timestamp) {
    cover(record, &start.wanted, known);
    let module = next_module(record);
    let declared = &record.desired.declared;
    if let Some(parent_outputs) = start.parent_outputs {
        record.snapshot_before_run = record.snapshot.take();
        record.snapshot = Some(Snapshot {
            input: declared.input.clone(),
            parent_outputs,
            provision: declared.provision.clone(),
            adopted_hash: None,
            failed_with: None,
            module,
        });
        record.links.extend(
            declared
                .parents
                .iter()
                .map(|parent| (parent.clone(), Link::Used)),
        );
    } else if let Some(snapshot) = &mut record.snapshot {
        snapshot.module = module;
        if record.desired.destroy_with_declared_spec {
            (snapshot.input, record.spare_snapshot) = (declared.input.clone(), None);
        }
    }
    let run = Run {
        id: start.id,
        action: if declared.delete {
            Action::Destroy
        } else {
            Action::Apply
        },
        generation: record.desired.generation,
        attempt: record.observed.attempts.saturating_add(1),
        origin: origin(record, &start.wanted.cause, known),
        cause: start.wanted.cause,
        revision: record.desired.revision.clone(),
        commit_note: record.desired.commit_note.clone(),
        lane: start.wanted.lane,
        started_at: now,
        deadline: now + declared.policy.timeout.duration(),
        place: start.place,
        step: None,
        given_up_by: None,
        is_postponed: false,
        cancel: None,
    };
    record.due = due::next_look(&run, now);
    record.run = Some(run);
}

/// Parks a resource whose run cannot start for a reason that retrying would not change.
pub(crate) fn refuse(
    record: &mut Record,
    wanted: &Wanted,
    cause: &str,
    known: &Known,
    now: Timestamp,
    fresh: Id,
) -> HistoryEntry {
    cover(record, wanted, known);
    let cause = limits::clip(cause, limits::CAUSE_BYTES);
    record.observed.attempts = record.observed.attempts.saturating_add(1);
    record.observed.ended_at = Some(now);
    record.observed.failure = Some(Failure {
        cause: cause.clone(),
        exit_code: None,
        log_tail: String::new(),
        root_cause: None,
    });
    park(
        record,
        ParkedNotice {
            id: fresh,
            cause: cause.clone(),
        },
    );
    record.due = due::at(now, Lane::Foreground);
    HistoryEntry {
        id: fresh,
        at: now,
        event: HistoryEvent::Refused {
            generation: record.desired.generation,
            error: cause,
        },
    }
}

/// Records the end of `run`, and returns its history entry. The resource succeeds, or is retried,
/// parked or held, and the housekeeping goes into the outbox.
pub(crate) fn finish(
    record: &mut Record,
    mut run: Run,
    ending: &Ending,
    now: Timestamp,
) -> HistoryEntry {
    // Drop the cause and log of an aborted Job. `ending` holds them now, and the record has no room
    // for a second copy.
    if let Place::Job(place) = &mut run.place {
        place.abort = None;
    }
    run.step = None;
    let cancelled = as_cancelled(&run, ending);
    let ending = cancelled.as_ref().unwrap_or(ending);
    record.observed.findings = ending.findings.clone();
    // A run that succeeds or is halted uses up the person's consent. But keep consent that arrived
    // during this run, which shows as a new request: it belongs to the next run.
    if (ending.result.is_ok() || ending.halt.is_some())
        && record.covered.requests == record.requests.count
    {
        record.observed.consent = None;
    }
    record.observed.memory = ending.memory.clone().or(record.observed.memory.take());
    record.observed.lapse_at = ending
        .lapse_at
        .or(record.observed.lapse_at)
        .filter(|_| ending.result.is_err());
    let is_spent = |name: &str, slot: &Slot| *slot == Slot::Held && slots::is_for_a_run(name);
    record
        .slots
        .iter_mut()
        .filter(|(name, slot)| is_spent(name, slot))
        .for_each(|(_, slot)| *slot = Slot::Spent);
    let result = ending
        .result
        .as_ref()
        .map_err(|error| limits::clip(&error.cause, limits::CAUSE_BYTES));
    // After a failed Apply, a Destroy has two inputs to choose from: that Apply's, and the last
    // good one in `spare_snapshot`. It gets the first until the module rejects it. Then the two are
    // swapped, below, and they are swapped back if the good input fails too.
    let is_failed_destroy = run.action == Action::Destroy
        && result.is_err()
        && !matches!(ending.halt, Some(RunHalt::Held | RunHalt::Cancelled));
    let turns_to_good_input = is_failed_destroy && rejects_failed_input(record, &run, ending);
    let was_on_good_input = record
        .spare_snapshot
        .as_ref()
        .is_some_and(|spare| spare.failed_with.is_some());
    match &result {
        Err(cause) if turns_to_good_input => {
            let failure = failure_of(cause, ending);
            (record.observed.failure, record.observed.retry_at) = (Some(failure), Some(now));
        }
        Ok(produced) => succeed(record, &run, produced, now),
        // Mark the generation as not run. An orphan that is declared again gets no new generation,
        // and must still finish the work of this run.
        Err(_) if ending.halt == Some(RunHalt::Superseded) => record.covered.generation = 0,
        Err(cause) if cancelled.is_some() => park_cancelled(record, &run, cause),
        Err(cause) if ending.halt == Some(RunHalt::Held) => {
            (
                record.observed.attempts,
                record.observed.parked,
                record.observed.failure,
            ) = (0, false, None);
            record.observed.held = Some(cause.clone());
        }
        Err(cause) if ending.halt == Some(RunHalt::Refused) => {
            fail(
                record,
                &run,
                Failure {
                    log_tail: String::new(),
                    ..failure_of(cause, ending)
                },
                None,
            );
        }
        Err(cause) => {
            let failure = failure_of(cause, ending);
            fail(record, &run, failure, Some(now));
        }
    }
    // A run that is recorded as failed may still have outputs in the secret store: another worker
    // may have seen it succeed, saved them, and stopped before committing. Have them removed.
    let may_have_succeeded = ending.executed && ending.exit_code.is_none_or(|code| code == 0);
    if result.is_err() && may_have_succeeded {
        record
            .outbox
            .abandoned_secrets
            .push(outputs_entry(&record.path, run.id));
    }
    // If the module never executed, an Apply gives back the snapshot that it replaced, and a
    // Destroy uses the declared module next time.
    let before = record.snapshot_before_run.take();
    match (ending.executed, run.action, before) {
        (true, Action::Apply, before) => keep_last_good_snapshot(record, before, ending),
        (true, Action::Destroy, _) => {}
        (false, Action::Apply, None) => clear_existence(record),
        (false, Action::Apply, before) => record.snapshot = before,
        (false, Action::Destroy, _) => record.desired.destroy_with_declared_module = true,
    }
    if let (true, Some(snapshot), Some(spare)) = (
        turns_to_good_input || (is_failed_destroy && was_on_good_input),
        &mut record.snapshot,
        &mut record.spare_snapshot,
    ) {
        std::mem::swap(snapshot, spare);
    }
    record.run = None;
    record.observed.adopted = None;
    record.observed.ended_at = Some(now);
    record.observed.last_run = Some(run.clone());
    record.outbox.clean_up = true;
    record.outbox.input_copy = record.observed.input_copy != InputCopy::Absent;
    record.due = due::at(now, Lane::Foreground);
    HistoryEntry {
        id: run.id,
        at: now,
        event: HistoryEvent::Ran {
            run: Box::new(run),
            exit_code: ending.exit_code,
            error: result.err(),
            halt: ending.halt,
            locked_since: ending.locked_since,
        },
    }
}

/// Returns the ending to record if a person cancelled `run`. A run that succeeded before the cancel
/// reached it keeps its success, and one that its declaration superseded gives way as usual.
fn as_cancelled(run: &Run, ending: &Ending) -> Option<Ending> {
    let was_stopped = ending.result.is_err() && ending.halt != Some(RunHalt::Superseded);
    let cancel = run.cancel.as_ref().filter(|_| was_stopped)?;
    Some(Ending {
        result: Err(cancel.to_string().into()),
        halt: Some(RunHalt::Cancelled),
        findings: None,
        ..ending.clone()
    })
}

/// Parks a resource whose run was cancelled. It gets no dead letter, since a redrive of many would
/// undo the cancel. A request or a generation that arrived during the run still gets its own run.
fn park_cancelled(record: &mut Record, run: &Run, cause: &str) {
    let observed = &mut record.observed;
    observed.is_cancelled = true;
    observed.failure = Some(Failure {
        cause: cause.to_owned(),
        exit_code: None,
        log_tail: String::new(),
        root_cause: None,
    });
    if run.generation == record.desired.generation {
        observed.attempts = run.attempt;
        observed.parked = record.covered.requests == record.requests.count;
        observed.was_parked |= observed.parked;
    }
}

/// Returns a digest of a failure's cause and last log line, by which two failures can be compared.
/// Returns `None` for a success.
fn failure_digest(ending: &Ending) -> Option<String> {
    let failure = failure_of(&ending.result.as_ref().err()?.cause, ending);
    Some(canonical::sha256_hex(failure.summary().as_bytes()))
}

/// Whether a failed Destroy shows that the module rejects its input, which is that of an Apply that
/// also failed. It does if the module ran and ended with [`RunHalt::Refused`], or if the Destroy's
/// last attempt failed exactly as the Apply did.
///
/// Only then is the last good input tried. Trying it after a failure that may pass would miss
/// whatever the failed Apply had created.
fn rejects_failed_input(record: &Record, run: &Run, ending: &Ending) -> bool {
    let (Some(snapshot), Some(spare)) = (&record.snapshot, &record.spare_snapshot) else {
        return false;
    };
    let is_last_attempt = run.attempt >= record.desired.declared.policy.retry.attempts;
    let fails_as_the_apply_did =
        ending.exit_code.is_some() && snapshot.failed_with == failure_digest(ending);
    spare.failed_with.is_none()
        && ending.executed
        && run.generation == record.desired.generation
        && (ending.halt == Some(RunHalt::Refused) || (is_last_attempt && fails_as_the_apply_did))
}

/// Updates the snapshots after an Apply whose module executed. If the Apply failed with an input
/// that has never succeeded, the last snapshot that did succeed is kept as the spare. `before` is
/// the snapshot that this Apply replaced.
fn keep_last_good_snapshot(record: &mut Record, before: Option<Snapshot>, ending: &Ending) {
    let mut earlier = before
        .into_iter()
        .chain(record.spare_snapshot.take().map(|spare| *spare));
    let good =
        earlier.find(|earlier| earlier.failed_with.is_none() && record.observed.success.is_some());
    let Some(snapshot) = &mut record.snapshot else {
        return;
    };
    snapshot.failed_with = failure_digest(ending).filter(|_| good.as_ref() != Some(snapshot));
    record.spare_snapshot = good
        .filter(|_| snapshot.failed_with.is_some())
        .map(Box::new);
}

fn succeed(record: &mut Record, run: &Run, produced: &Produced, now: Timestamp) {
    let observed = &mut record.observed;
    observed.attempts = 0;
    observed.failure = None;
    (observed.parked, observed.was_parked) = (false, false);
    record.outbox.stale_secret = observed
        .success
        .take()
        .and_then(|success| success.sensitive_outputs);
    if run.action == Action::Destroy {
        return clear_existence(record);
    }
    observed.applied_generation = run.generation;
    observed.success = Some(Success {
        run_id: run.id,
        lane: run.lane,
        outputs: produced.outputs.clone(),
        sensitive_outputs: produced.sensitive_outputs.clone(),
        renew_at: produced.renew_at,
        gauges: produced.gauges.clone(),
    });
    // The resource no longer relies on a parent that this run did not use, so that edge may go.
    for (parent, link) in &mut record.links {
        if !record.covered.parents.contains_key(parent) {
            *link = Link::Declared;
        }
    }
    delivery::after_success(record, now);
}

/// Records a failed run, and schedules a retry counting from `retry_from`, or parks the resource if
/// its attempts are used up. A `retry_from` of `None` allows no retry. An Apply of a resource that
/// must be renewed never runs out of attempts.
fn fail(record: &mut Record, run: &Run, failure: Failure, retry_from: Option<Timestamp>) {
    let summary = failure.summary();
    record.observed.failure = Some(failure);
    let retry = record.desired.declared.policy.retry;
    let must_renew = record
        .observed
        .success
        .as_ref()
        .is_some_and(|success| success.renew_at.is_some())
        && run.action == Action::Apply;
    // The failure of an older generation uses none of the new generation's attempts.
    if run.generation != record.desired.generation {
        let from = retry_from.filter(|_| must_renew && is_of_old_version(record, run));
        record.observed.retry_at = from.map(|now| now + retry.max.duration());
        return;
    }
    record.observed.attempts = run.attempt;
    // A request that arrived during the run starts another run anyway.
    if record.covered.requests != record.requests.count {
        return;
    }
    if let Some(now) = retry_from
        .filter(|_| must_renew || (run.attempt < retry.attempts && !record.observed.parked))
    {
        record.observed.parked = false;
        record.observed.retry_at = Some(now + retry.delay(run.attempt, run.id.seed()));
    } else {
        let attempts = if run.attempt == 1 {
            "1 attempt".to_owned()
        } else {
            format!("{} attempts", run.attempt)
        };
        park(
            record,
            ParkedNotice {
                id: run.id,
                cause: format!("{} failed after {attempts}: {summary}", run.action),
            },
        );
    }
}

/// Parks the resource. The dead letter is sent only if it was not parked already, so a parked
/// resource whose drift check fails adds none.
fn park(record: &mut Record, notice: ParkedNotice) {
    if !record.observed.parked {
        record.outbox.dead_letter = Some(notice);
    }
    (record.observed.parked, record.observed.was_parked) = (true, true);
}

fn tail(log: &str) -> String {
    let log = log.trim_end();
    let recent = &log[log.ceil_char_boundary(log.len().saturating_sub(TAIL_BYTES))..];
    let first = recent
        .rmatch_indices('\n')
        .nth(TAIL_LINES - 1)
        .map_or(0, |(index, _)| index + 1);
    recent[first..].to_owned()
}

fn failure_of(cause: &str, ending: &Ending) -> Failure {
    Failure {
        cause: cause.to_owned(),
        exit_code: ending.exit_code,
        log_tail: tail(&ending.log),
        root_cause: ending
            .result
            .as_ref()
            .err()
            .and_then(RunError::root_cause_to_store),
    }
}
