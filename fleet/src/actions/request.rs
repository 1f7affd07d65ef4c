//! `request`: asks for one more run of each chosen resource.

use futures::{StreamExt, TryStreamExt, stream};
use trimtab_backends::store::records;
use trimtab_backends::{BackendError, Backends, queue};
use trimtab_engine::Phase;
use trimtab_schemas::{Glob, Lane, Record, StatePath};

use crate::error::{FleetError, Result};
use crate::view::{Scope, View};
use crate::who::Who;

const WRITES_AT_ONCE: usize = 16;

#[derive(Debug)]
pub struct Requested {
    pub paths: Vec<StatePath>,
    /// The orphans that match. No run is requested for them.
    pub orphans: Vec<StatePath>,
    /// Why the wake-ups could not be sent. The requests are stored all the same.
    pub wake_error: Option<BackendError>,
}

/// Requests a run of each resource that matches `glob` and is in one of `phases`, or in any phase
/// if `phases` is empty.
pub async fn request(
    backends: &Backends,
    glob: &Glob,
    phases: &[Phase],
    who: &Who,
) -> Result<Requested> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let entries = View::load(store, &Scope::of(Some(glob.clone())))
        .await?
        .entries
        .into_iter();
    let chosen = entries
        .filter(|entry| phases.is_empty() || phases.contains(&entry.status.phase))
        .map(|entry| entry.record);
    let (orphans, chosen): (Vec<_>, Vec<_>) = chosen.partition(|record| record.desired.orphaned);
    if chosen.is_empty() {
        let but = orphans
            .first()
            .map(|orphan| format!("; {} is orphaned, and so is left alone", orphan.path))
            .unwrap_or_default();
        return Err(FleetError::NotFound(format!(
            "nothing to request: no resource in {} matches{but}",
            store.name()
        )));
    }
    let (id, by) = (clock.fresh_id().to_string(), &who.by);
    let reason = who.reason.as_ref().map_or_else(
        || format!("by {by}"),
        |reason| format!("{reason} (by {by})"),
    );
    let count = |record: &Record| trimtab_engine::request(record, &id, Some(&reason), clock.now());
    let updates = Vec::from_iter(
        chosen
            .into_iter()
            .map(|record| records::update(store, clock, record, count)),
    );
    let counted: Vec<Option<Record>> = stream::iter(updates)
        .buffered(WRITES_AT_ONCE)
        .try_collect()
        .await?;
    let paths: Vec<StatePath> = counted
        .into_iter()
        .flatten()
        .map(|record| record.path)
        .collect();
    let wake_error = queue::wake(&*backends.queue, Lane::Foreground, &paths, "request")
        .await
        .err();
    Ok(Requested {
        paths,
        orphans: orphans.into_iter().map(|record| record.path).collect(),
        wake_error,
    })
}
