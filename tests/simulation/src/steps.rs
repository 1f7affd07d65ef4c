//! A built-in type that exists only here. Its runs take one to three steps under a lease, some of them under a lock or
//! after a wait, and write to an object that is guarded by its version, as a Kubernetes object is.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::{Value, json};
use trimtab_backends::store::{Expect, Item, ItemKey, Write, WriteOutcome};
use trimtab_schemas::{Action, Fanout, Fault, Id, Lane, Output, Outputs, StatePath};
use trimtab_sdk::{
    BuiltinType, CheckedSpec, Done, Failed, Handler, Next, Registry, StepContext, StepOutcome,
};

use super::judge::Execution;
use super::moves::first_path;
use super::secrets::MARKER;
use super::world::{Shared, World};

pub(super) const TYPE: &str = "sim/steps";
/// The secret that only this type reads. It goes missing at times.
pub(super) const TOKEN_ENTRY: &str = "team/token";
const OBJECTS: &str = "outside#objects";
const LOCK: &str = "shared";
const LONGEST_STEP: Duration = Duration::from_secs(20);
const LONGEST_WAIT: Duration = Duration::from_secs(200);

struct StepsHandler(Shared);

/// A registry with this type alone.
pub(super) fn registry(shared: &Shared) -> Registry {
    let mut registry = Registry::default();
    registry.add_handler(StepsHandler(shared.clone()));
    registry
}

pub(super) fn has_steps(path: &StatePath) -> bool {
    path.module_type().as_str() == TYPE
}

#[derive(Default)]
pub(super) struct StepJudge {
    /// The resources that are in a step, and whether that is under the lock.
    pub(super) under_way: BTreeMap<StatePath, bool>,
    /// Each run's steps that have come to their end while there were no faults.
    finished_in_calm: BTreeSet<(Id, usize)>,
}

/// Ends the step for the judge, also when it is cut off.
struct UnderWay(Shared, StatePath);

impl Drop for UnderWay {
    fn drop(&mut self) {
        self.0.lock().judge.steps.under_way.remove(&self.1);
    }
}

impl BuiltinType for StepsHandler {
    fn module_type(&self) -> &'static str {
        TYPE
    }

    fn check_connection(&self, connection: &Value) -> Result<Value, Vec<Fault>> {
        Ok(connection.clone())
    }

    fn check_spec(&self, _: &StatePath, _: &Value) -> Result<CheckedSpec, Vec<Fault>> {
        Ok(CheckedSpec::default())
    }
}

#[async_trait]
impl Handler for StepsHandler {
    async fn step(&self, step: &mut StepContext<'_>) -> Result<StepOutcome, Failed> {
        if step.now() >= step.ends_by {
            return Err(Failed::new("the worker froze for all of the step's time"));
        }
        let (shared, path) = (self.0.clone(), first_path(step.path));
        let number = step
            .previous
            .as_ref()
            .map_or(0, |previous| previous.label.parse::<usize>().unwrap());
        let (run, time) = shared.lock().begin_step(step, number);
        let _under_way = UnderWay(shared.clone(), path.clone());
        step.log.push(step.spec.to_string());
        step.remember(&(run, number));

        write_object(step, &path).await?;
        tokio::time::sleep(time).await;

        let now = step.now();
        let world = &mut *shared.lock();
        if world.cluster.broken.contains(&path) || world.chance(world.faults.failure / 2.0) {
            return Err(Failed::new("the service refused"));
        }
        if world.is_calm && !world.judge.steps.finished_in_calm.insert((run, number)) {
            world.judge.fail(format!(
                "step {number} of {path} was finished, and then taken again"
            ));
        }
        let label = (number + 1).to_string();
        let under_lock = Next {
            lock: Some(LOCK.to_owned()),
            ..Next::polling(&label, LONGEST_STEP)
        };
        Ok(match (step.spec["edit"].as_u64().unwrap() % 3, number) {
            (1, 0) | (2, 1) => under_lock.into(),
            (2, 0) => Next::until(label, now + world.a_while(LONGEST_WAIT)).into(),
            _ => {
                world.judge.last_step_done(run, world.now());
                let output = |value: String, sensitive| Output {
                    value: value.into(),
                    sensitive,
                };
                let outputs = Outputs::from([
                    ("run".to_owned(), output(run.to_string(), false)),
                    ("key".to_owned(), output(format!("{MARKER}-{run}"), true)),
                ]);
                let outputs = if step.action == Action::Apply {
                    outputs
                } else {
                    Outputs::new()
                };
                StepOutcome::Done(Done {
                    outputs,
                    ..Done::default()
                })
            }
        })
    }
}

/// The object lies in the simulated store, so that its calls meet every fault. A Destroy leaves null in it.
async fn write_object(step: &StepContext<'_>, path: &StatePath) -> Result<(), Failed> {
    let key = ItemKey {
        partition: OBJECTS.to_owned(),
        sort: path.to_string(),
    };
    let expected = step
        .backends
        .store
        .get_item(&key)
        .await?
        .map_or(Expect::Absent, |old| Expect::Version(old.version));
    let edit = if step.action == Action::Apply {
        &step.spec["edit"]
    } else {
        &Value::Null
    };
    let object = Item {
        key,
        version: step.backends.clock.fresh_id(),
        body: edit.to_string().into_bytes(),
        expires_at: None,
    };
    match step
        .backends
        .store
        .commit(vec![Write::PutItem(object, expected)])
        .await?
    {
        WriteOutcome::Written => Ok(()),
        WriteOutcome::Conflict => Err(Failed::new("the object was changed meanwhile")),
    }
}

impl World {
    /// Gives the step's run, and how long the step is to take.
    fn begin_step(&mut self, step: &StepContext<'_>, number: usize) -> (Id, Duration) {
        let (path, has_lock) = (first_path(step.path), step.holds(LOCK));
        let Some(run) = self
            .tables
            .records
            .get(step.path)
            .and_then(|record| record.run.clone())
        else {
            self.judge.fail(format!(
                "promise 2: {path} takes a step of a run that has ended"
            ));
            return (Id::default(), LONGEST_STEP);
        };
        self.note(format_args!(
            "STEP {number} of {} {path} run {:.8}",
            run.action,
            run.id.to_string()
        ));
        self.count("step");
        let under_way = &self.judge.steps.under_way;
        if under_way.contains_key(&path) {
            self.judge
                .fail(format!("promise 2: {path} takes two steps at once"));
        } else if has_lock && under_way.values().any(|has_lock| *has_lock) {
            self.judge
                .fail(format!("{path} takes a step under a lock that another has"));
        } else if number > 0 && step.memory != json!([run.id, number - 1]) {
            self.judge.fail(format!(
                "step {number} of {path} has the memory {}",
                step.memory
            ));
        }
        let execution = Execution {
            path: path.clone(),
            action: step.action,
            generation: run.generation,
            image: String::new(),
            spec: step.spec.clone(),
            started_at: self.now(),
            end: None,
        };
        let needs_a_slot = step
            .previous
            .as_ref()
            .is_none_or(|previous| !previous.only_waits());
        self.judge.step_begun(run.id, execution, needs_a_slot);
        if needs_a_slot {
            self.judge.steps.under_way.insert(path, has_lock);
        }
        // As a pause or a neighbour's news does. It sets no timer, which might hide one that was lost.
        if self.befalls("write in mid-step", 0.3) {
            let id = self.fresh_id();
            let record = self.tables.records.get_mut(step.path).unwrap();
            record.write_id = id;
            // Some writes also leave dependants to be woken, which takes commits of its own.
            if self.is_calm && number == 1 {
                record.outbox.dependants = Some(Fanout {
                    lane: Lane::Foreground,
                    after: None,
                    relay: Some(id),
                });
            }
        }
        if self.befalls("missing secret", self.faults.failure / 2.0) {
            self.take_token_away();
        }
        (run.id, self.a_while(LONGEST_STEP))
    }

    fn take_token_away(&mut self) {
        let Some(token) = self.vault.remove(TOKEN_ENTRY) else {
            return;
        };
        let time = self.disturbance();
        self.later(time, |world| {
            drop(world.vault.insert(TOKEN_ENTRY.to_owned(), token))
        });
    }

    /// The `edit` that the resource's object was last given, or null if there is none.
    pub(super) fn object_of(&self, path: &StatePath) -> Value {
        let object = self
            .tables
            .items
            .get(OBJECTS)
            .and_then(|objects| objects.get(path.as_str()));
        object.map_or(Value::Null, |object| {
            serde_json::from_slice(&object.body).unwrap()
        })
    }
}
