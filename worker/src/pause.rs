//! `pause` and `resume`. Neither needs a worker.
//!
//! A worker reads the pauses and then commits to its record alone. So both write every record that they match,
//! which fails the commit of any worker that read the pauses too early.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt, stream};
use trimtab_backends::store::records::{self, pause_after_conflict};
use trimtab_backends::store::{Outcome, Write, history, pauses, rollouts};
use trimtab_backends::{BackendError, Backends, Result, queue};
use trimtab_engine as engine;
use trimtab_schemas::{
    Glob, HistoryEntry, HistoryEvent, Lane, PauseRule, Pauses, Record, RolloutState, StatePath, limits,
};

const WRITES_AT_ONCE: usize = 16;

/// Once it returns, no new run starts in `rule.glob`. Gives the resources that are there now.
pub async fn pause(backends: &Backends, rule: PauseRule) -> Result<Vec<StatePath>> {
    change_pauses(backends, |pauses| pauses.add(rule.clone())).await?;
    let table = records::scan_all(&*backends.store).await?.records;
    let matched = table.into_iter().filter(|record| rule.glob.matches(&record.path)).collect();
    write_each(backends, matched, &rule, Record::clone).await
}

#[derive(Debug, Default)]
pub struct Resumed {
    /// Those that were paused.
    pub paths: Vec<StatePath>,
    pub had_pause: bool,
    /// The rollouts that were halted and go on.
    pub rollouts: Vec<String>,
    /// Those that stay halted, each with why.
    pub still_halted: Vec<String>,
}

/// `rule.paused` is false. A rollout's halt is lifted if the glob matches all that it holds, but not by a resume
/// that ends a pause: the end of a freeze must not let a bad version through.
pub async fn resume(backends: &Backends, rule: PauseRule) -> Result<Resumed> {
    let (store, clock, glob) = (&*backends.store, &*backends.clock, &rule.glob);
    let mut resumed = Resumed { had_pause: pauses::get(store).await?.0.touches(glob), ..Resumed::default() };
    // Another resume may take this one's mark away, and a pause may follow that.
    for tries in 1.. {
        if !pauses::get(store).await?.0.touches(glob) {
            break;
        }
        let id = clock.fresh_id();
        let before = change_pauses(backends, |pauses| {
            pauses.resuming.retain(|(other, _)| *other != id);
            pauses.resuming.push((id, glob.clone()));
        })
        .await?;
        let mut matched = records::scan_all(store).await?.records;
        matched.retain(|record| glob.matches(&record.path));
        // One that is not paused yet may be by the end, so it is woken too, though its history says nothing.
        let (paused, others): (Vec<_>, Vec<_>) =
            matched.into_iter().partition(|record| before.of(&record.path).is_some());
        let nudge = |record: &Record| engine::nudge(record, Lane::Foreground, None, clock.now());
        resumed.paths = write_each(backends, paused, &rule, nudge).await?;
        let updates = Vec::from_iter(
            others
                .into_iter()
                .map(|record| records::update(store, clock, record, |record| Some(nudge(record)))),
        );
        let others: Vec<Option<Record>> =
            stream::iter(updates).buffer_unordered(WRITES_AT_ONCE).try_collect().await?;
        let is_marked = |pauses: &Pauses| pauses.resuming.iter().any(|(own, _)| *own == id);
        let found = change_pauses(backends, |pauses| {
            if is_marked(pauses) {
                pauses.resuming.retain(|(_, other)| !glob.covers(other));
                pauses.add(rule.clone());
            }
        })
        .await?;
        wake(
            backends,
            resumed.paths.iter().chain(others.iter().flatten().map(|record| &record.path)).collect(),
        )
        .await;
        if is_marked(&found) || found.rules.last() == Some(&rule) {
            break;
        }
        pause_after_conflict(store, clock, "the pauses", tries).await?;
    }
    resume_rollouts(backends, &rule, &mut resumed).await.map(|()| resumed)
}

async fn wake(backends: &Backends, paths: Vec<&StatePath>) {
    if let Err(error) = queue::wake(&*backends.queue, Lane::Foreground, paths, "resumed").await {
        tracing::warn!("{error}; a sweep will wake them");
    }
}

async fn resume_rollouts(backends: &Backends, rule: &PauseRule, resumed: &mut Resumed) -> Result<()> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let mut by_rollout: BTreeMap<String, Vec<Record>> = BTreeMap::new();
    for record in records::scan_all(store)
        .await?
        .records
        .into_iter()
        .filter(|record| record.desired.declared.pace.is_some())
    {
        by_rollout.entry(record.rollout()).or_default().push(record);
    }
    let matches = |glob: &Glob, record: &Record| glob.matches(&record.path);
    for (name, records) in by_rollout {
        let named = Vec::from_iter(records.iter().filter(|record| matches(&rule.glob, record)));
        let Some(mut carrier) = named.first().copied() else { continue };
        let state = rollouts::get(store, &name).await?;
        if let Some(held) =
            records.iter().find(|record| engine::is_halted(record, &state) && !matches(&rule.glob, record))
        {
            let held = &held.path;
            resumed.still_halted.push(format!(
                "the rollout of {name} stays halted: it also holds {held}, which the glob does not match"
            ));
            continue;
        } else if !resumed.paths.is_empty() {
            let stays = format!("the rollout of {name} stays halted; resume again to let it go on");
            resumed.still_halted.extend(state.halted_by.map(|_| stays));
            continue;
        }
        // Too few failures to halt it still keep their waves from ending.
        let is_failed = |record: &&Record| record.member.is_some_and(|member| member.failed);
        let failed = Vec::from_iter(
            records
                .iter()
                .filter(is_failed)
                .filter(|record| state.halted_by.is_some() || matches(&rule.glob, record)),
        );
        for record in &failed {
            change_rollout(backends, &record.path, rule, |record, state| {
                engine::excuse(record, state, clock.now())
            })
            .await?;
        }
        for next in named.into_iter().filter(|_| state.halted_by.is_some()) {
            carrier = next;
            change_rollout(backends, &carrier.path, rule, |record, state| {
                state.halted_by.as_ref().map(|_| engine::lift_halt(record, state, clock.now()))
            })
            .await?;
            // One that was removed meanwhile may have carried nothing.
            if records::get(store, &carrier.path).await?.is_some() {
                break;
            }
        }
        if state.halted_by.is_some() || !failed.is_empty() {
            wake(backends, failed.into_iter().chain([carrier]).map(|record| &record.path).collect()).await;
            resumed.rollouts.push(name);
        }
    }
    Ok(())
}

/// Commits what `writes` makes of fresh readings, until that is written or it declines.
async fn commit_fresh<F>(backends: &Backends, what: &str, mut writes: impl FnMut() -> F) -> Result<()>
where
    F: Future<Output = Result<Option<Vec<Write>>>>,
{
    let (store, mut conflicts) = (&*backends.store, 0);
    while let Some(writes) = writes().await?
        && store.commit(writes).await? == Outcome::Conflict
    {
        conflicts += 1;
        pause_after_conflict(store, &*backends.clock, what, conflicts).await?;
    }
    Ok(())
}

/// Gives them as they were before.
async fn change_pauses(backends: &Backends, change: impl Fn(&mut Pauses)) -> Result<Pauses> {
    let (store, clock, mut conflicts) = (&*backends.store, &*backends.clock, 0);
    loop {
        let (before, version) = pauses::get(store).await?;
        let mut after = before.clone();
        change(&mut after);
        let pauses_in = |pauses: &Pauses| pauses.rules.iter().filter(|rule| rule.paused).count();
        if after.rules.len() > limits::PAUSES
            && (pauses_in(&after) > pauses_in(&before) || after.rules.len() > 2 * limits::PAUSES)
        {
            return Err(BackendError::new(
                store.name(),
                "add a pause",
                format!("there are {} already; use wider globs", limits::PAUSES),
            ));
        } else if store.commit(vec![pauses::replace(&after, version, clock.fresh_id())]).await?
            == Outcome::Written
        {
            return Ok(before);
        }
        conflicts += 1;
        pause_after_conflict(store, clock, "the pauses", conflicts).await?;
    }
}

fn note(path: &StatePath, rule: &PauseRule, id: trimtab_schemas::Id) -> Vec<Write> {
    let what = format!("{} {}", if rule.paused { "paused" } else { "resumed" }, rule.glob);
    let event = HistoryEvent::Consented { what, by: rule.by.clone(), reason: rule.reason.clone() };
    history::add(path, &HistoryEntry { id, at: rule.at, event }, "")
}

async fn write_each(
    backends: &Backends,
    matched: Vec<Record>,
    rule: &PauseRule,
    change: impl Fn(&Record) -> Record,
) -> Result<Vec<StatePath>> {
    let (store, clock, change) = (&*backends.store, &*backends.clock, &change);
    let (id, mut paths) =
        (clock.fresh_id(), Vec::from_iter(matched.iter().map(|record| record.path.clone())));
    let write = |(record, path): (Record, _)| {
        let mut scanned = Some(record);
        commit_fresh(backends, StatePath::as_str(path), move || {
            let scanned = scanned.take();
            async move {
                let record = if scanned.is_some() { scanned } else { records::get(store, path).await? };
                Ok(record.map(|record| {
                    [note(path, rule, id), vec![records::replace(&mut change(&record), clock)]].concat()
                }))
            }
        })
    };
    let writes = Vec::from_iter(matched.into_iter().zip(&paths).map(write));
    stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).try_collect::<()>().await?;
    paths.sort_unstable();
    Ok(paths)
}

async fn change_rollout(
    backends: &Backends,
    path: &StatePath,
    rule: &PauseRule,
    change: impl Fn(&Record, &RolloutState) -> Option<(Record, RolloutState)>,
) -> Result<()> {
    let (store, clock, id) = (&*backends.store, &*backends.clock, backends.clock.fresh_id());
    commit_fresh(backends, path.as_str(), || async {
        let Some(record) = records::get(store, path).await? else { return Ok(None) };
        let Some((mut next, state)) = change(&record, &rollouts::get(store, &record.rollout()).await?) else {
            return Ok(None);
        };
        let own = vec![
            rollouts::replace(&record.rollout(), &state, clock.fresh_id()),
            records::replace(&mut next, clock),
        ];
        Ok(Some([own, rollouts::membership(record.member, &next), note(path, rule, id)].concat()))
    })
    .await
}
