//! Approves a held plan, or asks for a Terraform state lock to be freed.

use trimtab_backends::store::{Conflicts, WriteOutcome, history, records};
use trimtab_backends::{Backends, queue};
use trimtab_engine as engine;
use trimtab_schemas::{HistoryEntry, HistoryEvent, Lane, Record, StatePath, limits};

use crate::error::{FleetError, Result};
use crate::state_lock::lock_of;
use crate::who::Who;

/// Approves the held plan whose id is `plan`, so that the resource's next run applies it.
pub async fn approve(backends: &Backends, path: &StatePath, plan: &str, who: &Who) -> Result<()> {
    let change = |record: &Record, id: &str, reason: &str| {
        let held = engine::held_plan(record).ok_or_else(|| {
            FleetError::Conflict(format!(
                "{path} has no plan that is held; see `trimtab why {path}`"
            ))
        })?;
        engine::approve(record, plan, id, reason, backends.clock.now()).ok_or_else(|| {
            FleetError::Conflict(format!(
                "plan {plan} is not the one that is held, which is {held}; read it with `trimtab why {path}`"
            ))
        })
    };
    consent(
        backends,
        path,
        format!("approved plan {}", limits::clip(plan, 64)),
        who,
        change,
    )
    .await
}

/// Requests a run that frees the resource's state lock. Fails unless the run that took the lock is
/// known to have ended.
pub async fn unlock(backends: &Backends, path: &StatePath, who: &Who) -> Result<()> {
    let lock = match records::get(&*backends.store, path).await? {
        Some(record) => lock_of(&*backends.store, &record).await?,
        None => None,
    };
    let change = |record: &Record, id: &str, reason: &str| {
        let unlocked = match &lock {
            Some((lock, Some(_))) => engine::unlock(record, lock, id, reason, backends.clock.now())
                .ok_or("this unlock has already been requested".to_owned()),
            Some((lock, None)) => Err(format!(
                "lock {} was taken by {}, and by no run that is known to have ended; its holder may live",
                lock.id, lock.who
            )),
            None if record.run.is_some() => {
                Err(format!("{path} is running, and may hold its lock"))
            }
            None => Err(format!(
                "the last run of {path} met no lock; to check again, run `trimtab request {path}`"
            )),
        };
        unlocked.map_err(FleetError::Conflict)
    };
    consent(backends, path, "unlocked".to_owned(), who, change).await
}

/// Commits `change` together with a history entry that names `who`, and wakes the resource.
/// `change` is given the record, a request id and the request's reason.
async fn consent(
    backends: &Backends,
    path: &StatePath,
    what: String,
    who: &Who,
    change: impl Fn(&Record, &str, &str) -> Result<Record>,
) -> Result<()> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let (id, cause) = (clock.fresh_id(), format!("{what} by {}", who.by));
    let event = HistoryEvent::Consented {
        what,
        by: who.by.clone(),
        reason: who.reason.clone(),
    };
    let mut conflicts = Conflicts::new(store, clock, path.as_str());
    loop {
        let record = records::get(store, path).await?;
        let record = record.ok_or_else(|| {
            FleetError::NotFound(format!("{} has no resource {path}", store.name()))
        })?;
        // If the record has this request's id, an earlier try was written and only its reply was
        // lost.
        if record.requests.recent.contains(&id.to_string()) {
            break;
        }
        let mut writes = history::add(
            path,
            &HistoryEntry {
                id,
                at: clock.now(),
                event: event.clone(),
            },
            "",
        );
        writes.extend(records::replace(
            &mut change(&record, &id.to_string(), &cause)?,
            clock,
        ));
        if store.commit(writes).await? == WriteOutcome::Written {
            break;
        }
        conflicts.wait().await?;
    }
    if let Err(error) = queue::wake(&*backends.queue, Lane::Foreground, [path], "consent").await {
        tracing::warn!("{error}; the request is stored, and workers will find it");
    }
    Ok(())
}
