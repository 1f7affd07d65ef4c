//! Runners start modules and report how they end.
//!
//! A run is committed first and started second, and any worker may do either half, late or twice.
//! So each runner has a fence: a check that lets a run start at most once, and only while its
//! record names it.

pub(crate) mod handler;
pub(crate) mod job;
mod output_file;
pub(crate) mod process;
mod runner;

use trimtab_schemas::{Invalid, Place, Program};

use self::handler::HandlerRunner;
use self::job::JobRunner;
use self::process::ProcessRunner;
pub(crate) use self::runner::{LiveOutput, Progress, Runner};

pub(crate) struct Runners {
    pub(crate) process: Option<ProcessRunner>,
    pub(crate) jobs: Option<JobRunner>,
    pub(crate) handlers: HandlerRunner,
}

fn any(runner: &Option<impl Runner>) -> Option<&dyn Runner> {
    runner.as_ref().map(|runner| runner as _)
}

impl Runners {
    /// Returns the runner for `program`, or an error that says which option this worker lacks.
    pub(crate) fn of_program(&self, program: &Program) -> Result<&dyn Runner, Invalid> {
        let (runner, lack) = match (program.is_process(), program.image(), program.has_driver()) {
            (true, _, false) => (
                any(&self.process),
                "the worker runs no commands; start it with --allow-commands",
            ),
            (true, _, true) => (
                any(&self.process),
                "give its Module an `image` to run it as a Job, or start the worker with --allow-commands",
            ),
            (_, Some(_), _) => (
                any(&self.jobs),
                "a Module with an `image` runs as a Kubernetes Job; start the worker with --jobs",
            ),
            (false, None, _) => return Ok(&self.handlers),
        };
        runner.ok_or(lack.into())
    }

    pub(crate) fn of_place(&self, place: &Place) -> Option<&dyn Runner> {
        match place {
            Place::Process { .. } => any(&self.process),
            Place::Job(_) => any(&self.jobs),
            Place::Worker(_) => Some(&self.handlers),
        }
    }
}
