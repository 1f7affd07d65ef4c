//! A resource's history, as `history` and `logs` show it.

use trimtab_backends::Store;
use trimtab_backends::store::history;
use trimtab_schemas::{HistoryEntry, HistoryEvent, Id, StatePath};

use crate::error::Result;

const ENTRIES_SEARCHED: usize = 1000;

/// Finds the history entry of `run`, or of the latest ended run if `run` is `None`.
pub async fn ended_run(
    store: &dyn Store,
    path: &StatePath,
    run: Option<Id>,
) -> Result<Option<HistoryEntry>> {
    let is_wanted = |entry: &HistoryEntry| {
        matches!(entry.event, HistoryEvent::Ran { .. }) && run.is_none_or(|run| run == entry.id)
    };
    Ok(history::list(store, path, ENTRIES_SEARCHED)
        .await?
        .into_iter()
        .find(is_wanted))
}
