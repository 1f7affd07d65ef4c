//! Derives each resource's phase and reason from the records, by the same rules that `decide`
//! follows.

mod phase;
mod reason_code;

use std::collections::HashMap;

use trimtab_schemas::{
    Action, Cause, DeliveryState, ErrorClass, Failure, Lane, Pauses, Record, RolloutState, Slot,
    StatePath, Timestamp, limits,
};

pub use self::phase::Phase;
pub use self::reason_code::ReasonCode;
use crate::consent::held_plan;
use crate::graph::{self, Gate, Known};
use crate::rollout::{self, Hold};
use crate::{due, need};

/// Where one resource stands, and why.
#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub phase: Phase,
    pub code: ReasonCode,
    /// The reason in words for people, with the details that `code` leaves out.
    pub reason: String,
    pub root_cause: Option<RootCause>,
    /// How many times in a row the module or the delivery has failed, whichever is more.
    pub attempts: u32,
    pub waiting_on: Option<StatePath>,
    /// When the next retry, drift check or step is due, if only time stands in its way.
    pub next_at: Option<Timestamp>,
    /// Whether the phase is settled and no worker has anything to do for the resource now.
    pub at_rest: bool,
    /// Whether a pause holds the resource, whatever its phase.
    pub is_paused: bool,
}

/// The underlying cause of a status, by which the resources that one problem affects are grouped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RootCause {
    /// The resource at the far end of a chain of waits.
    Resource(StatePath),
    /// An error from another system, without the details of the call that got it.
    Error(String),
}

/// The pauses and rollout states, which can hold a resource back but are stored outside its record.
#[derive(Debug, Default)]
pub struct Controls {
    pub pauses: Pauses,
    /// The state of each rollout that has members, by the rollout's name.
    pub rollouts: HashMap<String, RolloutState>,
}

/// Computes and caches the statuses of a set of records. The set must include every ancestor of its
/// records, and every dependant of those that are being deleted.
pub struct Fleet<'a> {
    known: &'a Known,
    controls: &'a Controls,
    dependants: HashMap<&'a StatePath, Vec<&'a StatePath>>,
    statuses: HashMap<&'a StatePath, Status>,
    now: Timestamp,
}

impl<'a> Fleet<'a> {
    pub fn new(known: &'a Known, controls: &'a Controls, now: Timestamp) -> Self {
        let mut dependants: HashMap<_, Vec<_>> = HashMap::new();
        for record in known.values().flatten() {
            for parent in record.links.keys() {
                dependants.entry(parent).or_default().push(&record.path);
            }
        }
        dependants
            .values_mut()
            .for_each(|paths| paths.sort_unstable());
        Self {
            known,
            controls,
            dependants,
            statuses: HashMap::new(),
            now,
        }
    }

    pub fn status(&mut self, record: &'a Record) -> Status {
        self.status_within(record, 2 * limits::DEPTH)
    }

    /// Returns the status of `record`, following a chain of at most `depth` waits. A longer chain
    /// is taken for a cycle.
    fn status_within(&mut self, record: &'a Record, depth: usize) -> Status {
        if let Some(status) = self.statuses.get(&record.path) {
            return status.clone();
        }
        let mut status = match depth.checked_sub(1) {
            Some(depth) => self.derive(record, depth),
            None => plain(
                Phase::Blocked,
                ReasonCode::DependencyCycle,
                "its dependencies form a cycle".to_owned(),
            ),
        };
        if let Some(other) = status.waiting_on.clone() {
            // Inherit the root cause of the resource that this one waits for. A halted rollout is
            // the exception: its root cause is the resource that failed, even if that now waits for
            // another.
            let behind = self
                .statuses
                .get(&other)
                .filter(|_| status.code != ReasonCode::RolloutHalted);
            let further = behind
                .filter(|behind| behind.waiting_on.is_some())
                .and_then(|behind| behind.root_cause.clone());
            status.root_cause = further.or(Some(RootCause::Resource(other)));
        }
        let delivery = record.observed.delivery.as_ref();
        status.attempts = record
            .observed
            .attempts
            .max(delivery.map_or(0, |delivery| delivery.attempts));
        note_trouble(&mut status, record);
        status.is_paused = self.controls.pauses.of(&record.path).is_some();
        // A record that is due is not at rest, since its pending work, such as dropping an edge,
        // may unblock this resource or another.
        let is_due = record
            .due
            .is_some_and(|due| due.lane == Lane::Foreground && due::has_fallen(&due, self.now))
            && !self.controls.pauses.is_resuming(&record.path)
            && record.backlog.is_none();
        status.at_rest = status.phase.is_settled()
            && !is_due
            && record.outbox.is_empty()
            && rollout::news(record).is_none()
            && (record.slots.is_empty()
                || record.run.is_some()
                || (status.phase == Phase::Paused && record.observed.retry_at.is_some()));
        self.statuses.insert(&record.path, status.clone());
        status
    }

    /// Returns the phase and reason of `record`. The caller adds its attempts, stall and backlog.
    fn derive(&mut self, record: &'a Record, depth: usize) -> Status {
        let declared = &record.desired.declared;
        let paused = {
            let mut holding = self.controls.pauses.holding(&record.path);
            holding.next_back().map(|latest| match holding.count() {
                0 => plain(Phase::Paused, ReasonCode::Paused, latest.to_string()),
                more => plain(
                    Phase::Paused,
                    ReasonCode::Paused,
                    format!("{latest} (and {more} more)"),
                ),
            })
        };
        if let Some(cancel) = record.run.as_ref().and_then(|run| run.cancel.as_ref()) {
            return plain(
                Phase::Running,
                ReasonCode::Cancelling,
                format!("stopping; {cancel}"),
            );
        } else if let Some(step) = record.run.as_ref().and_then(|run| run.step.as_ref()) {
            if let Some(paused) = paused.filter(|_| step.only_waits()) {
                return paused;
            }
            let (phase, code) = match step.time_left {
                Some(_) => (Phase::Waiting, ReasonCode::StepWaiting),
                None => (Phase::Running, ReasonCode::StepRunning),
            };
            return Status {
                next_at: record.due.map(|due| due.at),
                ..plain(phase, code, step.label.clone())
            };
        } else if let Some(run) = &record.run {
            let code = if run.action == Action::Destroy {
                ReasonCode::Destroying
            } else {
                ReasonCode::Applying
            };
            let overdue = if self.now > run.deadline {
                "; past its deadline"
            } else {
                ""
            };
            let is_in_line = run.is_postponed
                && record
                    .slots
                    .values()
                    .any(|slot| matches!(slot, Slot::Waiting(_)));
            let in_line = if is_in_line {
                "; it stalled before its start, and waits for a slot again"
            } else {
                ""
            };
            return plain(
                Phase::Running,
                code,
                format!("{code} ({}){overdue}{in_line}", run.cause),
            );
        }
        if declared.delete && record.snapshot.is_none() {
            return match &record.backlog {
                Some(_) if record.links.is_empty() => plain(
                    Phase::Blocked,
                    ReasonCode::HousekeepingFailed,
                    "only its record is left".to_owned(),
                ),
                _ => plain(
                    Phase::Queued,
                    ReasonCode::Removing,
                    "being removed".to_owned(),
                ),
            };
        }
        if record.desired.orphaned {
            return plain(
                Phase::Orphaned,
                ReasonCode::Orphaned,
                format!("source `{}` no longer declares it", declared.source),
            );
        }
        let Some(wanted) = need::wanted(record, self.known, self.now) else {
            // With no run due, show a pause only if the resource is ready or awaits a retry. One
            // that is held, parked or still delivering shows that instead.
            let status = idle(record);
            let is_quiet = status.phase == Phase::Ready || record.observed.retry_at.is_some();
            return paused.filter(|_| is_quiet).unwrap_or(status);
        };
        if let Some(paused) = paused {
            return paused;
        } else if let Some(hold) = crate::exec_hold(record, self.now) {
            let reason = format!("waiting for the `trimtab exec` of {}", hold.by);
            return plain(Phase::Waiting, ReasonCode::WaitingForExec, reason);
        }
        let waiting = if declared.delete {
            self.wait_for_dependants(record, depth)
        } else {
            self.wait_for_ancestors(record, depth)
                .or_else(|| self.wait_for_rollout(record, depth))
        };
        let pool = record
            .slots
            .iter()
            .find(|(_, slot)| matches!(slot, Slot::Waiting(_)));
        let waiting = waiting.or_else(|| {
            pool.map(|(pool, _)| {
                let cap = record
                    .observed
                    .stored_cap
                    .as_ref()
                    .filter(|_| *pool == crate::account_pool(&record.path.account()));
                let whose = cap.map(|cap| format!(", under the cap of source `{}`", cap.source));
                plain(
                    Phase::Waiting,
                    ReasonCode::WaitingForSlot,
                    format!("waiting for a slot in {pool}{}", whose.unwrap_or_default()),
                )
            })
        });
        waiting.unwrap_or_else(|| match wanted.cause {
            Cause::Retry => failed(Phase::Retrying, record),
            cause => plain(
                Phase::Queued,
                ReasonCode::of_due_run(&cause),
                cause.to_string(),
            ),
        })
    }

    fn status_of(&mut self, path: &StatePath, depth: usize) -> Option<Status> {
        let record = self.known.get(path)?.as_ref()?;
        Some(self.status_within(record, depth))
    }

    fn wait_for_ancestors(&mut self, record: &Record, depth: usize) -> Option<Status> {
        let ancestor = match graph::gate(record, self.known) {
            Gate::Open => return None,
            Gate::WaitingOn(path) => path,
            Gate::Forbidden(parent) => {
                let source = &record.desired.declared.source;
                let reason =
                    format!("needs {parent}, which is not `readable_by` source `{source}`");
                return Some(plain(Phase::Blocked, ReasonCode::ParentForbidden, reason));
            }
            Gate::Unread(paths) => paths.into_iter().next()?,
        };
        let status = match self.status_of(&ancestor, depth) {
            None => plain(
                Phase::Blocked,
                ReasonCode::ParentMissing,
                format!("needs {ancestor}, which has no record"),
            ),
            Some(other) if other.phase.is_settled() => plain(
                Phase::Blocked,
                ReasonCode::ParentNotReady,
                format!("needs {ancestor}, which is {}", other.phase),
            ),
            Some(_) => plain(
                Phase::Waiting,
                ReasonCode::WaitingForParent,
                format!("waiting for {ancestor}"),
            ),
        };
        Some(Status {
            waiting_on: Some(ancestor),
            ..status
        })
    }

    fn wait_for_rollout(&mut self, record: &Record, depth: usize) -> Option<Status> {
        let name = record.member.map(|_| record.rollout())?;
        Some(
            match rollout::hold(record, self.controls.rollouts.get(&name)?, self.now)? {
                Hold::Halted(failed) => Status {
                    waiting_on: Some(failed.clone()),
                    ..plain(
                        Phase::Held,
                        ReasonCode::RolloutHalted,
                        format!("its rollout was halted when {failed} failed"),
                    )
                },
                Hold::Soaking(until) => Status {
                    next_at: Some(until),
                    ..plain(
                        Phase::Waiting,
                        ReasonCode::WaveSoaking,
                        format!("the earlier waves soak until {until:.0}"),
                    )
                },
                Hold::Behind(wave, path) => {
                    // The rollout and the records were read at different moments, so `path` may not
                    // be a member according to its record.
                    let is_member = self
                        .known
                        .get(path)
                        .and_then(|other| other.as_ref()?.member)
                        .is_some();
                    let status = match self
                        .status_of(path, depth)
                        .filter(|other| other.at_rest && is_member)
                    {
                        Some(other) => plain(
                            Phase::Blocked,
                            ReasonCode::WaveNotReady,
                            format!("wave {} needs {path}, which is {}", wave + 1, other.phase),
                        ),
                        None => plain(
                            Phase::Waiting,
                            ReasonCode::WaitingForWave,
                            format!("waiting for wave {}", wave + 1),
                        ),
                    };
                    Status {
                        waiting_on: Some(path.clone()),
                        ..status
                    }
                }
            },
        )
    }

    fn wait_for_dependants(&mut self, record: &Record, depth: usize) -> Option<Status> {
        let dependants = self.dependants.get(&record.path)?.clone();
        let stuck = dependants.iter().find_map(|path| {
            self.status_of(path, depth)
                .filter(|other| other.at_rest)
                .map(|other| (*path, other.phase))
        });
        let (dependant, status) = match stuck {
            Some((path, phase)) => (
                path,
                plain(
                    Phase::Blocked,
                    ReasonCode::StillNeeded,
                    format!("still needed by {path}, which is {phase}"),
                ),
            ),
            None => {
                let path = *dependants.first()?;
                (
                    path,
                    plain(
                        Phase::Waiting,
                        ReasonCode::WaitingForDependant,
                        format!("waiting until {path} no longer needs it"),
                    ),
                )
            }
        };
        Some(Status {
            waiting_on: Some(dependant.clone()),
            ..status
        })
    }
}

/// Adds the record's stall and failing housekeeping, if it has any, to `status`.
fn note_trouble(status: &mut Status, record: &Record) {
    if let Some(stall) = &record.stall {
        let code = match (stall.is_out_of_sight, stall.class) {
            (true, _) => ReasonCode::RunOutOfSight,
            (false, ErrorClass::Passing) => ReasonCode::Stalled,
            (false, ErrorClass::Permanent | ErrorClass::NeedsPerson) => {
                ReasonCode::StalledNeedsPerson
            }
        };
        if record.run.is_some() {
            status.code = code;
            status.reason += &format!("; stalled: {}", stall.cause);
        } else {
            let stalled = plain(Phase::Retrying, code, format!("stalled: {}", stall.cause));
            *status = Status {
                next_at: Some(stall.retry_at),
                attempts: status.attempts,
                ..stalled
            };
        }
        status.root_cause = stall.root_cause.clone().map(RootCause::Error);
    }
    if let Some(backlog) = &record.backlog {
        status.reason += &format!("; housekeeping fails: {}", backlog.trouble.cause);
    }
}

/// Returns a status with only a phase and a reason.
fn plain(phase: Phase, code: ReasonCode, reason: String) -> Status {
    Status {
        phase,
        code,
        reason,
        root_cause: None,
        attempts: 0,
        waiting_on: None,
        next_at: None,
        at_rest: false,
        is_paused: false,
    }
}

/// Returns the status of a resource that has no run going and none due.
fn idle(record: &Record) -> Status {
    let status = if let Some(reason) = &record.observed.held {
        let code = if held_plan(record).is_some() {
            ReasonCode::NeedsApproval
        } else {
            ReasonCode::RunHeld
        };
        plain(Phase::Held, code, reason.clone())
    } else if record.observed.parked {
        failed(Phase::Parked, record)
    } else if record.observed.retry_at.is_some() {
        failed(Phase::Retrying, record)
    } else if let Some(delivery) = record
        .observed
        .delivery
        .as_ref()
        .filter(|delivery| delivery.pending)
    {
        return undelivered(delivery);
    } else {
        let drift = record
            .observed
            .findings
            .as_ref()
            .and_then(|findings| findings.drift.as_ref());
        match drift {
            Some(drift) => plain(
                Phase::Ready,
                ReasonCode::DriftReported,
                format!("drift was found and not mended: {drift}"),
            ),
            None => plain(Phase::Ready, ReasonCode::UpToDate, "up to date".to_owned()),
        }
    };
    Status {
        next_at: need::timer(record).map(|timer| timer.at),
        ..status
    }
}

/// Returns the status of a resource whose delivery is pending.
fn undelivered(delivery: &DeliveryState) -> Status {
    let Some(failure) = &delivery.failure else {
        let phase = if delivery.lease.is_some() {
            Phase::Running
        } else {
            Phase::Queued
        };
        return plain(
            phase,
            ReasonCode::Delivering,
            "delivering its outputs".to_owned(),
        );
    };
    let phase = if delivery.parked {
        Phase::Parked
    } else {
        Phase::Retrying
    };
    Status {
        next_at: delivery.next_at,
        root_cause: delivery.root_cause.clone().map(RootCause::Error),
        ..plain(
            phase,
            ReasonCode::DeliveryFailed,
            format!("cannot deliver its outputs: {failure}"),
        )
    }
}

/// Returns the status of a resource whose last attempt failed.
fn failed(phase: Phase, record: &Record) -> Status {
    let (failure, findings) = (
        record.observed.failure.as_ref(),
        record.observed.findings.as_ref(),
    );
    let is_locked_out = findings.is_some_and(|findings| findings.lock.is_some());
    let code = if record.observed.is_cancelled {
        ReasonCode::Cancelled
    } else if is_locked_out {
        ReasonCode::StateLocked
    } else {
        ReasonCode::RunFailed
    };
    Status {
        root_cause: failure
            .and_then(|failure| failure.root_cause.clone())
            .map(RootCause::Error),
        ..plain(
            phase,
            code,
            failure.map(Failure::summary).unwrap_or_default(),
        )
    }
}
