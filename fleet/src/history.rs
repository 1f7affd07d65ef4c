//! What has happened, to one resource or in the whole fleet, as `history` and `logs` show it.

use trimtab_backends::store::{WRITES_PER_COMMIT, activity, commit_surely, history};
use trimtab_backends::{Backends, Store};
use trimtab_schemas::{Glob, HistoryEntry, HistoryEvent, Id, StatePath, Timestamp};

use crate::error::Result;
use crate::rows::{ActivityRow, RunLog};
use crate::who::Who;

const ENTRIES_SEARCHED: usize = 1000;
const LARGEST_PAGE: usize = 2000;
/// The most pages that one call reads, however few of their entries are wanted.
const MOST_PAGES: usize = 12;

/// Returns the log of `run`, or of the latest ended run if `run` is `None`.
pub async fn log_of(
    store: &dyn Store,
    path: &StatePath,
    run: Option<Id>,
) -> Result<Option<RunLog>> {
    let is_wanted = |entry: &HistoryEntry| {
        matches!(entry.event, HistoryEvent::Ran { .. }) && run.is_none_or(|run| run == entry.id)
    };
    let Some(entry) = history::list(store, path, ENTRIES_SEARCHED)
        .await?
        .into_iter()
        .find(is_wanted)
    else {
        return Ok(None);
    };
    Ok(Some(RunLog {
        run_id: entry.id,
        log: history::log(store, path, &entry).await?,
    }))
}

/// Returns up to `limit` of the fleet's entries, newest first, from the position `before` back to the
/// time `since`. It also returns the position from which to go on, if there may be more.
pub async fn activity(
    store: &dyn Store,
    is_wanted: impl Fn(&Glob) -> bool,
    (since, mut before): (Timestamp, Option<String>),
    limit: usize,
) -> Result<(Vec<ActivityRow>, Option<String>)> {
    let mut rows = Vec::new();
    for number in 1..=MOST_PAGES {
        let page = activity::page(
            store,
            before.as_deref(),
            (limit << number).clamp(64, LARGEST_PAGE),
        )
        .await?;
        if page.is_empty() {
            return Ok((rows, None));
        }
        for (position, found) in page {
            if found.entry.at < since {
                return Ok((rows, None));
            } else if rows.len() == limit {
                return Ok((rows, before));
            }
            before = Some(position);
            rows.extend(is_wanted(&found.subject).then(|| found.into()));
        }
    }
    Ok((rows, before))
}

/// Adds `entry` to the fleet's activity, once for each of `subjects`, which must all differ.
pub(crate) async fn note_action(
    store: &dyn Store,
    subjects: Vec<Glob>,
    entry: &HistoryEntry,
) -> trimtab_backends::Result<()> {
    for some in subjects.chunks(WRITES_PER_COMMIT) {
        let writes = some
            .iter()
            .map(|subject| activity::add(subject.clone(), entry.clone()));
        commit_surely(store, "the activity", writes.collect()).await?;
    }
    Ok(())
}

/// Adds a sign-in to the fleet's activity. Its subject matches no real account, so that it shows only
/// in the whole fleet's list.
pub async fn note_sign_in(backends: &Backends, who: &Who) -> Result<()> {
    let subjects = "trimtab/serve/sessions/*".parse().into_iter().collect();
    Ok(note_action(
        &*backends.store,
        subjects,
        &who.did("sign-in".to_owned(), &*backends.clock),
    )
    .await?)
}
