//! The command line. Doc comments here are the help text.

mod follow;
mod global;
mod help;
mod plan;
mod rosa;
mod steer;

use std::path::{Path, PathBuf};

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
use trimtab_engine::Phase;
use trimtab_schemas::{Glob, Id, Interval, StatePath};

pub(crate) use self::follow::Follow;
pub(crate) use self::global::{Format, Global, LogFormat, OutputForm};
pub(crate) use self::help::{command_line, parse};
pub(crate) use self::plan::{FailOn, Plan};
pub(crate) use self::rosa::Rosa;
pub(crate) use self::steer::{Cancel, Dlq, Exec, Forget, Request, Resume};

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
    /// Create the tables and queues that are missing, and build or mend the index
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
    /// List a resource's past runs, or the changes, runs and actions in a glob, newest first
    History {
        /// A resource's state path, or a glob such as 'aws/prod/**' [default: all]
        glob: Option<Glob>,
        /// Only what happened within this long, such as 7d
        #[arg(long, value_name = "DURATION")]
        since: Option<Interval>,
        /// The most entries to list [default: 50, or 10000 with --since]
        #[arg(long, value_parser = count(1_000_000))]
        limit: Option<usize>,
    },
    /// Print the log of a resource's run
    Logs {
        /// The resource's state path, such as local/dev/greeting/hello
        path: StatePath,
        /// A run's id, from `trimtab history` [default: the last run that ended]
        #[arg(long, value_name = "ID")]
        run: Option<Id>,
        /// Print the output of the run that is going or about to start, as it comes, until it ends
        #[arg(long, short)]
        follow: bool,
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
    /// Interrupt the runs that are going, and park their resources
    Cancel(Cancel),
    /// Run a command in a resource's folder, with its backend, variables and credentials
    Exec(Exec),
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
    /// Move the fleet to another store, and close this one
    Migrate(Migrate),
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
    /// Serve the HTTP API and the web page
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

    /// Whether the command can go through the API, with `--server`.
    pub(crate) fn has_route(&self) -> bool {
        let looks = matches!(
            self,
            Self::Status(_)
                | Self::Wait { .. }
                | Self::Why { .. }
                | Self::History { .. }
                | Self::Logs { .. }
                | Self::Outputs {
                    show_secrets: false,
                    ..
                }
        );
        let steers = matches!(
            self,
            Self::Request(_)
                | Self::Cancel(_)
                | Self::Pause { .. }
                | Self::Resume(_)
                | Self::Approve { .. }
                | Self::Dlq(_)
        );
        looks
            || steers
            || matches!(
                self,
                Self::Unlock { .. } | Self::Exec(_) | Self::Forget(_) | Self::Recover { .. }
            )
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
    /// Post here when something needs a person: a CloudEvent, signed with TRIMTAB_NOTIFY_SECRET, or
    /// with slack+URL a Slack message; may be repeated
    #[arg(
        long,
        env = "TRIMTAB_NOTIFY",
        value_name = "URL",
        value_delimiter = ',',
        hide_env_values = true
    )]
    pub(crate) notify: Vec<String>,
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
    /// Compare with every stored record, and do not trust the store's index
    #[arg(long)]
    pub(crate) full: bool,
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
pub(crate) struct Migrate {
    /// The new store, in any form that --store takes
    #[arg(long, value_name = "URL")]
    pub(crate) to: Option<String>,
    /// Open this store again, after a migration that died
    #[arg(long, conflicts_with = "to")]
    pub(crate) undo: bool,
    /// With --undo, open it even after a finished migration, because the new store is lost for good
    #[arg(long, requires = "undo")]
    pub(crate) force: bool,
    /// An address without its flag. It is taken here, since clap's error would quote its password.
    #[arg(hide = true)]
    pub(crate) stray: Option<String>,
}

#[derive(Debug, Args)]
pub(crate) struct Serve {
    /// The address to listen on; any but a loopback address needs TRIMTAB_API_TOKEN or --access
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
    /// A file that says how people sign in, and which groups and tokens have which role
    #[arg(long, env = "TRIMTAB_ACCESS", value_name = "FILE")]
    pub(crate) access: Option<PathBuf>,
}
