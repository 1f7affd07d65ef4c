//! The two hooks of a type that runs as a module, with trimtab's own binary as the program.

use async_trait::async_trait;
use trimtab_backends::{Backends, Result};
use trimtab_schemas::{Action, Program, Record};

use crate::{Invocation, Report, Upstream};

/// Runs a tool such as Terraform as a process or a Job. The worker starts and watches it like any
/// other module.
#[async_trait]
pub trait Driver: Send + Sync {
    /// Whether `program` is one that this driver runs.
    fn drives(&self, program: &Program) -> bool;

    /// Completes `invocation` before the run starts, which includes setting its `driver_command`.
    ///
    /// `dry` is empty for a real run.
    async fn prepare(
        &self,
        backends: &Backends,
        record: &Record,
        invocation: &mut Invocation,
        dry: DryRunInput<'_>,
    ) -> Result<()>;

    /// Reads what the driver wrote to an ended run's outputs and log, and moves it into the other
    /// fields of `report`.
    fn read_report(&self, report: &mut Report, record: &Record, ended: EndedRun);
}

/// What a dry run needs that the store does not hold.
#[derive(Debug, Default)]
pub struct DryRunInput<'a> {
    /// The module's code, if `apply` has not stored it yet.
    pub unstored_code: Option<&'a str>,
    pub upstream: Upstream,
}

/// The kind of run that a [`Report`] is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndedRun {
    Real(Action),
    Dry,
}
