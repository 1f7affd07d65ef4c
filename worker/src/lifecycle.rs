//! A worker's life, from its start to a clean shutdown.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::mpsc;
use tracing::{info, warn};
use trimtab_backends::{Backends, queue};
use trimtab_schemas::{Lane, StatePath};

use crate::consume::consume;
use crate::error::Result;
use crate::runners::job::JobRunner;
use crate::runners::process::Survivors;
use crate::worker::{Worker, WorkerSettings, capacity};
use crate::{sweeper, wake};

/// How long shutdown waits for work in hand: less than Kubernetes' grace period of 30 seconds. A
/// message whose handling is cut off is delivered again.
const SHUTDOWN_WAIT: Duration = Duration::from_secs(25);
/// How long shutdown may take to send wake-ups for the paths that were waiting in this worker.
const HANDOVER_WAIT: Duration = Duration::from_secs(2);
/// How long shutdown may take to send the notices that have been gathered.
const NOTIFY_WAIT: Duration = Duration::from_secs(4);

/// Runs a worker until `stop` completes, then finishes the messages in hand. Processes and Jobs
/// that it started keep running.
pub async fn run(
    backends: Backends,
    settings: WorkerSettings,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let cluster = JobRunner::connect(settings.jobs.as_ref()).await?;
    run_on(backends, settings, cluster, stop).await
}

/// Does the same as [`run`], with Jobs in the given `cluster`. The simulation passes a simulated
/// cluster.
pub async fn run_on(
    backends: Backends,
    settings: WorkerSettings,
    cluster: Option<kube::Client>,
    stop: impl Future<Output = ()>,
) -> Result<()> {
    let [(ended, foreground), (drift_ended, background)] =
        Lane::ALL.map(|_| mpsc::channel(settings.concurrency));
    let mut endings = [
        (Lane::Foreground, foreground),
        (Lane::Background, background),
    ];
    let WorkerSettings {
        concurrency,
        sweep_interval,
        ..
    } = settings;
    let worker = Worker::new(backends, settings, cluster, [ended.clone(), drift_ended])?;
    let survivors = match &worker.runners.process {
        Some(processes) => processes.survivors(&worker.limiter).await?,
        None => Survivors::default(),
    };
    let worker = Arc::new(worker);
    let Backends { store, queue, .. } = &worker.backends;
    info!(store = store.name(), queue = queue.name(), "worker started");

    let mut consumers =
        Lane::ALL.map(|lane| (lane, queue.consumer(lane, capacity(concurrency, lane))));
    let work = async {
        tokio::join!(
            join_all(consumers.iter_mut().map(|(lane, consumer)| consume(
                &worker,
                *lane,
                &mut **consumer
            ))),
            join_all(Lane::ALL.map(|lane| sweeper::sweep_lane(&worker, lane, sweep_interval))),
            join_all(Lane::ALL.map(|lane| wake::serve_lines(&worker, lane))),
            wake::serve_call_lines(&worker),
            join_all(
                worker
                    .runners
                    .process
                    .iter()
                    .map(|processes| processes.monitor_home(&worker.telemetry))
            ),
            survivors.release_as_they_end(),
            sweeper::fire_timers(&worker),
            worker.health.watch(&worker.backends, &worker.telemetry),
            crate::tidying::keep_tidy(&worker.backends),
            crate::watches::keep_watching(&worker),
            join_all(
                endings
                    .iter_mut()
                    .map(|(lane, paths)| wake::record_endings(&worker, *lane, paths))
            ),
            join_all(
                worker
                    .runners
                    .jobs
                    .iter()
                    .map(|jobs| jobs.announce_ends(ended.clone()))
            ),
            worker.backends.secrets.keep_alive(),
            worker.notifier.keep_sending(&worker.backends),
        )
    };
    tokio::select! {
        biased;
        () = stop => {}
        _ = work => {}
    }
    // With these channels closed, a supervisor whose run ends sends the wake-up itself.
    endings.iter_mut().for_each(|(_, paths)| paths.close());
    wind_down(&worker, endings.map(|(_, paths)| paths)).await;
    worker
        .telemetry
        .tracer
        .iter()
        .for_each(crate::Tracer::close);
    Ok(())
}

/// Waits for the tasks in hand. Then sends a wake-up for each path that was waiting in this
/// worker's memory, so that another worker takes it.
async fn wind_down(worker: &Worker, endings: [mpsc::Receiver<StatePath>; 2]) {
    worker.tasks.close();
    if tokio::time::timeout(SHUTDOWN_WAIT, worker.tasks.wait())
        .await
        .is_err()
    {
        warn!(
            count = worker.tasks.len(),
            "gave up waiting for deliveries; they will come again"
        );
    }
    let [mut foreground, background] = Lane::ALL.map(|lane| {
        Vec::from_iter(
            worker
                .limiter
                .take_line(lane)
                .into_iter()
                .chain(worker.call_lines.take_waiting(lane)),
        )
    });
    foreground.extend(
        endings
            .into_iter()
            .flat_map(|mut paths| std::iter::from_fn(move || paths.try_recv().ok())),
    );
    let queue = &*worker.backends.queue;
    let pass_on = async {
        queue::wake(queue, Lane::Foreground, &foreground, "a worker stopped").await?;
        queue::wake(queue, Lane::Background, &background, "a worker stopped").await
    };
    let (passed_on, _) = tokio::join!(
        tokio::time::timeout(HANDOVER_WAIT, pass_on),
        tokio::time::timeout(NOTIFY_WAIT, worker.notifier.send_all(&worker.backends))
    );
    if !matches!(passed_on, Ok(Ok(()))) {
        warn!("could not pass on all waiting work; a sweep will find it");
    }
    info!("worker stopped");
}
