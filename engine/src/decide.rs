//! What a delivery does next.

use trimtab_schemas::{
    Content, HistoryEntry, Id, Lane, Module, Outbox, Place, Pool, PoolChange, Record, Run, Slot, StatePath,
    Timestamp,
};

use crate::graph::{self, Gate, Known};
use crate::lease::{self, Turn};
use crate::need::{self, Wanted};
use crate::run::{self, Ending, Start};
use crate::{delivery, due, links, slots};

const ENDING_LOOK: std::time::Duration = std::time::Duration::from_secs(3);

/// What the worker has learned since it read the record. It is void once the record is written.
#[derive(Debug, Default)]
pub struct Observations {
    /// Names this worker in leases.
    pub holder: Id,
    pub flushed: Option<Flushed>,
    pub run: Option<RunState>,
    /// How a delivery of outputs went.
    pub delivered: Option<Result<(), delivery::Undelivered>>,
    pub ancestors: Known,
    pub has_dependants: Option<bool>,
    /// The outputs that the input reads, or why they cannot be had.
    pub parent_outputs: Option<Result<Content, String>>,
    pub placement: Option<Placement>,
    pub pool: Option<(String, Pool)>,
}

/// The outbox has been carried out, but for any dependants after `more_after`.
#[derive(Debug)]
pub struct Flushed {
    pub more_after: Option<StatePath>,
}

#[derive(Debug)]
pub enum RunState {
    /// Running, or out of this worker's sight.
    Going,
    /// About to end, in a way that nothing will announce.
    Ending,
    /// The runner can go on only once this is committed.
    Moved(Place),
    Stepped(Box<Stepped>),
    Ended(Box<Ending>),
}

/// A built-in type has taken a step, and has more to take.
#[derive(Debug)]
pub struct Stepped {
    pub step: trimtab_schemas::Step,
    pub deadline: Timestamp,
    /// `None` leaves it as it is.
    pub memory: Option<Content>,
    /// `None` is at once. A message may bring the next step sooner.
    pub look_at: Option<Timestamp>,
}

#[derive(Debug)]
pub enum Placement {
    At(Place),
    /// This worker has no room for now.
    Full,
    Refused(String),
}

/// Something to find out, or to do, before deciding again on the same record.
#[derive(Debug, PartialEq)]
pub enum Need {
    Flush,
    /// Start the run if it has not been, behind the runner's fence, and see how it is.
    RunState,
    Deliver,
    Ancestors(Vec<StatePath>),
    /// With the size that it is to have, if that matters.
    Pool(String, Option<usize>),
    HasDependants,
    ParentOutputs,
    Placement(Box<Module>, Lane),
}

/// One transaction, conditional on the write id of the record that was decided on.
#[derive(Debug, PartialEq)]
pub struct Commit {
    pub record: Record,
    pub edges_added: Vec<StatePath>,
    pub edges_removed: Vec<StatePath>,
    pub history: Option<HistoryEntry>,
    pub pool: Option<PoolChange>,
    /// The delivery has nothing left to do once this is written.
    pub is_last: bool,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Need(Need),
    Commit(Box<Commit>),
    Remove,
    Rest,
}

/// `fresh` names the run or refusal that this decision may begin.
pub fn decide(record: &Record, seen: &Observations, now: Timestamp, fresh: Id) -> Decision {
    let step = Step { pool: None, stored: record, next: record.clone(), seen, now, fresh };
    step.decide().unwrap_or_else(Decision::Need)
}

/// Changes gather in `next`, so that clearing the outbox shares a write with whatever follows it.
struct Step<'a> {
    pool: Option<PoolChange>,
    stored: &'a Record,
    next: Record,
    seen: &'a Observations,
    now: Timestamp,
    fresh: Id,
}

impl Step<'_> {
    fn decide(mut self) -> Result<Decision, Need> {
        if !self.next.outbox.is_empty() {
            let flushed = self.seen.flushed.as_ref().ok_or(Need::Flush)?;
            let mut fanout = std::mem::take(&mut self.next.outbox).dependants;
            if let (Some(rest), Some(after)) = (&mut fanout, &flushed.more_after) {
                rest.after = Some(after.clone());
                self.next.outbox = Outbox { dependants: fanout, ..Outbox::default() };
                return Ok(self.commit(None));
            }
        }
        match self.next.run.clone() {
            Some(run) => self.follow(run),
            None => self.between_runs(),
        }
    }

    fn follow(mut self, run: Run) -> Result<Decision, Need> {
        if let (Place::Worker(current), None) = (&run.place, &self.seen.run) {
            let turn = lease::turn(Some(current), self.seen.holder, self.now);
            if let Turn::Theirs(until) = turn {
                return Ok(self.rest_until(until));
            }
            let needed = slots::for_next_step(&self.next, &run);
            let has_job = run.step.as_ref().is_some_and(|step| step.job.is_some());
            let missing =
                needed.iter().find(|(name, _)| !has_job && self.next.slots.get(name) != Some(&Slot::Held));
            if self
                .give_back(|name, _| slots::is_for_a_run(name) && needed.iter().all(|(own, _)| own != name))?
            {
                return Ok(self.commit(None));
            } else if let Some((name, size)) = missing {
                return self.take_slot(name, *size, run.lane);
            } else if let Turn::Take(lease) = turn {
                return Ok(self.move_run(run, Place::Worker(lease)));
            }
        }
        let soon = self.now + ENDING_LOOK;
        match self.seen.run.as_ref().ok_or(Need::RunState)? {
            RunState::Ended(ending) => {
                let entry = run::finish(&mut self.next, run, ending, self.now);
                return Ok(self.commit(Some(entry)));
            }
            RunState::Moved(place) => return Ok(self.move_run(run, place.clone())),
            RunState::Stepped(stepped) => return Ok(self.record_step(run, stepped)),
            RunState::Ending
                if self.next.due.is_none_or(|due| due.at > soon || due::has_fallen(&due, self.now)) =>
            {
                self.next.due = due::at(soon, Lane::Foreground);
            }
            _ if self.next.due.is_none_or(|due| due::has_fallen(&due, self.now)) => {
                self.next.due = due::next_look(&run, self.now)
            }
            _ => {}
        }
        Ok(self.rest())
    }

    fn record_step(mut self, mut run: Run, stepped: &Stepped) -> Decision {
        (run.step, run.deadline) = (Some(Box::new(stepped.step.clone())), stepped.deadline);
        self.next.observed.memory = stepped.memory.clone().or(self.next.observed.memory.take());
        let needed = slots::for_next_step(&self.next, &run);
        let has_spare_slot = self
            .next
            .slots
            .keys()
            .any(|name| slots::is_for_a_run(name) && needed.iter().all(|(own, _)| own != name));
        let is_outdated = run::is_superseded(&self.next, &run) && stepped.step.job.is_none();
        let (Some(look_at), Place::Worker(lease), false) =
            (stepped.look_at, &mut run.place, has_spare_slot || is_outdated)
        else {
            let place = run.place.clone();
            return self.move_run(run, place);
        };
        // Any worker may take the next step.
        lease.until = Timestamp::default();
        self.next.due = due::at(look_at, run.lane);
        self.next.run = Some(run);
        self.rest()
    }

    fn pool(&self, name: &str, size: Option<usize>) -> Result<Pool, Need> {
        let seen = self.seen.pool.as_ref().filter(|(seen, _)| seen == name);
        seen.map(|(_, pool)| pool.clone()).ok_or_else(|| Need::Pool(name.to_owned(), size))
    }

    /// Gives back one slot, or place in a line, that `is_spare`. True if that is to be committed.
    fn give_back(&mut self, is_spare: impl Fn(&str, &Slot) -> bool) -> Result<bool, Need> {
        let Some((name, _)) = self.stored.slots.iter().find(|(name, slot)| is_spare(name, slot)) else {
            return Ok(false);
        };
        let pool = self.pool(name, None)?;
        self.pool = Some(slots::give_back(&mut self.next, name, pool));
        self.stay_due(Lane::Foreground);
        Ok(true)
    }

    /// A waiter has no timer of its own: whoever makes room wakes it.
    fn take_slot(mut self, name: &str, size: usize, lane: Lane) -> Result<Decision, Need> {
        let pool = self.pool(name, Some(size))?;
        self.pool = slots::take_or_join(&mut self.next, name, pool, lane, self.now);
        if self.next.slots.get(name) == Some(&Slot::Held) {
            self.stay_due(lane);
            return Ok(self.commit(None));
        }
        self.next.due = delivery::timer(&self.next);
        Ok(self.rest())
    }

    fn move_run(mut self, run: Run, place: Place) -> Decision {
        let run = Run { place, ..run };
        self.next.due = due::next_look(&run, self.now);
        self.next.run = Some(run);
        self.commit(None)
    }

    fn deliver(mut self, lane: Lane) -> Result<Decision, Need> {
        if let Some(result) = &self.seen.delivered {
            let entry = delivery::finish(&mut self.next, result, self.now, self.fresh);
            self.next.due = due::at(self.now, lane);
            return Ok(self.commit(entry));
        }
        let state = self.next.observed.delivery.get_or_insert_default();
        match lease::turn(state.lease.as_ref(), self.seen.holder, self.now) {
            Turn::Mine => Err(Need::Deliver),
            Turn::Take(lease) => {
                state.lease = Some(lease);
                self.next.due = due::at(lease.until, lane);
                Ok(self.commit(None))
            }
            Turn::Theirs(until) => Ok(self.rest_until(until)),
        }
    }

    fn between_runs(mut self) -> Result<Decision, Need> {
        if self.give_back(|name, slot| *slot == Slot::Spent || name.starts_with(slots::LOCK))? {
            return Ok(self.commit(None));
        }
        // Edges are committed before any parent is read. So either this record sees a parent's
        // change, or the parent sees the edge and wakes it.
        let edges = links::sync(&mut self.next);
        if !edges.is_empty() {
            self.stay_due(Lane::Foreground);
            let (edges_added, edges_removed) = (edges.added, edges.removed);
            let commit = Commit {
                record: self.next,
                edges_added,
                edges_removed,
                history: None,
                pool: None,
                is_last: false,
            };
            return Ok(Decision::Commit(Box::new(commit)));
        }
        let declared = &self.stored.desired.declared;
        if declared.delete && self.next.snapshot.is_none() {
            return Ok(if self.give_back(|_, _| true)? { self.commit(None) } else { Decision::Remove });
        }
        if self.next.desired.orphaned {
            return self.wait();
        }
        // A delivery is short, so it goes first and waits for no module run.
        if let Some(timer) = delivery::timer(&self.next).filter(|timer| timer.at <= self.now) {
            return self.deliver(timer.lane);
        }
        let unread = graph::unread(&declared.parents, &self.seen.ancestors);
        if !declared.delete && !unread.is_empty() {
            return Err(Need::Ancestors(unread));
        }
        match need::wanted(&self.next, &self.seen.ancestors, self.now) {
            Some(wanted) if declared.delete => self.destroy(wanted),
            Some(wanted) => self.apply(wanted),
            None => {
                let timer = due::earlier(need::timer(&self.next), delivery::timer(&self.next));
                self.rest_with(timer)
            }
        }
    }

    fn destroy(self, wanted: Wanted) -> Result<Decision, Need> {
        if self.seen.has_dependants.ok_or(Need::HasDependants)? {
            return self.wait();
        }
        self.launch(wanted, None)
    }

    fn apply(mut self, wanted: Wanted) -> Result<Decision, Need> {
        match graph::gate(&self.next, &self.seen.ancestors) {
            Gate::Unread(paths) => return Err(Need::Ancestors(paths)),
            Gate::WaitingOn(ancestor)
                if wanted.lane == Lane::Foreground
                    && !self.next.observed.hurried
                    && graph::is_in_background(&self.seen.ancestors, &ancestor) =>
            {
                (self.next.observed.hurried, self.next.outbox.hurry) = (true, true);
                self.stay_due(Lane::Foreground);
                return Ok(self.commit(None));
            }
            Gate::WaitingOn(_) => return self.wait(),
            Gate::Open => {}
        }
        match self.seen.parent_outputs.as_ref().ok_or(Need::ParentOutputs)? {
            Ok(outputs) => self.launch(wanted, Some(outputs.clone())),
            Err(cause) => Ok(self.refuse(&wanted, cause)),
        }
    }

    fn launch(mut self, wanted: Wanted, parent_outputs: Option<Content>) -> Result<Decision, Need> {
        let (account, cap) = (slots::of_account(&self.next), self.next.desired.declared.cap);
        if self.give_back(|name, _| name == account && cap.is_none())? {
            return Ok(self.commit(None));
        } else if let Some(cap) = cap.filter(|_| self.next.slots.get(&account) != Some(&Slot::Held)) {
            return self.take_slot(&account, cap, wanted.lane);
        }
        let unplaced = || Need::Placement(Box::new(run::next_module(&self.next)), wanted.lane);
        Ok(match self.seen.placement.as_ref().ok_or_else(unplaced)? {
            Placement::At(place) => {
                let start = Start { id: self.fresh, wanted, place: place.clone(), parent_outputs };
                run::start(&mut self.next, start, &self.seen.ancestors, self.now);
                self.commit(None)
            }
            Placement::Full => {
                self.stay_due(wanted.lane);
                self.rest()
            }
            Placement::Refused(cause) => self.refuse(&wanted, cause),
        })
    }

    fn refuse(mut self, wanted: &Wanted, cause: &str) -> Decision {
        let entry = run::refuse(&mut self.next, wanted, cause, &self.seen.ancestors, self.now, self.fresh);
        self.commit(Some(entry))
    }

    /// Work is left, so a sweep must find the record if this worker dies.
    fn stay_due(&mut self, lane: Lane) {
        if !self.next.due.is_some_and(|due| due::has_fallen(&due, self.now)) {
            self.next.due = due::at(self.now, lane);
        }
    }

    /// Whoever is waited for will wake this record, so the wait needs no timer.
    fn wait(self) -> Result<Decision, Need> {
        let timer = delivery::timer(&self.next);
        self.rest_with(timer)
    }

    /// It wants no run now, so it keeps no other resource from one.
    fn rest_with(mut self, timer: Option<trimtab_schemas::Due>) -> Result<Decision, Need> {
        if self.give_back(|_, _| true)? {
            return Ok(self.commit(None));
        }
        self.next.due = timer;
        Ok(self.rest())
    }

    fn rest_until(mut self, until: Timestamp) -> Decision {
        // A write here would only make the lease's holder do its step again.
        if self.next.due.is_none_or(|due| due.at > until) {
            self.next.due = due::at(until, Lane::Foreground);
        }
        self.rest()
    }

    fn rest(self) -> Decision {
        if self.next == *self.stored { Decision::Rest } else { self.write(None, true) }
    }

    fn commit(self, history: Option<HistoryEntry>) -> Decision {
        self.write(history, false)
    }

    fn write(self, history: Option<HistoryEntry>, is_last: bool) -> Decision {
        let (edges_added, edges_removed) = (Vec::new(), Vec::new());
        Decision::Commit(Box::new(Commit {
            record: self.next,
            edges_added,
            edges_removed,
            history,
            pool: self.pool,
            is_last,
        }))
    }
}
