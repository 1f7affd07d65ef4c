//! The reconcile loop for one resource: ask the engine to decide, then observe, commit or act,
//! until the record is at rest.

use std::sync::Arc;

use tokio::sync::OwnedMutexGuard;
use tracing::{Instrument, info, warn};
use trimtab_backends::queue;
use trimtab_backends::store::{Conflicts, WriteOutcome, contents, edges, records, rollouts};
use trimtab_effects::snapshot_input::reads_sensitive_outputs;
use trimtab_effects::{commit, outbox};
use trimtab_engine::{
    self as engine, Commit, Decision, Flushed, Liveness, Need, Observations, Placement, RunState,
    Setback, decide,
};
use trimtab_schemas::{Content, Extent, Lane, Module, Place, Record, RunError, StatePath};

use crate::call_lines::CallPermit;
use crate::commit_log::log_commit;
use crate::error::{Result, WorkerError};
use crate::process_limiter::ProcessPermit;
use crate::runners::process::Reservation;
use crate::worker::Worker;
use crate::{delivery, inputs, run_state};

/// The most decisions in one loop, which is enough for 50,000 dependants. After that, the worker
/// sends a wake-up to continue the work.
const MOST_STEPS: usize = 1000;

/// A task's exclusive hold on a path within this worker, taken before the task reads the record.
///
/// A lease names a worker and not a task. So two tasks of one worker must never decide from the
/// same lease, or the slower one would take a step that is long over.
pub(crate) struct PathHold {
    _lock: OwnedMutexGuard<()>,
    /// Another task held the path's call permit when this hold was taken, and may have changed the
    /// record while this task was reading it.
    was_calling: bool,
}

impl PathHold {
    pub(crate) async fn take(worker: &Worker, path: &StatePath) -> Self {
        let _lock = worker.path_locks.lock(path.as_str()).await;
        Self {
            _lock,
            was_calling: worker.call_lines.is_calling(path),
        }
    }
}

/// Reconciles `record`. `process_permit` is one that the caller got by waiting in line.
///
/// Returns before any call to a cluster or a service, so that the message can be acked. The
/// remaining work continues in a task of its own, or waits in line for a call permit.
pub(crate) async fn reconcile(
    worker: &Arc<Worker>,
    hold: PathHold,
    mut record: Record,
    process_permit: Option<ProcessPermit>,
) -> Result<()> {
    if worker.call_lines.defer_if_calling(&record.path) {
        return Ok(());
    } else if hold.was_calling {
        let Some(latest) = records::get(&*worker.backends.store, &record.path).await? else {
            return Ok(());
        };
        record = latest;
    }
    Reconciliation::new(worker, record, process_permit, None)
        .begin()
        .await
}

/// Reconciles a record whose process has ended, from the copy that this worker committed when it
/// started the process.
pub(crate) async fn reconcile_from_copy(
    worker: &Arc<Worker>,
    _hold: PathHold,
    copy: Record,
) -> Result<()> {
    if worker.call_lines.defer_if_calling(&copy.path) {
        return Ok(());
    }
    let mut own = Reconciliation::new(worker, copy, None, None);
    own.may_be_outdated = true;
    own.begin().await
}

/// Commits a request together with the start of its run, which saves a write. `requested` is the
/// stored record with the request counted. Returns `None` if the run cannot start at once, in which
/// case the caller must store the request.
pub(crate) async fn start_with_request(
    worker: &Arc<Worker>,
    hold: &PathHold,
    requested: Record,
) -> Option<Result<()>> {
    if requested.run.is_some() || hold.was_calling || worker.call_lines.is_calling(&requested.path)
    {
        return None;
    }
    let mut own = Reconciliation::new(worker, requested, None, None);
    own.commit_start().await?;
    Some(own.begin().await)
}

/// Reconciles a record that waited in line and now has its call permit.
pub(crate) async fn reconcile_with_permit(
    worker: &Arc<Worker>,
    record: Record,
    permit: CallPermit,
) {
    Box::new(Reconciliation::new(worker, record, None, Some(permit)))
        .finish()
        .await;
}

/// The state of the loop for one record.
struct Reconciliation {
    worker: Arc<Worker>,
    record: Record,
    seen: Observations,
    process_permit: Option<ProcessPermit>,
    permit: Option<CallPermit>,
    /// Held from reading a pool of slots until committing it.
    pool_lock: Option<OwnedMutexGuard<()>>,
    /// Whether `record` is a copy from before this wake-up. A commit would notice if it is outdated,
    /// but a decision to rest would not.
    may_be_outdated: bool,
    /// Held from before the commit of a process run until the process has been started.
    reservation: Option<Reservation>,
}

impl Reconciliation {
    fn new(
        worker: &Arc<Worker>,
        record: Record,
        process_permit: Option<ProcessPermit>,
        permit: Option<CallPermit>,
    ) -> Self {
        let mut own = Self {
            worker: worker.clone(),
            record,
            seen: Observations::default(),
            process_permit,
            permit,
            pool_lock: None,
            may_be_outdated: false,
            reservation: None,
        };
        own.take_observations();
        own
    }

    fn take_observations(&mut self) -> Observations {
        let may_call = self.permit.as_ref().map(|permit| permit.callee().clone());
        std::mem::replace(
            &mut self.seen,
            Observations {
                holder: self.worker.id,
                may_call,
                ..Observations::default()
            },
        )
    }

    /// Commits the start of a run, if nothing else needs writing first. Returns `None` otherwise, or
    /// on any failure.
    async fn commit_start(&mut self) -> Option<()> {
        let clock = self.worker.backends.clock.clone();
        for _ in 0..MOST_STEPS {
            match decide(&self.record, &self.seen, clock.now(), clock.fresh_id()) {
                Decision::Need(
                    need @ (Need::Ancestors(_)
                    | Need::Pauses
                    | Need::ParentOutputs
                    | Need::Pool(..)
                    | Need::Placement(..)),
                ) => self.observe(need).await.ok()?,
                Decision::Commit(commit) if commit.record.run.is_some() => {
                    let outcome = self.commit(*commit).await.ok()?;
                    self.pool_lock = None;
                    self.take_observations();
                    return (outcome == WriteOutcome::Written).then_some(());
                }
                _ => break,
            }
        }
        None
    }

    /// Runs the loop until it needs to call a cluster or a service, which a task of its own then does.
    async fn begin(mut self) -> Result<()> {
        self.run().await?;
        if self.permit.is_some() {
            self.worker
                .tasks
                .clone()
                .spawn(Box::new(self).finish().in_current_span());
        }
        Ok(())
    }

    /// Runs the rest of the loop, with no message to hand back. A failure is only logged, because
    /// the record's timer makes a sweep try again.
    async fn finish(mut self: Box<Self>) {
        if let Err(error) = self.run().await {
            warn!("{error}; a sweep will try again");
            self.worker.health.doubt();
        }
    }

    /// Loops until the record is at rest, joins a line, or gets its first call permit.
    ///
    /// The futures awaited here are boxed. Otherwise a wake-up that needs none of them would still
    /// allocate and move their tens of kilobytes.
    async fn run(&mut self) -> Result<()> {
        let (worker, path) = (self.worker.clone(), self.record.path.clone());
        let (store, clock) = (&*worker.backends.store, &*worker.backends.clock);
        let mut conflicts = Conflicts::new(store, clock, path.as_str());
        for _ in 0..MOST_STEPS {
            let mut keeps_step = false;
            let (written, is_last) =
                match decide(&self.record, &self.seen, clock.now(), clock.fresh_id()) {
                    Decision::Need(Need::CallPermit(callee, lane)) => {
                        let had_permit = self.permit.take().is_some();
                        self.permit =
                            worker
                                .call_lines
                                .take_or_join(callee.clone(), lane, &self.record.path);
                        self.seen.may_call = Some(callee);
                        if had_permit && self.permit.is_some() {
                            continue;
                        }
                        return Ok(());
                    }
                    Decision::Need(need) => {
                        let observed = Box::pin(self.observe(need)).await;
                        observed.or_else(|error| self.note_setback(error))?;
                        continue;
                    }
                    Decision::Rest if self.may_be_outdated => (Ok(WriteOutcome::Conflict), false),
                    Decision::Rest => return Ok(()),
                    Decision::Remove => (self.remove().await, true),
                    Decision::Commit(commit) => {
                        let is_last = commit.is_last;
                        keeps_step = commit.is_outbox_progress;
                        (Box::pin(self.commit(*commit)).await, is_last)
                    }
                };
            self.pool_lock = None;
            self.may_be_outdated &= written.is_err();
            match written {
                Ok(WriteOutcome::Written) if is_last => return Ok(()),
                Ok(WriteOutcome::Written) => {
                    conflicts.reset();
                    let seen = self.take_observations();
                    if keeps_step {
                        (self.seen.run, self.seen.delivered) = (seen.run, seen.delivered);
                    }
                }
                Ok(WriteOutcome::Conflict) => {
                    conflicts.wait().await?;
                    if !Box::pin(self.read_again()).await? {
                        return Ok(());
                    }
                }
                Err(error) => self.note_setback(error)?,
            }
        }
        Ok(queue::wake(
            &*worker.backends.queue,
            Lane::Foreground,
            [&self.record.path],
            "more to do",
        )
        .await?)
    }

    /// Notes the first failure, which the next decision writes to the record as a stall. A second
    /// failure is returned, because the store itself may then be down.
    fn note_setback(&mut self, error: WorkerError) -> Result<()> {
        if self.seen.setback.is_some() {
            return Err(error);
        }
        self.stall(error.setback(Liveness::MayBeAlive));
        Ok(())
    }

    fn stall(&mut self, setback: Setback) {
        warn!("{}; it will be tried again", setback.error);
        self.seen.setback = Some(setback);
    }

    /// Reads the record again after a write conflict. Returns whether the record still exists.
    ///
    /// If this worker has just taken a step, the result is kept as long as the run and its lease
    /// are unchanged, because no other worker can then have taken a step. Otherwise the result is
    /// dropped. If the lease has also expired, the step may have written older values over those of
    /// a later step, so the work is requested again.
    async fn read_again(&mut self) -> Result<bool> {
        let (worker, seen) = (self.worker.clone(), self.take_observations());
        let (store, clock) = (&*worker.backends.store, &*worker.backends.clock);
        let Some(record) = store.get(&self.record.path).await?.transpose()? else {
            return Ok(false);
        };
        let old = std::mem::replace(&mut self.record, record);
        let (new, is_delivery) = (&self.record, seen.delivered.is_some());
        let lease = match (
            old.run.as_ref().map(|run| &run.place),
            &old.observed.delivery,
        ) {
            (Some(Place::Worker(lease)), _) if seen.run.is_some() => Some(*lease),
            (_, Some(delivery)) if is_delivery => delivery.lease,
            _ => None,
        };
        let Some(lease) = lease else { return Ok(true) };
        let is_same_delivery = || {
            (&old.observed.delivery, &old.desired.declared.delivery)
                == (&new.observed.delivery, &new.desired.declared.delivery)
        };
        if old.run == new.run && (!is_delivery || is_same_delivery()) {
            (self.seen.run, self.seen.delivered) = (seen.run, seen.delivered);
            return Ok(true);
        } else if lease.until > clock.now() {
            return Ok(true);
        }
        warn!("this worker lost its lease in mid-step; the step will be done again");
        let id = clock.fresh_id().to_string();
        let again = |record: &Record| match is_delivery {
            true => Some(engine::redeliver(record, clock.now())),
            false if record.is_cancelled() => None,
            false => engine::request(record, &id, Some("a worker lost its lease"), clock.now()),
        };
        let Some(record) = records::update(store, clock, new.clone(), again).await? else {
            return Ok(false);
        };
        self.record = record;
        Ok(true)
    }

    async fn observe(&mut self, need: Need) -> Result<()> {
        let worker = self.worker.clone();
        let store = &*worker.backends.store;
        // A run's place is found without waiting, between reading a pool and committing it.
        self.pool_lock
            .take_if(|_| !matches!(need, Need::Placement(..)));
        match need {
            Need::Flush(outbox, has_backlog) => {
                let mut flushed = outbox::flush(&worker.backends, &self.record, &outbox).await;
                if let Some(run) = self
                    .record
                    .observed
                    .last_run
                    .as_ref()
                    .filter(|_| outbox.clean_up)
                    && let Some(runner) = worker.runners.of_place(&run.place)
                {
                    let cleaned = runner.clean_up(&self.record, run).await;
                    outbox::keep_if_failed(&mut flushed, cleaned, |left| left.clean_up = true);
                }
                self.seen.flushed = Some(Flushed {
                    has_backlog,
                    ..flushed
                });
            }
            Need::RunState => {
                let Some(run) = &self.record.run else {
                    return Ok(());
                };
                let _reservation = self.reservation.take();
                match run_state::of(&worker, &self.record, run, self.process_permit.take()).await {
                    Ok(state) => self.seen.run = Some(state),
                    Err(setback) => self.stall(setback),
                }
            }
            Need::Deliver => {
                self.seen.delivered = Some(delivery::deliver(&worker, &self.record).await)
            }
            Need::Ancestors(paths) => self.read_ancestors(paths).await?,
            Need::Introductions(paths) => {
                for path in paths {
                    if let Some(parent) = self.seen.ancestors.remove(&path).flatten() {
                        let told = records::update(
                            store,
                            &*worker.backends.clock,
                            parent,
                            engine::note_dependant,
                        );
                        self.seen.ancestors.insert(path, told.await?);
                    }
                }
            }
            Need::Pool(name, size) => {
                let (pool, lock) = worker
                    .pools
                    .read(store, &name, size, &self.record.path)
                    .await?;
                (self.seen.pool, self.pool_lock) = (Some((name, size, pool)), Some(lock));
            }
            Need::Pauses => {
                let pauses = worker
                    .pauses
                    .get(&worker.backends, &self.record.path)
                    .await?;
                self.seen.stored_cap = worker
                    .caps
                    .lowest(&self.record.path, &pauses, store)
                    .await?;
                self.seen.pauses = Some(pauses);
            }
            Need::Rollout => {
                self.seen.rollout = Some(rollouts::get(store, &self.record.rollout()).await?)
            }
            Need::HasDependants => {
                self.seen.has_dependants = Some(
                    !edges::dependants(store, &self.record.path, None, 1)
                        .await?
                        .is_empty(),
                );
            }
            Need::ParentOutputs => self.seen.parent_outputs = Some(self.parent_outputs().await?),
            Need::Placement(module, lane) => {
                self.seen.placement = Some(self.placement(&module, lane)?)
            }
            // `Self::run` handles this need.
            Need::CallPermit(..) => {}
        }
        Ok(())
    }

    async fn read_ancestors(&mut self, paths: Vec<StatePath>) -> Result<()> {
        let (lineage, known) = (&self.worker.lineage, &mut self.seen.ancestors);
        // The first read takes only the parents, because they usually show that no run can start.
        let paths = if known.is_empty() {
            paths
        } else {
            lineage.with_ancestors(paths, known)
        };
        let found = records::get_each(&*self.worker.backends.store, &paths).await?;
        for record in paths.iter().filter_map(|path| found.get(path)?.as_ref()) {
            lineage.learn(&record.path, &record.desired.declared.parents);
        }
        known.extend(found);
        Ok(())
    }

    async fn parent_outputs(&mut self) -> Result<Result<Content, RunError>> {
        let (store, declared) = (&*self.worker.backends.store, &self.record.desired.declared);
        let spec = if declared.parents.is_empty() {
            Default::default()
        } else {
            contents::load(store, &declared.input).await?
        };
        Ok(
            match inputs::parent_outputs(store, &spec, &self.seen.ancestors).await? {
                Ok(outputs) => {
                    self.seen.reads_sensitive_outputs = reads_sensitive_outputs(&spec, &outputs);
                    Ok(contents::save(store, &serde_json::json!(outputs).to_string()).await?)
                }
                Err(cause) => Err(cause),
            },
        )
    }

    fn placement(&mut self, module: &Module, lane: Lane) -> Result<Placement> {
        let (path, runner) = (
            &self.record.path,
            self.worker.runners.of_program(&module.program),
        );
        if runner.is_ok() && module.program.is_process() {
            self.process_permit = self.worker.limiter.permit_for(
                &module.program,
                path,
                lane,
                self.process_permit.take(),
            );
            if self.process_permit.is_none() {
                return Ok(Placement::Full);
            }
        }
        match runner {
            Ok(runner) => runner.place(path, module).map(Placement::At),
            Err(cause) => Ok(Placement::Refused(cause.to_owned().into())),
        }
    }

    async fn remove(&self) -> Result<WriteOutcome> {
        let outcome = commit::remove(&self.worker.backends, &self.record).await?;
        if outcome == WriteOutcome::Written {
            info!("record removed");
        }
        Ok(outcome)
    }

    async fn commit(&mut self, mut commit: Commit) -> Result<WriteOutcome> {
        let log = if let Some(RunState::Ended(ending)) = &self.seen.run {
            ending.log.as_str()
        } else {
            ""
        };
        let Worker {
            backends, notifier, ..
        } = &*self.worker;
        let notices = notifier.writes_for(&self.record, &commit, &*backends.clock);
        let has_notices = !notices.is_empty();
        // Commits to a whole pool often conflict, and each conflict would cost a supervisor.
        let mut pools = commit.pool.iter().map(|change| &change.pool);
        let is_contended = pools.any(|pool| !matches!(pool.extent, Extent::Share { .. }));
        let starting = commit
            .record
            .run
            .as_ref()
            .filter(|_| self.record.run.is_none() && !is_contended);
        let reservation = match self.worker.runners.process.as_ref().zip(starting) {
            Some((processes, run)) => processes.reserve(&self.record.path, run).await,
            None => None,
        };
        let outcome = commit::write(backends, &self.record, &mut commit, log, notices).await?;
        if has_notices {
            notifier.wake();
        }
        let (
            Commit {
                record,
                history,
                is_last,
                cleans_up,
                ..
            },
            clock,
        ) = (commit, &*self.worker.backends.clock);
        if outcome == WriteOutcome::Written {
            self.worker
                .telemetry
                .committed(&self.record, &record, history.as_ref());
            log_commit(&self.record, &record, history.as_ref());
            let is_timed = is_last
                && (record.run.is_none()
                    || record.stall.is_some()
                    || matches!(self.seen.run, Some(RunState::Ending | RunState::Stepped(_))))
                && !matches!(self.seen.placement, Some(Placement::Full))
                && !self
                    .seen
                    .pauses
                    .as_ref()
                    .is_some_and(|pauses| pauses.is_resuming(&record.path));
            if let Some(due) = record.due.filter(|_| is_timed) {
                self.worker.timers.set(&record.path, due.at, clock.now());
            }
            (self.record, self.reservation) = (record, reservation);
            if cleans_up {
                self.remove_files().await;
            }
        }
        Ok(outcome)
    }

    async fn remove_files(&self) {
        if let Some(run) = &self.record.observed.last_run
            && let Some(runner) = self.worker.runners.of_place(&run.place)
            && let Err(error) = runner.clean_up(&self.record, run).await
        {
            warn!("{error}; the next run will remove what this one left");
        }
    }
}
