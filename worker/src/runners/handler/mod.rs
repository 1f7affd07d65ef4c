//! Takes one step of a built-in type's run. The engine asks for a step only while this worker holds
//! the lease.

mod job;
mod stale_watches;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use serde_json::Value;
use trimtab_backends::Backends;
use trimtab_backends::store::{contents, watched};
use trimtab_cluster::Clusters;
use trimtab_engine::{Stepped, is_superseded, lease};
use trimtab_schemas::changes::{ObjectChange, PlanChanges};
use trimtab_schemas::{
    Action, Cause, Content, Id, Module, Place, Program, Record, Run, RunHalt, StatePath, StepJob,
    Timestamp,
};
use trimtab_sdk::{
    Done, Failed, HeldPlan, Invocation, Next, Registry, Report, Services, StepContext, StepOutcome,
    mask, timed_out,
};

use self::stale_watches::StaleWatches;
use super::runner::{CANCELLED, Progress, Runner};
use crate::error::Result;
use crate::inputs;
use crate::process_limiter::ProcessPermit;

/// The most gauges that one run may report, because they are stored in the record.
const MOST_GAUGES: usize = 60;

pub(crate) struct HandlerRunner {
    pub(crate) backends: Backends,
    pub(crate) registry: Arc<Registry>,
    pub(crate) services: Services,
    /// Names this worker in leases.
    pub(crate) holder: Id,
    /// How long the Pod of a step's Job may take to be scheduled, pull its image and start.
    pub(crate) job_start_timeout: Duration,
    /// The clusters in which steps have started Jobs.
    pub(crate) clusters: Clusters,
    pub(crate) stale_watches: StaleWatches,
}

/// What a handler returned from one step. Secret values are masked in its label, cause and log.
struct Answer {
    outcome: Result<StepOutcome, Failed>,
    log: String,
    /// The handler's new memory, or `None` if the step did not change it.
    memory: Option<Value>,
    secrets: Vec<String>,
    held_plan: Option<HeldPlan>,
    changes: Option<PlanChanges>,
    lapse_at: Option<Timestamp>,
}

/// The state of one call to [`Runner::advance`] for a built-in type's run.
struct RunVisit<'a> {
    runner: &'a HandlerRunner,
    record: &'a Record,
    run: &'a Run,
    /// The run's deadline, put off by the time that the run has spent only waiting.
    deadline: Timestamp,
    log: String,
    memory: Option<Content>,
}

#[async_trait]
impl Runner for HandlerRunner {
    fn place(&self, _: &StatePath, _: &Module) -> Result<Place> {
        Ok(Place::Worker(lease::fresh(
            self.holder,
            self.backends.clock.now(),
        )))
    }

    async fn advance(
        &self,
        record: &Record,
        run: &Run,
        _: Option<ProcessPermit>,
    ) -> Result<Progress> {
        let (step, now) = (run.step.as_ref(), self.backends.clock.now());
        let deadline = step
            .and_then(|step| step.time_left)
            .map_or(run.deadline, |left| now + Duration::from_millis(left));
        let visit = RunVisit {
            runner: self,
            record,
            run,
            deadline,
            log: step.map(|step| step.log.clone()).unwrap_or_default(),
            memory: None,
        };
        match step.and_then(|step| step.job.as_ref()) {
            Some(job) => visit.follow_job(job).await,
            None => visit.step().await,
        }
    }

    async fn clean_up(&self, _: &Record, _: &Run) -> Result<()> {
        Ok(())
    }
}

/// Turns a handler's panic, or its running out of `time`, into a failure of its run.
async fn guarded<T>(
    time: Duration,
    step: impl Future<Output = Result<T, Failed>>,
) -> Result<T, Failed> {
    match tokio::time::timeout(time, AssertUnwindSafe(step).catch_unwind()).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(_)) => Err(Failed::new("a step panicked; the worker's log says where")),
        Err(_) => Err(Failed::new(format!("a step {}", timed_out(lease::STEP)))),
    }
}

fn masked_changes(mut objects: Vec<ObjectChange>, secrets: &[String]) -> PlanChanges {
    let masker = mask::Masker::new(secrets);
    for object in &mut objects {
        object.address = masker.masked(&object.address);
        object.note = object.note.as_ref().map(|note| masker.masked(note));
    }
    PlanChanges::bounded(objects)
}

impl RunVisit<'_> {
    async fn step(mut self) -> Result<Progress> {
        let HandlerRunner { backends, .. } = self.runner;
        let now = backends.clock.now();
        if self.run.cancel.is_some() || is_superseded(self.record, self.run) {
            return self.withdraw().await;
        } else if now >= self.deadline {
            let at = self
                .run
                .step
                .as_ref()
                .map(|step| format!(", at the step: {}", step.label))
                .unwrap_or_default();
            let cause = timed_out(self.record.desired.declared.policy.timeout.duration()) + &at;
            return Ok(self.fail(Failed::new(cause)));
        }
        let invocation =
            match inputs::invocation(backends, &self.runner.registry, self.record, self.run).await?
            {
                Ok(invocation) => invocation,
                // Even a first step may have been taken before, by a worker that could not commit it.
                Err(cause) => return Ok(self.fail(Failed::new(cause))),
            };
        // List the resource as watched. A requested run after a success skips this: a watch may
        // have asked for it, and the resource is listed already.
        if self
            .runner
            .registry
            .handler_of(&self.record.path)
            .is_some_and(|handler| handler.watches())
            && !matches!(self.run.cause, Cause::Requested(_) if self.record.observed.success.is_some())
        {
            watched::add(&*backends.store, &self.record.path).await?;
            self.runner.stale_watches.add(&self.record.path);
        }
        let answer = self
            .runner
            .ask(self.record, invocation, now + lease::STEP)
            .await?;
        self.log += &answer.log;
        if let Some(memory) = answer.memory {
            self.memory = Some(contents::save(&*backends.store, &memory.to_string()).await?);
        }
        match answer.outcome {
            Ok(StepOutcome::Done(Done {
                mut outputs,
                mut gauges,
                renew_at,
            })) => {
                mask::protect_outputs(&mut outputs, &answer.secrets);
                gauges.truncate(MOST_GAUGES);
                Ok(Progress::Ended(Report {
                    log: self.log,
                    memory: self.memory,
                    gauges,
                    renew_at,
                    ..Report::of(Ok(outputs))
                }))
            }
            Ok(StepOutcome::Next(next)) => Ok(self.go_on(next, None)),
            Ok(StepOutcome::Job(order)) => self.start_job(*order, answer.secrets).await,
            Err(failed) => {
                let findings = answer.held_plan.map(|held| Box::new(held.findings));
                Ok(Progress::Ended(Report {
                    findings,
                    changes: answer.changes,
                    renew_at: answer.lapse_at,
                    ..self.report(failed)
                }))
            }
        }
    }

    /// Ends a run that is cancelled or superseded, after letting the handler undo its part. If the
    /// handler cannot do that now, the next run does.
    async fn withdraw(mut self) -> Result<Progress> {
        let (backends, desired) = (&self.runner.backends, &self.record.desired);
        let is_cancelled = self.run.cancel.is_some();
        let invocation = inputs::invocation_to_mask(backends, self.record, self.run)
            .await?
            .ok()
            .filter(|_| (is_cancelled || !desired.orphaned) && self.run.action == Action::Apply);
        if let (Some(handler), Some(invocation)) = (
            self.runner.registry.handler_of(&self.record.path),
            invocation,
        ) {
            let successor = if desired.declared.delete || is_cancelled {
                Value::Null
            } else {
                contents::load(&*backends.store, &desired.declared.input).await?
            };
            let mut step = self
                .runner
                .step_for(self.record, invocation, backends.clock.now() + lease::STEP)
                .await?;
            if let Err(failed) = guarded(lease::STEP, handler.withdraw(&mut step, &successor)).await
            {
                step.log.push(failed.cause);
            }
            self.log += &step.masked_log();
            self.memory = Some(contents::save(&*backends.store, &step.memory.to_string()).await?);
        }
        if is_cancelled {
            return Ok(self.fail(Failed::new(CANCELLED)));
        }
        let label = self.run.step.as_ref().map_or("", |step| &step.label);
        let changed = Failed::new(format!("its declaration changed at the step: {label}"));
        Ok(self.fail(Failed {
            halt: Some(RunHalt::Superseded),
            ..changed
        }))
    }

    fn fail(self, failed: Failed) -> Progress {
        Progress::Ended(self.report(failed))
    }

    fn report(self, failed: Failed) -> Report {
        Report {
            halt: failed.halt,
            log: self.log,
            memory: self.memory,
            ..Report::failure(failed.into_error())
        }
    }

    /// Returns the step to commit for a run that has more steps to take.
    fn go_on(self, next: Next, job: Option<StepJob>) -> Progress {
        let now = self.runner.backends.clock.now();
        let since = self
            .run
            .step
            .as_ref()
            .filter(|step| step.label == next.label)
            .map_or(now, |step| step.since);
        let (look_at, time_left) = (
            next.time(since, now),
            next.is_waiting
                .then(|| self.deadline.since(now).as_millis() as u64),
        );
        let step = trimtab_schemas::RunStep {
            label: next.label,
            since,
            time_left,
            lock: next.lock,
            job,
            log: mask::log_tail_for_record(&self.log),
        };
        Progress::Stepped(Box::new(Stepped {
            step,
            deadline: self.deadline,
            memory: self.memory,
            look_at,
        }))
    }
}

impl HandlerRunner {
    pub(crate) async fn dry_run(&self, record: &Record, invocation: Invocation) -> Result<Report> {
        let ends_by = self.backends.clock.now() + invocation.timeout;
        let answer = self.ask(record, invocation, ends_by).await?;
        let outcome = match (answer.outcome, answer.held_plan) {
            (Err(failed), _) => Err(failed),
            (Ok(_), Some(held)) => Err(Failed::held(mask::masked_log(
                held.cause.as_bytes(),
                &answer.secrets,
            ))),
            (Ok(StepOutcome::Done(Done { mut outputs, .. })), None) => {
                mask::protect_outputs(&mut outputs, &answer.secrets);
                Ok(outputs)
            }
            (Ok(_), None) => Ok(Default::default()),
        };
        Ok(Report {
            log: answer.log,
            changes: answer.changes,
            halt: outcome.as_ref().err().and_then(|failed| failed.halt),
            ..Report::of(outcome.map_err(Failed::into_error))
        })
    }

    /// Asks the handler whether what it watches for an idle record has changed. Returns an id for
    /// the new state if that calls for a run and differs from `answered`. The call may take
    /// minutes.
    pub(crate) async fn poll_for_change(
        &self,
        record: &Record,
        answered: &str,
    ) -> Result<Option<String>, Failed> {
        let (Some(handler), Some(run)) = (
            self.registry.handler_of(&record.path),
            &record.observed.last_run,
        ) else {
            return Ok(None);
        };
        let invocation = inputs::invocation_to_mask(&self.backends, record, run)
            .await?
            .map_err(Failed::new)?;
        let step = self
            .step_for(record, invocation, self.backends.clock.now())
            .await?;
        handler
            .poll_for_change(&step, answered)
            .await
            .map_err(|failed| Failed::new(step.masked(&failed.cause)))
    }

    async fn step_for<'a>(
        &'a self,
        record: &'a Record,
        invocation: Invocation,
        ends_by: Timestamp,
    ) -> Result<StepContext<'a>> {
        let Invocation {
            action,
            dry_run,
            resolved,
            module,
            ..
        } = invocation;
        let memory = match &record.observed.memory {
            Some(memory) => contents::load(&*self.backends.store, memory).await?,
            None => Value::Null,
        };
        Ok(StepContext {
            backends: &self.backends,
            services: &self.services,
            path: &record.path,
            former_paths: record.former_paths.clone(),
            source: &record.desired.declared.source,
            action,
            dry_run,
            spec: resolved.input.parse::<Value>().unwrap_or_default()["data"].take(),
            secrets: resolved.masks(),
            connection: resolved.connection,
            written_connection: if let Program::Builtin { connection } = module.program {
                connection
            } else {
                Value::Null
            },
            previous: record
                .run
                .as_ref()
                .filter(|_| !dry_run)
                .and_then(|run| run.step.as_deref().cloned()),
            memory,
            is_asked_for: dry_run
                || record
                    .run
                    .as_ref()
                    .is_some_and(|run| matches!(run.cause, Cause::Requested(_) | Cause::Changed)),
            ends_by,
            log: Vec::new(),
            approved_plan: record
                .observed
                .consent
                .as_ref()
                .and_then(|consent| consent.plan_id.as_deref())
                .filter(|_| !dry_run),
            held_plan: None,
            changes: None,
            lapse_at: None,
        })
    }

    /// Has the record's handler take one step, which must end by `ends_by`.
    async fn ask(
        &self,
        record: &Record,
        invocation: Invocation,
        ends_by: Timestamp,
    ) -> Result<Answer> {
        let (path, mut step) = (
            &record.path,
            self.step_for(record, invocation, ends_by).await?,
        );
        let memory = step.memory.clone();
        let outcome = match self.registry.handler_of(path) {
            Some(handler) => {
                let time = ends_by.since(step.now());
                guarded(time, handler.step(&mut step)).await
            }
            None => Err(Failed::new(format!(
                "this worker has no built-in type {}; upgrade it",
                path.module_type()
            ))),
        };
        let masked = |text: String| step.masked(&text);
        let outcome = match outcome {
            Ok(StepOutcome::Next(next)) => Ok(Next {
                label: trimtab_schemas::limits::clip(&masked(next.label), 500),
                ..next
            }
            .into()),
            other => other.map_err(|failed| Failed {
                cause: masked(failed.cause),
                ..failed
            }),
        };
        let log = step.masked_log();
        Ok(Answer {
            outcome,
            log,
            memory: (step.memory != memory).then_some(step.memory),
            changes: step
                .changes
                .map(|changes| masked_changes(changes, &step.secrets)),
            secrets: step.secrets,
            held_plan: step.held_plan,
            lapse_at: step.lapse_at,
        })
    }
}
