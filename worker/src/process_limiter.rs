//! Limits how many module processes one worker runs at once.
//!
//! If no permit is free, the resource's message is acked and its path joins a line here. Its record
//! stays due, so losing the line loses no work.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use trimtab_schemas::{Lane, Program, StatePath};

use crate::ProcessLimits;

const LONGEST_LINE: usize = 100_000;

/// Whether a process is a plain command or a driver, such as Terraform's. A driver's tool needs far
/// more of the host than a command does, so drivers have their own limit and line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum ProcessKind {
    #[default]
    Command,
    Driver,
}

impl ProcessKind {
    pub(crate) const ALL: [Self; 2] = [Self::Command, Self::Driver];

    pub(crate) fn of(program: &Program) -> Self {
        if program.has_driver() {
            Self::Driver
        } else {
            Self::Command
        }
    }
}

/// The right to run one process. Dropping the permit gives it back.
pub(crate) struct ProcessPermit {
    kind: ProcessKind,
    _permits: Vec<OwnedSemaphorePermit>,
}

#[derive(Default)]
struct Waiting {
    order: VecDeque<StatePath>,
    members: HashSet<StatePath>,
}

#[derive(Default)]
struct Line {
    waiting: Mutex<Waiting>,
    joined: Notify,
}

impl Line {
    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.waiting.lock()
    }
}

struct Limit {
    total: Arc<Semaphore>,
    background: Arc<Semaphore>,
}

impl Limit {
    /// Lets the background lane take half of `slots`, so that drift checks never crowd out a
    /// change.
    fn new(slots: usize) -> Self {
        Self {
            total: Arc::new(Semaphore::new(slots)),
            background: Arc::new(Semaphore::new(slots.div_ceil(2))),
        }
    }

    fn semaphores(&self, lane: Lane) -> impl Iterator<Item = Arc<Semaphore>> {
        (lane == Lane::Background)
            .then(|| self.background.clone())
            .into_iter()
            .chain([self.total.clone()])
    }
}

pub(crate) struct ProcessLimiter {
    all: Limit,
    drivers: Limit,
    /// The waiting paths, indexed by kind and then by lane.
    lines: [[Line; 2]; 2],
}

impl ProcessLimiter {
    pub(crate) fn new(limits: ProcessLimits) -> Self {
        Self {
            all: Limit::new(limits.all),
            drivers: Limit::new(limits.drivers),
            lines: Default::default(),
        }
    }

    fn line(&self, kind: ProcessKind, lane: Lane) -> &Line {
        &self.lines[kind as usize][lane as usize]
    }

    /// Returns the semaphores from each of which a run needs a permit. The narrowest comes first,
    /// so that a run which waits for it holds no permit that other runs could use.
    fn semaphores(&self, kind: ProcessKind, lane: Lane) -> Vec<Arc<Semaphore>> {
        let own = (kind == ProcessKind::Driver).then_some(&self.drivers);
        own.into_iter()
            .chain([&self.all])
            .flat_map(|limit| limit.semaphores(lane))
            .collect()
    }

    /// Returns a permit for `program`, or puts `path` in line and returns `None`.
    ///
    /// `held` is a permit that the caller got by waiting in line. It is reused, unless the
    /// resource's Module has since become another [`ProcessKind`].
    pub(crate) fn permit_for(
        &self,
        program: &Program,
        path: &StatePath,
        lane: Lane,
        held: Option<ProcessPermit>,
    ) -> Option<ProcessPermit> {
        let kind = ProcessKind::of(program);
        held.filter(|process_permit| process_permit.kind == kind)
            .or_else(|| self.take_or_join(kind, path, lane))
    }

    /// Returns a permit for a run that is already going, or `None` if none is free.
    pub(crate) fn take(&self, kind: ProcessKind) -> Option<ProcessPermit> {
        self.take_in(kind, Lane::Foreground)
    }

    fn take_in(&self, kind: ProcessKind, lane: Lane) -> Option<ProcessPermit> {
        let permits = self
            .semaphores(kind, lane)
            .into_iter()
            .map(Semaphore::try_acquire_owned);
        Some(ProcessPermit {
            kind,
            _permits: permits.collect::<Result<_, _>>().ok()?,
        })
    }

    fn take_or_join(
        &self,
        kind: ProcessKind,
        path: &StatePath,
        lane: Lane,
    ) -> Option<ProcessPermit> {
        if let Some(process_permit) = self.take_in(kind, lane) {
            return Some(process_permit);
        }
        let line = self.line(kind, lane);
        let mut waiting = line.waiting();
        if waiting.order.len() < LONGEST_LINE && waiting.members.insert(path.clone()) {
            waiting.order.push_back(path.clone());
            line.joined.notify_one();
        }
        None
    }

    /// Waits until a path is in line and a permit is free, and returns both.
    pub(crate) async fn next(
        &self,
        kind: ProcessKind,
        lane: Lane,
    ) -> Option<(StatePath, ProcessPermit)> {
        let line = self.line(kind, lane);
        while line.waiting().order.is_empty() {
            line.joined.notified().await;
        }
        let mut permits = Vec::new();
        for semaphore in self.semaphores(kind, lane) {
            permits.push(semaphore.acquire_owned().await.ok()?);
        }
        let mut waiting = line.waiting();
        let path = waiting.order.pop_front()?;
        waiting.members.remove(&path);
        Some((
            path,
            ProcessPermit {
                kind,
                _permits: permits,
            },
        ))
    }

    pub(crate) fn has_line(&self, lane: Lane) -> bool {
        ProcessKind::ALL
            .into_iter()
            .any(|kind| !self.line(kind, lane).waiting().order.is_empty())
    }

    /// Removes and returns the paths that wait in `lane`, for a worker that is shutting down.
    pub(crate) fn take_line(&self, lane: Lane) -> VecDeque<StatePath> {
        let take = |kind| std::mem::take(&mut *self.line(kind, lane).waiting()).order;
        ProcessKind::ALL.into_iter().flat_map(take).collect()
    }
}

#[cfg(test)]
mod tests {
    use trimtab_schemas::terraform::Terraform;

    use super::*;

    fn path(name: &str) -> StatePath {
        format!("t/a/k/{name}").parse().unwrap()
    }

    fn command() -> Program {
        Program::Command {
            argv: vec!["true".to_owned()],
            dir: "/".into(),
        }
    }

    #[tokio::test]
    async fn drift_checks_leave_room_for_a_change_and_wait_their_turn() {
        let limiter = ProcessLimiter::new(ProcessLimits::new(Some(2)));
        let take = |name, lane| limiter.permit_for(&command(), &path(name), lane, None);
        let first = take("a", Lane::Background);
        assert!(first.is_some() && take("b", Lane::Background).is_none());
        assert!(take("change", Lane::Foreground).is_some());
        drop(first);
        let next = limiter.next(ProcessKind::Command, Lane::Background).await;
        assert_eq!(next.map(|(path, _)| path), Some(path("b")));
    }

    #[tokio::test]
    async fn terraform_waits_for_its_own_limit_and_holds_up_no_command() {
        let limiter = ProcessLimiter::new(ProcessLimits { all: 3, drivers: 1 });
        let terraform = Program::Terraform(serde_json::from_str::<Box<Terraform>>("{}").unwrap());
        let take =
            |program, name, held| limiter.permit_for(program, &path(name), Lane::Foreground, held);
        let first = take(&terraform, "a", None);
        assert!(first.is_some() && take(&terraform, "b", None).is_none());

        let command = command();
        let [one, two, beyond_all] = ["c", "d", "e"].map(|name| take(&command, name, None));
        assert!(one.is_some() && two.is_some() && beyond_all.is_none());
        assert!(
            take(&terraform, "c", one).is_none(),
            "a command's slot is no room for Terraform"
        );
        drop(first);
        let next = limiter.next(ProcessKind::Driver, Lane::Foreground).await;
        assert_eq!(next.map(|(path, _)| path), Some(path("b")));
    }
}
