//! The global flags, checked and turned into backends.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use trimtab_backends::queue::NoQueue;
use trimtab_backends::secrets::VaultSettings;
use trimtab_backends::{
    AddressError, Backends, IfMissing, QueueAddress, Secrets, SecretsAddress, Store, StoreAddress,
    SystemClock, files,
};
use trimtab_producer::{Problem, Source};
use trimtab_schemas::Interval;
use trimtab_sdk::Registry;
use trimtab_worker::{
    JobsSettings, MOST_RECEIVERS, NotifySettings, ProcessLimits, ProcessSettings, Receiver,
    SigningKey, Telemetry, Tracer, WorkerSettings,
};

use crate::args::{Command, Format, Global, OutputForm, Rosa, Work};
use crate::exit::UsageError;
use crate::home::{self, DATABASE};
use crate::output;
use crate::registry::builtin_types;
use crate::remote::{self, Remote};

const NOTIFY_SECRET: &str = "TRIMTAB_NOTIFY_SECRET";
/// Where `trimtab serve` listens by default.
const LOCAL_PAGE: &str = "http://localhost:8080/";

#[derive(Debug)]
pub(crate) struct Settings {
    home: PathBuf,
    may_create_store: bool,
    /// The source folder that this command applies, if neither the home nor the store was given.
    applied_by_default: Option<PathBuf>,
    /// Set if the command goes through the API, and so opens no backend.
    pub(crate) server: Option<Remote>,
    pub(crate) public_url: Option<reqwest::Url>,
    pub(crate) store: StoreAddress,
    queue: QueueAddress,
    secrets: SecretsAddress,
    pub(crate) allow_commands: bool,
    pub(crate) jobs: Option<JobsSettings>,
    pub(crate) job_start_timeout: Duration,
    rosa: Rosa,
    pub(crate) format: Format,
    /// For the commands that have more forms than `format`.
    pub(crate) form: OutputForm,
    pub(crate) qontract_metrics: bool,
}

impl Settings {
    pub(crate) fn new(global: Global, rosa: Rosa, command: &Command) -> Result<Self> {
        let here = std::env::current_dir().context("cannot find the current directory")?;
        fn given<T>(
            flag: &str,
            text: Option<String>,
            here: &Path,
            parse: fn(&str, &Path) -> Result<T, AddressError>,
        ) -> Result<Option<T>, UsageError> {
            text.map(|text| {
                parse(&text, here).map_err(|error| UsageError(format!("{flag}: {error}")))
            })
            .transpose()
        }
        if !command.can_print(global.output) {
            return Err(UsageError("this command's --output is `table` or `json`; `markdown` is for `plan`, and `mermaid` and `dot` are for `graph`".to_owned()).into());
        }
        let store = given("--store", global.store, &here, StoreAddress::parse)?;
        let server = global.server.filter(|address| !address.is_empty());
        if server.is_some() && command.needs_home() && !command.has_route() && store.is_none() {
            let what = if matches!(command, Command::Outputs { .. }) {
                "--show-secrets"
            } else {
                "this command"
            };
            return Err(UsageError(format!("{what} needs the store itself, and cannot go through --server (TRIMTAB_SERVER); give --store")).into());
        }
        let server = server
            .filter(|_| command.has_route())
            .as_deref()
            .map(Remote::new)
            .transpose()?;
        let is_default = global.home.is_none() && store.is_none();
        let source_dir = command.source_dir().filter(|_| is_default);
        let home = match (global.home, &store) {
            (Some(home), _) => here.join(home).components().collect(),
            _ if !command.needs_home() || server.is_some() => here.join(home::NAME),
            (None, Some(StoreAddress::DynamoDb(_) | StoreAddress::Postgres(_))) => {
                home::nearest(&here)
            }
            // Even beside a SQLite file of the user's choice, the home holds Terraform's state.
            (None, _) => home::find(&here, source_dir)?,
        };
        let applied_by_default = source_dir
            .filter(|_| command.may_create_store())
            .map(Path::to_owned);
        if applied_by_default.is_some() && home != here.join(home::NAME) {
            output::note(format_args!(
                "using the home {}",
                output::plain(home.display())
            ));
        }
        let store = store.unwrap_or_else(|| StoreAddress::Sqlite(home.join(DATABASE)));
        let queue =
            given("--queue", global.queue, &here, QueueAddress::parse)?.unwrap_or_else(|| {
                match &store {
                    StoreAddress::Postgres(address) => QueueAddress::Postgres(address.clone()),
                    _ => QueueAddress::Sqlite(home.join(DATABASE)),
                }
            });
        let secrets = given("--secrets", global.secrets, &here, SecretsAddress::parse)?;
        Ok(Self {
            // Whoever can write to a shared store could otherwise run anything on the worker's
            // host.
            allow_commands: global
                .allow_commands
                .unwrap_or(matches!(store, StoreAddress::Sqlite(_))),
            secrets: secrets.unwrap_or_else(|| SecretsAddress::File(home.join("secrets.json"))),
            jobs: global.jobs.map(|place| JobsSettings {
                context: place.context,
                namespace: place.namespace,
                outputs_image: global.outputs_image,
            }),
            job_start_timeout: global.job_start_timeout.duration(),
            server,
            public_url: global
                .public_url
                .map(|url| remote::page_url("--public-url", &url))
                .transpose()?,
            rosa,
            form: global.output,
            format: if global.output == OutputForm::Json {
                Format::Json
            } else {
                Format::Table
            },
            qontract_metrics: global.qontract_metrics,
            may_create_store: command.may_create_store(),
            applied_by_default,
            home,
            store,
            queue,
        })
    }

    pub(crate) fn home(&self) -> &Path {
        &self.home
    }

    fn terraform_home(&self) -> PathBuf {
        self.home.join("terraform")
    }

    /// Creates the home, and returns the folder in it for the clone of the follower `id`.
    pub(crate) fn clone_dir(&self, id: &str) -> Result<PathBuf> {
        self.create_home()?;
        Ok(self.home.join("follow").join(id))
    }

    fn runs_dir(&self) -> PathBuf {
        self.home.join(home::RUNS)
    }

    /// trimtab's own files and folders, which must not be read as declarations if they lie in the
    /// source.
    pub(crate) fn own_files(&self) -> Vec<PathBuf> {
        let secrets = if let SecretsAddress::File(file) = &self.secrets {
            Some(file.clone())
        } else {
            None
        };
        [self.home.clone(), self.runs_dir()]
            .into_iter()
            .chain(secrets)
            .collect()
    }

    pub(crate) fn is_local(&self) -> bool {
        matches!(self.store, StoreAddress::Sqlite(_))
    }

    /// Creates the home. It holds secrets, so it gets a `.gitignore`, unless it is an existing
    /// folder that is not named `.trimtab`.
    fn create_home(&self) -> Result<()> {
        let is_ours = !self.home.exists() || self.home.ends_with(home::NAME);
        let ignore = self.home.join(".gitignore");
        files::create_private_dir(&self.home)
            .and_then(|()| {
                if is_ours && !ignore.exists() {
                    std::fs::write(ignore, "*\n")
                } else {
                    Ok(())
                }
            })
            .with_context(|| format!("cannot create {}", self.home.display()))
    }

    pub(crate) async fn store(&self) -> Result<Arc<dyn Store>> {
        Ok(self.store.open(IfMissing::TreatAsEmpty).await?)
    }

    pub(crate) fn secrets(&self) -> Result<Arc<dyn Secrets>> {
        Ok(self.secrets.open(&VaultSettings::from_environment())?)
    }

    /// Opens the store, the queue and the secret store. For a command that may not create a store,
    /// [`IfMissing::Create`] means [`IfMissing::Await`].
    pub(crate) async fn backends(&self, if_missing: IfMissing) -> Result<Backends> {
        let is_refused = if_missing == IfMissing::Create && !self.may_create_store;
        let if_missing = if is_refused {
            IfMissing::Await
        } else {
            if_missing
        };
        let in_home = |file: &PathBuf| file.starts_with(&self.home);
        let uses_home = matches!(&self.store, StoreAddress::Sqlite(file) if in_home(file))
            || matches!(&self.queue, QueueAddress::Sqlite(file) if in_home(file));
        if uses_home && if_missing == IfMissing::Create {
            self.create_home()?;
        }
        let (store, queue) = (
            self.store.open(if_missing).await?,
            self.queue.open(if_missing).await?,
        );
        if let Some(source) = &self.applied_by_default
            && let Err(error) = home::remember(source, &self.home)
        {
            // The user's directory may be read-only. Searching still finds a home in or around the
            // source.
            tracing::debug!("cannot remember the home of {}: {error}", source.display());
        }
        Ok(Backends {
            store,
            queue,
            secrets: self.secrets()?,
            clock: Arc::new(SystemClock),
        })
    }

    /// Opens the store and the secret store for a preview, which must change nothing and so gets no
    /// queue.
    pub(crate) async fn backends_without_queue(&self) -> Result<Backends> {
        Ok(Backends {
            store: self.store().await?,
            queue: Arc::new(NoQueue),
            secrets: self.secrets()?,
            clock: Arc::new(SystemClock),
        })
    }

    /// The built-in types, with the settings that their runs need.
    pub(crate) fn registry(&self) -> Result<Arc<Registry>> {
        Ok(Arc::new(builtin_types(
            self.rosa.settings()?,
            self.terraform_home(),
        )))
    }

    /// Reads the declarations in `dir`. Reading runs nothing, so it ignores the ROSA settings and
    /// works even if they are wrong.
    pub(crate) fn read_source(&self, dir: &Path) -> Result<Source, Problem> {
        let registry = builtin_types(Default::default(), self.terraform_home());
        trimtab_producer::load(
            dir,
            &self.own_files(),
            &registry,
            trimtab_qontract::read_tree,
        )
    }

    fn notify(&self, addresses: &[String]) -> Result<NotifySettings, UsageError> {
        let addresses = BTreeSet::from_iter(
            addresses
                .iter()
                .map(|address| address.trim())
                .filter(|address| !address.is_empty()),
        );
        if addresses.len() > MOST_RECEIVERS {
            return Err(UsageError(format!(
                "--notify takes up to {MOST_RECEIVERS} addresses"
            )));
        }
        let receivers = addresses
            .into_iter()
            .map(Receiver::parse)
            .collect::<Result<_, _>>();
        let key = std::env::var(NOTIFY_SECRET)
            .ok()
            .as_deref()
            .map(SigningKey::new)
            .transpose();
        Ok(NotifySettings {
            receivers: receivers.map_err(|cause| UsageError(format!("--notify: {cause}")))?,
            key: key.map_err(|cause| UsageError(format!("{NOTIFY_SECRET}: {cause}")))?,
            page: self
                .public_url
                .as_ref()
                .map_or(LOCAL_PAGE, reqwest::Url::as_str)
                .to_owned(),
        })
    }

    /// Where the command looks, for messages.
    pub(crate) fn place(&self) -> String {
        self.server
            .as_ref()
            .map_or_else(|| self.store.to_string(), Remote::to_string)
    }

    /// Builds a worker's settings. With `--listen`, it also starts the server for health and
    /// metrics.
    pub(crate) async fn worker(&self, work: &Work, backends: &Backends) -> Result<WorkerSettings> {
        let telemetry = Arc::new(Telemetry::with_tracer(
            Tracer::from_environment().map_err(anyhow::Error::msg)?,
        ));
        if let Some(address) = &work.listen {
            trimtab_server::listen::start(
                address,
                Arc::new(Health(telemetry.clone())),
                backends,
                self.qontract_metrics,
            )
            .await?;
        }
        if self.allow_commands {
            self.home.to_str().context("--home must be UTF-8")?;
            self.create_home()?;
        }
        let default_sweep = Duration::from_secs(if self.is_local() { 1 } else { 5 });
        Ok(WorkerSettings {
            telemetry,
            notify: self.notify(&work.notify)?,
            jobs: self.jobs.clone(),
            job_start_timeout: self.job_start_timeout,
            registry: self.registry()?,
            concurrency: work.concurrency,
            process_limits: ProcessLimits::new(work.processes.max_processes),
            sweep_interval: work
                .sweep_interval
                .map_or(default_sweep, Interval::duration),
            processes: self.allow_commands.then(|| ProcessSettings {
                runs_dir: self.runs_dir(),
                queue: self.queue.clone(),
            }),
        })
    }
}

/// Whoever runs this command, shown as `USER@HOST` in histories and pauses.
pub(crate) fn who(reason: Option<String>) -> trimtab_fleet::Who {
    let user = ["USER", "LOGNAME"]
        .into_iter()
        .find_map(|name| std::env::var(name).ok().filter(|user| !user.is_empty()));
    let user = user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw()));
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    trimtab_fleet::Who::new(
        &format!("{user}@{host}"),
        Some(&user),
        &host,
        reason.as_deref(),
    )
}

/// Gives the `--listen` server a worker's readiness and metrics.
struct Health(Arc<Telemetry>);

impl trimtab_server::listen::WorkerHealth for Health {
    fn unready(&self) -> Option<&'static str> {
        self.0.unready()
    }

    fn registry(&self) -> &prometheus_client::registry::Registry {
        self.0.registry()
    }
}
