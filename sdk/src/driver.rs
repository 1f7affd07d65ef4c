//! The hooks of a type that runs as a module, with trimtab's own binary as the program.

use async_trait::async_trait;
use trimtab_backends::{Backends, Result};
use trimtab_schemas::{Action, Program, Record, StatePath};

use crate::{Invocation, Report, Upstream};

/// Runs a tool such as Terraform as a process or a Job. The worker starts and watches it like any
/// other module.
#[async_trait]
pub trait Driver: Send + Sync {
    /// Whether `program` is one that this driver runs.
    fn drives(&self, program: &Program) -> bool;

    /// Completes `invocation` before the run starts, which includes setting its `driver_command`.
    ///
    /// `extra` is empty for a real run.
    async fn prepare(
        &self,
        backends: &Backends,
        record: &Record,
        invocation: &mut Invocation,
        extra: DriverInput<'_>,
    ) -> Result<()>;

    /// Reads what the driver wrote to an ended run's outputs and log, and moves it into the other
    /// fields of `report`.
    fn read_report(&self, report: &mut Report, record: &Record, ended: EndedRun);

    /// Removes what the driver keeps on this host under `path`, if that records nothing that exists.
    /// It is called for each path that a resource has had, once its Destroy's result is committed.
    fn remove_files_of(&self, path: &StatePath) -> std::io::Result<()>;
}

/// What a dry run or `trimtab exec` needs that the store does not hold.
#[derive(Debug, Default)]
pub struct DriverInput<'a> {
    /// The module's code, if `apply` has not stored it yet.
    pub unstored_code: Option<&'a str>,
    pub upstream: Upstream,
    /// A person's command, which the driver is to run in its prepared folder instead of its own work.
    pub command: Option<&'a [String]>,
}

/// The kind of run that a [`Report`] is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndedRun {
    Real(Action),
    Dry,
}
