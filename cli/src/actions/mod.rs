//! What people do to a fleet, from the command line or over HTTP. Nothing here prints.

mod consent;
pub(crate) mod dead_letters;
pub(crate) mod pauses;

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use trimtab_backends::store::records;
use trimtab_backends::{BackendError, Backends, queue};
use trimtab_engine::Phase;
use trimtab_schemas::{Author, Glob, Lane, Record, StatePath, limits};

pub(crate) use self::consent::{approve, lock_of, unlock};
use crate::view::{Scope, View};

const WRITES_AT_ONCE: usize = 16;
const NAME_BYTES: usize = 120;
const REASON_BYTES: usize = 500;

#[derive(Clone, Debug)]
pub(crate) struct Who {
    pub(crate) by: String,
    pub(crate) reason: Option<String>,
    name: Option<String>,
    place: String,
}

impl Who {
    /// `by` is how the caller is shown. `name` and `place` say whose a pause is; see [`Author`].
    pub(crate) fn new(by: &str, name: Option<&str>, place: &str, reason: Option<&str>) -> Self {
        Self {
            by: limits::clip(by, NAME_BYTES),
            reason: reason.map(|reason| limits::clip(reason, REASON_BYTES)),
            name: name.map(|name| limits::clip(name, NAME_BYTES)),
            place: limits::clip(place, NAME_BYTES),
        }
    }

    fn author(&self) -> Author {
        Author { by: self.by.clone(), name: self.name.clone(), place: Some(self.place.clone()) }
    }
}

/// What was asked for cannot be done, and nothing was changed. Any other error is a backend's.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Conflict(String),
}

#[derive(Debug)]
pub(crate) struct Requested {
    pub(crate) paths: Vec<StatePath>,
    /// They match, and were left alone.
    pub(crate) orphans: Vec<StatePath>,
    /// The requests are stored all the same.
    pub(crate) wake_error: Option<BackendError>,
}

/// No phase means any.
pub(crate) async fn request(
    backends: &Backends,
    glob: &Glob,
    phases: &[Phase],
    who: &Who,
) -> Result<Requested> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let entries = View::load(store, &Scope::of(Some(glob.clone()))).await?.entries.into_iter();
    let chosen = entries
        .filter(|entry| phases.is_empty() || phases.contains(&entry.status.phase))
        .map(|entry| entry.record);
    let (orphans, chosen): (Vec<_>, Vec<_>) = chosen.partition(|record| record.desired.orphaned);
    if chosen.is_empty() {
        let but = orphans
            .first()
            .map(|orphan| format!("; {} is orphaned, and so is left alone", orphan.path))
            .unwrap_or_default();
        bail!(Refusal::NotFound(format!("nothing to request: no resource in {} matches{but}", store.name())));
    }
    let (id, by) = (clock.fresh_id().to_string(), &who.by);
    let reason =
        who.reason.as_ref().map_or_else(|| format!("by {by}"), |reason| format!("{reason} (by {by})"));
    let count = |record: &Record| trimtab_engine::request(record, &id, Some(&reason), clock.now());
    let updates =
        Vec::from_iter(chosen.into_iter().map(|record| records::update(store, clock, record, count)));
    let counted: Vec<Option<Record>> = stream::iter(updates).buffered(WRITES_AT_ONCE).try_collect().await?;
    let paths: Vec<StatePath> = counted.into_iter().flatten().map(|record| record.path).collect();
    let wake_error = queue::wake(&*backends.queue, Lane::Foreground, &paths, "request").await.err();
    Ok(Requested { paths, orphans: orphans.into_iter().map(|record| record.path).collect(), wake_error })
}
