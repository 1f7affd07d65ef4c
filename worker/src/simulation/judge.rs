//! Checks the promises at each write to the store and at each start and end of a module.
//!
//! It keeps its own account of what the modules did, and holds the records against that.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use trimtab_backends::queue::DeadLetter;
use trimtab_backends::store::Item;
use trimtab_schemas::{
    Action, Content, Declared, Desired, Id, Member, Program, Record, RolloutState, Run, Slot, StatePath,
    Timestamp,
};

use super::declarations::{
    CAPPED_ACCOUNT, Declarations, Rules, SOAK, is_in_first_wave, key_field, source_of,
};
use super::faults::MOST_SKEW;
use super::moves::renamed;
use super::pauses::PauseJudge;
use super::process::Role;
use super::secrets::MARKER;
use super::steps::{StepJudge, has_steps};

/// A run, as its Pod or its first step saw it.
pub(super) struct Execution {
    pub(super) path: StatePath,
    pub(super) action: Action,
    pub(super) generation: u64,
    pub(super) image: String,
    pub(super) spec: Value,
    pub(super) started_at: Timestamp,
    pub(super) end: Option<End>,
}

#[derive(Clone, Copy)]
pub(super) struct End {
    pub(super) succeeded: bool,
    pub(super) has_outputs: bool,
    pub(super) at: Timestamp,
}

/// A run, as it was committed.
struct Committed {
    parents: BTreeSet<StatePath>,
    deadline: Timestamp,
    is_paced: bool,
    /// When a built-in type last answered that the run was done.
    done_at: Option<Timestamp>,
}

/// What `apply` wrote for one generation.
struct Generation {
    edit: Value,
    image: String,
    delete: bool,
}

/// One record's lifetime.
#[derive(Default)]
pub(super) struct Life {
    generations: BTreeMap<u64, Generation>,
    /// Of the latest apply that wrote it.
    epoch: u64,
    pub(super) last_executed: Option<Id>,
    /// When the latest request that was accepted began.
    pub(super) requested_at: Option<Timestamp>,
    pub(super) created_at: Timestamp,
    /// The parents that are stored for it.
    needs: BTreeSet<StatePath>,
    /// The parents that what exists may rely on.
    relies_on: BTreeSet<StatePath>,
    change: Option<Change>,
}

/// A change that a later wave must wait for.
struct Change {
    epoch: u64,
    generation: u64,
    succeeded_at: Option<Timestamp>,
}

pub(super) struct Judge {
    rules: Rules,
    pub(super) breach: Option<String>,
    pub(super) lives: BTreeMap<StatePath, Life>,
    pub(super) executions: BTreeMap<Id, Execution>,
    committed: BTreeMap<Id, Committed>,
    /// Runs whose Job a person deleted, or that were past their deadline.
    pub(super) cut_short: BTreeSet<Id>,
    /// What each apply read, and the name of the source that it applied.
    pub(super) sources: BTreeMap<Role, (Declarations, &'static str)>,
    /// Resources that a person has forgotten at some time.
    pub(super) forgotten: BTreeSet<StatePath>,
    /// An apply cannot know what these need. Their edges still keep a parent from its Destroy.
    pub(super) once_unreadable: BTreeSet<StatePath>,
    pub(super) steps: StepJudge,
    /// Applies, in the order in which they raised the epoch.
    pub(super) epochs: Vec<Role>,
    /// Resources whose failure has halted the rollout.
    have_halted: BTreeSet<StatePath>,
    pub(super) pauses: PauseJudge,
    /// Entries that may stay in the secret store: those that `forget` leaves, and those whose write landed after its run
    /// had ended, since that store has no conditional writes.
    pub(super) excused_secrets: BTreeSet<String>,
}

macro_rules! demand {
    ($judge:ident, $holds:expr, $($breach:tt)+) => {
        if !$holds {
            let breach = format!($($breach)+);
            $judge.breach.get_or_insert(breach);
        }
    };
}

pub(super) fn inline(content: &Content) -> Value {
    content.inline().unwrap().parse().unwrap()
}

impl Judge {
    pub(super) fn new(rules: Rules) -> Self {
        let (lives, executions, committed, cut_short, sources, forgotten) = Default::default();
        let (once_unreadable, steps, epochs, have_halted, pauses, excused_secrets) = Default::default();
        Self {
            rules,
            breach: None,
            lives,
            executions,
            committed,
            cut_short,
            sources,
            forgotten,
            once_unreadable,
            steps,
            epochs,
            have_halted,
            pauses,
            excused_secrets,
        }
    }

    pub(super) fn is_public(&mut self, what: &str, bytes: &[u8]) {
        demand!(self, !String::from_utf8_lossy(bytes).contains(MARKER), "promise 8: a secret is in {what}");
    }

    pub(super) fn fail(&mut self, breach: String) {
        self.breach.get_or_insert(breach);
    }

    /// Names the event, if it is one that the seeds must not miss.
    pub(super) fn item_written(&mut self, by: Role, item: &Item) -> Option<&'static str> {
        self.is_public(&item.key.partition, &item.body);
        if item.key.partition == "source" {
            self.epochs.push(by);
        } else if item.key.partition.starts_with("rollout#") {
            self.have_halted.extend(serde_json::from_slice::<RolloutState>(&item.body).unwrap().halted_by);
            demand!(self, self.pauses.may_lift_a_halt(by), "ending one pause changed a rollout");
        } else if item.key.partition == "pauses" {
            let paths = Vec::from_iter(self.lives.keys().flat_map(|path| [path.clone(), renamed(path)]));
            match self.pauses.written(by, serde_json::from_slice(&item.body).unwrap(), &paths) {
                Ok(event) => return event,
                Err(breach) => self.fail(breach),
            }
        }
        None
    }

    pub(super) fn dead_lettered(&mut self, letter: &DeadLetter) {
        self.is_public("a dead letter", letter.cause.as_bytes());
        demand!(
            self,
            letter.cause.contains(" failed after ") || letter.cause.contains("upgrade trimtab"),
            "a dead letter that no failure explains: {}",
            letter.cause
        );
    }

    /// Names the event, if it is one that the seeds must not miss.
    pub(super) fn record_written(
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
        if old.is_none_or(|old| Record { due: old.due, write_id: old.write_id, ..new.clone() } != *old) {
            self.is_public("a record", new.encode().as_bytes());
        }
        // A move, and the relinking of its dependants, declare nothing.
        let only_moves = |old: &Record| {
            let declared = Declared {
                moved_from: old.desired.declared.moved_from.clone(),
                ..new.desired.declared.clone()
            };
            Desired { declared, ..new.desired.clone() } == old.desired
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
        if let Some(run) =
            old.run.as_ref().filter(|run| new.run.as_ref().is_none_or(|next| next.id != run.id))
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
        if let Some(run) = new.run.as_ref().filter(|run| !self.committed.contains_key(&run.id)) {
            demand!(self, !self.pauses.holds(stored_at), "{path} began a run while paused");
            self.run_committed(old, run, new, now);
        }
        let waits = |record: &Record| record.slots.values().any(|slot| matches!(slot, Slot::Waiting(_)));
        let has_failed = |record: &Record| record.member.is_some_and(|member| member.failed);
        let events = [
            (old.desired.declared.delete && !new.desired.declared.delete, "withdrawn deletion"),
            (waits(new) && !waits(old), "wait for a slot"),
            (new.run.as_ref().is_some_and(|run| run.is_postponed), "postponed run"),
            (has_failed(new) && !has_failed(old), "halt"),
        ];
        events.into_iter().find_map(|(happened, event)| happened.then_some(event))
    }

    fn declared(&mut self, by: Role, record: &Record, now: Timestamp) {
        let (path, desired) = (&record.path, &record.desired);
        let epoch = self.epochs.iter().rposition(|apply| *apply == by).unwrap() as u64;
        let (source, name) = &self.sources[&by];
        demand!(self, source_of(path) == *name, "{by:?} wrote {path}, which is another source's");
        demand!(
            self,
            source.in_a_cycle.as_ref() != Some(path) || desired.orphaned,
            "{by:?} stored a cycle at {path}"
        );
        let stays_under_it = |(other, life): &(&StatePath, &Life)| {
            !source.wishes[*other].is_declared
                && life.needs.contains(path)
                && !self.once_unreadable.contains(*other)
        };
        let may_be_another = self.may_be_another(path);
        let stranded = self.lives.iter().find(stays_under_it).map(|(other, _)| other.clone());
        let life =
            self.lives.entry(path.clone()).or_insert_with(|| Life { created_at: now, ..Life::default() });
        let is_newly_deleted =
            desired.declared.delete && life.generations.values().last().is_some_and(|last| !last.delete);
        demand!(
            self,
            !is_newly_deleted || stranded.is_none() || may_be_another,
            "{by:?} deleted {path}, which {stranded:?} needs"
        );
        life.needs = desired.declared.parents.iter().filter(|_| !desired.declared.delete).cloned().collect();
        demand!(self, epoch >= life.epoch, "promise 3: {by:?} wrote {path} over a later apply");
        life.epoch = epoch;
        let image = match &desired.declared.module.program {
            Program::Image { image, version } => format!("{image}:{version}"),
            _ => String::new(),
        };
        let (edit, delete) = (inline(&desired.declared.input)["edit"].take(), desired.declared.delete);
        let written = Generation { edit, image, delete };
        let differs = |last: &Generation| {
            (&last.edit, &last.image, last.delete) != (&written.edit, &written.image, delete)
        };
        if delete || desired.orphaned {
            life.change = None;
        } else if life.generations.values().last().is_none_or(differs) {
            life.change = Some(Change { epoch, generation: desired.generation, succeeded_at: None });
        }
        life.generations.entry(desired.generation).or_insert(written);
    }

    /// A resource that is forgotten and then declared under its new name is a new one, which old dependants do not need.
    fn may_be_another(&self, path: &StatePath) -> bool {
        self.rules.has_moves && self.forgotten.contains(path)
    }

    /// Whatever the resource has made is no longer trimtab's.
    fn forgot(&mut self, old: &Record, new: &Record) {
        let life = self.lives.get_mut(&new.path).unwrap();
        let edit = inline(&new.desired.declared.input)["edit"].take();
        life.generations
            .insert(new.desired.generation, Generation { edit, image: String::new(), delete: true });
        let (generations, epoch, created_at) =
            (std::mem::take(&mut life.generations), life.epoch, life.created_at);
        *life = Life { generations, epoch, created_at, ..Life::default() };
        self.forgotten.insert(new.path.clone());
        let own = old.observed.success.iter().flat_map(|success| &success.sensitive_outputs);
        let given_up = old
            .backlog
            .iter()
            .flat_map(|backlog| backlog.outbox.stale_secrets().chain(&backlog.outbox.abandoned_secrets));
        self.excused_secrets.extend(own.chain(given_up).cloned());
    }

    /// Whether nothing that the resource's runs have made exists.
    fn is_gone(&self, life: &Life) -> bool {
        life.last_executed
            .map(|run| &self.executions[&run])
            .is_none_or(|last| last.action == Action::Destroy && last.end.is_some_and(|end| end.succeeded))
    }

    fn removed(&mut self, record: &Record) {
        let (path, life) = (&record.path, self.lives.remove(&record.path).unwrap());
        demand!(self, self.is_gone(&life), "promise 4: {path} was removed, but not destroyed");
        demand!(self, record.desired.declared.delete, "promise 1: {path} was removed, though it is wanted");
    }

    fn run_committed(&mut self, old: &Record, run: &Run, new: &Record, now: Timestamp) {
        let path = &new.path;
        let is_paced = run.action == Action::Apply && new.member.is_some_and(|member| member.started);
        let tries_a_mend = |member: Member| member.failed && self.have_halted.contains(path);
        if is_paced
            && old.member.is_some_and(|member| !member.started && !tries_a_mend(member))
            && !is_in_first_wave(path)
        {
            let earlier = self
                .lives
                .iter()
                .filter(|(other, _)| is_in_first_wave(other) && source_of(other) == source_of(path));
            for (other, change) in earlier.filter_map(|(other, life)| Some((other, life.change.as_ref()?))) {
                let has_soaked = change.succeeded_at.is_some_and(|at| at + SOAK <= now + MOST_SKEW * 2);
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
        for (parent, life) in self
            .lives
            .iter()
            .filter(|(parent, _)| is_of_change && new.desired.declared.parents.contains(*parent))
        {
            let is_stored =
                life.generations.values().last().is_some_and(|last| last.edit == source.wishes[parent].edit);
            demand!(
                self,
                is_stored || life.epoch > epoch,
                "{path} began before the change that its apply makes to {parent}"
            );
        }
        let parents = new.covered.parents.keys().cloned().collect();
        self.committed.insert(run.id, Committed { parents, deadline: run.deadline, is_paced, done_at: None });
    }

    fn finished(&mut self, old: &Record, run: &Run, new: &Record) {
        let path = &new.path;
        let is_taken_for_success = match run.action {
            Action::Apply => new.observed.success.as_ref().is_some_and(|success| success.run_id == run.id),
            Action::Destroy => new.snapshot.is_none(),
        };
        // A step may be taken again, so a built-in type's run ends only with this commit.
        if has_steps(path) && self.executions.contains_key(&run.id) {
            let done_at = self.committed[&run.id].done_at.filter(|_| is_taken_for_success);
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
        let end = execution.and_then(|execution| execution.end).filter(|end| end.succeeded);
        demand!(
            self,
            end.is_some() || !is_taken_for_success,
            "promise 4: a failed run of {path} was taken for a success"
        );
        let may_be_lost = self.cut_short.contains(&run.id) || new.observed.ended_at >= Some(run.deadline);
        demand!(
            self,
            end.is_none() || is_taken_for_success || may_be_lost,
            "promise 5: a success of {path} was lost: {:?}",
            new.observed.failure
        );
        if let Some(success) =
            new.observed.success.as_ref().filter(|success| Some(*success) != old.observed.success.as_ref())
        {
            let outputs = inline(&success.outputs);
            // If its Job's input has gone, every output is taken for a sensitive one.
            let is_hidden = outputs["run"]["sensitive"] == true && self.cut_short.contains(&run.id);
            let own = end.filter(|end| end.has_outputs && !is_hidden).map(|_| run.id.to_string());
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

    /// The runs that use a slot now: Pods that live, and steps that do more than wait.
    fn busy(&self) -> impl Iterator<Item = (&Id, &Execution)> {
        let is_busy = |run: &Execution| !has_steps(&run.path) || self.steps.under_way.contains_key(&run.path);
        self.executions.iter().filter(move |(_, run)| run.end.is_none() && is_busy(run))
    }

    fn check_input_and_cap(&mut self, new: &Execution, needs_a_slot: bool) {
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
        let is_capped = |path: &StatePath| path.as_str().starts_with(CAPPED_ACCOUNT);
        let in_account = self.busy().filter(|(_, other)| is_capped(&other.path)).count();
        demand!(
            self,
            !needs_a_slot || !is_capped(path) || self.rules.cap.is_none_or(|cap| in_account < cap),
            "{path} runs beyond its account's cap"
        );
    }

    pub(super) fn step_begun(&mut self, run: Id, step: Execution, needs_a_slot: bool) {
        if let Some(first) = self.executions.get_mut(&run) {
            first.spec = step.spec.clone();
            self.check_input_and_cap(&step, needs_a_slot);
        } else {
            self.started(run, step);
        }
    }

    pub(super) fn last_step_done(&mut self, run: Id, now: Timestamp) {
        self.committed.entry(run).and_modify(|run| run.done_at = Some(now));
    }

    pub(super) fn started(&mut self, run: Id, new: Execution) {
        let path = &new.path;
        demand!(
            self,
            self.executions.values().all(|other| other.end.is_some() || other.path != *path),
            "promise 2: {path} runs twice at once"
        );
        demand!(self, !self.executions.contains_key(&run), "promise 5: run {run} of {path} was repeated");
        self.check_input_and_cap(&new, true);
        let committed = &self.committed[&run];
        let paced = self
            .busy()
            .filter(|(run, other)| self.committed[run].is_paced && source_of(&other.path) == source_of(path))
            .count();
        demand!(
            self,
            !committed.is_paced || self.rules.max_concurrent.is_none_or(|most| paced < most),
            "{path} runs beyond its rollout's limit"
        );
        let needs_it =
            self.lives.iter().find(|(_, life)| life.relies_on.contains(path)).map(|(other, _)| other);
        demand!(
            self,
            new.action == Action::Apply || needs_it.is_none() || self.may_be_another(path),
            "{path} is destroyed under {needs_it:?}"
        );

        let life = self.lives.get_mut(path);
        demand!(
            self,
            life.as_ref().is_some_and(|life| life.generations.contains_key(&new.generation)),
            "promise 3: {path} runs from an earlier lifetime"
        );
        if let Some((life, true)) = life.map(|life| (life, self.breach.is_none())) {
            let (written, last) = (&life.generations[&new.generation], life.last_executed.replace(run));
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

    pub(super) fn ended(&mut self, run: Id, succeeded: bool, has_outputs: bool, at: Timestamp) {
        let execution = self.executions.get_mut(&run).unwrap();
        execution.end = Some(End { succeeded, has_outputs, at });
        let Some(life) = self.lives.get_mut(&execution.path).filter(|_| succeeded) else { return };
        life.relies_on.retain(|parent| {
            execution.action == Action::Apply && self.committed[&run].parents.contains(parent)
        });
        if let Some(change) = life.change.as_mut().filter(|change| change.generation <= execution.generation)
        {
            change.succeeded_at.get_or_insert(at);
        }
    }

    pub(super) fn stopped_by_a_worker(&mut self, run: Id, now: Timestamp) {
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
