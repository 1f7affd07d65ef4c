//! The checks at each start and end of a module or a step.

use trimtab_schemas::{Action, Id, Timestamp};

use super::{End, Execution, Judge};
use crate::declarations::{key_field, source_of};
use crate::faults::MOST_SKEW;
use crate::steps::has_steps;

impl Judge {
    /// The runs that use a slot now: Pods that live, and steps that do more than wait.
    fn busy(&self) -> impl Iterator<Item = (&Id, &Execution)> {
        let is_busy =
            |run: &Execution| !has_steps(&run.path) || self.steps.under_way.contains_key(&run.path);
        self.executions
            .iter()
            .filter(move |(_, run)| run.end.is_none() && is_busy(run))
    }

    fn check_input_and_cap(&mut self, run: Id, new: &Execution, needs_a_slot: bool) {
        let path = &new.path;
        for (parent, plain) in new.spec.as_object().unwrap() {
            let key = new.spec[key_field(parent)].as_str();
            demand!(
                self,
                key.is_none_or(|key| key.ends_with(plain.as_str().unwrap())),
                "the {} of {path} got the outputs of two runs of {parent}",
                new.action
            );
        }
        let is_capped = |run: &Id| self.committed[run].is_capped;
        let in_account = self.busy().filter(|(other, _)| is_capped(other)).count();
        demand!(
            self,
            !needs_a_slot || !is_capped(&run) || self.rules.cap.is_none_or(|cap| in_account < cap),
            "{path} runs beyond its account's cap"
        );
    }

    pub(crate) fn step_begun(&mut self, run: Id, step: Execution, needs_a_slot: bool) {
        if let Some(first) = self.executions.get_mut(&run) {
            first.spec = step.spec.clone();
            self.check_input_and_cap(run, &step, needs_a_slot);
        } else {
            self.started(run, step);
        }
    }

    pub(crate) fn last_step_done(&mut self, run: Id, now: Timestamp) {
        self.committed
            .entry(run)
            .and_modify(|run| run.done_at = Some(now));
    }

    pub(crate) fn started(&mut self, run: Id, new: Execution) {
        let path = &new.path;
        demand!(
            self,
            self.executions
                .values()
                .all(|other| other.end.is_some() || other.path != *path),
            "promise 2: {path} runs twice at once"
        );
        demand!(
            self,
            !self.executions.contains_key(&run),
            "promise 5: run {run} of {path} was repeated"
        );
        self.check_input_and_cap(run, &new, true);
        let committed = &self.committed[&run];
        let paced = self
            .busy()
            .filter(|(run, other)| {
                self.committed[run].is_paced && source_of(&other.path) == source_of(path)
            })
            .count();
        demand!(
            self,
            !committed.is_paced || self.rules.max_concurrent.is_none_or(|most| paced < most),
            "{path} runs beyond its rollout's limit"
        );
        let needs_it = self
            .lives
            .iter()
            .find(|(_, life)| life.relies_on.contains(path))
            .map(|(other, _)| other);
        demand!(
            self,
            new.action == Action::Apply || needs_it.is_none() || self.may_be_another(path),
            "{path} is destroyed under {needs_it:?}"
        );

        let life = self.lives.get_mut(path);
        demand!(
            self,
            life.as_ref()
                .is_some_and(|life| life.generations.contains_key(&new.generation)),
            "promise 3: {path} runs from an earlier lifetime"
        );
        if let Some((life, true)) = life.map(|life| (life, self.breach.is_none())) {
            let (written, last) = (
                &life.generations[&new.generation],
                life.last_executed.replace(run),
            );
            demand!(
                self,
                last.is_none_or(|last| self.executions[&last].generation <= new.generation),
                "promise 3: {path} went back to generation {}",
                new.generation
            );
            demand!(
                self,
                written.delete == (new.action == Action::Destroy),
                "promise 7: {path} got a {} that no one declared",
                new.action
            );
            if new.action == Action::Apply {
                demand!(
                    self,
                    (&written.edit, &written.image) == (&new.spec["edit"], &new.image),
                    "promise 3: {path} has another generation's input"
                );
                life.relies_on.extend(committed.parents.iter().cloned());
            }
        }
        self.executions.insert(run, new);
    }

    pub(crate) fn ended(&mut self, run: Id, succeeded: bool, has_outputs: bool, at: Timestamp) {
        let execution = self.executions.get_mut(&run).unwrap();
        execution.end = Some(End {
            succeeded,
            has_outputs,
            at,
        });
        let Some(life) = self.lives.get_mut(&execution.path).filter(|_| succeeded) else {
            return;
        };
        life.relies_on.retain(|parent| {
            execution.action == Action::Apply && self.committed[&run].parents.contains(parent)
        });
        if let Some(change) = life
            .change
            .as_mut()
            .filter(|change| change.generation <= execution.generation)
        {
            change.succeeded_at.get_or_insert(at);
        }
    }

    pub(crate) fn stopped_by_a_worker(&mut self, run: Id, now: Timestamp) {
        if now + MOST_SKEW >= self.committed[&run].deadline {
            self.cut_short.insert(run);
        }
        let execution = &self.executions[&run];
        demand!(
            self,
            execution.end.is_some() || self.cut_short.contains(&run),
            "promise 5: a worker stopped the run of {}",
            execution.path
        );
    }
}
