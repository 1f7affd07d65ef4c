//! Drops a record without destroying anything.

use trimtab_backends::store::{Conflicts, WriteOutcome, edges, history, pools, records, rollouts};
use trimtab_backends::{Backends, Store, queue};
use trimtab_effects::{commit, outbox};
use trimtab_engine::{self as engine, Decision, Flushed, Need, Observations};
use trimtab_schemas::{Glob, HistoryEntry, HistoryEvent, Lane, Record, StatePath};

use crate::error::{FleetError, Result};
use crate::rows::Forgot;
use crate::view::{Scope, View};
use crate::who::Who;

/// Bounds the loop in `finish_removal`. It is enough for a record with 50,000 dependants to wake.
const MOST_DECISIONS: usize = 1000;

/// Who frees a forgotten record's slots, edges and secrets, and deletes its row.
#[derive(Clone, Copy, PartialEq)]
pub enum Remover {
    Caller,
    /// For a caller that may lack the secret store, as the server does.
    Workers,
}

/// Removes records, without a Destroy. A glob with a wildcard chooses only
/// orphans. A record that has a run is removed only with `force`, which is for a run whose end can no
/// longer be seen.
pub async fn forget(
    backends: &Backends,
    glob: &Glob,
    who: &Who,
    force: bool,
    remover: Remover,
) -> Result<Forgot> {
    let mut forgot = Forgot::default();
    let paths = match glob.as_path() {
        Some(path) => vec![path],
        None => orphans(&*backends.store, glob).await?,
    };
    for path in paths {
        let record = drop_record(backends, &path, who, force).await?;
        let secrets = if remover == Remover::Caller {
            finish_removal(backends, &path).await?;
            backends.secrets.name().to_string()
        } else {
            queue::wake(&*backends.queue, Lane::Foreground, [&path], "forget").await?;
            "the secret store".to_owned()
        };
        tell_what_is_left(&*backends.store, &secrets, record, &mut forgot).await?;
        forgot.forgotten.push(path);
    }
    Ok(forgot)
}

async fn orphans(store: &dyn Store, glob: &Glob) -> Result<Vec<StatePath>> {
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

/// `record` is from just before it was forgotten.
async fn tell_what_is_left(
    store: &dyn Store,
    secrets: &str,
    record: Record,
    Forgot {
        notes, warnings, ..
    }: &mut Forgot,
) -> Result<()> {
    let path = &record.path;
    if record.desired.declared.delete && record.snapshot.is_some() {
        warnings.push(format!("its Destroy had not finished, and now never will: remove what is left of {path} by hand"));
    }
    let stale = record
        .backlog
        .iter()
        .flat_map(|backlog| backlog.outbox.stale_secrets());
    warnings
        .extend(stale.map(|entry| format!("{entry} could not be removed, and stays in {secrets}")));
    if let Some(backlog) = records::get(store, path)
        .await?
        .and_then(|left| left.backlog)
    {
        warnings.push(format!(
            "{}; its record stays until that works, or until you `forget` it again",
            backlog.trouble.cause
        ));
    }
    if let Some(entry) = record
        .observed
        .success
        .and_then(|success| success.sensitive_outputs)
    {
        notes.push(format!(
            "its sensitive outputs stay in {secrets}, at {entry}"
        ));
    }
    if let Some(dependant) = edges::dependants(store, path, None, 1).await?.first() {
        warnings.push(format!(
            "{dependant} depends on it, and cannot be applied until it is declared again"
        ));
    }
    Ok(())
}

/// Returns the record as it was just before.
async fn drop_record(
    backends: &Backends,
    path: &StatePath,
    who: &Who,
    force: bool,
) -> Result<Record> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let mut conflicts = Conflicts::new(store, clock, path.as_str());
    loop {
        let Some(record) = records::get(store, path).await? else {
            return Err(FleetError::NotFound(format!(
                "{} has no resource {path}; `trimtab history` shows whether it once had",
                store.name()
            )));
        };
        if record.run.is_some() && !force {
            return Err(FleetError::Conflict(format!(
                "{path} is running; wait for the run, or `trimtab cancel` it. If its host is lost, `trimtab recover HOST` has the run retried; --force forgets the resource anyway"
            )));
        }
        if let Some(hold) = engine::exec_hold(&record, clock.now()).filter(|_| !force) {
            return Err(FleetError::Conflict(format!(
                "{} is running a command in {path}; wait for it to end",
                hold.by
            )));
        }
        let event = HistoryEvent::Forgotten {
            by: who.by.clone(),
            reason: who.reason.clone(),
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
        writes.extend(records::replace(
            &mut engine::forget(&record, clock.now()),
            clock,
        ));
        if store.commit(writes).await? == WriteOutcome::Written {
            return Ok(record);
        }
        conflicts.wait().await?;
    }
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
                        seen.pool = Some((
                            name.clone(),
                            size,
                            pools::get(store, &name, size, path).await?,
                        ))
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
                commit::write(backends, stored, &mut change, "", Vec::new()).await?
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
