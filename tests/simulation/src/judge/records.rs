//! The checks at each write of a record.

use std::collections::BTreeSet;

use trimtab_backends::store::pauses::TRUST;
use trimtab_schemas::{
    Action, Declared, Desired, Member, Program, Record, Run, Slot, StatePath, Timestamp,
};

use super::{Change, Committed, Generation, Judge, Life, inline};
use crate::declarations::{CAPPED_ACCOUNT, SOAK, is_in_first_wave, source_of};
use crate::faults::MOST_SKEW;
use crate::process::Role;
use crate::steps::has_steps;

impl Judge {
    /// Names the event, if it is one that the seeds must not miss.
    pub(crate) fn record_written(
        &mut self,
        by: Role,
        stored_at: &StatePath,
        [old, new]: [Option<&Record>; 2],
        now: Timestamp,
    ) -> Option<&'static str> {
        let Some(new) = new else {
            self.removed(old?);
            return None;
        };
        // Most writes only move the timer, and encoding is the slowest part of a seed.
        if old.is_none_or(|old| {
            Record {
                due: old.due,
                write_id: old.write_id,
                ..new.clone()
            } != *old
        }) {
            self.is_public("a record", new.encode().as_bytes());
        }
        // A move, and the relinking of its dependants, declare nothing.
        let only_moves = |old: &Record| {
            let declared = Declared {
                moved_from: old.desired.declared.moved_from.clone(),
                ..new.desired.declared.clone()
            };
            Desired {
                declared,
                ..new.desired.clone()
            } == old.desired
        };
        if matches!(by, Role::Apply(_)) && !(self.rules.has_moves && old.is_some_and(only_moves)) {
            self.declared(by, new, now);
        }
        let (old, path) = (old?, &new.path);
        if matches!(by, Role::Operator(_)) && new.desired.generation != old.desired.generation {
            self.forgot(old, new);
            return Some("forget");
        } else if matches!(by, Role::Operator(_)) && new.member.is_none() {
            self.lives.get_mut(path)?.change = None;
        }
        if let Some(run) = old
            .run
            .as_ref()
            .filter(|run| new.run.as_ref().is_none_or(|next| next.id != run.id))
        {
            self.finished(old, run, new);
        } else {
            demand!(
                self,
                new.observed.attempts <= old.observed.attempts,
                "promise 9: {path} spent an attempt with no run"
            );
            demand!(
                self,
                new.observed.success == old.observed.success,
                "promise 4: {path} has a result that no run gave"
            );
        }
        if let Some(run) = new
            .run
            .as_ref()
            .filter(|run| !self.committed.contains_key(&run.id))
        {
            demand!(
                self,
                !self.pauses.holds(stored_at),
                "{path} began a run while paused"
            );
            self.run_committed(old, run, new, now);
        }
        let steered = self.steering_written(by, old, new, now);
        let waits = |record: &Record| {
            record
                .slots
                .values()
                .any(|slot| matches!(slot, Slot::Waiting(_)))
        };
        let has_failed = |record: &Record| record.member.is_some_and(|member| member.failed);
        let events = [
            (
                old.desired.declared.delete && !new.desired.declared.delete,
                "withdrawn deletion",
            ),
            (
                waits(new) && !waits(old) && new.observed.stored_cap.is_some(),
                "wait under a foreign cap",
            ),
            (waits(new) && !waits(old), "wait for a slot"),
            (
                new.run.as_ref().is_some_and(|run| run.is_postponed),
                "postponed run",
            ),
            (has_failed(new) && !has_failed(old), "halt"),
            (
                old.run.is_none()
                    && new.run.is_some()
                    && new
                        .covered
                        .parents
                        .keys()
                        .any(|parent| source_of(parent) != source_of(path)),
                "parent in another source",
            ),
        ];
        events
            .into_iter()
            .find_map(|(happened, event)| happened.then_some(event))
            .or(steered)
    }

    /// Whether `path` is in a cycle that the apply `by` can see: through the parents that its source
    /// declares, and those that the other source has stored.
    fn is_own_ancestor(&self, by: Role, path: &StatePath) -> bool {
        let (source, name) = &self.sources[&by];
        let parents_of = |path: &StatePath| match source_of(path) == *name {
            true => source.wishes.get(path).map(|wish| &wish.parents),
            false => self.lives.get(path).map(|life| &life.needs),
        };
        let (mut ancestors, mut unvisited) = (BTreeSet::new(), vec![path]);
        while let Some(next) = unvisited.pop() {
            let parents = parents_of(next).into_iter().flatten();
            unvisited.extend(parents.filter(|parent| ancestors.insert(*parent)));
        }
        ancestors.contains(path)
    }

    fn declared(&mut self, by: Role, record: &Record, now: Timestamp) {
        let (path, desired) = (&record.path, &record.desired);
        let epoch = self.epochs.iter().rposition(|apply| *apply == by).unwrap() as u64;
        let (source, name) = &self.sources[&by];
        demand!(
            self,
            source_of(path) == *name,
            "{by:?} wrote {path}, which is another source's"
        );
        demand!(
            self,
            source.in_a_cycle.as_ref() != Some(path)
                || desired.orphaned
                || !self.is_own_ancestor(by, path),
            "{by:?} stored a cycle at {path}"
        );
        let stays_under_it = |(other, life): &(&StatePath, &Life)| {
            !source.wishes[*other].is_declared
                && life.needs.contains(path)
                && !self.once_unreadable.contains(*other)
        };
        let may_be_another = self.may_be_another(path);
        let stranded = self
            .lives
            .iter()
            .find(stays_under_it)
            .map(|(other, _)| other.clone());
        let life = self.lives.entry(path.clone()).or_insert_with(|| Life {
            created_at: now,
            ..Life::default()
        });
        let is_newly_deleted = desired.declared.delete
            && life
                .generations
                .values()
                .last()
                .is_some_and(|last| !last.delete);
        demand!(
            self,
            !is_newly_deleted || stranded.is_none() || may_be_another,
            "{by:?} deleted {path}, which {stranded:?} needs"
        );
        life.needs = desired
            .declared
            .parents
            .iter()
            .filter(|_| !desired.declared.delete)
            .cloned()
            .collect();
        demand!(
            self,
            epoch >= life.epoch,
            "promise 3: {by:?} wrote {path} over a later apply"
        );
        life.epoch = epoch;
        life.is_under_stored_cap = self.capped_at.is_some_and(|at| at.elapsed() >= TRUST);
        let image = match &desired.declared.module.program {
            Program::Image { image, version } => format!("{image}:{version}"),
            _ => String::new(),
        };
        let (edit, delete) = (
            inline(&desired.declared.input)["edit"].take(),
            desired.declared.delete,
        );
        let written = Generation {
            edit,
            image,
            delete,
        };
        let differs = |last: &Generation| {
            (&last.edit, &last.image, last.delete) != (&written.edit, &written.image, delete)
        };
        if delete || desired.orphaned {
            life.change = None;
        } else if life.generations.values().last().is_none_or(differs) {
            life.change = Some(Change {
                epoch,
                generation: desired.generation,
                succeeded_at: None,
            });
        }
        life.generations
            .entry(desired.generation)
            .or_insert(written);
    }

    /// A resource that is forgotten and then declared under its new name is a new one, which old dependants do not need.
    pub(super) fn may_be_another(&self, path: &StatePath) -> bool {
        self.rules.has_moves && self.forgotten.contains(path)
    }

    /// Whatever the resource has made is no longer trimtab's.
    fn forgot(&mut self, old: &Record, new: &Record) {
        let life = self.lives.get_mut(&new.path).unwrap();
        let edit = inline(&new.desired.declared.input)["edit"].take();
        life.generations.insert(
            new.desired.generation,
            Generation {
                edit,
                image: String::new(),
                delete: true,
            },
        );
        let (generations, epoch, created_at) = (
            std::mem::take(&mut life.generations),
            life.epoch,
            life.created_at,
        );
        *life = Life {
            generations,
            epoch,
            created_at,
            ..Life::default()
        };
        self.forgotten.insert(new.path.clone());
        let own = old
            .observed
            .success
            .iter()
            .flat_map(|success| &success.sensitive_outputs);
        let given_up = old.backlog.iter().flat_map(|backlog| {
            backlog
                .outbox
                .stale_secrets()
                .chain(&backlog.outbox.abandoned_secrets)
        });
        self.excused_secrets.extend(own.chain(given_up).cloned());
    }

    /// Whether nothing that the resource's runs have made exists.
    fn is_gone(&self, life: &Life) -> bool {
        life.last_executed
            .map(|run| &self.executions[&run])
            .is_none_or(|last| {
                last.action == Action::Destroy && last.end.is_some_and(|end| end.succeeded)
            })
    }

    fn removed(&mut self, record: &Record) {
        let (path, life) = (&record.path, self.lives.remove(&record.path).unwrap());
        demand!(
            self,
            self.is_gone(&life),
            "promise 4: {path} was removed, but not destroyed"
        );
        demand!(
            self,
            record.desired.declared.delete,
            "promise 1: {path} was removed, though it is wanted"
        );
    }

    fn run_committed(&mut self, old: &Record, run: &Run, new: &Record, now: Timestamp) {
        let path = &new.path;
        let is_paced =
            run.action == Action::Apply && new.member.is_some_and(|member| member.started);
        let tries_a_mend = |member: Member| member.failed && self.have_halted.contains(path);
        if is_paced
            && old
                .member
                .is_some_and(|member| !member.started && !tries_a_mend(member))
            && !is_in_first_wave(path)
        {
            let earlier = self.lives.iter().filter(|(other, _)| {
                is_in_first_wave(other) && source_of(other) == source_of(path)
            });
            for (other, change) in
                earlier.filter_map(|(other, life)| Some((other, life.change.as_ref()?)))
            {
                let has_soaked = change
                    .succeeded_at
                    .is_some_and(|at| at + SOAK <= now + MOST_SKEW * 2);
                demand!(
                    self,
                    has_soaked || change.epoch > self.lives[path].epoch,
                    "{path} began before {other} had soaked"
                );
            }
        }
        let (epoch, is_of_change) = (
            self.lives[path].epoch,
            run.action == Action::Apply && new.covered.generation != old.covered.generation,
        );
        let (source, _) = &self.sources[&self.epochs[epoch as usize]];
        for (parent, life) in self.lives.iter().filter(|(parent, _)| {
            is_of_change
                && new.desired.declared.parents.contains(*parent)
                && source_of(parent) == source_of(path)
        }) {
            let is_stored = life
                .generations
                .values()
                .last()
                .is_some_and(|last| last.edit == source.wishes[parent].edit);
            demand!(
                self,
                is_stored || life.epoch > epoch,
                "{path} began before the change that its apply makes to {parent}"
            );
        }
        let parents = new.covered.parents.keys().cloned().collect();
        self.committed.insert(
            run.id,
            Committed {
                parents,
                deadline: run.deadline,
                is_paced,
                is_capped: path.as_str().starts_with(CAPPED_ACCOUNT)
                    && (new.desired.declared.cap.is_some() || self.lives[path].is_under_stored_cap),
                done_at: None,
            },
        );
    }

    fn finished(&mut self, old: &Record, run: &Run, new: &Record) {
        let path = &new.path;
        let is_taken_for_success = match run.action {
            Action::Apply => new
                .observed
                .success
                .as_ref()
                .is_some_and(|success| success.run_id == run.id),
            Action::Destroy => new.snapshot.is_none(),
        };
        // A step may be taken again, so a built-in type's run ends only with this commit.
        if has_steps(path) && self.executions.contains_key(&run.id) {
            let done_at = self.committed[&run.id]
                .done_at
                .filter(|_| is_taken_for_success);
            self.ended(run.id, done_at.is_some(), true, done_at.unwrap_or_default());
        }
        demand!(
            self,
            new.snapshot.is_some() || self.is_gone(&self.lives[path]),
            "promise 4: the record of {path} has forgotten that a run made something"
        );
        let execution = self.executions.get(&run.id);
        demand!(
            self,
            execution.is_none_or(|execution| execution.end.is_some()),
            "promise 2: the run of {path} was ended while its Pod lives"
        );
        let end = execution
            .and_then(|execution| execution.end)
            .filter(|end| end.succeeded);
        demand!(
            self,
            end.is_some() || !is_taken_for_success,
            "promise 4: a failed run of {path} was taken for a success"
        );
        let may_be_lost =
            self.cut_short.contains(&run.id) || new.observed.ended_at >= Some(run.deadline);
        demand!(
            self,
            end.is_none() || is_taken_for_success || may_be_lost,
            "promise 5: a success of {path} was lost: {:?}",
            new.observed.failure
        );
        if let Some(success) = new
            .observed
            .success
            .as_ref()
            .filter(|success| Some(*success) != old.observed.success.as_ref())
        {
            let outputs = inline(&success.outputs);
            // If its Job's input has gone, every output is taken for a sensitive one.
            let is_hidden = outputs["run"]["sensitive"] == true && self.cut_short.contains(&run.id);
            let own = end
                .filter(|end| end.has_outputs && !is_hidden)
                .map(|_| run.id.to_string());
            demand!(
                self,
                outputs["run"]["value"].as_str() == own.as_deref(),
                "promise 4: run {} of {path} has the outputs {outputs}",
                run.id
            );
            demand!(
                self,
                run.action == Action::Apply && new.observed.applied_generation == run.generation,
                "promise 4: {path} is applied at a generation that did not run"
            );
        }
    }
}
