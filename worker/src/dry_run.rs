//! Runs a module with `DRY_RUN=True`, without storing the run in any record.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use trimtab_backends::Backends;
use trimtab_backends::store::records;
use trimtab_effects::snapshot_input::Input;
use trimtab_engine as engine;
use trimtab_schemas::{Action, Program, Record};
use trimtab_sdk::{EndedRun, Invocation, Registry, Report, Services};

use crate::ProcessLimits;
use crate::error::{Result, WorkerError};
use crate::inputs::{self, Purpose};
use crate::runners::handler::HandlerRunner;
use crate::runners::job::{JobRunner, JobsSettings};
use crate::runners::process;

/// How long stopping waits for processes to die and for Jobs to be deleted.
const STOP_WAIT: Duration = Duration::from_secs(25);

#[derive(Debug)]
pub enum DryRun {
    Passed {
        log: String,
    },
    Failed {
        cause: String,
        log: String,
    },
    /// The real run would wait for a person.
    Held {
        cause: String,
        log: String,
    },
    Skipped {
        cause: String,
    },
}

pub struct DryRunner {
    backends: Backends,
    jobs: Option<Arc<JobRunner>>,
    handlers: HandlerRunner,
    process_slots: Semaphore,
    driver_slots: Semaphore,
    /// The tasks that follow processes and Jobs. They clean up even if the future of [`Self::run`]
    /// is dropped.
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl DryRunner {
    pub async fn new(
        backends: &Backends,
        jobs: Option<JobsSettings>,
        job_start_timeout: Duration,
        registry: Arc<Registry>,
        limits: ProcessLimits,
        objects: trimtab_schemas::objects::DeclaredObjects,
    ) -> Result<Self> {
        process::remove_abandoned_dry_runs();
        let cluster = JobRunner::connect(jobs.as_ref()).await?;
        let jobs = JobRunner::if_set(
            jobs.zip(cluster),
            job_start_timeout,
            backends,
            registry.clone(),
        );
        let handlers = HandlerRunner {
            backends: backends.clone(),
            registry,
            services: Services::for_dry_runs(objects),
            holder: Default::default(),
            job_start_timeout,
            clusters: Default::default(),
            stale_watches: Default::default(),
        };
        Ok(Self {
            backends: backends.clone(),
            jobs: jobs.map(Arc::new),
            handlers,
            process_slots: Semaphore::new(limits.all),
            driver_slots: Semaphore::new(limits.drivers),
            tasks: TaskTracker::new(),
            stop: CancellationToken::new(),
        })
    }

    /// Ends the dry runs that are still going, and waits until their processes, Jobs and inputs are
    /// gone.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        if tokio::time::timeout(STOP_WAIT, self.tasks.wait())
            .await
            .is_err()
        {
            tracing::warn!(
                count = self.tasks.len(),
                "gave up waiting for dry runs to stop"
            );
        }
    }

    async fn in_task<T: Send + 'static>(
        &self,
        run: impl Future<Output = T> + Send + 'static,
    ) -> Result<T> {
        self.tasks
            .spawn(run)
            .await
            .map_err(|error| WorkerError::host("follow a dry run")(error.into()))
    }

    /// Does one dry run. `record` is the resource as `apply` would leave it. Its `spec` and its
    /// driver's `code` are passed separately, because they may not be stored yet.
    pub async fn run(&self, record: &Record, spec: Value, code: Option<&str>) -> Result<DryRun> {
        let (store, declared) = (&*self.backends.store, &record.desired.declared);
        let skipped = |cause: &str| {
            Ok(DryRun::Skipped {
                cause: cause.to_owned(),
            })
        };
        let parents =
            records::get_each(store, &Vec::from_iter(declared.parents.iter().cloned())).await?;
        let (action, input) = match &record.snapshot {
            None if declared.delete => {
                return skipped("it never ran, so there is nothing to destroy");
            }
            Some(last) if declared.delete => (Action::Destroy, Input::of(store, last).await?),
            _ => match inputs::parent_outputs(store, &spec, &parents).await? {
                Ok(plain) => (
                    Action::Apply,
                    Input {
                        spec,
                        plain,
                        provision: declared.provision.clone(),
                    },
                ),
                Err(error) => return skipped(&error.cause),
            },
        };
        let module = engine::next_module(record);
        // A tree's module, and a built-in type with `from`, read what their parents made without
        // naming it as an `$output`.
        let reads_parents = module.tree.is_some()
            || input
                .spec
                .get("from")
                .is_some_and(|_| matches!(module.program, Program::Builtin { .. }));
        let has_run = |parent| {
            parents
                .get(parent)
                .and_then(Option::as_ref)
                .is_some_and(|parent: &Record| parent.observed.success.is_some())
        };
        if let Some(parent) = declared
            .parents
            .iter()
            .find(|parent| reads_parents && !declared.delete && !has_run(*parent))
        {
            return skipped(&format!("{parent} does not exist yet"));
        }
        let mut invocation = match inputs::resolve(
            &self.backends,
            record,
            Purpose::Inspect(action),
            &input,
            &module,
        )
        .await?
        {
            Err(cause) => {
                return Ok(DryRun::Failed {
                    cause: cause.into(),
                    log: String::new(),
                });
            }
            Ok(resolved) => Invocation {
                path: record.path.clone(),
                original_path: record.original_path().clone(),
                run_id: self.backends.clock.fresh_id(),
                generation: record.desired.generation,
                action,
                dry_run: true,
                module,
                timeout: declared.policy.timeout.duration(),
                resolved,
                driver_command: None,
            },
        };
        let driver = self.handlers.registry.driver_of(&invocation.module.program);
        if let Some(driver) = driver {
            driver
                .prepare(&self.backends, record, &mut invocation, code)
                .await?;
        }
        let mut report = match (&invocation.module.program, &self.jobs) {
            (program, _) if program.is_process() => {
                let _driver_slot = if driver.is_some() {
                    self.driver_slots.acquire().await.ok()
                } else {
                    None
                };
                let _slot = self.process_slots.acquire().await;
                self.in_task(process::run_attached(invocation, self.stop.clone()))
                    .await??
            }
            (Program::Builtin { .. }, _) => self.handlers.dry_run(record, invocation).await?,
            (_, None) => return skipped("it runs as a Job, and --jobs is not set"),
            (_, Some(jobs)) => {
                let (jobs, stop) = (jobs.clone(), self.stop.clone());
                let report = self
                    .in_task(async move { jobs.run_attached(invocation, stop).await })
                    .await?;
                report.unwrap_or_else(|error| Report::failure(error.to_string()))
            }
        };
        if let Some(driver) = driver {
            driver.read_report(&mut report, record, EndedRun::Dry);
        }
        Ok(match report.result {
            Ok(_) => DryRun::Passed { log: report.log },
            Err(cause) if report.halt == Some(trimtab_schemas::RunHalt::Held) => DryRun::Held {
                cause: cause.into(),
                log: report.log,
            },
            Err(cause) => DryRun::Failed {
                cause: cause.into(),
                log: report.log,
            },
        })
    }
}
