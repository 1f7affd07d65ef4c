//! `cancel`: orders the runs that are going to stop.

use futures::{StreamExt, TryStreamExt, stream};
use trimtab_backends::store::{Conflicts, WriteOutcome, commit_surely, history, records};
use trimtab_backends::{Backends, queue};
use trimtab_engine as engine;
use trimtab_schemas::{Cancel, Glob, Id, Lane, Place, Record};

use crate::error::{FleetError, Result};
use crate::rows::Cancelled;
use crate::view::{Scope, View};
use crate::who::Who;

const WRITES_AT_ONCE: usize = 16;
/// Only a worker on a process's own host can stop it, and any worker may get a message. So each
/// such run gets this many calls for attention. If all go elsewhere, its timer finds that worker.
const CALLS_FOR_ATTENTION: usize = 16;

/// Cancels each run that is going in `glob` now, or only the run `only`.
pub async fn cancel(
    backends: &Backends,
    glob: &Glob,
    only: Option<Id>,
    who: &Who,
) -> Result<Cancelled> {
    let entries = View::load(&*backends.store, &Scope::of(Some(glob.clone())))
        .await?
        .entries;
    if entries.is_empty() {
        return Err(FleetError::NotFound(format!(
            "nothing to cancel: no resource matches {glob}"
        )));
    }
    let running = entries
        .into_iter()
        .filter_map(|entry| Some((entry.record.run.as_ref()?.id, entry.record)));
    let chosen = running.filter(|(run, _)| only.is_none_or(|only| only == *run));
    let orders = Vec::from_iter(chosen.map(|(run, record)| cancel_run(backends, record, run, who)));
    let ordered: Vec<Option<Record>> = stream::iter(orders)
        .buffered(WRITES_AT_ONCE)
        .try_collect()
        .await?;
    let ordered = Vec::from_iter(ordered.into_iter().flatten());
    if ordered.is_empty() {
        let what = only.map_or("no run is".to_owned(), |run| format!("run {run} is not"));
        return Err(FleetError::NotFound(format!(
            "nothing to cancel: {what} going in {glob}; `trimtab pause` keeps runs from starting"
        )));
    }
    let wake = async {
        queue::wake(
            &*backends.queue,
            Lane::Foreground,
            ordered.iter().map(|record| &record.path),
            "cancel",
        )
        .await?;
        for record in &ordered {
            if record
                .run
                .as_ref()
                .is_some_and(|run| matches!(run.place, Place::Process { .. }))
            {
                queue::call_attention(&*backends.queue, &record.path, CALLS_FOR_ATTENTION).await?;
            }
        }
        Ok::<_, trimtab_backends::BackendError>(())
    };
    if let Err(error) = wake.await {
        tracing::warn!("{error}; the cancel is stored, and workers will find it");
    }
    Ok(Cancelled {
        cancelled: ordered.into_iter().map(|record| record.path).collect(),
    })
}

/// Writes the order into the run `run`. Returns the record, or `None` if that run has ended.
async fn cancel_run(
    backends: &Backends,
    mut record: Record,
    run: Id,
    who: &Who,
) -> Result<Option<Record>> {
    let (store, clock, path) = (&*backends.store, &*backends.clock, record.path.clone());
    let (order, entry) = (
        Cancel {
            by: who.by.clone(),
            reason: who.reason.clone(),
        },
        who.did(format!("cancelling run {run}"), clock),
    );
    let mut conflicts = Conflicts::new(store, clock, path.as_str());
    while let Some(mut next) = engine::cancel(&record, run, &order, clock.now()) {
        let writes = [
            history::add(&path, &entry, ""),
            records::replace(&mut next, clock),
        ]
        .concat();
        if store.commit(writes).await? == WriteOutcome::Written {
            return Ok(Some(next));
        }
        conflicts.wait().await?;
        let Some(current) = records::get(store, &path).await? else {
            return Ok(None);
        };
        record = current;
    }
    // An earlier order counts too, such as this one if its reply was lost.
    let mut runs = record.run.iter().chain(&record.observed.last_run);
    if !runs.any(|found| found.id == run && found.cancel.is_some()) {
        return Ok(None);
    }
    commit_surely(store, "the history", history::add(&path, &entry, "")).await?;
    Ok(Some(record))
}
