//! One seed's scenario: people and faults have their way, the passing faults stop, people mend what they broke,
//! a lasting refusal is lifted, and one last change is made in peace.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use serde_json::json;
use tokio::task::{JoinHandle, spawn_local};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use trimtab_backends::store::{pauses, records};
use trimtab_backends::{Clock, queue};
use trimtab_engine::{self as engine, Phase};
use trimtab_fleet::actions::Remover;
use trimtab_producer::{ApplyError, ApplyOptions};
use trimtab_schemas::{Lane, Record, RecordError, ResumeTarget, StatePath};
use trimtab_worker::{JobsSettings, ProcessLimits, WorkerSettings};

use super::cluster_api::{self, NAMESPACE};
use super::declarations::{Declarations, SECRET_ENTRY, SOURCES};
use super::faults::{Faults, LONGEST_DELAY};
use super::lasting::Refusal;
use super::moves::first_path;
use super::outcome::{Statuses, settle};
use super::pauses::Order;
use super::process::{Process, Role};
use super::secrets::MARKER;
use super::steering;
use super::steps::{self, TOKEN_ENTRY};
use super::world::Shared;

const LONGEST_PAUSE: Duration = Duration::from_secs(150);
const LONGEST_RESTART: Duration = Duration::from_secs(30);
/// A refusal or a halt may stand behind another.
const MENDING_ROUNDS: usize = 8;

/// What the commands that have returned were told.
#[derive(Default)]
struct Answers {
    /// What each apply left out.
    accepted: RefCell<BTreeMap<Role, BTreeSet<StatePath>>>,
}

struct Scenario {
    shared: Shared,
    folder: tempfile::TempDir,
    declarations: Declarations,
    answers: Rc<Answers>,
    commands: Vec<JoinHandle<()>>,
    processes: usize,
    /// Each one's SIGKILL and SIGTERM.
    workers: Rc<RefCell<BTreeMap<usize, [CancellationToken; 2]>>>,
}

pub(super) async fn tell(shared: &Shared) -> Result<(), String> {
    let (declarations, workers, steps) = {
        let world = &mut *shared.lock();
        world.note(format_args!("{:?} {:?}", world.rules, world.faults));
        (
            Declarations::draw(world.rules, &mut world.rng),
            world.rng.usize(2..=3),
            world.rng.usize(if world.rules.is_pointed {
                0..=8
            } else {
                4..=16
            }),
        )
    };
    let (answers, commands, signals) = Default::default();
    let folder = tempfile::tempdir().unwrap();
    let mut scenario = Scenario {
        shared: shared.clone(),
        folder,
        declarations,
        answers,
        commands,
        processes: 0,
        workers: signals,
    };
    (0..workers).for_each(|number| scenario.keep_a_worker(number));
    scenario.change_password(SECRET_ENTRY);
    scenario.change_password(TOKEN_ENTRY);
    {
        let world = &mut *shared.lock();
        let path = scenario.declarations.any_path(&mut world.rng);
        world.refusal = world
            .rules
            .has_refusal
            .then(|| Refusal::draw(path, world.rules.has_drift, &mut world.rng));
        world.note(format_args!("{:?}", world.refusal));
    }
    scenario.apply();
    for _ in 0..steps {
        // Some steps race each other, and some find the last one's work half done.
        let pause = (0..2)
            .map(|_| shared.lock().a_while(LONGEST_PAUSE))
            .max()
            .unwrap_or_default();
        sleep(pause).await;
        scenario.meddle();
    }
    let pause = shared.lock().a_while(LONGEST_DELAY);
    let is_pointed = shared.lock().rules.is_pointed;
    sleep(if is_pointed { LONGEST_DELAY } else { pause }).await;
    let reader = Process::new(shared, Role::Operator(0));
    let statuses = scenario.stop_the_faults(&reader).await?;
    let statuses = scenario.mend(&reader, statuses).await?;
    if shared.lock().refusal.take().is_some() {
        shared.lock().note(format_args!("the refusal is lifted"));
        scenario.mend(&reader, statuses).await?;
    }
    scenario.change_in_peace(&reader).await
}

impl Scenario {
    fn keep_a_worker(&self, number: usize) {
        let (shared, workers) = (self.shared.clone(), self.workers.clone());
        spawn_local(async move {
            loop {
                let (process, stop) = (
                    Process::new(&shared, Role::Worker(number)),
                    CancellationToken::new(),
                );
                workers
                    .borrow_mut()
                    .insert(number, [process.death.clone(), stop.clone()]);
                // A sweep writes the record, which spoils a race by failing the slow commit.
                let is_seldom = {
                    let world = shared.lock();
                    world.rules.is_pointed && world.faults.duplicate == 0.0
                };
                let settings = WorkerSettings {
                    concurrency: shared.lock().rng.usize(1..=4),
                    process_limits: ProcessLimits::new(Some(1)),
                    sweep_interval: Duration::from_secs(if is_seldom { 300 } else { 45 }),
                    processes: None,
                    jobs: Some(JobsSettings {
                        context: None,
                        namespace: NAMESPACE.to_owned(),
                        outputs_image: "trimtab".to_owned(),
                    }),
                    job_start_timeout: Duration::from_secs(600),
                    registry: steps::registry(&shared).into(),
                    telemetry: Default::default(),
                    notify: Default::default(),
                };
                let work = trimtab_worker::run_on(
                    process.backends(),
                    settings,
                    Some(cluster_api::client(&process)),
                    stop.cancelled(),
                );
                process
                    .death
                    .run_until_cancelled(work)
                    .await
                    .transpose()
                    .unwrap();
                process.death.cancel();
                let pause = shared.lock().a_while(LONGEST_RESTART);
                sleep(pause).await;
            }
        });
    }

    /// Commands overlap, and may die like any process.
    fn command(
        &mut self,
        role: fn(usize) -> Role,
        what: &str,
        work: impl AsyncFnOnce(&Process, &Answers) + 'static,
    ) {
        self.processes += 1;
        let (process, answers) = (
            Process::new(&self.shared, role(self.processes)),
            self.answers.clone(),
        );
        self.shared
            .lock()
            .note(format_args!("{:?} begins: {what}", process.role));
        self.commands.push(spawn_local(async move {
            process
                .death
                .run_until_cancelled(work(&process, &answers))
                .await;
        }));
    }

    async fn until_commands_end(&mut self) {
        for command in self.commands.drain(..) {
            command.await.unwrap();
        }
    }

    fn apply(&mut self) {
        let count = if self.shared.lock().rules.has_two_sources {
            2
        } else {
            1
        };
        SOURCES[..count]
            .iter()
            .for_each(|name| self.apply_source(name));
    }

    fn apply_source(&mut self, name: &'static str) {
        let (declarations, text) = (
            self.declarations.clone(),
            self.declarations.to_json(name).to_string(),
        );
        std::fs::write(self.folder.path().join("all.json"), &text).unwrap();
        let source = trimtab_producer::load(
            self.folder.path(),
            &[],
            &steps::registry(&self.shared),
            |_, _, _| Ok(None),
        )
        .unwrap();
        self.shared
            .lock()
            .judge
            .sources
            .insert(Role::Apply(self.processes + 1), (declarations, name));
        self.command(Role::Apply, &text, async move |process, answers| {
            let options = ApplyOptions {
                only: None,
                max_deletes: 10,
                force: false,
                checkout: None,
                trace: None,
            };
            let applied = trimtab_producer::apply(&source, &options, &process.backends()).await;
            for error in applied.iter().flat_map(|applied| &applied.plan.errors) {
                process
                    .world
                    .lock()
                    .note(format_args!("{:?} refuses: {}", process.role, error.cause));
            }
            match applied {
                Ok(applied) => drop(
                    answers.accepted.borrow_mut().insert(
                        process.role,
                        applied
                            .plan
                            .left_out
                            .union(&source.left_out)
                            .map(first_path)
                            .collect(),
                    ),
                ),
                Err(ApplyError::Overtaken(_)) => process.world.lock().count("overtaken apply"),
                Err(error) => process
                    .world
                    .lock()
                    .note(format_args!("{:?} fails: {error}", process.role)),
            }
        });
    }

    fn request(&mut self, path: StatePath) {
        self.command(
            Role::Operator,
            &format!("request {path}"),
            async move |process, _| {
                let (id, began_at) = (process.fresh_id().to_string(), process.world.lock().now());
                let present = process.world.lock().present_path(&path);
                let Ok(Some(record)) = records::get(process, &present).await else {
                    return;
                };
                let count = |record: &Record| engine::request(record, &id, None, process.now());
                let Ok(Some(_)) = records::update(process, process, record, count).await else {
                    return;
                };
                process.world.lock().accept_request(&path, began_at);
                let _ = queue::wake(process, Lane::Foreground, [&present], "request").await;
            },
        );
    }

    fn forget(&mut self, path: StatePath) {
        let remover = if self.processes.is_multiple_of(2) {
            Remover::Caller
        } else {
            Remover::Workers
        };
        self.command(
            Role::Operator,
            &format!("forget {path}"),
            async move |process, _| {
                let present = process.world.lock().present_path(&path);
                let _ = trimtab_fleet::actions::forget(
                    &process.backends(),
                    &(&present).into(),
                    &trimtab_fleet::Who::new("dee", None, "", None),
                    false,
                    remover,
                )
                .await;
            },
        );
    }

    /// As when a newer trimtab has written the record, and the workers are upgraded a little later.
    fn make_unreadable(&self, path: &StatePath) {
        let world = &mut *self.shared.lock();
        let (path, time) = (world.present_path(path), world.disturbance());
        if world.tables.records.contains_key(&path) {
            world.count("unreadable record");
            world.judge.once_unreadable.insert(first_path(&path));
            world.note(format_args!("{path} cannot be read for {time:?}"));
            world
                .tables
                .unreadable
                .insert(path.clone(), RecordError::NewerFormat(u32::MAX));
            world.later(time, move |world| {
                drop(world.tables.unreadable.remove(&path))
            });
        }
    }

    fn order(&mut self, order: Order) {
        self.command(
            Role::Operator,
            &format!("{order:?}"),
            async move |process, _| order.give(process).await,
        );
    }

    fn change_password(&self, entry: &str) {
        let mut world = self.shared.lock();
        let password = json!(format!("{MARKER}-{}", world.fresh_id()));
        world.vault.insert(
            entry.to_owned(),
            [("password".to_owned(), password)].into_iter().collect(),
        );
    }

    fn meddle(&mut self) {
        let mut rng = self.shared.lock().rng.fork();
        let path = self.declarations.any_path(&mut rng);
        let rules = self.shared.lock().rules;
        if rules.has_steering && rng.u8(..3) == 0 {
            self.command(Role::Operator, "cancel", async |process, _| {
                steering::cancel_a_run(process).await
            });
        } else if rules.has_steering && rng.u8(..3) == 0 {
            let path = path.clone();
            self.command(
                Role::Operator,
                &format!("exec {path}"),
                async move |process, _| steering::hold_for_a_while(process, &path).await,
            );
        }
        if rules.has_forgetting && rng.u8(..5) == 0 {
            self.forget(path);
            return (0..rng.u8(..2)).for_each(|_| self.apply());
        } else if rules.has_moves && rng.u8(..3) == 0 {
            self.declarations
                .wishes
                .entry(path)
                .and_modify(|wish| wish.is_renamed = true);
            (0..rng.u8(..2)).for_each(|_| self.declarations.edit(&mut rng));
            return self.apply();
        }
        match rng.u8(..26) {
            0..11 => {
                (0..rng.u8(1..=3)).for_each(|_| self.declarations.edit(&mut rng));
                self.apply();
            }
            11..13 => self.request(path),
            13 => self.shared.lock().publish_request(&path),
            14..17 => {
                let path = self.shared.lock().present_path(&path);
                for _ in 0..rng.u8(1..=3) {
                    let order =
                        Order::draw(&path, &self.shared.lock().judge.pauses.stored, &mut rng);
                    self.order(order);
                }
            }
            17 => {
                self.change_password(SECRET_ENTRY);
                self.apply();
            }
            18 => drop(self.shared.lock().cluster.broken.insert(path)),
            19 => self.shared.lock().broker.messages.clear(),
            20 => {
                let mut world = self.shared.lock();
                world.tables.down_until = Some(Instant::now() + world.disturbance());
            }
            22 => {
                let sound = self.declarations.clone();
                self.declarations.make_a_cycle(&path, &mut rng);
                self.apply();
                self.declarations = sound;
            }
            23 => self.make_unreadable(&path),
            21 => self
                .workers
                .borrow()
                .values()
                .for_each(|signals| signals[rng.usize(..2)].cancel()),
            _ => {
                let mut world = self.shared.lock();
                let Some((name, job)) = rng.choice(&world.cluster.jobs) else {
                    return;
                };
                let (name, run) = (
                    name.clone(),
                    job["metadata"]["annotations"]["trimtab/run-id"]
                        .as_str()
                        .unwrap()
                        .parse()
                        .unwrap(),
                );
                world.note(format_args!("someone deletes Job {name}"));
                world.judge.cut_short.insert(run);
                world.delete_job(&name, rng.bool());
            }
        }
    }

    /// Nothing is mended yet, so that no further wake-up can hide one that was lost.
    async fn stop_the_faults(&mut self, reader: &Process) -> Result<Statuses, String> {
        self.shared.lock().faults = Faults::default();
        self.shared.lock().note(format_args!("the faults stop"));
        self.until_commands_end().await;
        let calm = self.shared.lock().disturbed_until;
        sleep_until(calm + Duration::from_secs(1)).await;
        // A resume that was interrupted is to be run again.
        for (_, glob) in pauses::get(reader).await.unwrap().0.resuming {
            self.order(Order::Resume("cy", ResumeTarget::Glob(glob)));
            self.until_commands_end().await;
        }
        let statuses = settle(reader).await?;
        let (mut world, accepted) = (self.shared.lock(), self.answers.accepted.borrow());
        world.is_calm = true;
        for name in SOURCES {
            let last = world
                .judge
                .epochs
                .iter()
                .rfind(|apply| world.judge.sources[apply].1 == name);
            if let Some((last, left_out)) = last.and_then(|last| accepted.get_key_value(last)) {
                world.holds_what_was_accepted(&world.judge.sources[last], left_out)?;
            }
        }
        world.bears_out(&statuses).map(|()| statuses)
    }

    async fn mend(&mut self, reader: &Process, mut statuses: Statuses) -> Result<Statuses, String> {
        self.shared.lock().cluster.broken.clear();
        self.declarations
            .wishes
            .values_mut()
            .for_each(|wish| wish.is_declared = true);
        for pause in pauses::get(reader)
            .await
            .unwrap()
            .0
            .rules
            .iter()
            .filter(|rule| rule.paused)
        {
            self.order(Order::Resume(
                "cy",
                ResumeTarget::Pause {
                    id: pause.id(),
                    part: None,
                },
            ));
        }
        let mut converged = Ok(());
        for round in 0..MENDING_ROUNDS {
            // A resource cannot be moved and deleted in one step, nor moved while it is being destroyed.
            for (path, wish) in &mut self.declarations.wishes {
                let world = self.shared.lock();
                let unmoved = world.tables.records.get(path);
                wish.is_renamed &=
                    !unmoved.is_some_and(|record| wish.delete || record.desired.declared.delete);
                // A spec that was edited for a Destroy may read a parent that has gone. The manual
                // says to edit the reference out.
                let is_stuck = |record: &Record| {
                    record.desired.destroy_with_declared_spec && record.observed.parked
                };
                let record = world.records_as_judged().remove(path);
                if wish.delete && record.as_ref().is_some_and(is_stuck) {
                    wish.parents.clear();
                }
                // Specs are so alike here that two sources can each be refused for the other's orphan.
                if round == MENDING_ROUNDS / 2 && !wish.delete && record.is_none() {
                    wish.edit += 100;
                }
            }
            self.apply();
            self.until_commands_end().await;
            self.order(Order::Resume(
                "cy",
                ResumeTarget::Rollouts("**".parse().unwrap()),
            ));
            statuses
                .iter()
                .filter(|(_, status)| status.phase == Phase::Parked)
                .for_each(|(path, _)| self.request(path.clone()));
            self.until_commands_end().await;
            statuses = settle(reader).await?;
            let world = self.shared.lock();
            world.bears_out(&statuses)?;
            converged = world.has_converged(&self.declarations, &statuses);
            if converged.is_ok() {
                break;
            }
        }
        converged.map(|()| statuses)
    }

    /// One change runs each descendant exactly once, and nothing else.
    async fn change_in_peace(&mut self, reader: &Process) -> Result<(), String> {
        let (path, since) = {
            let mut world = self.shared.lock();
            (self.declarations.any_path(&mut world.rng), world.now())
        };
        // A rename that the next apply completes would change the specs of its dependants too.
        let is_rename_pending = self.declarations.wishes.iter().any(|(path, wish)| {
            wish.is_renamed && self.shared.lock().tables.records.contains_key(path)
        });
        if self.shared.lock().rules.has_drift
            || self.declarations.wishes[&path].delete
            || is_rename_pending
        {
            return Ok(());
        }
        self.declarations
            .wishes
            .entry(path.clone())
            .and_modify(|wish| wish.edit += 1);
        self.apply();
        self.until_commands_end().await;
        let statuses = settle(reader).await?;
        let world = self.shared.lock();
        world.bears_out(&statuses)?;
        let mut ran = Vec::from_iter(
            world
                .judge
                .executions
                .values()
                .filter(|run| run.started_at >= since)
                .map(|run| &run.path),
        );
        ran.sort();
        let expected = self.declarations.descendants(&path);
        if !ran.iter().copied().eq(expected
            .iter()
            .filter(|path| !self.declarations.wishes[*path].delete))
        {
            return Err(format!("promise 6: a change to {path} ran {ran:?}"));
        }
        world.has_converged(&self.declarations, &statuses)
    }
}
