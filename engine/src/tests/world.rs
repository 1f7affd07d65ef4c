//! A minimal stand-in for the store, the queue and a worker, which carries out the decisions of
//! `decide` on a map of records and a list of wake-ups.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use trimtab_schemas::*;

use crate::*;

pub(super) fn path(name: &str) -> StatePath {
    format!("t/a/k/{name}").parse().unwrap()
}

pub(super) fn declared(spec: &str, parents: &[&str]) -> Declared {
    Declared {
        moved_from: None,
        cap: None,
        pace: None,
        guard: Default::default(),
        source: "default".into(),
        input: Content::of(spec),
        provision: Provision::new(),
        delivery: None,
        module: module("run", "/here"),
        policy: Policy {
            retry: RetryPolicy {
                attempts: 3,
                ..Default::default()
            },
            ..Default::default()
        },
        parents: parents.iter().map(|name| path(name)).collect(),
        readable_by: Default::default(),
        secrets_digest: None,
        delete: false,
    }
}

pub(super) fn module(program: &str, dir: &str) -> Module {
    Module::new(Program::Command {
        argv: vec![program.into()],
        dir: dir.into(),
    })
}

#[derive(Default)]
pub(super) struct World {
    pub(super) pools: std::collections::BTreeMap<String, Pool>,
    pub(super) records: Known,
    pub(super) pauses: Pauses,
    pub(super) rollout: RolloutState,
    /// Each edge, as (parent, dependant).
    pub(super) edges: BTreeSet<(StatePath, StatePath)>,
    pub(super) wake_ups: VecDeque<StatePath>,
    /// Each run that has started, in order, as in `db Apply 1`: its name, action and generation.
    pub(super) started: Vec<String>,
    pub(super) dead_letters: Vec<String>,
    pub(super) writes: usize,
    pub(super) now: Timestamp,
    /// If set, every run is refused with this cause.
    pub(super) refusal: Option<String>,
    /// If set, runs end without their module having executed.
    pub(super) cannot_start: bool,
    /// How many deliveries of outputs have been tried.
    pub(super) deliveries: usize,
    /// If set, every delivery of outputs fails with this cause.
    pub(super) outage: Option<String>,
    ids: u128,
}

impl World {
    /// Returns a world in which all the resources of `graph` are ready. Each entry is a name and
    /// the names of its parents.
    pub(super) fn ready(graph: &[(&str, &[&str])]) -> Self {
        let mut world = Self::default();
        for (name, parents) in graph {
            world.declare(name, declared("1", parents));
        }
        world.converge();
        world.started.clear();
        world
    }

    fn fresh(&mut self) -> Id {
        self.ids += 1;
        uuid::Uuid::from_u128(self.ids).into()
    }

    pub(super) fn get(&self, name: &str) -> Option<&Record> {
        self.records.get(&path(name))?.as_ref()
    }

    pub(super) fn record(&self, name: &str) -> &Record {
        self.get(name).unwrap()
    }

    pub(super) fn phase(&self, name: &str) -> Phase {
        let rollouts = [(self.record(name).rollout(), self.read_rollout())].into();
        Fleet::new(
            &self.records,
            &Controls {
                pauses: self.pauses.clone(),
                rollouts,
            },
            self.now,
        )
        .status(self.record(name))
        .phase
    }

    fn members(&self) -> BTreeSet<(usize, StatePath)> {
        self.records
            .values()
            .flatten()
            .filter_map(|record| Some((record.member?.wave, record.path.clone())))
            .collect()
    }

    fn read_rollout(&self) -> RolloutState {
        RolloutState {
            first: self.members().pop_first(),
            has_several: self.members().len() > 1,
            ..self.rollout.clone()
        }
    }

    pub(super) fn put_and_wake(&mut self, record: Option<Record>) {
        if let Some(record) = record {
            self.wake_ups.push_back(record.path.clone());
            self.records.insert(record.path.clone(), Some(record));
        }
    }

    pub(super) fn declare(&mut self, name: &str, declared: Declared) {
        let fresh = self.fresh();
        self.put_and_wake(declare(
            &path(name),
            self.get(name),
            &declared,
            &Revision::default(),
            self.now,
            fresh,
        ));
    }

    pub(super) fn edit(&mut self, name: &str, change: impl FnOnce(&mut Declared)) {
        let mut declared = self.record(name).desired.declared.clone();
        change(&mut declared);
        self.declare(name, declared);
    }

    /// Gives the resource a new spec.
    pub(super) fn change(&mut self, name: &str) {
        let spec = self.fresh().to_string();
        self.edit(name, |declared| declared.input = Content::of(&spec));
    }

    pub(super) fn request(&mut self, name: &str, id: &str) {
        self.put_and_wake(request(self.record(name), id, None, self.now));
    }

    pub(super) fn running(&self) -> Vec<String> {
        let running = self
            .records
            .values()
            .flatten()
            .filter(|record| record.run.is_some());
        running
            .map(|record| record.path.segments()[3].to_owned())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    /// Handles wake-ups until none is left. Runs start, but none ends.
    pub(super) fn drain(&mut self) {
        while let Some(path) = self.wake_ups.pop_front() {
            self.deliver(&path, None);
        }
    }

    /// Ends the resource's current run.
    pub(super) fn end(&mut self, name: &str, succeeds: bool) {
        assert!(self.record(name).run.is_some(), "{name} is not running");
        let produced = Produced {
            outputs: Content::of("{}"),
            sensitive_outputs: None,
            renew_at: None,
            gauges: Vec::new(),
        };
        let result = if succeeds {
            Ok(produced)
        } else {
            Err("exit code 3".to_owned())
        };
        self.deliver(
            &path(name),
            Some(Ending {
                lapse_at: None,
                locked_since: None,
                halt: None,
                findings: None,
                memory: None,
                result: result.map_err(Into::into),
                executed: !self.cannot_start,
                exit_code: None,
                log: "one\nboom\n".into(),
            }),
        );
    }

    pub(super) fn succeed(&mut self, name: &str) {
        self.drain();
        self.end(name, true);
        self.drain();
    }

    pub(super) fn fail(&mut self, name: &str) {
        self.drain();
        self.end(name, false);
        self.drain();
    }

    /// Lets runs succeed until none is left, without moving the clock.
    pub(super) fn converge(&mut self) {
        self.drain();
        while let Some(name) = self.running().first() {
            self.succeed(name);
        }
    }

    /// Moves the clock forward, sweeps, and handles the resulting wake-ups.
    pub(super) fn advance(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
        let mut swept: Vec<_> = self
            .records
            .values()
            .flatten()
            .filter_map(|record| sweep(record, self.now))
            .collect();
        swept.sort_by(|a, b| a.path.cmp(&b.path));
        swept
            .into_iter()
            .for_each(|record| self.put_and_wake(Some(record)));
        self.drain();
    }

    /// Handles one wake-up as a worker would. `ending`, if given, is how the resource's run has
    /// ended.
    pub(super) fn deliver(&mut self, path: &StatePath, mut ending: Option<Ending>) {
        let mut seen = Observations::default();
        for _ in 0..1000 {
            let Some(Some(record)) = self.records.get(path).cloned() else {
                return;
            };
            let fresh = self.fresh();
            match decide(&record, &seen, self.now, fresh) {
                Decision::Need(need) => self.observe(&record, need, &mut seen, &mut ending),
                Decision::Commit(commit) => {
                    seen = Observations::default();
                    if self.commit(&record, *commit) {
                        return;
                    }
                }
                Decision::Remove => return drop(self.records.remove(path)),
                Decision::Rest => return,
            }
        }
        panic!("{path} never came to rest");
    }

    /// Checks the safety rules and stores `commit`. Returns its `is_last`.
    fn commit(&mut self, old: &Record, commit: Commit) -> bool {
        let Commit {
            record,
            edges_added,
            edges_removed,
            is_last,
            pool,
            rollout,
            ..
        } = commit;
        self.rollout = rollout.unwrap_or(self.rollout.clone());
        if let Some(PoolChange {
            name,
            pool,
            joins,
            leaves,
        }) = pool
        {
            let stored = self.pools.entry(name).or_default();
            let line = stored
                .line
                .iter()
                .filter(|key| Some(*key) != leaves.as_ref())
                .cloned()
                .chain(joins);
            *stored = Pool {
                line: BTreeSet::from_iter(line).into_iter().collect(),
                ..pool
            };
        }
        let path = record.path.clone();
        assert!(
            is_last || record.due.is_some(),
            "a crash here would strand {path}"
        );
        if let Some(run) = record
            .run
            .as_ref()
            .filter(|run| old.run.as_ref() != Some(run))
        {
            assert!(old.run.is_none(), "two runs of {path} at once");
            let last = old.observed.last_run.as_ref();
            assert!(
                last.is_none_or(|last| last.generation <= run.generation),
                "{path} went backwards"
            );
            assert_eq!(
                run.action == Action::Destroy,
                record.desired.declared.delete
            );
            self.started.push(format!(
                "{} {} {}",
                path.segments()[3],
                run.action,
                run.generation
            ));
        }
        self.edges
            .extend(edges_added.into_iter().map(|parent| (parent, path.clone())));
        self.edges
            .retain(|(parent, dependant)| *dependant != path || !edges_removed.contains(parent));
        self.records.insert(path, Some(record));
        self.writes += 1;
        is_last
    }

    fn dependants(&self, path: &StatePath) -> Vec<StatePath> {
        self.edges
            .iter()
            .filter(|(parent, _)| parent == path)
            .map(|(_, dependant)| dependant.clone())
            .collect()
    }

    fn make_due(&mut self, path: &StatePath, lane: Lane, relay: Option<Id>) {
        let record = self.records.get(path).and_then(Option::as_ref);
        self.put_and_wake(record.map(|record| make_due(record, lane, relay, self.now)));
    }

    fn observe(
        &mut self,
        record: &Record,
        need: Need,
        seen: &mut Observations,
        ending: &mut Option<Ending>,
    ) {
        match need {
            Need::Flush(outbox, has_backlog) => {
                seen.flushed = Some(Flushed {
                    has_backlog,
                    ..self.flush(record, &outbox)
                })
            }
            Need::CallPermit(callee, _) => seen.may_call = Some(callee),
            Need::RunState => {
                seen.run = Some(ending.take().map_or(RunState::Running, |ending| {
                    RunState::Ended(Box::new(ending))
                }))
            }
            Need::Ancestors(paths) => {
                seen.ancestors.extend(
                    paths
                        .into_iter()
                        .map(|p| (p.clone(), self.records.get(&p).cloned().flatten())),
                );
            }
            Need::Deliver => {
                self.deliveries += 1;
                seen.delivered = Some(self.outage.clone().map_or(Ok(()), |cause| {
                    Err(crate::Undelivered {
                        error: cause.into(),
                        is_stored: true,
                    })
                }));
            }
            Need::Pool(name, size) => {
                let pool = self.pools.get(&name).cloned().unwrap_or_default();
                seen.pool = Some((
                    name,
                    size,
                    Pool {
                        size: size.unwrap_or(pool.size),
                        ..pool
                    },
                ));
            }
            Need::Introductions(paths) => {
                for path in paths {
                    let parent = self.records.get_mut(&path).unwrap().as_mut().unwrap();
                    *parent = crate::note_dependant(parent).unwrap_or(parent.clone());
                    seen.ancestors.insert(path, Some(parent.clone()));
                }
            }
            Need::Pauses => seen.pauses = Some(self.pauses.clone()),
            Need::Rollout => seen.rollout = Some(self.read_rollout()),
            Need::HasDependants => {
                seen.has_dependants = Some(!self.dependants(&record.path).is_empty())
            }
            Need::ParentOutputs => seen.parent_outputs = Some(Ok(Content::of("{}"))),
            Need::Placement(..) => {
                let place = Place::Process {
                    host: "h".into(),
                    dir: "/runs".into(),
                    dir_id: Id::default(),
                    system: None,
                };
                seen.placement = Some(
                    self.refusal
                        .clone()
                        .map_or(Placement::At(place), Placement::Refused),
                );
            }
        }
    }

    /// Carries out an outbox. Each page of dependants holds just one, so that the tests exercise
    /// paging.
    fn flush(&mut self, record: &Record, outbox: &trimtab_schemas::Outbox) -> Flushed {
        self.dead_letters
            .extend(outbox.dead_letter.iter().map(|notice| notice.cause.clone()));
        outbox
            .parents
            .iter()
            .for_each(|parent| self.make_due(parent, Lane::Foreground, None));
        for parent in record
            .desired
            .declared
            .parents
            .iter()
            .filter(|_| outbox.hurry)
        {
            self.put_and_wake(
                self.records
                    .get(parent)
                    .and_then(|parent| hurry(parent.as_ref()?, self.now)),
            );
        }
        for pool in Vec::from_iter(outbox.pools.iter().map(|name| self.pools[name].clone())) {
            pool.line
                .iter()
                .take(pool.free())
                .filter_map(|key| Pool::waiter(key))
                .for_each(|(lane, path)| self.make_due(&path, lane, None));
        }
        if let Some((first, _)) = self.members().first().filter(|(first, _)| {
            outbox
                .wave
                .is_some_and(|call| call < WakeWave::IfAfter(*first))
        }) {
            self.members()
                .iter()
                .filter(|(wave, path)| wave == first && *path != record.path)
                .for_each(|(_, path)| self.make_due(path, Lane::Foreground, None));
        }
        let more_after = outbox.dependants.as_ref().and_then(|fanout| {
            let next = self
                .dependants(&record.path)
                .into_iter()
                .find(|path| Some(path) > fanout.after.as_ref())?;
            self.make_due(&next, fanout.lane, fanout.relay);
            Some(next)
        });
        Flushed {
            more_after,
            removed_input_copy: outbox.input_copy,
            ..Flushed::default()
        }
    }
}
