//! Runners start modules and report how they end.
//!
//! A run is committed first and started second, and any worker may do either half, late or twice. So
//! each runner fences `start`: a run starts at most once, and only while its record names it.

pub(crate) mod process;

use std::collections::BTreeMap;
use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use trimtab_schemas::{Action, Id, Outputs, Place, Program, Run, StatePath};

use crate::error::Result;
use crate::inputs::Unresolvable;
use crate::room::Slot;

/// The parts of a run that hold secret values. It has no `Debug`, so that it cannot be logged.
#[derive(Serialize, Deserialize)]
pub(crate) struct Resolved {
    pub(crate) input: String,
    pub(crate) env: BTreeMap<String, String>,
    /// The secret values in `input` and `env`.
    pub(crate) secrets: Vec<String>,
    /// The last run's sensitive outputs, which this one may print too.
    pub(crate) former_outputs: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Invocation {
    pub(crate) path: StatePath,
    pub(crate) run_id: Id,
    pub(crate) generation: u64,
    pub(crate) action: Action,
    pub(crate) dry_run: bool,
    pub(crate) program: Program,
    pub(crate) timeout: Duration,
    pub(crate) resolved: Resolved,
}

impl Invocation {
    /// The module contract's variables, less the two that name files.
    pub(crate) fn contract(&self) -> [(&'static str, String); 5] {
        [
            ("ACTION", self.action.to_string()),
            ("DRY_RUN", if self.dry_run { "True" } else { "False" }.to_owned()),
            ("TRIMTAB_PATH", self.path.to_string()),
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
    pub(crate) exit_code: Option<i32>,
    pub(crate) log: String,
}

impl Report {
    pub(crate) fn failure(cause: impl Into<String>) -> Self {
        Self { result: Err(cause.into()), executed: true, exit_code: None, log: String::new() }
    }

    pub(crate) fn not_started(cause: impl Into<String>) -> Self {
        Self { executed: false, ..Self::failure(cause) }
    }
}

#[derive(Debug)]
pub(crate) enum Progress {
    NotStarted,
    Going,
    /// Nothing of the run is alive any more.
    Ended(Report),
    /// It is somewhere that this worker cannot look.
    OutOfSight,
}

#[async_trait]
pub(crate) trait Runner: Send + Sync {
    /// Where a run that begins now would be kept.
    fn place(&self) -> Place;

    /// An unresolvable input ends the run with that cause, behind the same fence. `slot` is held for
    /// as long as the run lasts.
    async fn start(
        &self,
        path: &StatePath,
        run: &Run,
        invocation: Result<Invocation, Unresolvable>,
        slot: Option<Slot>,
    ) -> Result<()>;

    async fn observe(&self, path: &StatePath, run: &Run) -> Result<Progress>;

    /// Removes what a run left, once its result is committed.
    async fn clean_up(&self, path: &StatePath, run: &Run) -> Result<()>;
}

#[derive(Default)]
pub(crate) struct Runners {
    pub(crate) process: Option<Box<dyn Runner>>,
}

impl Runners {
    /// The runner, or why this worker has none.
    pub(crate) fn of_program(&self, program: &Program) -> Result<&dyn Runner, &'static str> {
        match program {
            Program::Command { .. } => {
                self.process.as_deref().ok_or("the worker runs no commands; start it with --allow-commands")
            }
            Program::Image { .. } => {
                Err("`image:` modules need Kubernetes Jobs, which this version does not run")
            }
        }
    }

    pub(crate) fn of_place(&self, place: &Place) -> Option<&dyn Runner> {
        match place {
            Place::Process { .. } => self.process.as_deref(),
        }
    }
}
