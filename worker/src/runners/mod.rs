//! Runners start modules and report how they end.
//!
//! A run is committed first and started second, and any worker may do either half, late or twice. So
//! each runner has a fence: a run starts at most once, and only while its record names it.

pub(crate) mod handler;
pub(crate) mod job;
mod output_file;
pub(crate) mod process;

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_backends::Store;
use trimtab_schemas::{
    Action, Content, Halt, Id, Interval, Module, Outputs, Place, Program, Record, Run, StatePath,
};

use self::handler::HandlerRunner;
use self::job::JobRunner;
use self::process::ProcessRunner;
use crate::error::Result;
use crate::room::Slot;

/// The parts of a run that hold secret values. It has no `Debug`, so that it cannot be logged.
#[derive(Serialize, Deserialize)]
pub(crate) struct Resolved {
    pub(crate) input: String,
    pub(crate) env: BTreeMap<String, String>,
    /// A built-in type's.
    pub(crate) connection: Value,
    /// The secret values in the three above.
    pub(crate) secrets: Vec<String>,
    /// The last run's sensitive outputs, which this one may print too.
    pub(crate) former_outputs: Vec<String>,
}

impl Resolved {
    pub(crate) fn masks(&self) -> Vec<String> {
        [&self.secrets[..], &self.former_outputs].concat()
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Invocation {
    pub(crate) path: StatePath,
    /// What the module is told, so that it finds what it made before the resource was moved.
    pub(crate) original_path: StatePath,
    pub(crate) run_id: Id,
    pub(crate) generation: u64,
    pub(crate) action: Action,
    pub(crate) dry_run: bool,
    pub(crate) module: Module,
    pub(crate) timeout: Duration,
    pub(crate) resolved: Resolved,
}

impl Invocation {
    /// Only a process can use it.
    pub(crate) fn set_terraform_home(&mut self, home: &std::path::Path) {
        if matches!(self.module.program, Program::Terraform(_)) && self.module.program.is_process() {
            self.resolved
                .env
                .insert(crate::terraform::HOME_VARIABLE.to_owned(), home.to_string_lossy().into_owned());
        }
    }

    /// The module contract's variables, less the two that name files.
    pub(crate) fn contract(&self) -> [(&'static str, String); 6] {
        [
            ("ACTION", self.action.to_string()),
            ("DRY_RUN", if self.dry_run { "True" } else { "False" }.to_owned()),
            ("TRIMTAB_PATH", self.original_path.to_string()),
            ("TRIMTAB_CURRENT_PATH", self.path.to_string()),
            ("TRIMTAB_RUN_ID", self.run_id.to_string()),
            ("TRIMTAB_GENERATION", self.generation.to_string()),
        ]
    }
}

/// How a run ended. The log is masked; the outputs still hold their sensitive values.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) result: Result<Outputs, String>,
    /// False only if the module certainly did nothing.
    pub(crate) executed: bool,
    /// Its Job was given up because no Pod would start.
    #[serde(default)]
    pub(crate) was_stuck: bool,
    /// It was not started for a cause that is not the module's, and is to be tried again without using an attempt.
    #[serde(default)]
    pub(crate) is_postponed: bool,
    pub(crate) exit_code: Option<i32>,
    pub(crate) log: String,
    #[serde(default)]
    pub(crate) halt: Option<Halt>,
    /// A built-in type's, if it has changed.
    #[serde(default)]
    pub(crate) memory: Option<Content>,
    #[serde(default)]
    pub(crate) gauges: Vec<trimtab_schemas::Gauge>,
    #[serde(default)]
    pub(crate) renew_at: Option<trimtab_schemas::Timestamp>,
    /// The plan for which a built-in type's run is held.
    #[serde(default)]
    pub(crate) held_plan: Option<Box<trimtab_schemas::terraform::Findings>>,
}

impl Report {
    pub(crate) fn of(result: Result<Outputs, String>) -> Self {
        Self {
            result,
            executed: true,
            was_stuck: false,
            is_postponed: false,
            exit_code: None,
            log: String::new(),
            halt: None,
            memory: None,
            gauges: Vec::new(),
            renew_at: None,
            held_plan: None,
        }
    }

    pub(crate) fn failure(cause: impl Into<String>) -> Self {
        Self::of(Err(cause.into()))
    }

    pub(crate) fn not_started(cause: impl Into<String>) -> Self {
        Self { executed: false, ..Self::failure(cause) }
    }
}

#[derive(Debug)]
pub(crate) enum Progress {
    Going,
    /// About to change, in a way that nothing will announce.
    Ending,
    /// It can go on only once this is committed.
    Moved(Place),
    Stepped(Box<trimtab_engine::Stepped>),
    /// Nothing of the run is alive any more.
    Ended(Report),
    /// It is a process that has not been started, and the caller gave no slot for it.
    NeedsRoom,
}

#[async_trait]
pub(crate) trait Runner: Send + Sync {
    /// Where a run that begins now would be kept.
    fn place(&self, path: &StatePath, module: &Module) -> Result<Place>;

    /// Starts the record's run if that has not been done, and says how it is. A process keeps `slot` for
    /// as long as it lasts.
    async fn advance(&self, record: &Record, run: &Run, slot: Option<Slot>) -> Result<Progress>;

    /// Removes what a run left, once its result is committed.
    async fn clean_up(&self, path: &StatePath, run: &Run) -> Result<()>;
}

pub(crate) fn timed_out(after: Duration) -> String {
    format!("timed out after {}", Interval::from_millis(after.as_millis() as u64))
}

/// Whether the record names the run now. Fences rest on when this is read.
async fn is_current(store: &dyn Store, path: &StatePath, run: &Run) -> Result<bool> {
    let record = store.get(path).await?.transpose()?;
    Ok(record.and_then(|record| record.run).is_some_and(|current| current.id == run.id))
}

#[derive(Default)]
pub(crate) struct Runners {
    pub(crate) process: Option<ProcessRunner>,
    pub(crate) jobs: Option<JobRunner>,
    pub(crate) handlers: Option<HandlerRunner>,
}

fn any(runner: &Option<impl Runner>) -> Option<&dyn Runner> {
    runner.as_ref().map(|runner| runner as _)
}

impl Runners {
    /// The runner, or why this worker has none.
    pub(crate) fn of_program(&self, program: &Program) -> Result<&dyn Runner, &'static str> {
        match program {
            Program::Command { .. } => {
                any(&self.process).ok_or("the worker runs no commands; start it with --allow-commands")
            }
            Program::Image { .. } => {
                any(&self.jobs).ok_or("`image:` modules run as Kubernetes Jobs; start the worker with --jobs")
            }
            Program::Terraform(terraform) if terraform.image.is_none() => {
                any(&self.process).ok_or("give its Module an `image` to run Terraform as a Job, or start the worker with --allow-commands")
            }
            Program::Terraform(_) => any(&self.jobs).ok_or("its Module runs Terraform as a Job; start the worker with --jobs"),
            Program::Builtin { .. } => any(&self.handlers).ok_or("the worker runs no built-in types"),
        }
    }

    pub(crate) fn of_place(&self, place: &Place) -> Option<&dyn Runner> {
        match place {
            Place::Process { .. } => any(&self.process),
            Place::Job(_) => any(&self.jobs),
            Place::Worker(_) => any(&self.handlers),
        }
    }
}
