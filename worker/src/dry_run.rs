//! Runs a module with `DRY_RUN=True`, without storing the run in any record.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use trimtab_backends::Backends;

use trimtab_effects::snapshot_input::Input;
use trimtab_engine as engine;
use trimtab_schemas::{Action, Program, Record};
use trimtab_sdk::{DriverInput, EndedRun, Invocation, Registry, Report, Services};

use crate::ProcessLimits;
use crate::error::{Result, WorkerError};
use crate::inputs::{self, Purpose};
use crate::runners::handler::HandlerRunner;
use crate::runners::job::{JobRunner, JobsSettings};
use crate::runners::process;

/// How long stopping waits for processes to die and for Jobs to be deleted.
const STOP_WAIT: Duration = Duration::from_secs(25);

const NO_JOBS: &str = "it runs as a Job, and --jobs is not set";

/// One dry run to do.
pub struct DryRunOrder<'a> {
    /// The resource as `apply` would leave it.
    pub record: &'a Record,
    pub action: Action,
    pub input: Input,
    /// The secret values that `input.plain` holds. A preview puts sensitive outputs there too, since
    /// planned ones are in no store.
    pub secrets: Vec<String>,
    pub for_driver: DriverInput<'a>,
}

pub struct DryRunner {
    backends: Backends,
    jobs: Option<Arc<JobRunner>>,
    handlers: HandlerRunner,
    allows_processes: bool,
    process_slots: Semaphore,
    driver_slots: Semaphore,
    /// The tasks that follow processes and Jobs. They clean up even if the future of [`Self::run`]
    /// is dropped.
    tasks: TaskTracker,
    stop: CancellationToken,
}

impl DryRunner {
    /// Without `limits`, no module may run as a process.
    pub async fn new(
        backends: &Backends,
        jobs: Option<JobsSettings>,
        job_start_timeout: Duration,
        registry: Arc<Registry>,
        limits: Option<ProcessLimits>,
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
            allows_processes: limits.is_some(),
            process_slots: Semaphore::new(limits.as_ref().map_or(0, |limits| limits.all)),
            driver_slots: Semaphore::new(limits.map_or(0, |limits| limits.drivers)),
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

    /// Says why this runner cannot run `program`, if it cannot.
    pub fn lack_for(&self, program: &Program) -> Option<&'static str> {
        if program.is_process() && !self.allows_processes {
            Some("it runs as a process, and --allow-commands is not set")
        } else {
            (program.image().is_some() && self.jobs.is_none()).then_some(NO_JOBS)
        }
    }

    /// Does one dry run, and returns how it ended.
    pub async fn run(&self, order: DryRunOrder<'_>) -> Result<Report> {
        let DryRunOrder {
            record,
            action,
            input,
            ..
        } = order;
        let (declared, module) = (&record.desired.declared, engine::next_module(record));
        if let Some(lack) = self.lack_for(&module.program) {
            return Ok(Report::not_started(lack));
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
            Err(cause) => return Ok(Report::not_started(cause)),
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
        invocation.resolved.secrets.extend(order.secrets);
        let driver = self.handlers.registry.driver_of(&invocation.module.program);
        if let Some(driver) = driver {
            driver
                .prepare(&self.backends, record, &mut invocation, order.for_driver)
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
            (_, None) => Report::not_started(NO_JOBS),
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
        Ok(report)
    }
}
