//! Bounds how many module processes one worker has going.
//!
//! A resource that finds no room is acked and joins a line here. Its record stays due, so the line can
//! be lost without losing work.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use trimtab_schemas::{Lane, StatePath};

const LONGEST_LINE: usize = 100_000;

/// Room for one run, given back when dropped.
pub(crate) struct Slot {
    _of_all: OwnedSemaphorePermit,
    _of_lane: OwnedSemaphorePermit,
}

#[derive(Default)]
struct Line {
    order: VecDeque<StatePath>,
    members: HashSet<StatePath>,
}

struct LaneRoom {
    slots: Arc<Semaphore>,
    line: Mutex<Line>,
    joined: Notify,
}

impl LaneRoom {
    fn new(slots: usize) -> Self {
        Self { slots: Arc::new(Semaphore::new(slots)), line: Mutex::default(), joined: Notify::new() }
    }

    fn line(&self) -> MutexGuard<'_, Line> {
        self.line.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) struct Room {
    all: Arc<Semaphore>,
    foreground: LaneRoom,
    background: LaneRoom,
}

impl Room {
    /// Drift checks may take half, so that they never crowd out a change.
    pub(crate) fn new(slots: usize) -> Self {
        let (foreground, background) = (LaneRoom::new(slots), LaneRoom::new(slots.div_ceil(2)));
        Self { all: Arc::new(Semaphore::new(slots)), foreground, background }
    }

    fn lane(&self, lane: Lane) -> &LaneRoom {
        match lane {
            Lane::Foreground => &self.foreground,
            Lane::Background => &self.background,
        }
    }

    pub(crate) fn take_or_join(&self, path: &StatePath, lane: Lane) -> Option<Slot> {
        let room = self.lane(lane);
        if let Ok(of_lane) = room.slots.clone().try_acquire_owned()
            && let Ok(of_all) = self.all.clone().try_acquire_owned()
        {
            return Some(Slot { _of_all: of_all, _of_lane: of_lane });
        }
        let mut line = room.line();
        if line.order.len() < LONGEST_LINE && line.members.insert(path.clone()) {
            line.order.push_back(path.clone());
            room.joined.notify_one();
        }
        None
    }

    /// The head of the line, once there is room for it.
    pub(crate) async fn next(&self, lane: Lane) -> Option<(StatePath, Slot)> {
        let room = self.lane(lane);
        while !self.has_line(lane) {
            room.joined.notified().await;
        }
        let of_lane = room.slots.clone().acquire_owned().await.ok()?;
        let of_all = self.all.clone().acquire_owned().await.ok()?;
        let mut line = room.line();
        let path = line.order.pop_front()?;
        line.members.remove(&path);
        Some((path, Slot { _of_all: of_all, _of_lane: of_lane }))
    }

    pub(crate) fn has_line(&self, lane: Lane) -> bool {
        !self.lane(lane).line().order.is_empty()
    }

    pub(crate) fn take_line(&self, lane: Lane) -> VecDeque<StatePath> {
        std::mem::take(&mut *self.lane(lane).line()).order
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn drift_checks_leave_room_for_a_change_and_wait_their_turn() {
        let room = Room::new(2);
        let [a, b, change] =
            ["a", "b", "change"].map(|name| format!("t/a/k/{name}").parse::<StatePath>().unwrap());
        let first = room.take_or_join(&a, Lane::Background);
        assert!(first.is_some() && room.take_or_join(&b, Lane::Background).is_none());
        assert!(room.take_or_join(&change, Lane::Foreground).is_some());
        drop(first);
        assert_eq!(room.next(Lane::Background).await.map(|(path, _)| path), Some(b));
    }
}
