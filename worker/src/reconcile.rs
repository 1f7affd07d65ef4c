//! One delivery's loop: decide, then observe, commit or act, until the record is at rest.

use tracing::{debug, info, warn};
use trimtab_backends::store::records::{self, pause_after_conflict};
use trimtab_backends::store::{Outcome, Write, contents, edges, history, pauses, pools, rollouts};
use trimtab_backends::{Backends, queue};
use trimtab_engine::{
    self as engine, Commit, Decision, Ending, Flushed, Need, Observations, Placement, RunState, decide,
};
use trimtab_schemas::{
    Content, HistoryEntry, HistoryEvent, Lane, Module, Place, Program, Record, Run, StatePath,
};

use crate::error::Result;
use crate::room::Slot;
use crate::runners::Progress;
use crate::worker::Worker;
use crate::{delivery, inputs, outbox, outputs};

/// Enough for 50,000 dependants. Beyond it the work goes on in another delivery.
const MOST_STEPS: usize = 1000;

/// `slot` is room for a run that the caller already holds.
pub(crate) async fn reconcile(worker: &Worker, record: Record, slot: Option<Slot>) -> Result<()> {
    let backends = &worker.backends;
    Reconciliation { worker, backends, record, seen: nothing_seen(worker), slot }.run().await
}

fn nothing_seen(worker: &Worker) -> Observations {
    Observations { holder: worker.id, ..Observations::default() }
}

struct Reconciliation<'a> {
    worker: &'a Worker,
    backends: &'a Backends,
    record: Record,
    seen: Observations,
    slot: Option<Slot>,
}

impl Reconciliation<'_> {
    /// The steps are boxed, or a delivery that needs none would still allocate and move their tens of kilobytes.
    async fn run(mut self) -> Result<()> {
        let Backends { store, clock, queue, .. } = self.backends;
        let mut conflicts = 0;
        for _ in 0..MOST_STEPS {
            let (outcome, is_last) = match decide(&self.record, &self.seen, clock.now(), clock.fresh_id()) {
                Decision::Need(need) => {
                    Box::pin(self.observe(need)).await?;
                    continue;
                }
                Decision::Rest => return Ok(()),
                Decision::Remove => (self.remove().await?, true),
                Decision::Commit(commit) => {
                    let is_last = commit.is_last;
                    (Box::pin(self.commit(*commit)).await?, is_last)
                }
            };
            let seen = std::mem::replace(&mut self.seen, nothing_seen(self.worker));
            match outcome {
                Outcome::Written if is_last => return Ok(()),
                Outcome::Written => conflicts = 0,
                Outcome::Conflict => {
                    conflicts += 1;
                    pause_after_conflict(&**store, &**clock, self.record.path.as_str(), conflicts).await?;
                    let Some(record) = Box::pin(self.read_again(&seen)).await? else { return Ok(()) };
                    self.record = record;
                }
            }
        }
        Ok(queue::wake(&**queue, Lane::Foreground, [&self.record.path], "more to do").await?)
    }

    /// A step that outlasted its lease may have written older values over a later step's, so one more follows.
    async fn read_again(&self, seen: &Observations) -> Result<Option<Record>> {
        let (store, clock) = (&*self.backends.store, &*self.backends.clock);
        let Some(record) = store.get(&self.record.path).await?.transpose()? else { return Ok(None) };
        let lease = match (self.record.run.as_ref().map(|run| &run.place), &self.record.observed.delivery) {
            (Some(Place::Worker(lease)), _) if seen.run.is_some() => Some(*lease),
            (_, Some(delivery)) if seen.delivered.is_some() => delivery.lease,
            _ => None,
        };
        if lease.is_none_or(|lease| lease.until > clock.now()) {
            return Ok(Some(record));
        }
        warn!("this worker lost its lease in mid-step; the step will be done again");
        let id = clock.fresh_id().to_string();
        let again = |record: &Record| match seen.delivered {
            Some(_) => Some(engine::redeliver(record, clock.now())),
            None => engine::request(record, &id, Some("a worker lost its lease"), clock.now()),
        };
        Ok(records::update(store, clock, record, again).await?)
    }

    async fn observe(&mut self, need: Need) -> Result<()> {
        let store = &*self.backends.store;
        match need {
            Need::Flush => self.seen.flushed = Some(self.flush().await?),
            Need::RunState => self.seen.run = Some(self.run_state().await?),
            Need::Deliver => self.seen.delivered = Some(delivery::deliver(self.worker, &self.record).await),
            Need::Ancestors(paths) => self.read_ancestors(paths).await?,
            Need::Pool(name, size) => {
                self.seen.pool = Some((name.clone(), pools::get(store, &name, size).await?))
            }
            Need::Pauses => self.seen.pauses = Some(pauses::get(store).await?.0),
            Need::Rollout => self.seen.rollout = Some(rollouts::get(store, &self.record.rollout()).await?),
            Need::HasDependants => {
                self.seen.has_dependants =
                    Some(!edges::dependants(store, &self.record.path, None, 1).await?.is_empty());
            }
            Need::ParentOutputs => self.seen.parent_outputs = Some(self.parent_outputs().await?),
            Need::Placement(module, lane) => self.seen.placement = Some(self.placement(&module, lane)),
        }
        Ok(())
    }

    async fn read_ancestors(&mut self, paths: Vec<StatePath>) -> Result<()> {
        let (lineage, known) = (&self.worker.lineage, &mut self.seen.ancestors);
        // The parents come first and alone, since they mostly show that no run can start.
        let paths = if known.is_empty() { paths } else { lineage.with_ancestors(paths, known) };
        let found = records::get_each(&*self.backends.store, &paths).await?;
        for record in paths.iter().filter_map(|path| found.get(path)?.as_ref()) {
            lineage.learn(&record.path, &record.desired.declared.parents);
        }
        known.extend(found);
        Ok(())
    }

    async fn flush(&self) -> Result<Flushed> {
        outbox::flush(self.backends, &self.worker.runners, &self.record).await
    }

    async fn run_state(&mut self) -> Result<RunState> {
        let path = &self.record.path;
        let Some(run) = &self.record.run else { return Ok(RunState::Going) };
        let progress = match self.worker.runners.of_place(&run.place) {
            Some(runner) => runner.advance(&self.record, run, self.slot.take()).await?,
            None => Progress::OutOfSight,
        };
        Ok(match progress {
            Progress::Ending => RunState::Ending,
            Progress::Moved(place) => RunState::Moved(place),
            Progress::Stepped(stepped) => RunState::Stepped(stepped),
            Progress::Going => RunState::Going,
            Progress::OutOfSight => {
                warn!(run_id = %run.id, "the run is {}, which this worker cannot see", run.place);
                RunState::Going
            }
            Progress::Ended(mut report) => {
                let is_terraform = self
                    .record
                    .snapshot
                    .as_ref()
                    .is_some_and(|snapshot| matches!(snapshot.module.program, Program::Terraform(_)));
                let findings = is_terraform
                    .then(|| crate::terraform::read_verdict(&mut report, &self.record, run.action))
                    .flatten()
                    .or(report.held_plan.map(|plan| *plan));
                let result = match report.result {
                    Ok(outputs) => Ok(engine::Produced {
                        renew_at: report.renew_at,
                        gauges: report.gauges,
                        ..outputs::save(self.backends, path, run.id, outputs).await?
                    }),
                    Err(cause) => Err(cause),
                };
                RunState::Ended(Box::new(Ending {
                    result,
                    executed: report.executed,
                    exit_code: report.exit_code,
                    log: report.log,
                    halt: report.halt,
                    findings,
                    memory: report.memory,
                }))
            }
        })
    }

    async fn parent_outputs(&mut self) -> Result<Result<Content, String>> {
        let (store, declared) = (&*self.backends.store, &self.record.desired.declared);
        let spec = if declared.parents.is_empty() {
            Default::default()
        } else {
            contents::load(store, &declared.input).await?
        };
        Ok(match inputs::parent_outputs(store, &spec, &self.seen.ancestors).await? {
            Ok(outputs) => {
                self.seen.reads_sensitive_outputs = inputs::reads_sensitive_outputs(&spec, &outputs);
                Ok(contents::save(store, &serde_json::json!(outputs).to_string()).await?)
            }
            Err(cause) => Err(cause),
        })
    }

    fn placement(&mut self, module: &Module, lane: Lane) -> Placement {
        let (path, runner) = (&self.record.path, self.worker.runners.of_program(&module.program));
        // Only processes take room here. A refusal waits for some too, so that `forget` refuses nothing.
        if runner.is_err() || module.program.is_process() {
            self.slot = self.worker.room.slot_for(&module.program, path, lane, self.slot.take());
            if self.slot.is_none() {
                return Placement::Full;
            }
        }
        runner.map_or_else(
            |cause| Placement::Refused(cause.to_owned()),
            |runner| Placement::At(runner.place(path, module)),
        )
    }

    async fn remove(&self) -> Result<Outcome> {
        let delete = Write::DeleteRecord(self.record.path.clone(), self.record.write_id);
        let removal = history::note_removal(&self.record.path, self.backends.clock.now());
        let outcome = self.backends.store.commit(vec![delete, removal]).await?;
        if outcome == Outcome::Written {
            info!("record removed");
        }
        Ok(outcome)
    }

    async fn commit(&mut self, commit: Commit) -> Result<Outcome> {
        let Commit { mut record, edges_added, edges_removed, history, pool, rollout, is_last } = commit;
        let clock = &*self.backends.clock;
        let mut writes = vec![records::replace(&mut record, clock)];
        writes.extend(edges_added.iter().map(|parent| edges::add(parent, &record.path)));
        writes.extend(edges_removed.iter().map(|parent| edges::remove(parent, &record.path)));
        writes.extend(pool.into_iter().flat_map(|change| pools::change(change, clock.fresh_id())));
        writes.extend(rollouts::membership(self.record.member, &record));
        writes.extend(rollout.map(|state| rollouts::replace(&record.rollout(), &state, clock.fresh_id())));
        if let Some(entry) = &history {
            let log =
                if let Some(RunState::Ended(ending)) = &self.seen.run { ending.log.as_str() } else { "" };
            writes.extend(history::add(&record.path, entry, log));
        }
        let outcome = self.backends.store.commit(writes).await?;
        if outcome == Outcome::Written {
            self.worker.telemetry.committed(&self.record, &record, history.as_ref());
            log_commit(&self.record, &record, history.as_ref());
            let is_timed = is_last
                && (record.run.is_none()
                    || matches!(self.seen.run, Some(RunState::Ending | RunState::Stepped(_))))
                && !matches!(self.seen.placement, Some(Placement::Full))
                && !self.seen.pauses.as_ref().is_some_and(|pauses| pauses.is_resuming(&record.path));
            if let Some(due) = record.due.filter(|_| is_timed) {
                self.worker.timers.set(&record.path, due.at, clock.now());
            }
            self.record = record;
        }
        Ok(outcome)
    }
}

fn log_commit(old: &Record, new: &Record, entry: Option<&HistoryEntry>) {
    match (entry.map(|entry| &entry.event), &old.run, &new.run) {
        (Some(HistoryEvent::Ran { run, error: None, .. }), ..) => {
            info!(run_id = %run.id, action = %run.action, generation = run.generation, "run succeeded");
        }
        (Some(HistoryEvent::Ran { run, error: Some(reason), halt: Some(halt), .. }), ..) => {
            info!(run_id = %run.id, action = %run.action, generation = run.generation, ?halt, reason, "run stopped");
        }
        (Some(HistoryEvent::Ran { run, error: Some(error), .. }), ..) => {
            let parked = new.observed.parked;
            info!(run_id = %run.id, action = %run.action, generation = run.generation, attempt = run.attempt, parked, error, "run failed");
        }
        (Some(HistoryEvent::Refused { generation, error }), ..) => {
            info!(generation, parked = true, error, "run refused")
        }
        (Some(HistoryEvent::Delivered { error: None }), ..) => info!("outputs delivered"),
        (Some(HistoryEvent::Delivered { error: Some(error) }), ..) => info!(error, "delivery failed"),
        (_, None, Some(run)) => {
            info!(run_id = %run.id, action = %run.action, generation = run.generation, attempt = run.attempt, cause = run.cause.to_string(), "run started");
        }
        (_, Some(before), Some(run @ Run { step: Some(step), .. }))
            if before.step.as_ref().is_none_or(|last| last.label != step.label) =>
        {
            info!(run_id = %run.id, step = step.label, "run went on");
        }
        _ => debug!(due_at = ?new.due.map(|due| due.at), "record updated"),
    }
}
