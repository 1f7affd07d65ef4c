//! The arguments of the commands that steer a fleet. Doc comments here are the help text.

use clap::{ArgGroup, Args, Subcommand};
use trimtab_engine::Phase;
use trimtab_schemas::{Glob, Id, StatePath};

use super::count;

#[derive(Debug, Args)]
pub(crate) struct Cancel {
    /// The state paths whose runs to stop, such as 'aws/prod/**'
    pub(crate) glob: Glob,
    /// Only this run, and not one that has started since
    #[arg(long, value_name = "ID")]
    pub(crate) run: Option<Id>,
    /// A note on why you are doing this, shown by `status` and `history`
    #[arg(long)]
    pub(crate) reason: Option<String>,
}

#[derive(Debug, Args)]
pub(crate) struct Exec {
    /// The resource's state path, such as local/dev/greeting/hello
    pub(crate) path: StatePath,
    /// A note on why you are doing this, shown by `history`
    #[arg(long)]
    pub(crate) reason: Option<String>,
    /// The program and its arguments, such as: tofu state list
    #[arg(last = true, required = true)]
    pub(crate) command: Vec<String>,
}

#[derive(Debug, Args)]
pub(crate) struct Request {
    /// The state paths to run again, such as 'aws/prod/**'
    pub(crate) glob: Glob,
    /// Only resources in these phases
    #[arg(long, value_delimiter = ',')]
    pub(crate) phase: Vec<Phase>,
    /// A note on why you are doing this, shown by `why` and `history`
    #[arg(long)]
    pub(crate) reason: Option<String>,
}

#[derive(Debug, Args)]
pub(crate) struct Forget {
    /// The resource's state path; or a glob, which chooses only orphans
    pub(crate) path: Glob,
    /// A note on why you are doing this, shown by `history`
    #[arg(long)]
    pub(crate) reason: Option<String>,
    /// Forget the resource even if its record says that it is running
    #[arg(long)]
    pub(crate) force: bool,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Dlq {
    /// List dead letters, and leave them in the queue
    List {
        /// Count dead letters by this field instead of listing them
        #[arg(long, value_name = "FIELD", value_parser = ["cause"])]
        group_by: Option<String>,
    },
    /// Show one dead letter, with its body
    Show {
        /// An id from `dlq list`
        id: String,
    },
    /// Send dead letters back to the queue, which gives parked resources new attempts
    Redrive {
        #[command(flatten)]
        which: Selection,
        /// The most dead letters to send each second
        #[arg(long, value_name = "N", default_value_t = trimtab_fleet::actions::dead_letters::DEFAULT_RATE, value_parser = count(10_000))]
        rate: usize,
    },
    /// Delete dead letters
    Purge(Selection),
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("which").required(true).multiple(true)))]
pub(crate) struct Selection {
    /// Ids from `dlq list`
    #[arg(group = "which")]
    pub(crate) ids: Vec<String>,
    /// Only the dead letters whose state path matches
    #[arg(long, group = "which", value_name = "GLOB")]
    pub(crate) path: Option<Glob>,
    /// Only the dead letters whose cause contains this text
    #[arg(long, group = "which", value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) cause: Option<String>,
    /// Only the dead letters whose resource has since become ready
    #[arg(long, group = "which")]
    pub(crate) resolved: bool,
    /// Every dead letter
    #[arg(long, group = "which", conflicts_with_all = ["ids", "path", "cause", "resolved"])]
    pub(crate) all: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Resume {
    /// The glob that you paused, or a narrower glob to exempt from a pause
    #[arg(required_unless_present = "id")]
    pub(crate) glob: Option<Glob>,
    /// End the pause with this id, whoever made it; with a glob, exempt the glob from this pause
    /// only
    #[arg(long)]
    pub(crate) id: Option<String>,
    /// Let halted rollouts that match the glob go on, and end no pause
    #[arg(long, conflicts_with = "id")]
    pub(crate) rollout: bool,
    /// A note on why you are doing this, shown by `history`
    #[arg(long)]
    pub(crate) reason: Option<String>,
}
