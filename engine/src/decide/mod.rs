//! Decides what a worker does next for one record.
//!
//! This file holds the entry point and the helpers for the outbox, stalls, slots and timers.
//! `running` decides for a record that has a run, and `between_runs` for a record that has none.

mod between_runs;
mod decision;
mod observations;
mod running;

use trimtab_schemas::{
    Backlog, Due, Fanout, HistoryEntry, Id, InputCopy, Lane, Outbox, Place, Pool, PoolChange,
    Record, RolloutState, Slot, Timestamp, Trouble,
};

pub use self::decision::{Commit, Decision, Need};
pub use self::observations::{
    Callee, Flushed, Liveness, Observations, Placement, RunState, Setback, Stepped,
};
use crate::{clock, delivery, due, slots, trouble};

/// Returns the worker's next move for `record`, given what the worker has `seen` since reading it.
///
/// `fresh` is an unused id, for any run, history entry or dead letter that this decision creates.
pub fn decide(record: &Record, seen: &Observations, now: Timestamp, fresh: Id) -> Decision {
    let mut decider = Decider {
        pool: None,
        rollout: None,
        stored: record,
        next: record.clone(),
        seen,
        now,
        fresh,
    };
    clock::correct(&mut decider.next, now);
    decider.decide().unwrap_or_else(Decision::Need)
}

/// The working state of one call to [`decide`]. A method that lacks an observation returns
/// `Err(Need)`, which `?` passes up to the worker.
struct Decider<'a> {
    /// The change to a pool that is to be committed with the record.
    pool: Option<PoolChange>,
    /// The rollout's new state, if it is to be committed with the record.
    rollout: Option<RolloutState>,
    /// The record as the worker read it.
    stored: &'a Record,
    /// The record as it is to be written. Changes gather here, so that clearing the outbox shares a
    /// write with the next change.
    next: Record,
    seen: &'a Observations,
    now: Timestamp,
    fresh: Id,
}

impl Decider<'_> {
    fn decide(mut self) -> Result<Decision, Need> {
        let has_more_dependants = self.empty_outbox()?;
        if let Some(setback) = &self.seen.setback {
            return self.stall(setback);
        } else if has_more_dependants {
            self.stay_due(Lane::Foreground);
            return Ok(Decision::Commit(Box::new(Commit {
                is_outbox_progress: true,
                ..self.transaction()
            })));
        }
        match self.next.run.clone() {
            Some(run) => self.follow(run),
            None => self.between_runs(),
        }
    }

    /// Asks the worker to carry out the outbox, along with the backlog if its retry is due, and
    /// then clears the outbox in `next`. Parts that failed move to the backlog, where they block
    /// nothing.
    ///
    /// Returns whether another page of dependants is still to be woken.
    fn empty_outbox(&mut self) -> Result<bool, Need> {
        let is_due = |backlog: &&Backlog| {
            self.seen
                .flushed
                .as_ref()
                .map_or(backlog.trouble.retry_at <= self.now, |tried| {
                    tried.has_backlog
                })
        };
        let (backlog, mut outbox) = (
            self.next.backlog.as_deref().filter(is_due),
            self.next.outbox.clone(),
        );
        if let Some(backlog) = backlog {
            outbox = trouble::merged(backlog.outbox.clone(), outbox);
        }
        let Some(flushed) = &self.seen.flushed else {
            if outbox.is_empty() || self.seen.setback.is_some() {
                return Ok(false);
            }
            let last_run = self.next.observed.last_run.as_ref();
            if let Some(run) =
                last_run.filter(|run| outbox.clean_up && matches!(run.place, Place::Job(_)))
            {
                self.require_call_permit(Callee::Jobs, run.lane)?;
            }
            return Err(Need::Flush(Box::new(outbox), backlog.is_some()));
        };
        if flushed.removed_input_copy {
            self.next.observed.input_copy = InputCopy::Absent;
        }
        trouble::set_aside(
            &mut self.next,
            flushed.failed.as_ref(),
            flushed.has_backlog,
            self.now,
            self.fresh,
        );
        let rest = outbox.dependants.zip(flushed.more_after.clone());
        let dependants = rest.map(|(fanout, after)| Fanout {
            after: Some(after),
            ..fanout
        });
        self.next.outbox = Outbox {
            dependants,
            ..Outbox::default()
        };
        Ok(!self.next.outbox.is_empty())
    }

    /// Asks for a permit to call `callee`, unless the worker already has one.
    fn require_call_permit(&self, callee: Callee, lane: Lane) -> Result<(), Need> {
        let lane = if self.next.observed.priority_boosted {
            Lane::Foreground
        } else {
            lane
        };
        if self.seen.may_call.as_ref() == Some(&callee) {
            Ok(())
        } else {
            Err(Need::CallPermit(callee, lane))
        }
    }

    /// Records a setback as the record's stall, and sets the timer for the next try. The resource
    /// leaves every line that it waits in, and gives back its run's slots unless the run may be
    /// alive.
    fn stall(mut self, setback: &Setback) -> Result<Decision, Need> {
        let stall = Trouble {
            root_cause: setback.error.root_cause_to_store(),
            class: setback.class,
            is_out_of_sight: setback.run == Liveness::OutOfSight,
            ..trouble::after_failure(
                self.next.stall.as_ref(),
                &setback.error.cause,
                self.now,
                self.fresh,
            )
        };
        let has_slot = self.next.slots.keys().any(|name| slots::is_for_a_run(name));
        let is_postponed =
            setback.run == Liveness::NeverStarted || (setback.run == Liveness::Idle && has_slot);
        if let Some(run) = self.next.run.as_mut().filter(|_| is_postponed) {
            run.is_postponed = true;
            // No process can start under the old id any more, so the next try needs a new id.
            if setback.run == Liveness::NeverStarted {
                run.id = self.fresh;
            }
            self.next.stall = Some(stall);
            self.stay_due(Lane::Foreground);
            return Ok(self.commit(None));
        }
        let is_idle = self.next.run.as_ref().is_none_or(|run| run.is_postponed)
            || setback.run == Liveness::Ended;
        let is_spare = |name: &str, slot: &Slot| {
            (is_idle && slots::is_for_a_run(name)) || matches!(slot, Slot::Waiting(_))
        };
        if self.give_back(is_spare)? {
            return Ok(self.commit(None));
        }
        let retry_at = stall.retry_at;
        self.next.stall = Some(stall);
        Ok(self.rest_stalled(retry_at))
    }

    /// Like [`rest`](Self::rest), but keeps the stall and sets the timer to `retry_at`.
    fn rest_stalled(mut self, retry_at: Timestamp) -> Decision {
        self.next.due = due::earlier(
            due::at(retry_at, Lane::Foreground),
            trouble::backlog_timer(&self.next),
        );
        if self.next == *self.stored {
            Decision::Rest
        } else {
            self.write(None, true)
        }
    }

    /// Returns the pool `name` as the worker read it, or asks the worker to read it.
    fn pool(&self, name: &str, size: Option<usize>) -> Result<Pool, Need> {
        let seen = self.seen.pool.as_ref();
        seen.filter(|(read, read_size, _)| read == name && *read_size == size)
            .map(|(.., pool)| pool.clone())
            .ok_or_else(|| Need::Pool(name.to_owned(), size))
    }

    /// Gives back the first slot, or place in a pool's line, for which `is_spare` is true. Returns
    /// whether there was one, in which case the caller must commit. A commit changes one pool, so
    /// any others go in later decisions.
    fn give_back(&mut self, is_spare: impl Fn(&str, &Slot) -> bool) -> Result<bool, Need> {
        let Some((name, _)) = self
            .stored
            .slots
            .iter()
            .find(|(name, slot)| is_spare(name, slot))
        else {
            return Ok(false);
        };
        let pool = self.pool(name, None)?;
        self.pool = Some(slots::give_back(&mut self.next, name, pool));
        self.stay_due(Lane::Foreground);
        Ok(true)
    }

    /// Takes a slot in the pool `name`, or joins the pool's line. A resource in line needs no
    /// timer, because whoever frees a slot wakes it.
    fn take_slot(mut self, name: &str, size: usize, lane: Lane) -> Result<Decision, Need> {
        if self.take_or_join(name, size, lane)? {
            self.stay_due(lane);
            return Ok(self.commit(None));
        }
        Ok(self.rest_in_line())
    }

    /// Returns whether the record got a slot. If not, it is in the pool's line.
    fn take_or_join(&mut self, name: &str, size: usize, lane: Lane) -> Result<bool, Need> {
        let pool = self.pool(name, Some(size))?;
        self.pool = slots::take_or_join(&mut self.next, name, pool, lane, self.now);
        Ok(self.next.slots.get(name) == Some(&Slot::Held))
    }

    fn rest_in_line(mut self) -> Decision {
        self.next.due = delivery::timer(&self.next);
        self.rest()
    }

    fn is_paused(&self) -> Result<bool, Need> {
        Ok(self
            .seen
            .pauses
            .as_ref()
            .ok_or(Need::Pauses)?
            .of(&self.stored.path)
            .is_some())
    }

    /// Returns the timer for a paused record, which is normally none, because `trimtab resume`
    /// wakes the record. A resume that is under way may have sent that wake-up before removing the
    /// pause, so the record stays due until the resume ends.
    fn timer_while_paused(&self) -> Option<Due> {
        self.seen
            .pauses
            .as_ref()
            .filter(|pauses| pauses.is_resuming(&self.stored.path))?;
        self.next
            .due
            .filter(|due| due::has_fallen(due, self.now))
            .or(due::at(self.now, Lane::Foreground))
    }

    /// Makes sure that the record is due. Call this when work is left after a commit, so that a
    /// sweep finds the record if this worker dies.
    fn stay_due(&mut self, lane: Lane) {
        if !self
            .next
            .due
            .is_some_and(|due| due::has_fallen(&due, self.now))
        {
            self.next.due = due::at(self.now, lane);
        }
    }

    /// Gives back every slot, and rests with a timer only for a delivery or a backlog. The wait
    /// itself needs none, because whatever ends it also wakes this record.
    fn wait(self) -> Result<Decision, Need> {
        let timer = delivery::timer(&self.next);
        self.rest_with(timer)
    }

    /// Gives back every slot, so that other resources can run, and then rests with `timer`.
    fn rest_with(self, timer: Option<Due>) -> Result<Decision, Need> {
        self.rest_keeping(timer, |_, _| false)
    }

    /// Like [`rest_with`](Self::rest_with), but keeps the slots for which `keeps` is true.
    fn rest_keeping(
        mut self,
        timer: Option<Due>,
        keeps: impl Fn(&str, &Slot) -> bool,
    ) -> Result<Decision, Need> {
        if self.give_back(|name, slot| !keeps(name, slot))? {
            return Ok(self.commit(None));
        }
        self.next.due = timer;
        Ok(self.rest())
    }

    /// Rests until another worker's lease ends at `until`.
    fn rest_until(mut self, until: Timestamp) -> Decision {
        // Leave an earlier timer as it is. A needless write would conflict with the lease holder's
        // commit of its step.
        if self.next.due.is_none_or(|due| due.at > until) {
            self.next.due = due::at(until, Lane::Foreground);
        }
        self.rest()
    }

    /// Ends the worker's loop for this record, with one last write if anything has changed. Any
    /// stall is cleared, since the worker got this far.
    fn rest(mut self) -> Decision {
        self.next.stall = None;
        // The hold of a command that dies must be removed, or it would keep the record from moving.
        let hold = self.next.observed.exec.as_ref();
        self.next.due = due::earlier(
            self.next.due,
            hold.and_then(|hold| due::at(hold.until, Lane::Foreground)),
        );
        self.next.due = due::earlier(self.next.due, trouble::backlog_timer(&self.next));
        if self.next == *self.stored {
            Decision::Rest
        } else {
            self.write(None, true)
        }
    }

    /// Commits `next`, after which the worker calls `decide` again.
    fn commit(self, history: Option<HistoryEntry>) -> Decision {
        self.write(history, false)
    }

    fn write(self, history: Option<HistoryEntry>, is_last: bool) -> Decision {
        Decision::Commit(Box::new(Commit {
            history,
            is_last,
            ..self.transaction()
        }))
    }

    /// Returns the transaction that writes `next`, with any change to a pool or a rollout.
    fn transaction(self) -> Commit {
        Commit {
            record: self.next,
            edges_added: Vec::new(),
            edges_removed: Vec::new(),
            history: None,
            pool: self.pool,
            rollout: self.rollout,
            is_last: false,
            is_outbox_progress: false,
            cleans_up: false,
        }
    }
}
