//! The two hooks of a type that runs as a module, with trimtab's own binary as the program.

use async_trait::async_trait;
use trimtab_backends::{Backends, Result};
use trimtab_schemas::{Action, Program, Record};

use crate::{Invocation, Report};

/// Runs a tool such as Terraform as a process or a Job. The worker starts and watches it like any other module.
#[async_trait]
pub trait Driver: Send + Sync {
    /// Whether `program` is one that this driver runs.
    fn drives(&self, program: &Program) -> bool;

    /// Completes a run's input before the run starts, and sets its `driver_command`.
    ///
    /// `unstored_code` is given to a dry run whose code `apply` has not stored yet.
    async fn prepare(
        &self,
        backends: &Backends,
        record: &Record,
        invocation: &mut Invocation,
        unstored_code: Option<&str>,
    ) -> Result<()>;

    /// Moves what the driver said in an ended run's outputs and log into the fields of its `report`.
    fn read_report(&self, report: &mut Report, record: &Record, ended: EndedRun);
}

/// The kind of run that a [`Report`] is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndedRun {
    Real(Action),
    Dry,
}
