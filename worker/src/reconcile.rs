//! One delivery's loop: decide, then observe, commit or act, until the record is at rest.

use tracing::{debug, info, warn};
use trimtab_backends::store::records::{self, pause_after_conflict};
use trimtab_backends::store::{Outcome, Write, contents, edges, history};
use trimtab_backends::{Backends, queue};
use trimtab_engine::{Commit, Decision, Ending, Flushed, Need, Observations, Placement, RunState, decide};
use trimtab_schemas::{Content, HistoryEntry, HistoryEvent, Lane, Module, Record};

use crate::error::Result;
use crate::room::Slot;
use crate::runners::Progress;
use crate::worker::Worker;
use crate::{inputs, outbox, outputs};

/// Enough for 50,000 dependants. Beyond it the work goes on in another delivery.
const MOST_STEPS: usize = 1000;

/// `slot` is room for a run that the caller already holds.
pub(crate) async fn reconcile(worker: &Worker, record: Record, slot: Option<Slot>) -> Result<()> {
    let backends = &worker.backends;
    Reconciliation { worker, backends, record, seen: Observations::default(), slot }.run().await
}

struct Reconciliation<'a> {
    worker: &'a Worker,
    backends: &'a Backends,
    record: Record,
    seen: Observations,
    slot: Option<Slot>,
}

impl Reconciliation<'_> {
    async fn run(mut self) -> Result<()> {
        let Backends { store, clock, queue, .. } = self.backends;
        let mut conflicts = 0;
        for _ in 0..MOST_STEPS {
            let (outcome, is_last) = match decide(&self.record, &self.seen, clock.now(), clock.fresh_id()) {
                Decision::Need(need) => {
                    self.observe(need).await?;
                    continue;
                }
                Decision::Start => return self.start().await,
                Decision::Rest => return Ok(()),
                Decision::Remove => (self.remove().await?, true),
                Decision::Commit(commit) => {
                    let is_last = commit.is_last;
                    (self.commit(*commit).await?, is_last)
                }
            };
            self.seen = Observations::default();
            match outcome {
                Outcome::Written if is_last => return Ok(()),
                Outcome::Written => conflicts = 0,
                Outcome::Conflict => {
                    conflicts += 1;
                    pause_after_conflict(&**store, &**clock, self.record.path.as_str(), conflicts).await?;
                    let Some(row) = store.get(&self.record.path).await? else { return Ok(()) };
                    self.record = row?;
                }
            }
        }
        Ok(queue::wake(&**queue, Lane::Foreground, [&self.record.path], "more to do").await?)
    }

    async fn observe(&mut self, need: Need) -> Result<()> {
        let store = &*self.backends.store;
        match need {
            Need::Flush => self.seen.flushed = Some(self.flush().await?),
            Need::RunState => self.seen.run = Some(self.run_state().await?),
            Need::Ancestors(paths) => self.seen.ancestors.extend(records::get_each(store, &paths).await?),
            Need::HasDependants => {
                self.seen.has_dependants =
                    Some(!edges::dependants(store, &self.record.path, None, 1).await?.is_empty());
            }
            Need::ParentOutputs => self.seen.parent_outputs = Some(self.parent_outputs().await?),
            Need::Placement(module, lane) => self.seen.placement = Some(self.placement(&module, lane)),
        }
        Ok(())
    }

    async fn flush(&self) -> Result<Flushed> {
        outbox::flush(self.backends, &self.worker.runners, &self.record).await
    }

    async fn run_state(&self) -> Result<RunState> {
        let path = &self.record.path;
        let Some(run) = &self.record.run else { return Ok(RunState::Going) };
        let progress = match self.worker.runners.of_place(&run.place) {
            Some(runner) => runner.observe(path, run).await?,
            None => Progress::OutOfSight,
        };
        Ok(match progress {
            Progress::NotStarted => RunState::NotStarted,
            Progress::Going => RunState::Going,
            Progress::OutOfSight => {
                warn!(run_id = %run.id, "the run is {}, which this worker cannot see", run.place);
                RunState::Going
            }
            Progress::Ended(report) => {
                let result = match report.result {
                    Ok(outputs) => Ok(outputs::save(self.backends, path, run.id, outputs).await?),
                    Err(cause) => Err(cause),
                };
                RunState::Ended(Ending {
                    result,
                    executed: report.executed,
                    exit_code: report.exit_code,
                    log: report.log,
                })
            }
        })
    }

    async fn parent_outputs(&self) -> Result<Result<Content, String>> {
        let (store, declared) = (&*self.backends.store, &self.record.desired.declared);
        let spec = if declared.parents.is_empty() {
            Default::default()
        } else {
            contents::load(store, &declared.input).await?
        };
        Ok(match inputs::parent_outputs(store, &spec, &self.seen.ancestors).await? {
            Ok(outputs) => Ok(contents::save(store, &serde_json::json!(outputs).to_string()).await?),
            Err(cause) => Err(cause),
        })
    }

    fn placement(&mut self, module: &Module, lane: Lane) -> Placement {
        self.slot = self.slot.take().or_else(|| self.worker.room.take_or_join(&self.record.path, lane));
        match self.worker.runners.of_program(&module.program) {
            _ if self.slot.is_none() => Placement::Full,
            Ok(runner) => Placement::At(runner.place()),
            Err(cause) => Placement::Refused(cause.to_owned()),
        }
    }

    async fn start(self) -> Result<()> {
        let Some(run) = &self.record.run else { return Ok(()) };
        let Some(runner) = self.worker.runners.of_place(&run.place) else { return Ok(()) };
        let invocation = inputs::invocation(self.backends, &self.record, run).await?;
        runner.start(&self.record.path, run, invocation, self.slot).await
    }

    async fn remove(&self) -> Result<Outcome> {
        let delete = Write::DeleteRecord(self.record.path.clone(), self.record.write_id);
        let outcome = self.backends.store.commit(vec![delete]).await?;
        if outcome == Outcome::Written {
            info!("record removed");
        }
        Ok(outcome)
    }

    async fn commit(&mut self, commit: Commit) -> Result<Outcome> {
        let Commit { mut record, edges_added, edges_removed, history, is_last } = commit;
        let clock = &*self.backends.clock;
        let mut writes = vec![records::replace(&mut record, clock)];
        writes.extend(edges_added.iter().map(|parent| edges::add(parent, &record.path)));
        writes.extend(edges_removed.iter().map(|parent| edges::remove(parent, &record.path)));
        if let Some(entry) = &history {
            let log =
                if let Some(RunState::Ended(ending)) = &self.seen.run { ending.log.as_str() } else { "" };
            writes.extend(history::add(&record.path, entry, log));
        }
        let outcome = self.backends.store.commit(writes).await?;
        if outcome == Outcome::Written {
            log_commit(&self.record, &record, history.as_ref());
            let is_timed =
                is_last && record.run.is_none() && !matches!(self.seen.placement, Some(Placement::Full));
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
        (Some(HistoryEvent::Ran { run, error: Some(error), .. }), ..) => {
            let parked = new.observed.parked;
            info!(run_id = %run.id, action = %run.action, generation = run.generation, attempt = run.attempt, parked, error, "run failed");
        }
        (Some(HistoryEvent::Refused { generation, error }), ..) => {
            info!(generation, parked = true, error, "run refused")
        }
        (_, None, Some(run)) => {
            info!(run_id = %run.id, action = %run.action, generation = run.generation, attempt = run.attempt, cause = run.cause.to_string(), "run started");
        }
        _ => debug!(due_at = ?new.due.map(|due| due.at), "record updated"),
    }
}
