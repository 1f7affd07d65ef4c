//! Runs a module with `DRY_RUN=True`, outside any record.

use serde_json::Value;
use trimtab_backends::Backends;
use trimtab_backends::store::records;
use trimtab_engine as engine;
use trimtab_schemas::{Action, Program, Record};

use crate::error::Result;
use crate::handlers::{HandlerSettings, Services};
use crate::inputs::{self, Input, Purpose};
use crate::runners::handler::HandlerRunner;
use crate::runners::job::{JobRunner, JobsSettings};
use crate::runners::{Invocation, Report, process};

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
    jobs: Option<JobRunner>,
    handlers: HandlerRunner,
    terraform_home: std::path::PathBuf,
}

impl DryRunner {
    pub async fn new(
        backends: &Backends,
        jobs: Option<JobsSettings>,
        settings: HandlerSettings,
        terraform_home: std::path::PathBuf,
    ) -> Result<Self> {
        let cluster = JobRunner::connect(jobs.as_ref()).await?;
        let jobs = JobRunner::if_set(jobs.zip(cluster), settings.job_start_timeout, backends);
        let handlers = HandlerRunner {
            backends: backends.clone(),
            services: Services::new(settings).into(),
            holder: Default::default(),
        };
        Ok(Self { backends: backends.clone(), jobs, handlers, terraform_home })
    }

    /// `record` is the resource as `apply` would leave it, with its `spec` and Terraform `code`, which may not be stored yet.
    pub async fn run(&self, record: &Record, spec: Value, code: Option<&str>) -> Result<DryRun> {
        let (store, declared) = (&*self.backends.store, &record.desired.declared);
        let skipped = |cause: &str| Ok(DryRun::Skipped { cause: cause.to_owned() });
        let parents = records::get_each(store, &Vec::from_iter(declared.parents.iter().cloned())).await?;
        let (action, input) = match &record.snapshot {
            None if declared.delete => return skipped("it never ran, so there is nothing to destroy"),
            Some(last) if declared.delete => (Action::Destroy, Input::of(store, last).await?),
            _ => match inputs::parent_outputs(store, &spec, &parents).await? {
                Ok(plain) => (Action::Apply, Input { spec, plain, provision: declared.provision.clone() }),
                Err(cause) => return skipped(&cause),
            },
        };
        let module = engine::next_module(record);
        // These read what their parents made without naming it as an `$output`.
        let reads_parents = module.tree.is_some()
            || input.spec.get("from").is_some_and(|_| matches!(module.program, Program::Builtin { .. }));
        let has_run = |parent| {
            parents
                .get(parent)
                .and_then(Option::as_ref)
                .is_some_and(|parent: &Record| parent.observed.success.is_some())
        };
        if let Some(parent) =
            declared.parents.iter().find(|parent| reads_parents && !declared.delete && !has_run(*parent))
        {
            return skipped(&format!("{parent} does not exist yet"));
        }
        let mut invocation =
            match inputs::resolve(&self.backends, record, Purpose::Look(action), &input, &module).await? {
                Err(cause) => return Ok(DryRun::Failed { cause, log: String::new() }),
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
                },
            };
        crate::terraform::add_order(store, record, &mut invocation, code).await?;
        invocation.set_terraform_home(&self.terraform_home);
        let is_terraform = matches!(invocation.module.program, Program::Terraform(_));
        let mut report = match (&invocation.module.program, &self.jobs) {
            (program, _) if program.is_process() => process::run_attached(invocation).await?,
            (Program::Builtin { .. }, _) => self.handlers.dry_run(record, invocation).await?,
            (_, None) => return skipped("it runs as a Job, and --jobs is not set"),
            (_, Some(jobs)) => {
                jobs.run_attached(invocation).await.unwrap_or_else(|error| Report::failure(error.to_string()))
            }
        };
        if is_terraform {
            crate::terraform::read_logged_verdict(&mut report);
        }
        Ok(match report.result {
            Ok(_) => DryRun::Passed { log: report.log },
            Err(cause) if report.halt == Some(trimtab_schemas::Halt::Held) => {
                DryRun::Held { cause, log: report.log }
            }
            Err(cause) => DryRun::Failed { cause, log: report.log },
        })
    }
}
