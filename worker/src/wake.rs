//! Reconciles the resources that this worker learns of without a message: a run has ended, or a
//! path that waited in line has got its permit.

use std::sync::Arc;

use futures::future::join_all;
use tokio::sync::mpsc;
use tracing::{Instrument, error_span, warn};
use trimtab_schemas::{Lane, Record, StatePath};

use crate::error::Result;
use crate::process_limiter::{ProcessKind, ProcessPermit};
use crate::reconcile::{PathHold, reconcile, reconcile_from_copy, reconcile_with_permit};
use crate::worker::Worker;

pub(crate) async fn record_endings(
    worker: &Arc<Worker>,
    lane: Lane,
    endings: &mut mpsc::Receiver<StatePath>,
) {
    while let Some(path) = endings.recv().await {
        let copy = worker
            .runners
            .process
            .as_ref()
            .and_then(|processes| processes.take_copy(&path));
        wake_here(worker, lane, path, None, copy).await;
    }
}

/// Reconciles each path in `lane` that waits for a process permit, as one becomes free.
pub(crate) async fn serve_lines(worker: &Arc<Worker>, lane: Lane) {
    let serve = |kind| async move {
        while let Some((path, process_permit)) = worker.limiter.next(kind, lane).await {
            wake_here(worker, lane, path, Some(process_permit), None).await;
        }
    };
    join_all(ProcessKind::ALL.map(serve)).await;
}

/// Reconciles each path that waits for a call permit, as one becomes free.
pub(crate) async fn serve_call_lines(worker: &Arc<Worker>) {
    loop {
        worker.health.until_up().await;
        let (permit, own) = (worker.call_lines.next().await, worker.clone());
        let span = error_span!("wake", path = permit.path.as_str());
        let wake = async move {
            // Wait for any task that read the record before this permit was granted to finish with
            // it.
            drop(PathHold::take(&own, &permit.path).await);
            match own.backends.store.get(&permit.path).await {
                Ok(Some(Ok(record))) => reconcile_with_permit(&own, record, permit).await,
                Ok(_) => {}
                Err(error) => {
                    warn!("{error}; a sweep will try again");
                    own.health.doubt();
                }
            }
        };
        worker.tasks.spawn(wake.instrument(span));
    }
}

/// Reconciles `path` in a new task, from `copy` if there is one. A failure is only logged: the record is due or will be, so a
/// sweep takes over.
async fn wake_here(
    worker: &Arc<Worker>,
    lane: Lane,
    path: StatePath,
    process_permit: Option<ProcessPermit>,
    copy: Option<Record>,
) {
    worker.health.until_up().await;
    let (permit, own) = (
        worker.local[lane as usize].clone().acquire_owned().await,
        worker.clone(),
    );
    let span = error_span!("wake", path = path.as_str());
    let wake = async move {
        let woken = match copy {
            Some(copy) => reconcile_from_copy(&own, PathHold::take(&own, &path).await, copy).await,
            None => wake(&own, &path, process_permit).await,
        };
        if let Err(error) = woken {
            warn!("{error}; a sweep will try again");
            own.health.doubt();
        }
        drop(permit);
    };
    worker.tasks.spawn(wake.instrument(span));
}

pub(crate) async fn wake(
    worker: &Arc<Worker>,
    path: &StatePath,
    process_permit: Option<ProcessPermit>,
) -> Result<()> {
    let hold = PathHold::take(worker, path).await;
    match worker.backends.store.get(path).await? {
        // The Job watch also reports the Jobs of qontract-reconcile's rows that are not yet
        // adopted.
        Some(Err(row)) if !row.is_own() => Ok(()),
        Some(row) => reconcile(worker, hold, row?, process_permit).await,
        None => Ok(()),
    }
}
