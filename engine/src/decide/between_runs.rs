//! The decisions for a record that has no run: whether it needs one, and what that run must wait
//! for.

use trimtab_schemas::{Cap, Content, Dependants, InputCopy, Lane, Module, Slot};

use super::{Callee, Commit, Decider, Decision, Need, Placement};
use crate::graph::{self, Gate};
use crate::lease::{self, Claim};
use crate::need::{self, Wanted};
use crate::rollout::{self, Hold};
use crate::run::{self, Start};
use crate::{delivery, due, links, slots};

/// The kind of run to start.
#[derive(Clone, Copy)]
enum Launch<'a> {
    /// An Apply of the declared version, with the parents' outputs that its spec reads.
    Apply(&'a Content),
    Destroy,
    /// An Apply of the version last applied, with that version's module, while a rollout holds the
    /// change back.
    OldVersion(&'a Module),
}

impl Decider<'_> {
    /// Takes a due delivery one stage further: takes its lease, asks the worker to deliver, or
    /// records the result.
    fn deliver(mut self, lane: Lane) -> Result<Decision, Need> {
        if let Some(result) = &self.seen.delivered {
            let entry = delivery::finish(&mut self.next, result, self.now, self.fresh);
            self.next.due = due::at(self.now, lane);
            return Ok(self.commit(entry));
        }
        let lease = self
            .next
            .observed
            .delivery
            .as_ref()
            .and_then(|state| state.lease);
        let claim = lease::claim(lease.as_ref(), self.seen.holder, self.now);
        if let (Some(delivery), Claim::Mine | Claim::Take(_)) =
            (&self.next.desired.declared.delivery, &claim)
        {
            self.require_call_permit(Callee::Cluster(delivery.cluster.clone()), lane)?;
        }
        match claim {
            Claim::Mine => Err(Need::Deliver),
            Claim::Take(lease) => {
                self.next.observed.delivery.get_or_insert_default().lease = Some(lease);
                self.next.due = due::at(lease.until, lane);
                Ok(self.commit(None))
            }
            Claim::HeldByOther(until) => Ok(self.rest_until(until)),
        }
    }

    /// Decides for a record with no run. Its rollout, slots and edges are brought up to date first,
    /// then a due delivery is made, and only then may a run start.
    pub(super) fn between_runs(mut self) -> Result<Decision, Need> {
        self.next
            .observed
            .exec
            .take_if(|hold| hold.until <= self.now);
        // Report to the rollout before giving back any slot. If this resource's failure halts the
        // rollout, the next resource to take the slot then sees the halt.
        if let Some(news) = rollout::news(&self.next) {
            let state = self.seen.rollout.clone().ok_or(Need::Rollout)?;
            self.rollout = Some(rollout::apply_news(&mut self.next, news, state, self.now));
            self.stay_due(Lane::Foreground);
            return Ok(self.commit(None));
        }
        let is_pacing = self
            .next
            .member
            .and(self.next.desired.declared.pace)
            .is_some_and(|pace| pace.max_concurrent.is_some());
        if self.give_back(|name, _| name.starts_with(rollout::POOL) && !is_pacing)? {
            return Ok(self.commit(None));
        }
        if self.give_back(|name, slot| *slot == Slot::Spent || name.starts_with(slots::LOCK))? {
            return Ok(self.commit(None));
        }
        // Commit the edges before reading any parent. A parent that changes before the read is seen
        // by the read, and a parent that changes after it finds the edge and wakes this record.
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
                rollout: None,
                is_last: false,
                is_outbox_progress: false,
                cleans_up: false,
            };
            return Ok(Decision::Commit(Box::new(commit)));
        }
        let declared = &self.stored.desired.declared;
        if declared.delete && self.next.snapshot.is_none() {
            return self.remove();
        }
        if self.next.desired.orphaned {
            return self.wait();
        }
        // A delivery is short, so it goes before any run that is due.
        if let Some(timer) = delivery::timer(&self.next).filter(|timer| timer.at <= self.now) {
            return self.deliver(timer.lane);
        }
        let unread = graph::unread(&declared.parents, &self.seen.ancestors);
        if !declared.delete && !unread.is_empty() {
            return Err(Need::Ancestors(unread));
        }
        let parents = declared
            .parents
            .iter()
            .filter_map(|path| self.seen.ancestors.get(path)?.as_ref());
        let strangers = parents.filter(|parent| parent.observed.dependants != Dependants::Some);
        let strangers = Vec::from_iter(strangers.map(|parent| parent.path.clone()));
        if !strangers.is_empty() {
            return Err(Need::Introductions(strangers));
        }
        let wanted = need::wanted(&self.next, &self.seen.ancestors, self.now);
        self.next.observed.is_behind = wanted.is_some() && !declared.parents.is_empty();
        match wanted {
            Some(_) if self.next.observed.exec.is_some() => self.wait(),
            Some(_) if self.is_paused()? => {
                let timer = due::earlier(self.timer_while_paused(), delivery::timer(&self.next));
                self.rest_with(timer)
            }
            Some(wanted) if declared.delete => self.destroy(wanted),
            Some(wanted) => self.apply(wanted),
            None => {
                let timer = due::earlier(need::timer(&self.next), delivery::timer(&self.next));
                // A change that awaits a retry keeps its rollout slot, so that it still counts
                // against `max_concurrent`.
                let is_retrying = self.next.observed.retry_at.is_some();
                self.rest_keeping(timer, |name, slot| {
                    is_retrying && *slot == Slot::Held && name.starts_with(rollout::POOL)
                })
            }
        }
    }

    /// Removes a deleted resource that has nothing left to destroy. Its slots, its backlog and its
    /// copy of its parents' sensitive outputs go first, because only the record knows of them.
    fn remove(mut self) -> Result<Decision, Need> {
        if self.give_back(|_, _| true)? {
            return Ok(self.commit(None));
        } else if self.next.backlog.is_some() {
            return self.wait();
        } else if self.next.observed.input_copy == InputCopy::Absent {
            return Ok(Decision::Remove);
        }
        self.next.outbox.input_copy = true;
        self.stay_due(Lane::Foreground);
        Ok(self.commit(None))
    }

    /// Waits while the rollout holds the change back. Meanwhile the version last applied still gets
    /// its drift checks.
    fn hold_back(mut self, hold: &Hold<'_>) -> Result<Decision, Need> {
        let soaked = if let Hold::Soaking(until) = hold {
            due::at(*until, Lane::Foreground)
        } else {
            None
        };
        let timer = due::earlier(soaked, delivery::timer(&self.next));
        let Some(snapshot) = self
            .stored
            .snapshot
            .as_ref()
            .filter(|_| rollout::has_old_version(self.stored))
        else {
            return self.rest_with(timer);
        };
        let Some(wanted) = need::timed(&self.next, self.now) else {
            let timer = due::earlier(timer, need::timer(&self.next));
            return self.rest_with(timer);
        };
        if self.give_back(|name, _| name.starts_with(rollout::POOL))? {
            return Ok(self.commit(None));
        }
        self.launch(wanted, Launch::OldVersion(&snapshot.module))
    }

    /// Starts a Destroy, once the resource has no dependants.
    fn destroy(self, wanted: Wanted) -> Result<Decision, Need> {
        if self.seen.has_dependants.ok_or(Need::HasDependants)? {
            return self.wait();
        }
        self.launch(wanted, Launch::Destroy)
    }

    /// Starts an Apply, once the ancestors are ready and the rollout allows it.
    fn apply(mut self, wanted: Wanted) -> Result<Decision, Need> {
        match graph::gate(&self.next, &self.seen.ancestors) {
            Gate::Unread(paths) => return Err(Need::Ancestors(paths)),
            Gate::WaitingOn(ancestor)
                if wanted.lane == Lane::Foreground
                    && !self.next.observed.priority_boosted
                    && graph::is_in_background(&self.seen.ancestors, &ancestor) =>
            {
                // Foreground work waits for a background run. Have the ancestors move to the
                // foreground lane.
                (self.next.observed.priority_boosted, self.next.outbox.hurry) = (true, true);
                self.stay_due(Lane::Foreground);
                return Ok(self.commit(None));
            }
            Gate::WaitingOn(_) | Gate::Forbidden(_) => return self.wait(),
            Gate::Open => {}
        }
        if let Some(member) = self.next.member {
            let state = if member.started {
                None
            } else {
                Some(self.seen.rollout.as_ref().ok_or(Need::Rollout)?)
            };
            if let Some(hold) = state.and_then(|state| rollout::hold(&self.next, state, self.now)) {
                return self.hold_back(&hold);
            }
            let (pool, pace) = (rollout::pool(&self.next), self.next.desired.declared.pace);
            if let Some(size) = pace
                .and_then(|pace| pace.max_concurrent)
                .filter(|_| self.next.slots.get(&pool) != Some(&Slot::Held))
            {
                // Give back the account's slot before waiting for the rollout's. Otherwise this
                // resource could deadlock with one that holds the rollout's slot and waits for the
                // account's.
                if self.give_back(|name, _| slots::is_for_a_run(name))? {
                    return Ok(self.commit(None));
                }
                return self.take_slot(&pool, size, wanted.lane);
            }
        }
        match self
            .seen
            .parent_outputs
            .as_ref()
            .ok_or(Need::ParentOutputs)?
        {
            Ok(outputs) => self.launch(wanted, Launch::Apply(outputs)),
            Err(error) => Ok(self.refuse(&wanted, &error.cause)),
        }
    }

    /// Takes a slot under the account's cap, asks the worker where the run can go, and commits the
    /// slot together with the run.
    fn launch(mut self, wanted: Wanted, launch: Launch<'_>) -> Result<Decision, Need> {
        let own = self.next.desired.declared.cap;
        let is_lower = |cap: &Cap| own.is_none_or(|own| cap.size < own);
        self.next.observed.stored_cap = self.seen.stored_cap.clone().filter(is_lower).map(Box::new);
        let (account, cap) = (slots::of_account(&self.next), self.next.cap());
        if self.give_back(|name, _| name == account && cap.is_none())? {
            return Ok(self.commit(None));
        } else if let Some(cap) = cap.filter(|_| self.next.slots.get(&account) != Some(&Slot::Held))
            && !self.take_or_join(&account, cap, wanted.lane)?
        {
            return Ok(self.rest_in_line());
        }
        let module = || {
            if let Launch::OldVersion(module) = launch {
                module.clone()
            } else {
                run::next_module(&self.next)
            }
        };
        Ok(
            match self
                .seen
                .placement
                .as_ref()
                .ok_or_else(|| Need::Placement(Box::new(module()), wanted.lane))?
            {
                Placement::At(place) => {
                    let parent_outputs = if let Launch::Apply(outputs) = launch {
                        Some(outputs.clone())
                    } else {
                        None
                    };
                    if parent_outputs.is_some() && self.seen.reads_sensitive_outputs {
                        self.next.observed.input_copy = InputCopy::Present;
                    }
                    let start = Start {
                        id: self.fresh,
                        wanted,
                        place: place.clone(),
                        parent_outputs,
                    };
                    match launch {
                        Launch::OldVersion(_) => {
                            run::start_old_version(&mut self.next, start, self.now)
                        }
                        _ => run::start(&mut self.next, start, &self.seen.ancestors, self.now),
                    }
                    self.commit(None)
                }
                // `refuse` would count as an attempt at the change that is held back, so just skip
                // this run of the old version.
                Placement::Refused(_) if matches!(launch, Launch::OldVersion(_)) => {
                    (self.next.observed.ended_at, self.next.observed.retry_at) =
                        (Some(self.now), None);
                    self.stay_due(wanted.lane);
                    self.commit(None)
                }
                // Take no slot yet, since the cap may fall before this worker has room.
                Placement::Full => {
                    self.pool = None;
                    self.next.slots.clone_from(&self.stored.slots);
                    self.stay_due(wanted.lane);
                    self.rest()
                }
                Placement::Refused(cause) => self.refuse(&wanted, cause),
            },
        )
    }

    fn refuse(mut self, wanted: &Wanted, cause: &str) -> Decision {
        let entry = run::refuse(
            &mut self.next,
            wanted,
            cause,
            &self.seen.ancestors,
            self.now,
            self.fresh,
        );
        self.commit(Some(entry))
    }
}
