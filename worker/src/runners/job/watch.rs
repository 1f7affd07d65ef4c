//! Watches Jobs, and tells the worker when one ends. If the watch misses an end, the run's own
//! timer finds it.

use futures::StreamExt;
use k8s_openapi::api::batch::v1::Job;
use kube::Api;
use kube::runtime::watcher::{self, Event};
use tokio::sync::mpsc;
use tracing::warn;
use trimtab_backends::chain;
use trimtab_cluster::annotation;
use trimtab_schemas::StatePath;

use super::frame::{DRY_RUN, SEGMENTS, STARTED};
use super::status;
use crate::health::RECONNECT;

const JOBS_PER_PAGE: u32 = 100;

/// Sends a resource's path to `ended` when its Job ends or is interrupted. Keeps no Job in memory,
/// and returns when `ended` is closed.
pub(super) async fn announce_ends(jobs: Api<Job>, ended: mpsc::Sender<StatePath>) {
    let mut events = std::pin::pin!(watcher::watcher(
        jobs,
        watcher::Config::default().page_size(JOBS_PER_PAGE)
    ));
    let mut failures = 0u32;
    while let Some(event) = events.next().await {
        let job = match event {
            Ok(Event::Init) => continue,
            Ok(Event::Apply(job) | Event::InitApply(job)) => Some(job).filter(has_news),
            Ok(Event::Delete(job)) => Some(job).filter(|job| !status::is_finished(job)),
            Ok(Event::InitDone) => None,
            Err(error) => {
                failures = failures.saturating_add(1);
                warn!("cannot watch Jobs: {}", chain(&error));
                tokio::time::sleep(RECONNECT.delay(failures, 0)).await;
                continue;
            }
        };
        failures = 0;
        if let Some(path) = job.as_ref().and_then(path_of)
            && ended.send(path).await.is_err()
        {
            return;
        }
    }
}

/// Whether the Job has ended, is being deleted, or was suspended after it started. The deletion of
/// a Job that has ended is no news, because that is trimtab's own clean-up.
fn has_news(job: &Job) -> bool {
    (status::is_finished(job) || status::is_past_deadline(job)) != status::is_being_deleted(job)
        || (status::is_suspended(job) && annotation(job, STARTED).is_some())
}

fn path_of(job: &Job) -> Option<StatePath> {
    let segments: Vec<&str> = SEGMENTS
        .iter()
        .map(|name| annotation(job, name))
        .collect::<Option<_>>()?;
    segments
        .join("/")
        .parse()
        .ok()
        .filter(|_| annotation(job, DRY_RUN).is_none())
}
