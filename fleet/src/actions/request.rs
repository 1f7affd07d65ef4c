//! `request`: asks for one more run of each chosen resource.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use trimtab_backends::store::records;
use trimtab_backends::{BackendError, Backends, Store, queue};
use trimtab_engine::Phase;
use trimtab_schemas::{Glob, Lane, Record, StatePath};

use crate::error::{FleetError, Result};
use crate::history::note_action;
use crate::rows::{Requested, StatusRow};
use crate::view::{Scope, View};
use crate::who::Who;

const WRITES_AT_ONCE: usize = 16;

/// Which resources an action is for.
pub enum Chosen {
    Matching(Glob),
    /// Exactly those that a person has confirmed.
    Listed(BTreeSet<StatePath>),
}

impl Chosen {
    /// The globs that together stand for the resources.
    pub fn globs(&self) -> Vec<Glob> {
        match self {
            Self::Matching(glob) => vec![glob.clone()],
            Self::Listed(paths) => paths.iter().map(Glob::from).collect(),
        }
    }

    fn scope(&self) -> Scope {
        match self {
            Self::Matching(glob) => Scope::of(Some(glob.clone())),
            Self::Listed(paths) => Scope::Paths(paths.clone()),
        }
    }
}

/// Returns the chosen records that are in one of `phases`, or in any phase if `phases` is empty, and
/// apart from them the orphans.
async fn choose(
    store: &dyn Store,
    chosen: &Chosen,
    phases: &[Phase],
) -> Result<(Vec<Record>, Vec<StatePath>)> {
    let entries = View::load(store, &chosen.scope())
        .await?
        .entries
        .into_iter();
    let records = entries
        .filter(|entry| phases.is_empty() || phases.contains(&entry.status.phase))
        .map(|entry| entry.record);
    let (orphans, records): (Vec<_>, Vec<_>) = records.partition(|record| record.desired.orphaned);
    if records.is_empty() {
        let but = orphans
            .first()
            .map(|orphan| format!("; {} is orphaned, and so is left alone", orphan.path))
            .unwrap_or_default();
        return Err(FleetError::NotFound(format!(
            "nothing to request: no resource in {} matches{but}",
            store.name()
        )));
    }
    Ok((
        records,
        orphans.into_iter().map(|record| record.path).collect(),
    ))
}

/// Says what [`request`] would do, and which of its runs would be held back.
pub async fn foresee_request(
    store: &dyn Store,
    chosen: &Chosen,
    phases: &[Phase],
) -> Result<Requested> {
    let (records, orphaned) = choose(store, chosen, phases).await?;
    let requested = Vec::from_iter(records.into_iter().map(|record| record.path));
    let scope = Scope::Paths(requested.iter().cloned().collect());
    let entries = View::load_as_if(store, &scope, |record| record.requests.count += 1)
        .await?
        .entries;
    let held = entries
        .iter()
        .filter(|entry| entry.status.is_paused || entry.status.phase.is_settled());
    Ok(Requested {
        requested,
        orphaned,
        held_back: held.map(StatusRow::from).collect(),
    })
}

/// Requests a run of each chosen resource that is in one of `phases`, or in any phase if `phases` is
/// empty. It also returns why the wake-ups could not be sent; the requests are stored all the same.
pub async fn request(
    backends: &Backends,
    chosen: &Chosen,
    phases: &[Phase],
    who: &Who,
) -> Result<(Requested, Option<BackendError>)> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let (records, orphaned) = choose(store, chosen, phases).await?;
    let (subjects, what) = match (chosen, records.len()) {
        (Chosen::Matching(glob), count @ 2..) => {
            (vec![glob.clone()], format!("requested {count} runs"))
        }
        _ => (
            records
                .iter()
                .map(|record| Glob::from(&record.path))
                .collect(),
            "requested a run".to_owned(),
        ),
    };
    let entry = who.did(what, clock);
    note_action(store, subjects, &entry).await?;
    let (id, by) = (entry.id.to_string(), &who.by);
    let reason = who.reason.as_ref().map_or_else(
        || format!("by {by}"),
        |reason| format!("{reason} (by {by})"),
    );
    let count = |record: &Record| trimtab_engine::request(record, &id, Some(&reason), clock.now());
    let updates = Vec::from_iter(
        records
            .into_iter()
            .map(|record| records::update(store, clock, record, count)),
    );
    let counted: Vec<Option<Record>> = stream::iter(updates)
        .buffered(WRITES_AT_ONCE)
        .try_collect()
        .await?;
    let requested = Vec::from_iter(counted.into_iter().flatten().map(|record| record.path));
    let wake_error = queue::wake(&*backends.queue, Lane::Foreground, &requested, "request")
        .await
        .err();
    Ok((
        Requested {
            requested,
            orphaned,
            held_back: Vec::new(),
        },
        wake_error,
    ))
}
