//! `approve` and `unlock`.

use anyhow::{Context, Result, bail};
use serde_json::json;
use trimtab_backends::store::records::{self, pause_after_conflict};
use trimtab_backends::store::{Outcome, history};
use trimtab_backends::{Backends, IfMissing, Store, queue};
use trimtab_engine as engine;
use trimtab_schemas::terraform::StateLock;
use trimtab_schemas::{HistoryEntry, HistoryEvent, Id, Lane, Record, StatePath, limits};

use super::resource::{ENTRIES_SEARCHED, no_record};
use crate::args::Format;
use crate::settings::{Settings, operator};
use crate::{Exit, output};

/// The lock that kept its last run out, and the ended run that took it, if one did.
pub(super) async fn lock_of(store: &dyn Store, record: &Record) -> Result<Option<(StateLock, Option<Id>)>> {
    let Some(lock) = record.observed.findings.as_ref().and_then(|findings| findings.lock.clone()) else {
        return Ok(None);
    };
    let taker = engine::lock_taker(&lock, &history::list(store, &record.path, ENTRIES_SEARCHED).await?)
        .map(|run| run.id);
    Ok(Some((lock, taker)))
}

pub(super) async fn approve(
    settings: &Settings,
    path: &StatePath,
    plan: &str,
    reason: Option<String>,
) -> Result<Exit> {
    let change = async |backends: &Backends, record: &Record, id: &str, reason: &str| {
        let held = engine::held_plan(record)
            .with_context(|| format!("{path} has no plan that is held; see `trimtab why {path}`"))?;
        let approved = engine::approve(record, plan, id, reason, backends.clock.now());
        approved.with_context(|| {
            format!(
                "plan {plan} is not the one that is held, which is {held}; read it with `trimtab why {path}`"
            )
        })
    };
    consent(settings, path, format!("approved plan {}", limits::clip(plan, 64)), reason, change).await
}

pub(super) async fn unlock(settings: &Settings, path: &StatePath, reason: Option<String>) -> Result<Exit> {
    let change = async |backends: &Backends, record: &Record, id: &str, reason: &str| match lock_of(
        &*backends.store,
        record,
    )
    .await?
    {
        Some((lock, Some(_))) => engine::unlock(record, &lock, id, reason, backends.clock.now())
            .context("it has been asked for already"),
        Some((lock, None)) => bail!(
            "lock {} was taken by {}, and by no run that is known to have ended; its holder may live",
            lock.id,
            lock.who
        ),
        None if record.run.is_some() => bail!("{path} is running, and may hold its lock"),
        None => bail!("the last run of {path} met no lock; `trimtab request` it to look again"),
    };
    consent(settings, path, "unlocked".to_owned(), reason, change).await
}

/// Commits `change` with who asked for it, and wakes the resource.
async fn consent(
    settings: &Settings,
    path: &StatePath,
    what: String,
    reason: Option<String>,
    change: impl AsyncFn(&Backends, &Record, &str, &str) -> Result<Record>,
) -> Result<Exit> {
    let backends = settings.backends(IfMissing::TreatAsEmpty).await?;
    let (store, clock, by) = (&*backends.store, &*backends.clock, operator());
    let (id, cause) = (clock.fresh_id(), format!("{what} by {by}"));
    let event = HistoryEvent::Consented {
        what: what.clone(),
        by,
        reason: reason.map(|reason| limits::clip(&reason, 1000)),
    };
    let mut conflicts = 0;
    loop {
        let record = records::get(store, path).await?.ok_or_else(|| no_record(settings, path))?;
        // After a lost reply, the conflict was with this very write.
        if record.requests.recent.contains(&id.to_string()) {
            break;
        }
        let mut writes = history::add(path, &HistoryEntry { id, at: clock.now(), event: event.clone() }, "");
        writes.push(records::replace(&mut change(&backends, &record, &id.to_string(), &cause).await?, clock));
        if store.commit(writes).await? == Outcome::Written {
            break;
        }
        conflicts += 1;
        pause_after_conflict(store, clock, path.as_str(), conflicts).await?;
    }
    if let Err(error) = queue::wake(&*backends.queue, Lane::Foreground, [path], "consent").await {
        output::warning(format_args!("{error}; it is stored, and workers will find it"));
    }
    backends.queue.close().await;
    match settings.format {
        Format::Json => output::json(&json!({"path": path})),
        Format::Table => output::line(format_args!("{what}: {path}; its next run carries that out")),
    }
    Ok(Exit::Success)
}
