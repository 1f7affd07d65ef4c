//! Drops a record without destroying anything.

use std::sync::Arc;

use trimtab_backends::Backends;
use trimtab_backends::store::records::{self, pause_after_conflict};
use trimtab_backends::store::{Outcome, history};
use trimtab_engine as engine;
use trimtab_schemas::{HistoryEntry, HistoryEvent, Record, StatePath};

use crate::error::Result;
use crate::worker::Worker;

#[derive(Debug)]
pub enum Forgotten {
    /// The record as it was.
    Dropped(Box<Record>),
    NoRecord,
    Running,
}

/// Needs no worker. `force` drops a record whose run can no longer be seen to end.
pub async fn forget(
    backends: &Backends,
    path: &StatePath,
    by: &str,
    reason: Option<&str>,
    force: bool,
) -> Result<Forgotten> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let mut conflicts = 0;
    let record = loop {
        let Some(record) = records::get(store, path).await? else { return Ok(Forgotten::NoRecord) };
        if record.run.is_some() && !force {
            return Ok(Forgotten::Running);
        }
        let event = HistoryEvent::Forgotten { by: by.to_owned(), reason: reason.map(str::to_owned) };
        let mut writes =
            history::add(path, &HistoryEntry { id: clock.fresh_id(), at: clock.now(), event }, "");
        writes.push(records::replace(&mut engine::forget(&record, clock.now()), clock));
        if store.commit(writes).await? == Outcome::Written {
            break record;
        }
        conflicts += 1;
        pause_after_conflict(store, clock, path.as_str(), conflicts).await?;
    };
    // With no room and no runners it can start nothing, even if an apply declares the path again meanwhile.
    let worker = Arc::new(Worker::new(backends.clone(), 1, 0));
    worker.wake(path, None).await?;
    worker.tasks.close();
    worker.tasks.wait().await;
    Ok(Forgotten::Dropped(Box::new(record)))
}
