//! Drops a record without destroying anything.

use trimtab_backends::store::{Conflicts, WriteOutcome, history, pools, records, rollouts};
use trimtab_backends::{Backends, Store};
use trimtab_effects::{commit, outbox};
use trimtab_engine::{self as engine, Decision, Flushed, Need, Observations};
use trimtab_schemas::{Glob, HistoryEntry, HistoryEvent, Record, StatePath};

use crate::error::{FleetError, Result};
use crate::view::{Scope, View};

/// Bounds the loop in `finish_removal`. It is enough for a record with 50,000 dependants to wake.
const MOST_DECISIONS: usize = 1000;

#[derive(Debug)]
pub enum Forgotten {
    /// The resource was forgotten. This is its record from just before.
    Dropped(Box<Record>),
    NoRecord,
    Running,
}

/// Returns the orphans that match `glob`, which is all that a glob may forget. Fails if there are none.
pub async fn orphans(store: &dyn Store, glob: &Glob) -> Result<Vec<StatePath>> {
    let entries = View::load(store, &Scope::of(Some(glob.clone())))
        .await?
        .entries;
    let orphans = entries
        .into_iter()
        .filter(|entry| entry.record.desired.orphaned);
    let paths = Vec::from_iter(orphans.map(|entry| entry.record.path));
    if paths.is_empty() {
        return Err(FleetError::NotFound(format!(
            "no orphan matches {glob}; give the whole path to forget another resource"
        )));
    }
    Ok(paths)
}

/// Removes the resource's record, without a Destroy and without a worker. A record that has a run
/// is removed only with `force`, which is for a run whose end can no longer be seen.
pub async fn forget(
    backends: &Backends,
    path: &StatePath,
    by: &str,
    reason: Option<&str>,
    force: bool,
) -> Result<Forgotten> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let mut conflicts = Conflicts::new(store, clock, path.as_str());
    let record = loop {
        let Some(record) = records::get(store, path).await? else {
            return Ok(Forgotten::NoRecord);
        };
        if record.run.is_some() && !force {
            return Ok(Forgotten::Running);
        }
        let event = HistoryEvent::Forgotten {
            by: by.to_owned(),
            reason: reason.map(str::to_owned),
        };
        let mut writes = history::add(
            path,
            &HistoryEntry {
                id: clock.fresh_id(),
                at: clock.now(),
                event,
            },
            "",
        );
        writes.push(records::replace(
            &mut engine::forget(&record, clock.now()),
            clock,
        ));
        if store.commit(writes).await? == WriteOutcome::Written {
            break record;
        }
        conflicts.wait().await?;
    };
    finish_removal(backends, path).await?;
    Ok(Forgotten::Dropped(Box::new(record)))
}

/// Does what a worker would do for a forgotten record: frees its slots, edges and secrets, and
/// deletes its row.
///
/// It stops at anything that needs a runner, as when an `apply` has declared the path again. The
/// record is then due, so a worker goes on with it.
async fn finish_removal(backends: &Backends, path: &StatePath) -> Result<()> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let mut conflicts = Conflicts::new(store, clock, path.as_str());
    let (mut record, mut seen) = (records::get(store, path).await?, Observations::default());
    for _ in 0..MOST_DECISIONS {
        let Some(stored) = record.as_ref().filter(|record| is_being_removed(record)) else {
            break;
        };
        let outcome = match engine::decide(stored, &seen, clock.now(), clock.fresh_id()) {
            Decision::Need(need) => {
                match need {
                    Need::CallPermit(callee, _) => seen.may_call = Some(callee),
                    Need::Flush(left, has_backlog) => {
                        seen.flushed = Some(Flushed {
                            has_backlog,
                            ..outbox::flush(backends, stored, &left).await
                        });
                    }
                    Need::Pool(name, size) => {
                        seen.pool = Some((name.clone(), pools::get(store, &name, size).await?))
                    }
                    Need::Rollout => {
                        seen.rollout = Some(rollouts::get(store, &stored.rollout()).await?)
                    }
                    _ => break,
                }
                continue;
            }
            Decision::Rest => break,
            Decision::Remove => commit::remove(backends, stored).await?,
            Decision::Commit(mut change) => {
                commit::write(backends, stored, &mut change, "").await?
            }
        };
        if outcome == WriteOutcome::Conflict {
            conflicts.wait().await?;
        }
        (record, seen) = (records::get(store, path).await?, Observations::default());
    }
    Ok(())
}

fn is_being_removed(record: &Record) -> bool {
    record.desired.declared.delete && record.snapshot.is_none() && record.run.is_none()
}
