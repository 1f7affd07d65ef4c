//! Keeps a system that is slow to answer from holding up work that does not need it.
//!
//! A task that must call a cluster or a service (the callee) first takes a [`CallPermit`] for that
//! callee, and its message is acked. If the callee has no permit free, the path waits in that
//! callee's line. The record keeps its timer, so losing these in-memory lines loses no work.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use trimtab_engine::Callee;
use trimtab_schemas::{Lane, StatePath};

const LONGEST_LINE: usize = 100_000;
/// Once the permits in use would fill this many callees, each callee is limited to one permit per
/// lane. [`Callee::Jobs`] is exempt.
const BUSY_CALLEES: usize = 8;
/// The most permits in use at once, over all callees.
const MOST_PERMITS: usize = 4096;

/// One callee's permits and waiting paths, in one lane.
#[derive(Default)]
struct Line {
    /// How many permits are in use.
    taken: usize,
    waiting: VecDeque<StatePath>,
    members: HashSet<StatePath>,
}

type LineName = (Lane, Callee);

struct State {
    /// How many permits one callee may have in use, indexed by lane.
    widths: [usize; 2],
    lines: BTreeMap<LineName, Line>,
    /// The paths that hold a permit, and whether each has been woken since it got the permit.
    calling: HashMap<StatePath, bool>,
}

impl State {
    fn has_room(&self, (lane, callee): &LineName, taken: usize) -> bool {
        let is_crowded =
            self.calling.len() >= BUSY_CALLEES * self.widths[0] && *callee != Callee::Jobs;
        taken
            < if is_crowded {
                1
            } else {
                self.widths[*lane as usize]
            }
            && self.calling.len() < MOST_PERMITS
    }

    fn join(&mut self, name: LineName, path: &StatePath) {
        let line = self.lines.entry(name).or_default();
        if line.waiting.len() < LONGEST_LINE && line.members.insert(path.clone()) {
            line.waiting.push_back(path.clone());
        }
    }
}

/// Hands out [`CallPermit`]s, and keeps a line of waiting paths for each callee and lane.
#[derive(Clone)]
pub(crate) struct CallLines(Arc<(Mutex<State>, Notify)>);

/// The right to call one system for one path. A path holds at most one permit, so its steps never
/// overlap within a worker.
pub(crate) struct CallPermit {
    lines: CallLines,
    name: LineName,
    pub(crate) path: StatePath,
}

impl CallPermit {
    pub(crate) fn callee(&self) -> &Callee {
        &self.name.1
    }
}

impl Drop for CallPermit {
    fn drop(&mut self) {
        let mut state = self.lines.state();
        if state.calling.remove(&self.path) == Some(true) {
            state.join(self.name.clone(), &self.path);
        }
        if let Some(line) = state.lines.get_mut(&self.name) {
            line.taken -= 1;
        }
        self.lines.0.1.notify_one();
    }
}

impl CallLines {
    pub(crate) fn new(widths: [usize; 2]) -> Self {
        let state = State {
            widths,
            lines: BTreeMap::new(),
            calling: HashMap::new(),
        };
        Self(Arc::new((Mutex::new(state), Notify::new())))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.0.lock()
    }

    fn grant(&self, state: &mut State, name: LineName, path: StatePath) -> CallPermit {
        state.lines.entry(name.clone()).or_default().taken += 1;
        state.calling.insert(path.clone(), false);
        CallPermit {
            lines: self.clone(),
            name,
            path,
        }
    }

    pub(crate) fn is_calling(&self, path: &StatePath) -> bool {
        self.state().calling.contains_key(path)
    }

    /// Returns whether `path` holds a permit. If it does, the path rejoins the line when that
    /// permit is dropped, so that this wake-up is not lost.
    pub(crate) fn defer_if_calling(&self, path: &StatePath) -> bool {
        self.state()
            .calling
            .get_mut(path)
            .map(|is_woken| *is_woken = true)
            .is_some()
    }

    /// Returns a permit, or puts `path` in line and returns `None`.
    pub(crate) fn take_or_join(
        &self,
        callee: Callee,
        lane: Lane,
        path: &StatePath,
    ) -> Option<CallPermit> {
        let (mut state, name) = (self.state(), (lane, callee));
        let (taken, has_line) = state
            .lines
            .get(&name)
            .map_or((0, false), |line| (line.taken, !line.waiting.is_empty()));
        if state.has_room(&name, taken) && !has_line && !state.calling.contains_key(path) {
            return Some(self.grant(&mut state, name, path.clone()));
        }
        state.join(name, path);
        self.0.1.notify_one();
        None
    }

    /// Waits until the first path in some line can have a permit, and returns that permit.
    pub(crate) async fn next(&self) -> CallPermit {
        loop {
            match self.next_now() {
                Some(permit) => return permit,
                None => self.0.1.notified().await,
            }
        }
    }

    fn next_now(&self) -> Option<CallPermit> {
        let mut state = self.state();
        state
            .lines
            .retain(|_, line| line.taken > 0 || !line.waiting.is_empty());
        loop {
            let open = state.lines.iter().filter(|(name, line)| {
                !line.waiting.is_empty() && state.has_room(name, line.taken)
            });
            let name = open.min_by_key(|(_, line)| line.taken)?.0.clone();
            let line = state.lines.get_mut(&name)?;
            let path = line.waiting.pop_front()?;
            line.members.remove(&path);
            match state.calling.get_mut(&path) {
                Some(is_woken) => *is_woken = true,
                None => return Some(self.grant(&mut state, name, path)),
            }
        }
    }

    /// Removes and returns the paths that wait in `lane`, for a worker that is shutting down.
    pub(crate) fn take_waiting(&self, lane: Lane) -> Vec<StatePath> {
        let mut state = self.state();
        let in_lane = state.lines.iter_mut().filter(|((own, _), _)| *own == lane);
        in_lane
            .flat_map(|(_, line)| std::mem::take(&mut line.waiting))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_callee_holds_up_no_other_and_a_path_that_was_woken_gets_another_permit() {
        let lines = CallLines::new([1, 1]);
        let path = |name: &str| format!("t/a/k/{name}").parse::<StatePath>().unwrap();
        let take = |cluster: &str, name| {
            lines.take_or_join(
                Callee::Cluster(cluster.into()),
                Lane::Foreground,
                &path(name),
            )
        };
        let first = take("silent", "a");
        assert!(first.is_some() && take("silent", "b").is_none() && take("sound", "c").is_some());
        assert!(lines.defer_if_calling(&path("a")) && lines.next_now().is_none());
        drop(first);
        let order = Vec::from_iter(std::iter::from_fn(|| {
            lines.next_now().map(|permit| permit.path.clone())
        }));
        assert_eq!(order, [path("b"), path("a")]);
    }
}
