//! Requests a run when something that a built-in type watches has changed.
//!
//! Every worker watches every such resource, so none is missed when a worker dies. All workers
//! request the run under the same id, so it counts once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, error_span, warn};
use trimtab_backends::queue;
use trimtab_backends::store::{records, watched};
use trimtab_engine as engine;
use trimtab_schemas::{Lane, Record, RetryPolicy, StatePath};
use trimtab_sdk::Failed;

use crate::worker::Worker;

/// How often the list of watched resources is read. The worker that first runs a resource watches
/// it at once, and the others within this time.
const LIST_INTERVAL: Duration = Duration::from_secs(60);
const PAUSE: RetryPolicy = RetryPolicy::from_millis(200, 60_000, u32::MAX);

pub(crate) async fn keep_watching(worker: &Arc<Worker>) {
    let mut tasks: HashMap<StatePath, AbortOnDropHandle<()>> = HashMap::new();
    let stale = &worker.runners.handlers.stale_watches;
    loop {
        worker.health.until_up().await;
        match watched::list(&*worker.backends.store).await {
            Ok(paths) => {
                tasks.retain(|path, task| paths.contains(path) && !task.is_finished());
                for path in paths {
                    let span = error_span!("watch", path = path.as_str());
                    tasks.entry(path.clone()).or_insert_with(|| {
                        AbortOnDropHandle::new(tokio::spawn(
                            watch(worker.clone(), path).instrument(span),
                        ))
                    });
                }
            }
            Err(error) => warn!("{error}"),
        }
        if tokio::time::timeout(LIST_INTERVAL, stale.until_one_is_added())
            .await
            .is_ok()
        {
            // Restart the watches of resources that began a run, because their declarations may
            // have changed. Pause first, because many may come at once.
            tokio::time::sleep(PAUSE.initial.duration()).await;
            stale
                .take()
                .iter()
                .for_each(|path| drop(tasks.remove(path)));
        }
    }
}

enum Looked {
    Watched,
    Idle,
    Gone,
}

async fn watch(worker: Arc<Worker>, path: StatePath) {
    let (mut answered, mut pauses) = (String::new(), 0u32);
    loop {
        pauses = match look(&worker, &path, &mut answered).await {
            Ok(Looked::Gone) => return,
            Ok(Looked::Watched) => 1,
            Ok(Looked::Idle) => pauses.saturating_add(1),
            Err(failed) => {
                warn!("cannot watch: {}", failed.cause);
                pauses.saturating_add(1)
            }
        };
        tokio::time::sleep(PAUSE.delay(pauses, 0)).await;
    }
}

async fn look(worker: &Worker, path: &StatePath, answered: &mut String) -> Result<Looked, Failed> {
    let (store, clock) = (&*worker.backends.store, &*worker.backends.clock);
    let Some(record) = records::get(store, path).await? else {
        watched::remove_if_unused(store, path).await?;
        return Ok(Looked::Gone);
    };
    // Do not watch while a run is due or going: that run will see any change itself.
    let is_due = record.covered.generation != record.desired.generation
        || record.covered.requests != record.requests.count;
    if is_due
        || record.is_cancelled()
        || record.run.is_some()
        || record.desired.orphaned
        || record.desired.declared.delete
    {
        return Ok(Looked::Idle);
    }
    if let Some(news) = worker
        .runners
        .handlers
        .poll_for_change(&record, answered)
        .await?
    {
        let request = |record: &Record| {
            engine::request(
                record,
                &news,
                Some("what it watches has changed"),
                clock.now(),
            )
        };
        records::update(store, clock, record, request).await?;
        *answered = news;
        queue::wake(&*worker.backends.queue, Lane::Foreground, [path], "a watch").await?;
    }
    Ok(Looked::Watched)
}
