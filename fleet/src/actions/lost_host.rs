//! Ends the runs of a host that will never report on them.

use std::collections::BTreeSet;

use trimtab_backends::store::records;
use trimtab_backends::{Backends, queue};
use trimtab_engine as engine;
use trimtab_schemas::{Lane, Place, Record, StatePath};

use crate::error::Result;

#[derive(Debug, Default)]
pub struct LostHost {
    /// The resources whose runs were given up.
    pub paths: Vec<StatePath>,
    /// The resources whose runs were left alone, because the runs' files are on this machine.
    pub in_sight: Vec<StatePath>,
    /// The other hosts on which processes are running.
    pub other_hosts: BTreeSet<String>,
}

/// Marks each process run on `host` as given up. A worker that cannot see such a run then ends it
/// as interrupted, and retries it.
///
/// `has_files_here` says whether this machine holds a run's files, in which case the run's host is
/// not lost.
pub async fn recover(
    backends: &Backends,
    host: &str,
    by: &str,
    has_files_here: impl Fn(&Place) -> bool,
) -> Result<LostHost> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let mut found = LostHost::default();
    for record in records::scan_all(store).await?.records {
        let Some(run) = record.run.clone() else {
            continue;
        };
        match run.place {
            _ if has_files_here(&run.place) => found.in_sight.push(record.path),
            Place::Process { host: other, .. } if other != host => {
                found.other_hosts.insert(other);
            }
            Place::Process { .. } => {
                found.paths.push(record.path.clone());
                let give_up = |record: &Record| {
                    record.run.as_ref().filter(|current| current.id == run.id)?;
                    engine::give_up_run(record, host, by, clock.now())
                };
                records::update(store, clock, record, give_up).await?;
            }
            Place::Job(_) | Place::Worker(_) => {}
        }
    }
    found.paths.sort();
    queue::wake(
        &*backends.queue,
        Lane::Foreground,
        &found.paths,
        "its host is lost",
    )
    .await?;
    Ok(found)
}
