//! The arguments of `follow`. Doc comments here are the help text.

use std::path::PathBuf;

use clap::Args;
use trimtab_schemas::{Glob, Interval};

use super::Guards;

#[derive(Debug, Args)]
pub(crate) struct Follow {
    /// The repository, as `git clone` takes it
    pub(crate) url: String,
    /// The branch to follow; write a tag as refs/tags/NAME
    #[arg(long)]
    pub(crate) branch: String,
    /// The folder of declarations in the repository
    #[arg(long, default_value = ".", value_name = "DIR")]
    pub(crate) path: PathBuf,
    /// How often to fetch
    #[arg(long, default_value = "30s", value_name = "DURATION")]
    pub(crate) interval: Interval,
    /// How often to apply an unchanged commit again, which finds secrets that have changed
    #[arg(long, default_value = "10m", value_name = "DURATION")]
    pub(crate) reapply: Interval,
    /// A folder with the files `username` and `password`, or `ssh-privatekey` and `known_hosts`
    /// [default: git's own settings]
    #[arg(long, value_name = "DIR")]
    pub(crate) credentials: Option<PathBuf>,
    /// Serve /healthz, /readyz and /webhook here; TRIMTAB_WEBHOOK_SECRET sets the webhook's secret
    /// [default: off]
    #[arg(long, env = "TRIMTAB_LISTEN", value_name = "ADDR")]
    pub(crate) listen: Option<String>,
    /// Only the resources whose state path matches, such as 'aws/prod/**'
    #[arg(long, value_name = "GLOB")]
    pub(crate) only: Option<Glob>,
    #[command(flatten)]
    pub(crate) guards: Guards,
    /// Remove a follower that has been stopped for good from `status`, and exit
    #[arg(long)]
    pub(crate) forget: bool,
}
