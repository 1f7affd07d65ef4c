//! Approving a held plan, and freeing a lock.

use anyhow::Result;
use trimtab_backends::store::records::{self, pause_after_conflict};
use trimtab_backends::store::{Outcome, history};
use trimtab_backends::{Backends, Store, queue};
use trimtab_engine as engine;
use trimtab_schemas::terraform::StateLock;
use trimtab_schemas::{HistoryEntry, HistoryEvent, Id, Lane, Record, StatePath, limits};

use super::{Refusal, Who};

const ENTRIES_SEARCHED: usize = 1000;

/// The lock that kept its last run out, and the ended run that took it, if one did.
pub(crate) async fn lock_of(store: &dyn Store, record: &Record) -> Result<Option<(StateLock, Option<Id>)>> {
    let Some(lock) = record.observed.findings.as_ref().and_then(|findings| findings.lock.clone()) else {
        return Ok(None);
    };
    let taker = match engine::lock_taker(&lock, &history::list(store, &record.path, ENTRIES_SEARCHED).await?)
    {
        Some(entry) => {
            engine::left_lock(&lock, &history::log(store, &record.path, entry).await?).then_some(entry.id)
        }
        None => None,
    };
    Ok(Some((lock, taker)))
}

pub(crate) async fn approve(backends: &Backends, path: &StatePath, plan: &str, who: &Who) -> Result<()> {
    let change = |record: &Record, id: &str, reason: &str| {
        let held = engine::held_plan(record)
            .ok_or_else(|| format!("{path} has no plan that is held; see `trimtab why {path}`"))?;
        let approved = engine::approve(record, plan, id, reason, backends.clock.now());
        approved.ok_or_else(|| {
            format!(
                "plan {plan} is not the one that is held, which is {held}; read it with `trimtab why {path}`"
            )
        })
    };
    consent(backends, path, format!("approved plan {}", limits::clip(plan, 64)), who, change).await
}

pub(crate) async fn unlock(backends: &Backends, path: &StatePath, who: &Who) -> Result<()> {
    let lock = match records::get(&*backends.store, path).await? {
        Some(record) => lock_of(&*backends.store, &record).await?,
        None => None,
    };
    let change = |record: &Record, id: &str, reason: &str| match &lock {
        Some((lock, Some(_))) => engine::unlock(record, lock, id, reason, backends.clock.now())
            .ok_or("it has been asked for already".to_owned()),
        Some((lock, None)) => Err(format!(
            "lock {} was taken by {}, and by no run that is known to have ended; its holder may live",
            lock.id, lock.who
        )),
        None if record.run.is_some() => Err(format!("{path} is running, and may hold its lock")),
        None => Err(format!("the last run of {path} met no lock; `trimtab request` it to look again")),
    };
    consent(backends, path, "unlocked".to_owned(), who, change).await
}

/// Commits `change` with who asked for it, and wakes the resource.
async fn consent(
    backends: &Backends,
    path: &StatePath,
    what: String,
    who: &Who,
    change: impl Fn(&Record, &str, &str) -> Result<Record, String>,
) -> Result<()> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let (id, cause) = (clock.fresh_id(), format!("{what} by {}", who.by));
    let event = HistoryEvent::Consented { what, by: who.by.clone(), reason: who.reason.clone() };
    let mut conflicts = 0;
    loop {
        let record = records::get(store, path).await?;
        let record =
            record.ok_or_else(|| Refusal::NotFound(format!("{} has no resource {path}", store.name())))?;
        // After a lost reply, the conflict was with this very write.
        if record.requests.recent.contains(&id.to_string()) {
            break;
        }
        let mut writes = history::add(path, &HistoryEntry { id, at: clock.now(), event: event.clone() }, "");
        writes.push(records::replace(
            &mut change(&record, &id.to_string(), &cause).map_err(Refusal::Conflict)?,
            clock,
        ));
        if store.commit(writes).await? == Outcome::Written {
            break;
        }
        conflicts += 1;
        pause_after_conflict(store, clock, path.as_str(), conflicts).await?;
    }
    if let Err(error) = queue::wake(&*backends.queue, Lane::Foreground, [path], "consent").await {
        tracing::warn!("{error}; it is stored, and workers will find it");
    }
    Ok(())
}
