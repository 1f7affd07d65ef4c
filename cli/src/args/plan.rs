//! The arguments of `plan`. Doc comments here are the help text.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use trimtab_schemas::Glob;

use super::{Processes, count};

#[derive(Debug, Args)]
pub(crate) struct Plan {
    /// The folder of declarations
    pub(crate) dir: PathBuf,
    /// Only the changes of resources whose state path matches, such as 'aws/prod/**', and their
    /// dependants
    #[arg(long, value_name = "GLOB")]
    pub(crate) only: Option<Glob>,
    /// Exit 1 if the plan has any of these; those from `replace` on need --run
    #[arg(long, value_delimiter = ',', value_name = "KINDS")]
    pub(crate) fail_on: Vec<FailOn>,
    /// Also do dry runs of the changed resources, and of the dependants whose inputs would change
    #[arg(long)]
    pub(crate) run: bool,
    /// The most dry runs to do [default: one for each change, and 200 more]
    #[arg(long, requires = "run", value_name = "N", value_parser = count(1_000_000))]
    pub(crate) max_dry_runs: Option<usize>,
    #[command(flatten)]
    pub(crate) processes: Processes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum FailOn {
    Create,
    Update,
    Delete,
    Orphan,
    Move,
    Replace,
    Destroy,
    Held,
    Forecast,
}
