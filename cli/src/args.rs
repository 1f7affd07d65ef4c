//! The command line. Doc comments here are the help text.

use std::path::{Path, PathBuf};

use clap::builder::{BoolishValueParser, RangedU64ValueParser};
use clap::{ArgGroup, Args, Parser, Subcommand, ValueEnum};
use trimtab_engine::Phase;
use trimtab_producer::ChangeKind;
use trimtab_schemas::job::is_kubernetes_name;
use trimtab_schemas::{Glob, Id, Interval, StatePath};

/// Keeps declared infrastructure in its desired state.
#[derive(Debug, Parser)]
#[command(name = "trimtab", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) global: Global,
    #[command(flatten)]
    pub(crate) rosa: crate::rosa::Rosa,
}

/// Addresses stay text here, because clap quotes a value that it refuses and one may hold a password.
#[derive(Debug, Args)]
#[command(next_help_heading = "Settings", about = None, long_about = None)]
pub(crate) struct Global {
    /// The directory for everything local [default: the .trimtab that this repository or source has, else ./.trimtab]
    #[arg(long, global = true, env = "TRIMTAB_HOME", value_name = "DIR")]
    pub(crate) home: Option<PathBuf>,
    /// dynamodb://TABLE or sqlite://FILE [default: SQLite under home]
    #[arg(long, global = true, env = "TRIMTAB_STORE", value_name = "URL")]
    pub(crate) store: Option<String>,
    /// sqs://NAME, amqp[s]://USER:PASS@HOST:PORT/VHOST?queue=NAME or sqlite://FILE [default: SQLite under home]
    #[arg(long, global = true, env = "TRIMTAB_QUEUE", value_name = "URL", hide_env_values = true)]
    pub(crate) queue: Option<String>,
    /// vault://MOUNT or file://FILE [default: secrets.json under home]
    #[arg(long, global = true, env = "TRIMTAB_SECRETS", value_name = "URL")]
    pub(crate) secrets: Option<String>,
    /// Run process modules [default: only with a SQLite store]
    #[arg(long, global = true, env = "TRIMTAB_ALLOW_COMMANDS", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) allow_commands: Option<bool>,
    /// Where Jobs run: CONTEXT/NAMESPACE or in-cluster/NAMESPACE [default: `image:` modules do not run]
    #[arg(long, global = true, env = "TRIMTAB_JOBS", value_name = "PLACE", value_parser = jobs_place)]
    pub(crate) jobs: Option<JobsPlace>,
    /// trimtab's own image, which returns the outputs of `image:` modules
    #[arg(long, global = true, env = "TRIMTAB_OUTPUTS_IMAGE", value_name = "IMAGE")]
    #[arg(default_value = concat!("trimtab:", env!("CARGO_PKG_VERSION")))]
    pub(crate) outputs_image: String,
    /// How long a Job's Pod may take to be scheduled, pull its image and start
    #[arg(
        long,
        global = true,
        env = "TRIMTAB_JOB_START_TIMEOUT",
        default_value = "10m",
        value_name = "DURATION"
    )]
    pub(crate) job_start_timeout: Interval,
    /// Add qontract-reconcile's `external_resources_*` series, which name each resource, to /metrics
    #[arg(long, global = true, env = "TRIMTAB_QONTRACT_METRICS", value_parser = BoolishValueParser::new())]
    pub(crate) qontract_metrics: bool,
    /// The form of results
    #[arg(short, long, global = true, env = "TRIMTAB_OUTPUT", default_value = "table", value_name = "FORM")]
    pub(crate) output: Format,
    /// The form of logs; TRIMTAB_LOG sets their level
    #[arg(long, global = true, env = "TRIMTAB_LOG_FORMAT", default_value = "text", value_name = "FORM")]
    pub(crate) log_format: LogFormat,
}

#[derive(Clone, Debug)]
pub(crate) struct JobsPlace {
    pub(crate) context: Option<String>,
    pub(crate) namespace: String,
}

/// A context's name may hold slashes, as an ARN does.
fn jobs_place(text: &str) -> Result<JobsPlace, &'static str> {
    let parts = text
        .rsplit_once('/')
        .filter(|(context, namespace)| !context.is_empty() && is_kubernetes_name(namespace, false));
    let (context, namespace) = parts.ok_or("expected CONTEXT/NAMESPACE or in-cluster/NAMESPACE")?;
    Ok(JobsPlace {
        context: (context != "in-cluster").then(|| context.to_owned()),
        namespace: namespace.to_owned(),
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Table,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Apply declarations, then work in this process until all is settled
    Up(Up),
    /// Create the tables, indexes and queues that are missing
    Init,
    /// Check declarations; needs no store
    Validate { dir: PathBuf },
    /// Show what each resource resolves to
    Render(Render),
    /// Show what `apply` would change; writes nothing
    Plan(Plan),
    /// Store declarations and wake the workers
    Apply(Apply),
    /// Consume wake-ups until SIGTERM
    Worker(Work),
    /// List resources and their phases
    Status(Status),
    /// Wait until all is settled; exit 1 unless all is ready or deleted, or if the glob never matched anything
    Wait {
        glob: Option<Glob>,
        /// Give up after this long
        #[arg(long, default_value = "60s")]
        timeout: Interval,
    },
    /// Say what caused a resource's last run, what it waits for, and what comes next
    Why { path: StatePath },
    /// List a resource's past runs, newest first
    History {
        path: StatePath,
        /// How many to list
        #[arg(long, default_value_t = 50, value_parser = count(10_000))]
        limit: usize,
    },
    /// Print what a resource's module printed
    Logs {
        path: StatePath,
        /// A run from `history` [default: the last that ended]
        #[arg(long, value_name = "ID")]
        run: Option<Id>,
    },
    /// Show a resource's outputs
    Outputs {
        path: StatePath,
        /// Show sensitive values too
        #[arg(long)]
        show_secrets: bool,
    },
    /// Run resources again now
    Request(Request),
    /// Start no new runs of what matches, now or later; with no glob, list the pauses
    Pause {
        glob: Option<Glob>,
        /// Why, for `status` and `history`
        #[arg(long, requires = "glob")]
        reason: Option<String>,
    },
    /// End your pause, make an exception to a pause, or let a halted rollout go on
    Resume(crate::commands::operate::pauses::Resume),
    /// Drop a record without destroying its resource
    Forget(Forget),
    /// End the runs of a host that is lost for good, so that other workers retry them
    Recover {
        /// The host's name, as `why` shows it
        host: String,
    },
    /// Let the held plan that `why` shows be applied
    Approve {
        path: StatePath,
        /// Its id, from `why`
        #[arg(long, value_name = "ID")]
        plan: String,
        /// Why, for `history`
        #[arg(long)]
        reason: Option<String>,
    },
    /// Free the Terraform lock of a run that has ended
    Unlock {
        path: StatePath,
        /// Why, for `history`
        #[arg(long)]
        reason: Option<String>,
    },
    /// Plan and apply, as the module of a `terraform:` resource
    #[command(name = trimtab_worker::TERRAFORM_ARGUMENT, hide = true)]
    RunTerraform,
    /// Look at, redrive or purge dead letters
    #[command(subcommand)]
    Dlq(Dlq),
    /// Take over the rows of qontract-reconcile's table that a tree declares; starts no run
    Adopt {
        dir: PathBuf,
        /// Only the resources that match
        #[arg(long, value_name = "GLOB")]
        only: Option<Glob>,
        /// Report, and write nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Hand rows back to qontract-reconcile
    Release { glob: Glob },
    /// Return a module's outputs from inside its Job
    #[command(name = trimtab_worker::WRITE_OUTPUTS_ARGUMENT, hide = true)]
    WriteOutputs,
    /// Serve the HTTP API and the web page; TRIMTAB_API_TOKEN sets their token
    Serve(crate::serve::Options),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

impl Command {
    /// Whether it opens the store, the queue or the secrets.
    pub(crate) fn needs_home(&self) -> bool {
        match self {
            Self::Validate { .. } | Self::Completions { .. } | Self::RunTerraform | Self::WriteOutputs => {
                false
            }
            Self::Render(args) => args.show_secrets,
            _ => true,
        }
    }

    /// The others only read or steer, and a store that they made would be empty and in the wrong place.
    pub(crate) fn may_create_store(&self) -> bool {
        matches!(self, Self::Up(_) | Self::Apply(_) | Self::Init | Self::Worker(_))
    }

    /// The folder of the declarations that it reads.
    pub(crate) fn source_dir(&self) -> Option<&Path> {
        match self {
            Self::Up(Up { dir, .. })
            | Self::Apply(Apply { dir, .. })
            | Self::Plan(Plan { dir, .. })
            | Self::Render(Render { dir, .. })
            | Self::Validate { dir }
            | Self::Adopt { dir, .. } => Some(dir),
            _ => None,
        }
    }
}

fn count(most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most)
}

#[derive(Debug, Args)]
pub(crate) struct Guards {
    /// Write nothing if more resources than this would be deleted
    #[arg(long, default_value_t = 10, value_name = "N")]
    pub(crate) max_deletes: usize,
    /// Apply a git checkout that does not descend from the last one applied
    #[arg(long)]
    pub(crate) force: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Processes {
    /// Module processes running at once [default: 64, and no more of Terraform than cores and memory allow]
    #[arg(long, env = "TRIMTAB_MAX_PROCESSES", value_name = "N", value_parser = count(10_000))]
    pub(crate) max_processes: Option<usize>,
}

#[derive(Debug, Args)]
pub(crate) struct Work {
    /// Deliveries handled at once
    #[arg(long, env = "TRIMTAB_CONCURRENCY", default_value_t = 16, value_name = "N", value_parser = count(1000))]
    pub(crate) concurrency: usize,
    #[command(flatten)]
    pub(crate) processes: Processes,
    /// How often to look for what is due [default: 1s on SQLite, else 5s]
    #[arg(long, env = "TRIMTAB_SWEEP_INTERVAL", value_name = "DURATION")]
    pub(crate) sweep_interval: Option<Interval>,
    /// Serve /healthz, /readyz and /metrics here, such as 127.0.0.1:9090 [default: off]
    #[arg(long, env = "TRIMTAB_LISTEN", value_name = "ADDR")]
    pub(crate) listen: Option<String>,
}

#[derive(Debug, Args)]
pub(crate) struct Up {
    pub(crate) dir: PathBuf,
    /// Stay up, and apply again when a declaration, script, manifest or Terraform file changes
    #[arg(long)]
    pub(crate) watch: bool,
    /// Give up after this long; runs go on
    #[arg(long, conflicts_with = "watch")]
    pub(crate) timeout: Option<Interval>,
    #[command(flatten)]
    pub(crate) guards: Guards,
    #[command(flatten)]
    pub(crate) work: Work,
}

#[derive(Debug, Args)]
pub(crate) struct Render {
    pub(crate) dir: PathBuf,
    pub(crate) glob: Option<Glob>,
    /// Put the values in place of `$secret` references
    #[arg(long)]
    pub(crate) show_secrets: bool,
}

#[derive(Debug, Args)]
pub(crate) struct Plan {
    pub(crate) dir: PathBuf,
    /// Only the resources that match
    #[arg(long, value_name = "GLOB")]
    pub(crate) only: Option<Glob>,
    /// Exit 1 on a change of these kinds: create, update, delete, orphan
    #[arg(long, value_delimiter = ',', value_name = "KINDS", value_parser = change_kind)]
    pub(crate) fail_on: Vec<ChangeKind>,
    /// Also run the changed resources' modules with DRY_RUN=True
    #[arg(long)]
    pub(crate) run: bool,
    #[command(flatten)]
    pub(crate) processes: Processes,
}

fn change_kind(text: &str) -> Result<ChangeKind, String> {
    let found = ChangeKind::ALL.into_iter().find(|kind| kind.as_str() == text);
    found.ok_or_else(|| format!("the kinds are {}", ChangeKind::ALL.map(ChangeKind::as_str).join(", ")))
}

#[derive(Debug, Args)]
pub(crate) struct Apply {
    pub(crate) dir: PathBuf,
    /// Only the resources that match
    #[arg(long, value_name = "GLOB")]
    pub(crate) only: Option<Glob>,
    /// Wait for what this apply changed, and for its dependants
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
    pub(crate) glob: Option<Glob>,
    /// Only resources in these phases
    #[arg(long, value_delimiter = ',')]
    pub(crate) phase: Vec<Phase>,
    /// Count resources instead of listing them
    #[arg(long, value_name = "FIELD")]
    pub(crate) group_by: Option<GroupBy>,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum GroupBy {
    Reason,
}

#[derive(Debug, Args)]
pub(crate) struct Request {
    pub(crate) glob: Glob,
    /// Only resources in these phases
    #[arg(long, value_delimiter = ',')]
    pub(crate) phase: Vec<Phase>,
    /// Why, for `why` and `history`
    #[arg(long)]
    pub(crate) reason: Option<String>,
}

#[derive(Debug, Args)]
pub(crate) struct Forget {
    pub(crate) path: StatePath,
    /// Why, for `history`
    #[arg(long)]
    pub(crate) reason: Option<String>,
    /// Drop it although its record says that it is running
    #[arg(long)]
    pub(crate) force: bool,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Dlq {
    /// List dead letters; consumes none
    List {
        /// Count letters instead of listing them
        #[arg(long, value_name = "FIELD", value_parser = ["cause"])]
        group_by: Option<String>,
    },
    /// Show one dead letter whole
    Show { id: String },
    /// Send dead letters back to the queue; a parked resource's revives it
    Redrive {
        #[command(flatten)]
        which: Selection,
        /// Letters a second
        #[arg(long, value_name = "N", default_value_t = crate::actions::dead_letters::DEFAULT_RATE, value_parser = count(10_000))]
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
    /// Those whose path matches
    #[arg(long, group = "which", value_name = "GLOB")]
    pub(crate) path: Option<Glob>,
    /// Those whose cause holds this text
    #[arg(long, group = "which", value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(crate) cause: Option<String>,
    /// Those whose resource has since become ready
    #[arg(long, group = "which")]
    pub(crate) resolved: bool,
    /// All of them
    #[arg(long, group = "which", conflicts_with_all = ["ids", "path", "cause", "resolved"])]
    pub(crate) all: bool,
}
