//! The command line. Doc comments here are the help text.

mod follow;
mod global;
mod help;
mod plan;
mod rosa;

use std::path::{Path, PathBuf};

use clap::builder::RangedU64ValueParser;
use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use trimtab_engine::Phase;
use trimtab_schemas::{Glob, Id, Interval, StatePath};

pub(crate) use self::follow::Follow;
pub(crate) use self::global::{Format, Global, LogFormat, OutputForm};
pub(crate) use self::help::{command_line, parse};
pub(crate) use self::plan::{FailOn, Plan};
pub(crate) use self::rosa::Rosa;

/// Keeps declared infrastructure in its desired state.
#[derive(Debug, Parser)]
#[command(name = "trimtab", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) global: Global,
    #[command(flatten)]
    pub(crate) rosa: Rosa,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Apply declarations, and act as a worker until each resource is ready or needs a person
    Up(Up),
    /// Create the tables, indexes and queues that are missing
    Init,
    /// Check declarations for errors, without using a store
    Validate {
        /// The folder of declarations
        dir: PathBuf,
    },
    /// Show the input that each resource's module would get
    Render(Render),
    /// Draw the declared resources and their dependencies, as Mermaid or, with `-o dot`, as DOT
    Graph {
        /// The folder of declarations
        dir: PathBuf,
        /// Only the resources whose state path matches, with their direct parents and dependants
        glob: Option<Glob>,
    },
    /// Show what `apply` would change, and which dependants would run again; writes nothing
    Plan(Plan),
    /// Store declarations and wake the workers
    Apply(Apply),
    /// Apply each new commit of a git branch, until SIGTERM
    Follow(Follow),
    /// Run a worker, which starts runs and records their results, until SIGTERM
    Worker(Work),
    /// List resources and their phases
    Status(Status),
    /// Wait until each resource is ready or needs a person; exit 1 unless all are ready or deleted,
    /// or if the glob matches no present or past resource
    Wait {
        /// Only the resources whose state path matches, such as 'aws/prod/**' [default: all]
        glob: Option<Glob>,
        /// Stop waiting after this long
        #[arg(long, default_value = "60s")]
        timeout: Interval,
    },
    /// Say what caused a resource's last run, what it waits for, and what comes next
    Why {
        /// The resource's state path, such as local/dev/greeting/hello
        path: StatePath,
    },
    /// List a resource's past runs, newest first
    History {
        /// The resource's state path, such as local/dev/greeting/hello
        path: StatePath,
        /// The most entries to list
        #[arg(long, default_value_t = 50, value_parser = count(10_000))]
        limit: usize,
    },
    /// Print the log of a resource's run
    Logs {
        /// The resource's state path, such as local/dev/greeting/hello
        path: StatePath,
        /// A run's id, from `trimtab history` [default: the last run that ended]
        #[arg(long, value_name = "ID")]
        run: Option<Id>,
    },
    /// Show a resource's outputs
    Outputs {
        /// The resource's state path, such as local/dev/greeting/hello
        path: StatePath,
        /// Show sensitive values too
        #[arg(long)]
        show_secrets: bool,
    },
    /// Run resources again now, even if nothing has changed
    Request(Request),
    /// Stop new runs of matching resources, including any declared later; with no glob, list the
    /// pauses
    Pause {
        /// The state paths to pause, such as 'aws/prod/**'
        glob: Option<Glob>,
        /// A note on why you are pausing, shown by `status` and `history`
        #[arg(long, requires = "glob")]
        reason: Option<String>,
    },
    /// End your pause, make an exception to a pause, or let a halted rollout go on
    Resume(Resume),
    /// Remove a resource from the store, without destroying what it created
    Forget(Forget),
    /// Give up the runs on a host that is lost for good, so that other workers retry them
    Recover {
        /// The host's name, as `trimtab why` shows it
        host: String,
    },
    /// Approve a held plan, so that the resource's next run applies it
    Approve {
        /// The resource's state path, such as local/dev/greeting/hello
        path: StatePath,
        /// The plan's id, from `trimtab why`
        #[arg(long, value_name = "ID")]
        plan: String,
        /// A note on why you are doing this, shown by `history`
        #[arg(long)]
        reason: Option<String>,
    },
    /// Have the next run free a Terraform state lock that an ended run left behind
    Unlock {
        /// The resource's state path, such as local/dev/greeting/hello
        path: StatePath,
        /// A note on why you are doing this, shown by `history`
        #[arg(long)]
        reason: Option<String>,
    },
    /// Plan and apply, as the module of a `terraform:` resource
    #[command(name = trimtab_terraform::TERRAFORM_ARGUMENT, hide = true)]
    RunTerraform,
    /// List, resend or delete dead letters, which report parked resources and unusable messages
    #[command(subcommand)]
    Dlq(Dlq),
    /// Take over from qontract-reconcile the resources that an app-interface tree declares; starts
    /// no run
    Adopt {
        /// The folder of declarations
        dir: PathBuf,
        /// Only the resources whose state path matches, such as 'aws/prod/**'
        #[arg(long, value_name = "GLOB")]
        only: Option<Glob>,
        /// Show what would be adopted, and write nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Hand resources back to qontract-reconcile
    Release {
        /// The state paths to hand back, such as 'aws/prod/**'
        glob: Glob,
    },
    /// Return a module's outputs from inside its Job
    #[command(name = trimtab_worker::WRITE_OUTPUTS_ARGUMENT, hide = true)]
    WriteOutputs,
    /// Serve the HTTP API and the web page; TRIMTAB_API_TOKEN sets their token
    Serve(Serve),
    /// Print a shell's completion script
    Completions {
        /// The shell that will read the script
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// Whether the command opens the store, the queue or the secret store.
    pub(crate) fn needs_home(&self) -> bool {
        match self {
            Self::Validate { .. }
            | Self::Graph { .. }
            | Self::Completions { .. }
            | Self::RunTerraform
            | Self::WriteOutputs => false,
            Self::Render(args) => args.show_secrets,
            _ => true,
        }
    }

    /// Whether the command may create a missing store. The other commands only inspect or steer
    /// existing resources, so a store that they created would be empty and in the wrong place.
    pub(crate) fn may_create_store(&self) -> bool {
        matches!(
            self,
            Self::Up(_)
                | Self::Apply(_)
                | Self::Init
                | Self::Worker(_)
                | Self::Follow(Follow { forget: false, .. })
        )
    }

    /// Whether the command can print its result in `form`.
    pub(crate) fn can_print(&self, form: OutputForm) -> bool {
        match form {
            OutputForm::Table | OutputForm::Json => true,
            OutputForm::Markdown => matches!(self, Self::Plan(_)),
            OutputForm::Mermaid | OutputForm::Dot => matches!(self, Self::Graph { .. }),
        }
    }

    /// The folder of declarations that the command reads, if any.
    pub(crate) fn source_dir(&self) -> Option<&Path> {
        match self {
            Self::Up(Up { dir, .. })
            | Self::Apply(Apply { dir, .. })
            | Self::Plan(Plan { dir, .. })
            | Self::Render(Render { dir, .. })
            | Self::Validate { dir }
            | Self::Graph { dir, .. }
            | Self::Adopt { dir, .. } => Some(dir),
            _ => None,
        }
    }
}

/// Parses a number from 1 to `most`.
fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

#[derive(Debug, Args)]
pub(crate) struct Guards {
    /// Write nothing if more resources than this would be deleted
    #[arg(long, default_value_t = 10, value_name = "N")]
    pub(crate) max_deletes: usize,
    /// Apply even if this git commit does not descend from the last commit applied
    #[arg(long)]
    pub(crate) force: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Processes {
    /// The most module processes to run at once [default: 64, and fewer for Terraform, according to
    /// cores and memory]
    #[arg(long, env = "TRIMTAB_MAX_PROCESSES", value_name = "N", value_parser = count(10_000))]
    pub(crate) max_processes: Option<usize>,
}

#[derive(Debug, Args)]
pub(crate) struct Work {
    /// The most queue messages to handle at once; this does not limit runs
    #[arg(long, env = "TRIMTAB_CONCURRENCY", default_value_t = 16, value_name = "N", value_parser = count(1000))]
    pub(crate) concurrency: usize,
    #[command(flatten)]
    pub(crate) processes: Processes,
    /// How often to search the store for work that is due [default: 1s on SQLite, else 5s]
    #[arg(long, env = "TRIMTAB_SWEEP_INTERVAL", value_name = "DURATION")]
    pub(crate) sweep_interval: Option<Interval>,
    /// Serve /healthz, /readyz and /metrics here, such as 127.0.0.1:9090 [default: off]
    #[arg(long, env = "TRIMTAB_LISTEN", value_name = "ADDR")]
    pub(crate) listen: Option<String>,
}

#[derive(Debug, Args)]
pub(crate) struct Up {
    /// The folder of declarations
    pub(crate) dir: PathBuf,
    /// Keep running, and apply again when a declaration, script, manifest or Terraform file changes
    #[arg(long)]
    pub(crate) watch: bool,
    /// Stop waiting after this long; runs that have started go on
    #[arg(long, conflicts_with = "watch")]
    pub(crate) timeout: Option<Interval>,
    #[command(flatten)]
    pub(crate) guards: Guards,
    #[command(flatten)]
    pub(crate) work: Work,
}

#[derive(Debug, Args)]
pub(crate) struct Render {
    /// The folder of declarations
    pub(crate) dir: PathBuf,
    /// Only the resources whose state path matches, such as 'aws/prod/**' [default: all]
    pub(crate) glob: Option<Glob>,
    /// Show the secret values in place of `$secret` references
    #[arg(long)]
    pub(crate) show_secrets: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Apply {
    /// The folder of declarations
    pub(crate) dir: PathBuf,
    /// Only the resources whose state path matches, such as 'aws/prod/**'
    #[arg(long, value_name = "GLOB")]
    pub(crate) only: Option<Glob>,
    /// Wait for the resources that this apply changed, and for their dependants
    #[arg(long)]
    pub(crate) wait: bool,
    /// Give up waiting after this long
    #[arg(long, requires = "wait")]
    pub(crate) timeout: Option<Interval>,
    #[command(flatten)]
    pub(crate) guards: Guards,
}

#[derive(Debug, Args)]
pub(crate) struct Status {
    /// Only the resources whose state path matches, such as 'aws/prod/**' [default: all]
    pub(crate) glob: Option<Glob>,
    /// Only resources in these phases
    #[arg(long, value_delimiter = ',')]
    pub(crate) phase: Vec<Phase>,
    /// Count resources by this field instead of listing them
    #[arg(long, value_name = "FIELD")]
    pub(crate) group_by: Option<GroupBy>,
    /// List the `trimtab follow` processes instead, each with its last commit and any error
    #[arg(long, conflicts_with_all = ["glob", "phase", "group_by"])]
    pub(crate) followers: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum GroupBy {
    Reason,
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
pub(crate) struct Serve {
    /// The address to listen on; any but a loopback address needs TRIMTAB_API_TOKEN
    #[arg(
        long,
        env = "TRIMTAB_LISTEN",
        default_value = "127.0.0.1:8080",
        value_name = "ADDR"
    )]
    pub(crate) listen: String,
    /// Host names to accept besides localhost, such as an ingress's
    #[arg(
        long,
        env = "TRIMTAB_ALLOWED_HOSTS",
        value_delimiter = ',',
        value_name = "NAMES"
    )]
    pub(crate) allowed_hosts: Vec<String>,
}

#[derive(Debug, clap::Args)]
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
