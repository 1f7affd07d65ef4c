//! The settings that every command accepts. Doc comments on their fields are the help text.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Args, ValueEnum};
use trimtab_schemas::job::is_kubernetes_name;
use trimtab_schemas::{Interval, Invalid};

/// The global flags. Addresses are parsed later, not by clap, because clap's errors quote the value
/// and an address may hold a password.
#[derive(Debug, Args)]
#[command(next_help_heading = "Settings", about = None, long_about = None)]
pub(crate) struct Global {
    /// The folder for trimtab's local files [default: the existing .trimtab of this repository or
    /// source, else ./.trimtab]
    #[arg(long, global = true, env = "TRIMTAB_HOME", value_name = "DIR")]
    pub(crate) home: Option<PathBuf>,
    /// Where records are stored: dynamodb://TABLE, postgres://USER:PASS@HOST:PORT/DATABASE or
    /// sqlite://FILE [default: SQLite in --home]
    #[arg(
        long,
        global = true,
        env = "TRIMTAB_STORE",
        value_name = "URL",
        hide_env_values = true
    )]
    pub(crate) store: Option<String>,
    /// The queue that wakes workers: sqs://NAME, amqp[s]://USER:PASS@HOST:PORT/VHOST?queue=NAME,
    /// postgres://USER:PASS@HOST:PORT/DATABASE or sqlite://FILE [default: a PostgreSQL store's database,
    /// else SQLite in --home]
    #[arg(
        long,
        global = true,
        env = "TRIMTAB_QUEUE",
        value_name = "URL",
        hide_env_values = true
    )]
    pub(crate) queue: Option<String>,
    /// Go through the API of `trimtab serve` here, with the token in TRIMTAB_API_TOKEN
    #[arg(long, global = true, env = "TRIMTAB_SERVER", value_name = "URL")]
    pub(crate) server: Option<String>,
    /// The address at which people reach the page, for sign-ins and for links in notifications
    #[arg(long, global = true, env = "TRIMTAB_PUBLIC_URL", value_name = "URL")]
    pub(crate) public_url: Option<String>,
    /// Where secrets are kept: vault://MOUNT or file://FILE [default: secrets.json in --home]
    #[arg(long, global = true, env = "TRIMTAB_SECRETS", value_name = "URL")]
    pub(crate) secrets: Option<String>,
    /// Allow `command:` and `terraform:` modules to run on this machine [default: only with a
    /// SQLite store]
    #[arg(long, global = true, env = "TRIMTAB_ALLOW_COMMANDS", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) allow_commands: Option<bool>,
    /// Where Kubernetes Jobs run: CONTEXT/NAMESPACE or in-cluster/NAMESPACE [default: none, so
    /// `image:` modules do not run]
    #[arg(long, global = true, env = "TRIMTAB_JOBS", value_name = "PLACE", value_parser = jobs_place)]
    pub(crate) jobs: Option<JobsPlace>,
    /// An image that contains trimtab; Jobs use it to return the outputs of `image:` modules
    #[arg(
        long,
        global = true,
        env = "TRIMTAB_OUTPUTS_IMAGE",
        value_name = "IMAGE"
    )]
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
    /// Add qontract-reconcile's `external_resources_*` series, which name each resource, to
    /// /metrics
    #[arg(long, global = true, env = "TRIMTAB_QONTRACT_METRICS", value_parser = BoolishValueParser::new())]
    pub(crate) qontract_metrics: bool,
    /// The format of results; `markdown` is for `plan`, and `mermaid` and `dot` are for `graph`
    #[arg(
        short,
        long,
        global = true,
        env = "TRIMTAB_OUTPUT",
        default_value = "table",
        value_name = "FORM"
    )]
    pub(crate) output: OutputForm,
    /// The format of logs; TRIMTAB_LOG sets their level
    #[arg(
        long,
        global = true,
        env = "TRIMTAB_LOG_FORMAT",
        default_value = "text",
        value_name = "FORM"
    )]
    pub(crate) log_format: LogFormat,
}

#[derive(Clone, Debug)]
pub(crate) struct JobsPlace {
    pub(crate) context: Option<String>,
    pub(crate) namespace: String,
}

/// Parses `--jobs`. It splits at the last slash, because a context's name, such as an ARN, may hold
/// slashes.
fn jobs_place(text: &str) -> Result<JobsPlace, Invalid> {
    let parts = text
        .rsplit_once('/')
        .filter(|(context, namespace)| !context.is_empty() && is_kubernetes_name(namespace, false));
    let (context, namespace) = parts.ok_or("expected CONTEXT/NAMESPACE or in-cluster/NAMESPACE")?;
    Ok(JobsPlace {
        context: (context != "in-cluster").then(|| context.to_owned()),
        namespace: namespace.to_owned(),
    })
}

/// The values of `--output`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum OutputForm {
    Table,
    Json,
    Markdown,
    Mermaid,
    Dot,
}

/// The forms that every command has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Table,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}
