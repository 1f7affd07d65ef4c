//! The store writes of `pause` and `resume`. Neither needs a worker.
//!
//! A worker reads the pauses, and then commits on the sole condition that its record is unchanged.
//! So it could act on pauses that changed in between. To prevent that, `pause` and `resume` also
//! write every record that they match. The worker's commit then fails, and it reads again. A worker
//! trusts a reading for a moment, so `pause` first waits that long.

mod halts;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use trimtab_backends::progress::Tally;
use trimtab_backends::store::records::Table;
use trimtab_backends::store::{
    Conflicts, Row, Write, WriteOutcome, history, index, pauses, records,
};
use trimtab_backends::{BackendError, Backends, CallError, Result, queue};
use trimtab_engine as engine;
use trimtab_schemas::{
    Author, Glob, HistoryEntry, HistoryEvent, Id, Lane, Lift, PauseRule, Pauses, Record,
    RecordError, ResumeTarget, StatePath, Timestamp, limits,
};

use crate::history::note_action;
use crate::rows::PathList;

const WRITES_AT_ONCE: usize = 16;
/// A record takes up to 12 writes with its history, and up to 400 KB of a transaction's 4 MB.
const RECORDS_PER_COMMIT: usize = 8;

/// A `pause` or a `resume`, as resources' histories note it.
struct Act<'a> {
    verb: &'static str,
    glob: &'a Glob,
    author: &'a Author,
    reason: Option<&'a str>,
    at: Timestamp,
}

/// Adds a pause, and returns the resources that it matches now. After that, no new run starts in
/// `rule.glob`.
pub async fn pause(backends: &Backends, rule: PauseRule) -> Result<PathList> {
    change_pauses(backends, |pauses| pauses.add(rule.clone())).await?;
    tokio::time::sleep(pauses::TRUST + pauses::TRUST / 4).await;
    let PauseRule {
        glob,
        author,
        reason,
        at,
        ..
    } = &rule;
    let act = Act {
        verb: "paused",
        glob,
        author,
        reason: reason.as_deref(),
        at: *at,
    };
    let (id, mut paths, mut pages) = (
        act.note(backends).await?,
        PathList::default(),
        matching(backends, glob),
    );
    while let Some(matched) = pages.try_next().await? {
        paths.add(&write_each(backends, matched, &act.entry(id), Record::clone).await?);
    }
    Ok(paths)
}

/// Returns the records that `glob` matches, a page at a time. Fails if one is in a newer trimtab's
/// format: newer workers act on that record, and this version could neither pause nor wake it.
fn matching<'a>(backends: &'a Backends, glob: &'a Glob) -> BoxStream<'a, Result<Vec<Record>>> {
    let store = &*backends.store;
    let usable = |table: Table| match table
        .unreadable
        .into_iter()
        .find(|row| matches!(row.cause, RecordError::NewerFormat(_)))
    {
        Some(row) => Err(BackendError::new(
            store.name(),
            format!("use {}", row.key),
            CallError::needs_person(row.cause),
        )),
        None => Ok(table.records),
    };
    let mut tally = Tally::of("resources read");
    records::pages_matching(store, glob)
        .map(move |table| usable(table?))
        .inspect_ok(move |page| tally.add(page.len()))
        .boxed()
}

/// Returns the paths that `glob` matches, and whether any of them is under a rollout.
async fn paths_in(backends: &Backends, glob: &Glob) -> Result<(Vec<StatePath>, bool)> {
    let (mut paths, mut has_rollout, mut pages) = (
        Vec::new(),
        false,
        records::pages_matching(&*backends.store, glob),
    );
    while let Some(page) = pages.try_next().await? {
        has_rollout |= page
            .records
            .iter()
            .any(|record| record.desired.declared.pace.is_some());
        paths.extend(page.records.into_iter().map(|record| record.path));
    }
    Ok((paths, has_rollout))
}

/// What a `resume` changed, and what is still paused or halted.
#[derive(Debug, Default)]
pub struct Resumed {
    /// The resources that were paused and no longer are.
    pub paths: Vec<StatePath>,
    /// The pauses that the resume ended, or made an exception to.
    pub lift: Option<Lift>,
    /// The pauses that still hold some part of the resume's target.
    pub still_paused: Vec<PauseRule>,
    /// The resume did nothing, because the caller has several pauses of exactly that glob.
    /// `still_paused` lists them.
    pub is_ambiguous: bool,
    /// The rollouts that were halted and go on.
    pub rollouts: Vec<String>,
    /// A message for each rollout that stays halted, saying why.
    pub still_halted: Vec<String>,
}

/// Ends pauses, makes exceptions to them or lifts rollouts' halts, according to `target`. Returns
/// `None` if `target` names a pause that does not exist, or a glob outside that pause.
///
/// A resume that meets a pause never lifts a rollout's halt, unless it names only rollouts: the end
/// of a change freeze must not let a bad version through.
pub async fn resume(
    backends: &Backends,
    target: &ResumeTarget,
    author: &Author,
    reason: Option<&str>,
) -> Result<Option<Resumed>> {
    let before = pauses::get(&*backends.store).await?.0;
    let (glob, named_lift) = match target {
        ResumeTarget::Rollouts(glob) | ResumeTarget::Glob(glob) => (glob, None),
        ResumeTarget::Pause { id, part } => {
            let Some(pause) = before.find(id) else {
                return Ok(None);
            };
            match part.as_ref().filter(|part| !part.covers(&pause.glob)) {
                None => (&pause.glob, Some(Lift::End(vec![pause.clone()]))),
                Some(part) if part.overlaps(&pause.glob) => {
                    (part, Some(Lift::Except(vec![pause.clone()])))
                }
                Some(_) => return Ok(None),
            }
        }
    };
    let (matched, has_rollout) = paths_in(backends, glob).await?;
    let lift = match target {
        ResumeTarget::Glob(_) => match before.choose_lift(glob, author, &matched) {
            Ok(lift) => lift,
            Err(still_paused) => {
                clear_marks(backends, &before, glob).await?;
                return Ok(Some(Resumed {
                    still_paused,
                    is_ambiguous: true,
                    ..Resumed::default()
                }));
            }
        },
        _ => named_lift,
    };
    // A rollout may reach beyond the glob.
    let mut paced = Vec::new();
    if has_rollout {
        let is_paced = |row: &Row| {
            row.as_ref()
                .is_ok_and(|record| record.desired.declared.pace.is_some())
        };
        paced = records::scan_where(&*backends.store, "", is_paced)
            .await?
            .records;
    }
    let act = Act {
        verb: "resumed",
        glob,
        author,
        reason,
        at: backends.clock.now(),
    };
    let (after, mut paths) = match &lift {
        Some(lift) => lift_pauses(backends, lift, &act).await?,
        None => {
            clear_marks(backends, &before, glob).await?;
            (before.clone(), Vec::new())
        }
    };
    paths.retain(|path| after.of(path).is_none());
    let still_paused = Vec::from_iter(after.holding_in(glob, &matched).into_iter().cloned());
    let may_lift_halts =
        matches!(target, ResumeTarget::Rollouts(_)) || (lift.is_none() && still_paused.is_empty());
    let mut resumed = Resumed {
        paths,
        lift,
        still_paused,
        ..Resumed::default()
    };
    halts::resume(backends, paced, &act, may_lift_halts, &mut resumed).await?;
    Ok(Some(resumed))
}

/// Removes the marks in [`Pauses::resuming`] that interrupted resumes left within `glob`. If a
/// resume is in fact still under way, it notices that its mark is gone and starts again.
async fn clear_marks(backends: &Backends, read: &Pauses, glob: &Glob) -> Result<()> {
    if read.resuming.iter().any(|(_, other)| glob.covers(other)) {
        change_pauses(backends, |pauses| {
            pauses.resuming.retain(|(_, other)| !glob.covers(other))
        })
        .await?;
    }
    Ok(())
}

/// Marks the resume as under way, makes the matching records due, and only then lifts the pauses.
/// Returns the pauses afterwards, and the resources that the lifted pauses held.
async fn lift_pauses(
    backends: &Backends,
    lift: &Lift,
    act: &Act<'_>,
) -> Result<(Pauses, Vec<StatePath>)> {
    let (store, clock, glob) = (&*backends.store, &*backends.clock, act.glob);
    let apply = |pauses: &mut Pauses| pauses.lift(lift, glob, act.author, act.reason, act.at);
    let mut conflicts = Conflicts::new(store, clock, "the pauses");
    loop {
        let id = clock.fresh_id();
        let before = change_pauses(backends, |pauses| {
            pauses.resuming.retain(|(other, _)| *other != id);
            pauses.resuming.push((id, glob.clone()));
        })
        .await?;
        let mut lifted = before.clone();
        apply(&mut lifted);
        let make_due =
            |record: &Record| engine::make_due(record, Lane::Foreground, None, clock.now());
        let (entry, mut pages) = (
            act.entry(act.note(backends).await?),
            matching(backends, glob),
        );
        let (mut held, mut others) = (Vec::new(), Vec::new());
        while let Some(matched) = pages.try_next().await? {
            // Every matching resource is woken, but only those that the lifted pauses held get a
            // history entry.
            let (freed, rest): (Vec<_>, Vec<_>) = matched.into_iter().partition(|record| {
                lifted.holding(&record.path).count() < before.holding(&record.path).count()
            });
            held.extend(write_each(backends, freed, &entry, make_due).await?);
            let updates = Vec::from_iter(rest.into_iter().map(|record| {
                records::update(store, clock, record, |record| Some(make_due(record)))
            }));
            let updated: Vec<Option<Record>> = stream::iter(updates)
                .buffer_unordered(WRITES_AT_ONCE)
                .try_collect()
                .await?;
            others.extend(updated.into_iter().flatten().map(|record| record.path));
        }
        held.sort_by_cached_key(StatePath::sort_key);
        let is_marked = |pauses: &Pauses| pauses.resuming.iter().any(|(own, _)| *own == id);
        let found = change_pauses(backends, |pauses| {
            if is_marked(pauses) {
                pauses.resuming.retain(|(_, other)| !glob.covers(other));
                apply(pauses);
            }
        })
        .await?;
        wake(backends, held.iter().chain(&others).collect()).await;
        let mut after = found.clone();
        apply(&mut after);
        if is_marked(&found) || after.rules == found.rules {
            return Ok((after, held));
        }
        // Another resume removed this one's mark. Without the mark, a worker may have cleared a
        // timer that this resume had set, so start again.
        conflicts.wait().await?;
    }
}

async fn wake(backends: &Backends, paths: Vec<&StatePath>) {
    if let Err(error) = queue::wake(&*backends.queue, Lane::Foreground, paths, "resumed").await {
        tracing::warn!(
            "{error}; the resume is stored, and workers will find the resumed resources"
        );
    }
}

/// Commits the writes that `writes` returns, calling it again after each conflict. Stops without
/// writing if it returns `None`.
async fn commit_fresh<F>(
    backends: &Backends,
    what: &str,
    mut writes: impl FnMut() -> F,
) -> Result<()>
where
    F: Future<Output = Result<Option<Vec<Write>>>>,
{
    let store = &*backends.store;
    let mut conflicts = Conflicts::new(store, &*backends.clock, what);
    while let Some(writes) = writes().await?
        && store.commit(writes).await? == WriteOutcome::Conflict
    {
        conflicts.wait().await?;
    }
    Ok(())
}

/// Applies `change` to the stored pauses. Returns the pauses as they were before.
async fn change_pauses(backends: &Backends, change: impl Fn(&mut Pauses)) -> Result<Pauses> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let mut conflicts = Conflicts::new(store, clock, "the pauses");
    loop {
        let (before, version) = pauses::get(store).await?;
        let mut after = before.clone();
        change(&mut after);
        let pauses_in = |pauses: &Pauses| pauses.rules.iter().filter(|rule| rule.paused).count();
        if after.rules.len() > limits::PAUSES.max(before.rules.len())
            && (pauses_in(&after) > pauses_in(&before) || after.rules.len() > 2 * limits::PAUSES)
        {
            return Err(BackendError::new(
                store.name(),
                "add a pause",
                CallError::needs_person(format!(
                    "there are {} already; use wider globs",
                    limits::PAUSES
                )),
            ));
        } else if store
            .commit(vec![pauses::replace(&after, version, clock.fresh_id())])
            .await?
            == WriteOutcome::Written
        {
            return Ok(before);
        }
        conflicts.wait().await?;
    }
}

impl Act<'_> {
    /// Adds the act to the fleet's activity, and returns the id of its entry.
    async fn note(&self, backends: &Backends) -> Result<Id> {
        let id = backends.clock.fresh_id();
        note_action(&*backends.store, vec![self.glob.clone()], &self.entry(id))
            .await
            .map(|()| id)
    }

    fn entry(&self, id: Id) -> HistoryEntry {
        let event = HistoryEvent::Consented {
            what: format!("{} {}", self.verb, self.glob),
            by: self.author.by.clone(),
            reason: self.reason.map(str::to_owned),
        };
        HistoryEntry {
            id,
            at: self.at,
            event,
        }
    }
}

/// Rewrites each record with `change`, and adds `entry` to its history. Returns the paths.
async fn write_each(
    backends: &Backends,
    matched: Vec<Record>,
    entry: &HistoryEntry,
    change: impl Fn(&Record) -> Record,
) -> Result<Vec<StatePath>> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let writes_for = &|record: &Record| {
        let noted = history::add_without_activity(&record.path, entry, "");
        [noted, records::replace(&mut change(record), clock)].concat()
    };
    let write = |batch| async move {
        let batch: &[Record] = batch;
        let writes = index::merged(batch.iter().flat_map(writes_for).collect());
        if store.commit(writes).await? == WriteOutcome::Conflict {
            // One by one, so that a busy record cannot starve the others.
            for Record { path, .. } in batch {
                let afresh =
                    || async { Ok(records::get(store, path).await?.as_ref().map(writes_for)) };
                commit_fresh(backends, path.as_str(), afresh).await?;
            }
        }
        Ok::<_, BackendError>(())
    };
    let writes = Vec::from_iter(
        matched
            .chunks(store.page_size(RECORDS_PER_COMMIT))
            .map(write),
    );
    stream::iter(writes)
        .buffer_unordered(WRITES_AT_ONCE)
        .try_collect::<()>()
        .await?;
    Ok(matched.iter().map(|record| record.path.clone()).collect())
}
