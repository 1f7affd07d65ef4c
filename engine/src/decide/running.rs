//! The decisions for a record that has a run.

use trimtab_schemas::{Dependants, Lane, Outbox, Place, Record, Run, Slot, Timestamp};

use super::{Callee, Commit, Decider, Decision, Need, Observations, RunState, Stepped, decide};
use crate::lease::{self, Claim};
use crate::run::Ending;
use crate::{due, run, slots};

/// How soon a run in the state [`RunState::Ending`] is checked again.
const ENDING_LOOK: std::time::Duration = std::time::Duration::from_secs(3);

impl Decider<'_> {
    /// Asks how the run stands, and records the answer. A built-in type's step must first get its
    /// slots, a call permit and the lease.
    pub(super) fn follow(mut self, run: Run) -> Result<Decision, Need> {
        if run.is_postponed {
            return self.follow_postponed(run);
        } else if let (Place::Worker(current), None) = (&run.place, &self.seen.run) {
            let claim = lease::claim(Some(current), self.seen.holder, self.now);
            if let Claim::HeldByOther(until) = claim {
                return Ok(self.rest_until(until));
            }
            // A cancelled run only undoes its part, for which it waits for no resume and no slot.
            let goes_on = run.cancel.is_none();
            let is_paused = goes_on
                && run.step.as_ref().is_some_and(|step| step.only_waits())
                && self.is_paused()?;
            let needed = slots::for_next_step(&self.next, &run);
            let has_job = run.step.as_ref().is_some_and(|step| step.job.is_some());
            let missing = needed.iter().find(|(name, _)| {
                goes_on && !has_job && self.next.slots.get(name) != Some(&Slot::Held)
            });
            if self.give_back(|name, _| {
                slots::is_for_a_run(name) && needed.iter().all(|(own, _)| own != name)
            })? {
                return Ok(self.commit(None));
            } else if is_paused {
                self.next.due = self.timer_while_paused();
                return Ok(self.rest());
            } else if let Some((name, size)) = missing {
                return self.take_slot(name, *size, run.lane);
            }
            self.require_call_permit(Callee::Account(self.next.path.account()), run.lane)?;
            if let Claim::Take(lease) = claim {
                return Ok(self.commit_place(run, Place::Worker(lease)));
            }
        } else if let Place::Job(_) = run.place {
            self.require_call_permit(Callee::Jobs, run.lane)?;
        }
        self.next.stall = None;
        let soon = self.now + ENDING_LOOK;
        match self.seen.run.as_ref().ok_or(Need::RunState)? {
            RunState::Ended(ending) => return self.record_end(run, ending),
            RunState::Moved(place) => return Ok(self.commit_place(run, place.clone())),
            RunState::Stepped(stepped) => return Ok(self.record_step(run, stepped)),
            RunState::Ending
                if self
                    .next
                    .due
                    .is_none_or(|due| due.at > soon || due::has_fallen(&due, self.now)) =>
            {
                self.next.due = due::at(soon, Lane::Foreground);
            }
            _ if self
                .next
                .due
                .is_none_or(|due| due::has_fallen(&due, self.now)) =>
            {
                self.next.due = due::next_look(&run, self.now)
            }
            _ => {}
        }
        Ok(self.rest())
    }

    /// Commits the run's result. If nothing needs to follow, that commit also puts the record to
    /// rest.
    fn record_end(mut self, run: Run, ending: &Ending) -> Result<Decision, Need> {
        let is_job = matches!(run.place, Place::Job(_));
        let entry = run::finish(&mut self.next, run, ending, self.now);
        if self.next.outbox.dependants.is_some()
            && self.next.observed.dependants == Dependants::Unknown
        {
            let has_any = self.seen.has_dependants.ok_or(Need::HasDependants)?;
            self.next.observed.dependants = if has_any {
                Dependants::Some
            } else {
                Dependants::None
            };
        }
        if self.next.observed.dependants == Dependants::None {
            self.next
                .outbox
                .dependants
                .take_if(|fanout| fanout.relay.is_none());
        }
        // A rollout must hear of the result before any slot is free.
        let account = slots::of_account(&self.next);
        if self.next.member.is_none() && self.next.slots.get(&account) == Some(&Slot::Spent) {
            self.give_back(|name, _| name == account)?;
        }
        // A Job must not be left behind, nor a saved result that holds secrets.
        let has_no_secret = ending
            .result
            .as_ref()
            .is_ok_and(|made| made.sensitive_outputs.is_none());
        let only_files = Outbox {
            clean_up: true,
            ..Outbox::default()
        };
        if !is_job
            && has_no_secret
            && self.next.outbox == only_files
            && self.next.snapshot.is_some()
        {
            let cleaned = Record {
                outbox: Outbox::default(),
                ..self.next.clone()
            };
            if let Decision::Commit(rest) =
                decide(&cleaned, &Observations::default(), self.now, self.fresh)
                && rest.is_last
            {
                return Ok(Decision::Commit(Box::new(Commit {
                    history: Some(entry),
                    cleans_up: true,
                    pool: self.pool,
                    ..*rest
                })));
            }
        }
        Ok(self.commit(Some(entry)))
    }

    /// Decides for a postponed run, which stalled while nothing of it was running. The run holds no
    /// slot until its retry is due. It must then get its account's slot back before it is followed
    /// again.
    fn follow_postponed(mut self, run: Run) -> Result<Decision, Need> {
        // No runner starts a cancelled run, so it may go on at once to its end.
        let goes_on = run.cancel.is_none();
        let retry_at = self.next.stall.as_ref().map(|stall| stall.retry_at);
        if let Some(retry_at) = retry_at.filter(|retry_at| goes_on && *retry_at > self.now) {
            let has_given_back = self.give_back(|name, _| slots::is_for_a_run(name))?;
            return Ok(if has_given_back {
                self.commit(None)
            } else {
                self.rest_stalled(retry_at)
            });
        }
        let (account, cap) = (slots::of_account(&self.next), self.next.cap());
        // A built-in type's run is left out here, because `follow` takes the slots for each step.
        let needs_slot = goes_on
            && !matches!(run.place, Place::Worker(_))
            && self.next.slots.get(&account) != Some(&Slot::Held);
        if self.give_back(|name, _| name == account && cap.is_none())? {
            return Ok(self.commit(None));
        } else if let Some(cap) = cap.filter(|_| needs_slot) {
            return self.take_slot(&account, cap, run.lane);
        }
        self.stay_due(run.lane);
        self.next.run = Some(Run {
            is_postponed: false,
            ..run
        });
        Ok(self.commit(None))
    }

    /// Records a finished step, and rests until the next step is due. The worker goes on at once
    /// instead if that step is due now, a slot is to be given back, or the run is superseded.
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
        let (Some(look_at), Place::Worker(lease), false) = (
            stepped.look_at,
            &mut run.place,
            has_spare_slot || is_outdated,
        ) else {
            let place = run.place.clone();
            return self.commit_place(run, place);
        };
        // End the lease, so that any worker may take the next step.
        lease.until = Timestamp::default();
        self.next.due = due::at(look_at, run.lane);
        self.next.run = Some(run);
        self.rest()
    }

    /// Commits the run with `place` as its place, and a timer for the next check.
    fn commit_place(mut self, run: Run, place: Place) -> Decision {
        let run = Run { place, ..run };
        self.next.due = due::next_look(&run, self.now);
        self.next.run = Some(run);
        self.commit(None)
    }
}
