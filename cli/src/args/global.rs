//! The settings that every command accepts. Doc comments on their fields are the help text.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Args, ValueEnum};
use trimtab_schemas::job::is_kubernetes_name;
use trimtab_schemas::{Interval, Invalid};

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
    #[arg(
        long,
        global = true,
        env = "TRIMTAB_QUEUE",
        value_name = "URL",
        hide_env_values = true
    )]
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
    /// Add qontract-reconcile's `external_resources_*` series, which name each resource, to /metrics
    #[arg(long, global = true, env = "TRIMTAB_QONTRACT_METRICS", value_parser = BoolishValueParser::new())]
    pub(crate) qontract_metrics: bool,
    /// The form of results
    #[arg(
        short,
        long,
        global = true,
        env = "TRIMTAB_OUTPUT",
        default_value = "table",
        value_name = "FORM"
    )]
    pub(crate) output: Format,
    /// The form of logs; TRIMTAB_LOG sets their level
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

/// A context's name may hold slashes, as an ARN does.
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
