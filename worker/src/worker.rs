//! A worker's settings, and the state that all of its tasks share.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::TaskTracker;
use trimtab_backends::Backends;
use trimtab_schemas::{Id, Lane, StatePath};
use trimtab_sdk::Registry;

use crate::ProcessLimits;
use crate::attention::Attended;
use crate::call_lines::CallLines;
use crate::error::Result;
use crate::health::StoreHealth;
use crate::known_caps::KnownCaps;
use crate::lineage::Lineage;
use crate::named_locks::NamedLocks;
use crate::notify::{Notifier, NotifySettings};
use crate::pool_reader::PoolReader;
use crate::process_limiter::ProcessLimiter;
use crate::recent_pauses::RecentPauses;
use crate::runners::Runners;
use crate::runners::handler::HandlerRunner;
use crate::runners::job::{JobRunner, JobsSettings};
use crate::runners::process::{ProcessRunner, ProcessSettings};
use crate::telemetry::Telemetry;
use crate::timers::Timers;

pub struct WorkerSettings {
    /// How many foreground messages are handled at once. The background lane gets a quarter as many
    /// in addition.
    pub concurrency: usize,
    pub process_limits: ProcessLimits,
    pub sweep_interval: Duration,
    /// With `None`, the worker refuses modules that run as processes.
    pub processes: Option<ProcessSettings>,
    /// With `None`, the worker refuses `image:` modules.
    pub jobs: Option<JobsSettings>,
    /// How long a Pod may take to be scheduled, pull its image and start.
    pub job_start_timeout: Duration,
    pub registry: Arc<Registry>,
    pub telemetry: Arc<Telemetry>,
    pub notify: NotifySettings,
}

pub(crate) struct Worker {
    pub(crate) backends: Backends,
    /// Names this worker in leases.
    pub(crate) id: Id,
    pub(crate) registry: Arc<Registry>,
    pub(crate) runners: Runners,
    pub(crate) telemetry: Arc<Telemetry>,
    pub(crate) limiter: ProcessLimiter,
    pub(crate) call_lines: CallLines,
    pub(crate) timers: Timers,
    pub(crate) health: StoreHealth,
    pub(crate) path_locks: NamedLocks,
    pub(crate) pools: PoolReader,
    pub(crate) lineage: Lineage,
    pub(crate) pauses: RecentPauses,
    pub(crate) caps: KnownCaps,
    pub(crate) attended: Attended,
    pub(crate) notifier: Notifier,
    pub(crate) tasks: TaskTracker,
    foreground: Arc<Semaphore>,
    background: Arc<Semaphore>,
    /// Limits the tasks for work that this worker learns of without a message, indexed by lane. The
    /// background lane has few permits, so that its work seldom delays a change.
    pub(crate) local: [Arc<Semaphore>; 2],
}

/// Returns how many messages of `lane` a worker handles at once.
pub(crate) fn capacity(concurrency: usize, lane: Lane) -> usize {
    match lane {
        Lane::Foreground => concurrency,
        Lane::Background => concurrency.div_ceil(4),
    }
}

impl Worker {
    /// Builds a worker. `ended` receives the path of each process run that ends, indexed by lane.
    pub(crate) fn new(
        backends: Backends,
        settings: WorkerSettings,
        cluster: Option<kube::Client>,
        ended: [mpsc::Sender<StatePath>; 2],
    ) -> Result<Self> {
        let WorkerSettings {
            concurrency,
            job_start_timeout,
            registry,
            ..
        } = settings;
        let id = backends.clock.fresh_id();
        let runners = Runners {
            process: settings
                .processes
                .map(|processes| ProcessRunner::new(processes, &backends, registry.clone(), ended))
                .transpose()?,
            jobs: JobRunner::if_set(
                settings.jobs.zip(cluster),
                job_start_timeout,
                &backends,
                registry.clone(),
            ),
            handlers: HandlerRunner {
                backends: backends.clone(),
                registry: registry.clone(),
                services: Default::default(),
                holder: id,
                job_start_timeout,
                clusters: Default::default(),
                stale_watches: Default::default(),
            },
        };
        let permits = |lane| Arc::new(Semaphore::new(capacity(concurrency, lane)));
        Ok(Self {
            id,
            backends,
            registry,
            telemetry: settings.telemetry,
            runners,
            limiter: ProcessLimiter::new(settings.process_limits),
            call_lines: CallLines::new(Lane::ALL.map(|lane| capacity(concurrency, lane))),
            timers: Timers::default(),
            health: StoreHealth::default(),
            path_locks: NamedLocks::default(),
            pools: PoolReader::default(),
            lineage: Lineage::default(),
            pauses: RecentPauses::default(),
            caps: KnownCaps::default(),
            attended: Attended::default(),
            notifier: Notifier::new(settings.notify),
            tasks: TaskTracker::new(),
            foreground: permits(Lane::Foreground),
            background: permits(Lane::Background),
            local: [concurrency, concurrency.div_ceil(8)]
                .map(|count| Arc::new(Semaphore::new(count))),
        })
    }

    pub(crate) fn deliveries(&self, lane: Lane) -> &Arc<Semaphore> {
        match lane {
            Lane::Foreground => &self.foreground,
            Lane::Background => &self.background,
        }
    }

    pub(crate) fn is_busy(&self, lane: Lane) -> bool {
        self.deliveries(lane).available_permits() == 0 || self.limiter.has_line(lane)
    }
}
