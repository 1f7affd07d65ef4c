//! Ends the runs of a host that will never report on them.

use std::collections::BTreeSet;

use trimtab_backends::store::{Row, records};
use trimtab_backends::{Backends, queue};
use trimtab_engine as engine;
use trimtab_schemas::{Glob, Lane, Place, Record};

use crate::error::{FleetError, Result};
use crate::history::note_action;
use crate::rows::Recovered;
use crate::who::Who;

/// Marks each process run on `host` as given up. A worker that cannot see such a run then ends it
/// as interrupted, and retries it.
///
/// `has_files_here` says whether this machine holds a run's files, in which case the run's host is
/// not lost.
pub async fn recover(
    backends: &Backends,
    host: &str,
    who: &Who,
    has_files_here: impl Fn(&Place) -> bool,
) -> Result<Recovered> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let (mut given_up, mut in_sight, mut other_hosts) = (Vec::new(), 0, BTreeSet::new());
    let is_running = |row: &Row| row.as_ref().is_ok_and(|record| record.run.is_some());
    for record in records::scan_where(store, "", is_running).await?.records {
        let Some(run) = record.run.clone() else {
            continue;
        };
        match run.place {
            _ if has_files_here(&run.place) => in_sight += 1,
            Place::Process { host: other, .. } if other != host => {
                other_hosts.insert(other);
            }
            Place::Process { .. } => {
                given_up.push(record.path.clone());
                let give_up = |record: &Record| {
                    record.run.as_ref().filter(|current| current.id == run.id)?;
                    engine::give_up_run(record, host, &who.by, clock.now())
                };
                records::update(store, clock, record, give_up).await?;
            }
            Place::Job(_) | Place::Worker(_) => {}
        }
    }
    if given_up.is_empty() {
        let here = (in_sight > 0).then(|| {
            format!(
                "; {in_sight} runs have their files on this machine, and were left to its workers"
            )
        });
        let others = (!other_hosts.is_empty()).then(|| {
            format!(
                "; of the runs under way, some are on {}",
                Vec::from_iter(other_hosts).join(", ")
            )
        });
        return Err(FleetError::NotFound(format!(
            "no run is lost on {host}{}",
            String::from_iter(others.into_iter().chain(here))
        )));
    }
    given_up.sort_by_cached_key(trimtab_schemas::StatePath::sort_key);
    note_action(
        store,
        given_up.iter().map(Glob::from).collect(),
        &who.did(format!("recovered from the loss of {host}"), clock),
    )
    .await?;
    queue::wake(
        &*backends.queue,
        Lane::Foreground,
        &given_up,
        "its host is lost",
    )
    .await?;
    Ok(Recovered { given_up, in_sight })
}
