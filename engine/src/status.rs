//! Phases, derived from records by the same rules that `decide` follows.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;

use trimtab_schemas::{
    Action, Cause, DeliveryState, Lane, Pauses, Record, RolloutState, Slot, StatePath, Timestamp, limits,
};

use crate::graph::{self, Gate, Known};
use crate::rollout::{self, Hold};
use crate::{due, need};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Queued,
    Waiting,
    Running,
    Retrying,
    Ready,
    Parked,
    Held,
    Paused,
    Orphaned,
    Blocked,
}

impl Phase {
    const NAMES: [(Self, &str); 10] = [
        (Self::Queued, "queued"),
        (Self::Waiting, "waiting"),
        (Self::Running, "running"),
        (Self::Retrying, "retrying"),
        (Self::Ready, "ready"),
        (Self::Parked, "parked"),
        (Self::Held, "held"),
        (Self::Paused, "paused"),
        (Self::Orphaned, "orphaned"),
        (Self::Blocked, "blocked"),
    ];

    pub fn all() -> [Self; 10] {
        Self::NAMES.map(|(phase, _)| phase)
    }

    pub fn is_settled(self) -> bool {
        !matches!(self, Self::Queued | Self::Waiting | Self::Running | Self::Retrying)
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(Self::NAMES.iter().find(|(phase, _)| phase == self).map_or("", |(_, name)| name))
    }
}

impl FromStr for Phase {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::NAMES.iter().find(|(_, name)| *name == text).map(|(phase, _)| *phase);
        found.ok_or_else(|| format!("the phases are {}", Self::NAMES.map(|(_, name)| name).join(", ")))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    pub phase: Phase,
    pub reason: String,
    /// Failures in a row, of the module or of the delivery.
    pub attempts: u32,
    pub waiting_on: Option<StatePath>,
    /// The next retry or drift check, if only time stands before it.
    pub next_at: Option<Timestamp>,
    /// The phase is settled, and no worker has anything to do for it now.
    pub at_rest: bool,
}

/// What holds resources back, besides their records.
#[derive(Debug, Default)]
pub struct Controls {
    pub pauses: Pauses,
    /// By name, for those that have members.
    pub rollouts: HashMap<String, RolloutState>,
}

/// A set of records that is closed under "ancestor of" and, for those being deleted, "dependant of".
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
        dependants.values_mut().for_each(|paths| paths.sort_unstable());
        Self { known, controls, dependants, statuses: HashMap::new(), now }
    }

    pub fn status(&mut self, record: &'a Record) -> Status {
        self.status_within(record, 2 * limits::DEPTH)
    }

    fn status_within(&mut self, record: &'a Record, depth: usize) -> Status {
        if let Some(status) = self.statuses.get(&record.path) {
            return status.clone();
        }
        let mut status = match depth.checked_sub(1) {
            Some(depth) => self.derive(record, depth),
            None => plain(Phase::Blocked, "its dependencies form a cycle".to_owned()),
        };
        let delivery = record.observed.delivery.as_ref();
        status.attempts = record.observed.attempts.max(delivery.map_or(0, |delivery| delivery.attempts));
        note_trouble(&mut status, record);
        // Such work, as dropping an edge, may unblock this resource or another.
        let is_due =
            record.due.is_some_and(|due| due.lane == Lane::Foreground && due::has_fallen(&due, self.now))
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

    fn derive(&mut self, record: &'a Record, depth: usize) -> Status {
        let declared = &record.desired.declared;
        let paused = {
            let mut holding = self.controls.pauses.holding(&record.path);
            holding.next_back().map(|latest| match holding.count() {
                0 => plain(Phase::Paused, latest.to_string()),
                more => plain(Phase::Paused, format!("{latest} (and {more} more)")),
            })
        };
        if let Some(step) = record.run.as_ref().and_then(|run| run.step.as_ref()) {
            if let Some(paused) = paused.filter(|_| step.only_waits()) {
                return paused;
            }
            let phase = if step.time_left.is_some() { Phase::Waiting } else { Phase::Running };
            return Status { next_at: record.due.map(|due| due.at), ..plain(phase, step.label.clone()) };
        } else if let Some(run) = &record.run {
            let verb = if run.action == Action::Destroy { "destroying" } else { "applying" };
            let overdue = if self.now > run.deadline { "; past its deadline" } else { "" };
            let is_in_line =
                run.is_postponed && record.slots.values().any(|slot| matches!(slot, Slot::Waiting(_)));
            let in_line =
                if is_in_line { "; it stalled before its start, and waits for a slot again" } else { "" };
            return plain(Phase::Running, format!("{verb} ({}){overdue}{in_line}", run.cause));
        }
        if declared.delete && record.snapshot.is_none() {
            return match &record.backlog {
                Some(_) if record.links.is_empty() => {
                    plain(Phase::Blocked, "only its record is left".to_owned())
                }
                _ => plain(Phase::Queued, "being removed".to_owned()),
            };
        }
        if record.desired.orphaned {
            return plain(Phase::Orphaned, format!("source `{}` no longer declares it", declared.source));
        }
        let Some(wanted) = need::wanted(record, self.known, self.now) else {
            // What needs a person, or is still being delivered, says so instead.
            let status = idle(record);
            let is_quiet = status.phase == Phase::Ready || record.observed.retry_at.is_some();
            return paused.filter(|_| is_quiet).unwrap_or(status);
        };
        if let Some(paused) = paused {
            return paused;
        }
        let waiting = if declared.delete {
            self.wait_for_dependants(record, depth)
        } else {
            self.wait_for_ancestors(record, depth).or_else(|| self.wait_for_rollout(record, depth))
        };
        let pool = record.slots.iter().find(|(_, slot)| matches!(slot, Slot::Waiting(_)));
        let waiting = waiting
            .or_else(|| pool.map(|(pool, _)| plain(Phase::Waiting, format!("waiting for a slot in {pool}"))));
        waiting.unwrap_or_else(|| match wanted.cause {
            Cause::Retry => plain(Phase::Retrying, failure_reason(record)),
            cause => plain(Phase::Queued, cause.to_string()),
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
            Gate::Unread(paths) => paths.into_iter().next()?,
        };
        let status = match self.status_of(&ancestor, depth) {
            None => plain(Phase::Blocked, format!("needs {ancestor}, which has no record")),
            Some(other) if other.phase.is_settled() => {
                plain(Phase::Blocked, format!("needs {ancestor}, which is {}", other.phase))
            }
            Some(_) => plain(Phase::Waiting, format!("waiting for {ancestor}")),
        };
        Some(Status { waiting_on: Some(ancestor), ..status })
    }

    fn wait_for_rollout(&mut self, record: &Record, depth: usize) -> Option<Status> {
        let name = record.member.map(|_| record.rollout())?;
        Some(match rollout::hold(record, self.controls.rollouts.get(&name)?, self.now)? {
            Hold::Halted(failed) => Status {
                waiting_on: Some(failed.clone()),
                ..plain(Phase::Held, format!("its rollout was halted when {failed} failed"))
            },
            Hold::Soaking(until) => Status {
                next_at: Some(until),
                ..plain(Phase::Waiting, format!("the earlier waves soak until {until:.0}"))
            },
            Hold::Behind(wave, path) => {
                // The rollout was read at another moment than the records.
                let is_member = self.known.get(path).and_then(|other| other.as_ref()?.member).is_some();
                let status = match self.status_of(path, depth).filter(|other| other.at_rest && is_member) {
                    Some(other) => plain(
                        Phase::Blocked,
                        format!("wave {} needs {path}, which is {}", wave + 1, other.phase),
                    ),
                    None => plain(Phase::Waiting, format!("waiting for wave {}", wave + 1)),
                };
                Status { waiting_on: Some(path.clone()), ..status }
            }
        })
    }

    fn wait_for_dependants(&mut self, record: &Record, depth: usize) -> Option<Status> {
        let dependants = self.dependants.get(&record.path)?.clone();
        let stuck = dependants.iter().find_map(|path| {
            self.status_of(path, depth).filter(|other| other.at_rest).map(|other| (*path, other.phase))
        });
        let (dependant, status) = match stuck {
            Some((path, phase)) => {
                (path, plain(Phase::Blocked, format!("still needed by {path}, which is {phase}")))
            }
            None => {
                let path = *dependants.first()?;
                (path, plain(Phase::Waiting, format!("waiting until {path} no longer needs it")))
            }
        };
        Some(Status { waiting_on: Some(dependant.clone()), ..status })
    }
}

fn note_trouble(status: &mut Status, record: &Record) {
    match &record.stall {
        Some(stall) if record.run.is_some() => status.reason += &format!("; stalled: {}", stall.cause),
        Some(stall) => {
            let reason = format!("stalled: {}", stall.cause);
            *status = Status {
                next_at: Some(stall.retry_at),
                attempts: status.attempts,
                ..plain(Phase::Retrying, reason)
            };
        }
        None => {}
    }
    if let Some(backlog) = &record.backlog {
        status.reason += &format!("; housekeeping fails: {}", backlog.trouble.cause);
    }
}

fn plain(phase: Phase, reason: String) -> Status {
    Status { phase, reason, attempts: 0, waiting_on: None, next_at: None, at_rest: false }
}

fn idle(record: &Record) -> Status {
    let status = if let Some(reason) = &record.observed.held {
        plain(Phase::Held, reason.clone())
    } else if record.observed.parked {
        plain(Phase::Parked, failure_reason(record))
    } else if record.observed.retry_at.is_some() {
        plain(Phase::Retrying, failure_reason(record))
    } else if let Some(delivery) = record.observed.delivery.as_ref().filter(|delivery| delivery.pending) {
        return undelivered(delivery);
    } else {
        let drift = record.observed.findings.as_ref().and_then(|findings| findings.drift.as_ref());
        plain(
            Phase::Ready,
            drift.map_or("up to date".to_owned(), |drift| format!("drift, left as it is: {drift}")),
        )
    };
    Status { next_at: need::timer(record).map(|timer| timer.at), ..status }
}

fn undelivered(delivery: &DeliveryState) -> Status {
    let Some(failure) = &delivery.failure else {
        let phase = if delivery.lease.is_some() { Phase::Running } else { Phase::Queued };
        return plain(phase, "delivering its outputs".to_owned());
    };
    let phase = if delivery.parked { Phase::Parked } else { Phase::Retrying };
    Status { next_at: delivery.next_at, ..plain(phase, format!("cannot deliver its outputs: {failure}")) }
}

fn failure_reason(record: &Record) -> String {
    record.observed.failure.as_ref().map(|failure| failure.summary()).unwrap_or_default()
}
