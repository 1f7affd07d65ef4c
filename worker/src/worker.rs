//! A worker's parts, and its life from start to clean shutdown.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::{Semaphore, mpsc};
use tokio_util::task::TaskTracker;
use tracing::{Instrument, error_span, info, warn};
use trimtab_backends::{Backends, queue};
use trimtab_schemas::{Id, Lane, RecordError, StatePath};

use crate::ProcessLimits;
use crate::call_lines::CallLines;
use crate::consume::consume;
use crate::error::Result;
use crate::handlers::{HandlerSettings, Services};
use crate::health::StoreHealth;
use crate::lineage::Lineage;
use crate::named_locks::NamedLocks;
use crate::reconcile::{PathHold, reconcile, reconcile_in_turn};
use crate::room::{ProcessKind, Room, Slot};
use crate::runners::Runners;
use crate::runners::handler::HandlerRunner;
use crate::runners::job::{JobRunner, JobsSettings};
use crate::runners::process::{ProcessRunner, ProcessSettings, Survivors};
use crate::sweeper;
use crate::telemetry::Telemetry;
use crate::timers::Timers;

/// Under Kubernetes' 30 seconds. A delivery that is cut off simply comes again.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(25);
const FAREWELL_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug)]
pub struct WorkerSettings {
    /// Deliveries handled at once. The background lane gets a quarter as many besides.
    pub concurrency: usize,
    pub max_processes: usize,
    pub sweep_interval: Duration,
    /// `None` refuses process modules.
    pub processes: Option<ProcessSettings>,
    /// `None` refuses `image:` modules.
    pub jobs: Option<JobsSettings>,
    pub handlers: HandlerSettings,
    pub telemetry: Arc<Telemetry>,
}

pub(crate) struct Worker {
    pub(crate) backends: Backends,
    /// Names this worker in leases.
    pub(crate) id: Id,
    pub(crate) services: Arc<Services>,
    pub(crate) runners: Runners,
    pub(crate) telemetry: Arc<Telemetry>,
    pub(crate) room: Room,
    pub(crate) call_lines: CallLines,
    pub(crate) timers: Timers,
    pub(crate) health: StoreHealth,
    pub(crate) path_locks: NamedLocks,
    pub(crate) pool_locks: NamedLocks,
    pub(crate) lineage: Lineage,
    pub(crate) tasks: TaskTracker,
    foreground: Arc<Semaphore>,
    background: Arc<Semaphore>,
    /// By lane, for work that this worker learns of without a message. The background has few, so that little of it is
    /// ever in a change's way.
    local: [Arc<Semaphore>; 2],
}

fn capacity(concurrency: usize, lane: Lane) -> usize {
    match lane {
        Lane::Foreground => concurrency,
        Lane::Background => concurrency.div_ceil(4),
    }
}

/// Works until `stop` completes, then finishes its deliveries. Runs go on without it.
pub async fn run(backends: Backends, settings: WorkerSettings, stop: impl Future<Output = ()>) -> Result<()> {
    let cluster = JobRunner::connect(settings.jobs.as_ref()).await?;
    run_on(backends, settings, cluster, stop).await
}

/// `cluster` is where its Jobs run.
pub(crate) async fn run_on(
    backends: Backends,
    settings: WorkerSettings,
    cluster: Option<kube::Client>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let [(ended, foreground), (drift_ended, background)] =
        Lane::ALL.map(|_| mpsc::channel(settings.concurrency));
    let mut endings = [(Lane::Foreground, foreground), (Lane::Background, background)];
    let mut worker = Worker::new(backends.clone(), settings.concurrency, settings.max_processes);
    if let Some(processes) = &settings.processes {
        worker.room =
            Room::new(ProcessLimits { all: settings.max_processes, terraform: processes.max_terraform });
    }
    worker.services = Arc::new(Services::new(settings.handlers));
    worker.telemetry = settings.telemetry;
    worker.runners = Runners {
        process: settings
            .processes
            .map(|settings| ProcessRunner::new(settings, &backends, [ended.clone(), drift_ended]))
            .transpose()?,
        jobs: JobRunner::if_set(
            settings.jobs.zip(cluster),
            worker.services.settings.job_start_timeout,
            &backends,
        ),
        handlers: Some(HandlerRunner { backends, services: worker.services.clone(), holder: worker.id }),
    };
    let survivors = match &worker.runners.process {
        Some(processes) => processes.survivors(&worker.room).await?,
        None => Survivors::default(),
    };
    let worker = Arc::new(worker);
    let Backends { store, queue, .. } = &worker.backends;
    info!(store = store.name(), queue = queue.name(), "worker started");

    let mut consumers =
        Lane::ALL.map(|lane| (lane, queue.consumer(lane, capacity(settings.concurrency, lane))));
    let work = async {
        tokio::join!(
            join_all(consumers.iter_mut().map(|(lane, consumer)| consume(&worker, *lane, &mut **consumer))),
            join_all(Lane::ALL.map(|lane| sweeper::sweep_lane(&worker, lane, settings.sweep_interval))),
            join_all(Lane::ALL.map(|lane| worker.serve_lines(lane))),
            worker.serve_call_lines(),
            join_all(worker.runners.process.iter().map(|processes| processes.keep_home(&worker.telemetry))),
            survivors.release_as_they_end(),
            sweeper::fire_timers(&worker),
            worker.health.watch(&worker.backends, &worker.telemetry),
            crate::watches::keep_watching(&worker),
            join_all(endings.iter_mut().map(|(lane, paths)| worker.record_endings(*lane, paths))),
            join_all(worker.runners.jobs.iter().map(|jobs| jobs.announce_ends(ended.clone()))),
            worker.backends.secrets.keep_alive(),
        )
    };
    tokio::select! {
        biased;
        () = stop => {}
        _ = work => {}
    }
    // From here on, a supervisor sends its own wake-up.
    endings.iter_mut().for_each(|(_, paths)| paths.close());
    worker.wind_down(endings.map(|(_, paths)| paths)).await;
    worker.telemetry.tracer.iter().for_each(crate::Tracer::close);
    Ok(())
}

impl Worker {
    /// It has no runners yet.
    pub(crate) fn new(backends: Backends, concurrency: usize, max_processes: usize) -> Self {
        let permits = |lane| Arc::new(Semaphore::new(capacity(concurrency, lane)));
        Self {
            id: backends.clock.fresh_id(),
            backends,
            services: Arc::default(),
            telemetry: Arc::default(),
            runners: Runners::default(),
            room: Room::new(ProcessLimits::new(Some(max_processes))),
            call_lines: CallLines::new(Lane::ALL.map(|lane| capacity(concurrency, lane))),
            timers: Timers::default(),
            health: StoreHealth::default(),
            path_locks: NamedLocks::default(),
            pool_locks: NamedLocks::default(),
            lineage: Lineage::default(),
            tasks: TaskTracker::new(),
            foreground: permits(Lane::Foreground),
            background: permits(Lane::Background),
            local: [concurrency, concurrency.div_ceil(8)].map(|count| Arc::new(Semaphore::new(count))),
        }
    }

    pub(crate) fn deliveries(&self, lane: Lane) -> &Arc<Semaphore> {
        match lane {
            Lane::Foreground => &self.foreground,
            Lane::Background => &self.background,
        }
    }

    pub(crate) fn is_busy(&self, lane: Lane) -> bool {
        self.deliveries(lane).available_permits() == 0 || self.room.has_line(lane)
    }

    async fn record_endings(self: &Arc<Self>, lane: Lane, endings: &mut mpsc::Receiver<StatePath>) {
        while let Some(path) = endings.recv().await {
            self.wake_here(lane, path, None).await;
        }
    }

    async fn serve_lines(self: &Arc<Self>, lane: Lane) {
        let serve = |kind| async move {
            while let Some((path, slot)) = self.room.next(kind, lane).await {
                self.wake_here(lane, path, Some(slot)).await;
            }
        };
        join_all(ProcessKind::ALL.map(serve)).await;
    }

    async fn serve_call_lines(self: &Arc<Self>) {
        loop {
            self.health.until_up().await;
            let (turn, worker) = (self.call_lines.next().await, self.clone());
            let span = error_span!("wake", path = turn.path.as_str());
            let wake = async move {
                // A delivery that read the record before this turn was given must be done with it first.
                drop(PathHold::take(&worker, &turn.path).await);
                match worker.backends.store.get(&turn.path).await {
                    Ok(Some(Ok(record))) => reconcile_in_turn(&worker, record, turn).await,
                    Ok(_) => {}
                    Err(error) => {
                        warn!("{error}; a sweep will try again");
                        worker.health.doubt();
                    }
                }
            };
            self.tasks.spawn(wake.instrument(span));
        }
    }

    /// The record is due or will be, so after a failure a sweep takes over.
    async fn wake_here(self: &Arc<Self>, lane: Lane, path: StatePath, slot: Option<Slot>) {
        self.health.until_up().await;
        let (permit, worker) = (self.local[lane as usize].clone().acquire_owned().await, self.clone());
        let span = error_span!("wake", path = path.as_str());
        let wake = async move {
            if let Err(error) = worker.wake(&path, slot).await {
                warn!("{error}; a sweep will try again");
                worker.health.doubt();
            }
            drop(permit);
        };
        self.tasks.spawn(wake.instrument(span));
    }

    pub(crate) async fn wake(self: &Arc<Self>, path: &StatePath, slot: Option<Slot>) -> Result<()> {
        let hold = PathHold::take(self, path).await;
        match self.backends.store.get(path).await? {
            // The watch also sees the Jobs of rows that have not been adopted.
            Some(Err(row)) if row.cause == RecordError::Foreign => Ok(()),
            Some(row) => reconcile(self, hold, row?, slot).await,
            None => Ok(()),
        }
    }

    /// Finishes what is in hand, and passes on what only this worker knew to be waiting.
    async fn wind_down(&self, endings: [mpsc::Receiver<StatePath>; 2]) {
        self.tasks.close();
        if tokio::time::timeout(SHUTDOWN_WAIT, self.tasks.wait()).await.is_err() {
            warn!(count = self.tasks.len(), "gave up waiting for deliveries; they will come again");
        }
        let [mut foreground, background] = Lane::ALL.map(|lane| {
            Vec::from_iter(self.room.take_line(lane).into_iter().chain(self.call_lines.take_waiting(lane)))
        });
        foreground.extend(
            endings.into_iter().flat_map(|mut paths| std::iter::from_fn(move || paths.try_recv().ok())),
        );
        let queue = &*self.backends.queue;
        let pass_on = async {
            queue::wake(queue, Lane::Foreground, &foreground, "a worker stopped").await?;
            queue::wake(queue, Lane::Background, &background, "a worker stopped").await
        };
        if !matches!(tokio::time::timeout(FAREWELL_WAIT, pass_on).await, Ok(Ok(()))) {
            warn!("could not pass on all waiting work; a sweep will find it");
        }
        info!("worker stopped");
    }
}
