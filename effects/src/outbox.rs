//! Carries out a record's outbox: the work that must follow a commit. Each part is safe to repeat.

use std::fmt::Display;

use futures::{StreamExt, stream};
use tracing::warn;
use trimtab_backends::queue::DeadLetter;
use trimtab_backends::store::records::{self, Table};
use trimtab_backends::store::{edges, pools, rollouts};
use trimtab_backends::{BackendError, Backends, CallError, Result};
use trimtab_engine::{self as engine, Flushed};
use trimtab_schemas::{
    Lane, Message, Outbox, Pool, Record, RecordError, StatePath, TraceParent, WakeWave,
};

use crate::{input_copy, outputs};

const DEPENDANTS_PER_PAGE: usize = 100;
const NUDGES_AT_ONCE: usize = 16;

/// Tries every part of `outbox`, even if some fail. The exception is `clean_up`, which is left to
/// the caller because it needs the last run's runner.
pub async fn flush(backends: &Backends, record: &Record, outbox: &Outbox) -> Flushed {
    let (mut flushed, clock) = (Flushed::default(), &backends.clock);
    let make_due =
        |lane, relay| move |other: &Record| Some(engine::make_due(other, lane, relay, clock.now()));

    let parents = Vec::from_iter(outbox.parents.iter().cloned());
    let woken = signal(
        backends,
        &parents,
        Lane::Foreground,
        ("a dependant left", None),
        make_due(Lane::Foreground, None),
    );
    keep_if_failed(&mut flushed, woken.await, |left| {
        left.parents.clone_from(&outbox.parents)
    });
    if outbox.hurry {
        let parents = Vec::from_iter(record.desired.declared.parents.iter().cloned());
        let hurry = |parent: &Record| engine::hurry(parent, clock.now());
        let told = signal(
            backends,
            &parents,
            Lane::Foreground,
            ("a change waits", None),
            hurry,
        );
        keep_if_failed(&mut flushed, told.await, |left| left.hurry = true);
    }
    for name in &outbox.pools {
        keep_if_failed(
            &mut flushed,
            wake_waiters(backends, record, name).await,
            |left| _ = left.pools.insert(name.clone()),
        );
    }
    if let Some(call) = outbox.wave {
        keep_if_failed(
            &mut flushed,
            wake_wave(backends, record, call).await,
            |left| left.wave = Some(call),
        );
    }
    if let Some(fanout) = &outbox.dependants {
        let (size, after) = (
            backends.store.page_size(DEPENDANTS_PER_PAGE),
            fanout.after.as_ref(),
        );
        let woken = async {
            let page = edges::dependants(&*backends.store, &record.path, after, size).await?;
            flushed.more_after = page.get(size - 1).cloned();
            let news = (
                "a parent is ready",
                record.observed.last_run.as_ref().map(|run| run.span()),
            );
            signal(
                backends,
                &page,
                fanout.lane,
                news,
                make_due(fanout.lane, fanout.relay),
            )
            .await
        };
        let woken = woken.await;
        keep_if_failed(&mut flushed, woken, |left| {
            left.dependants = Some(fanout.clone())
        });
    }
    do_housekeeping(backends, record, outbox, &mut flushed).await;
    flushed
}

/// If `result` is an error, logs it and calls `keep` to add the failed part to `flushed.failed`, to
/// be retried.
pub fn keep_if_failed(
    flushed: &mut Flushed,
    result: Result<(), impl Display>,
    keep: impl FnOnce(&mut Outbox),
) {
    if let Err(error) = result {
        warn!("{error}; it will be tried again");
        keep(
            &mut flushed
                .failed
                .get_or_insert_with(|| (Outbox::default(), error.to_string()))
                .0,
        );
    }
}

/// Does the housekeeping: the parts of the outbox that no other resource waits for.
async fn do_housekeeping(
    backends: &Backends,
    record: &Record,
    outbox: &Outbox,
    flushed: &mut Flushed,
) {
    if let Some(notice) = &outbox.dead_letter {
        // The body is a request, so any way of moving it back to the queue revives the resource.
        let message =
            Message::wake(record.path.clone(), "redriven").into_request(notice.id.to_string());
        let letter = DeadLetter {
            id: notice.id.to_string(),
            cause: notice.cause.clone(),
            body: message.to_bytes(),
        };
        keep_if_failed(flushed, backends.queue.dead_letter(letter).await, |left| {
            left.dead_letter = Some(notice.clone())
        });
    }
    if let Some(former) = &outbox.input_copy_from {
        let carried = input_copy::carry(backends, former, &record.path).await;
        keep_if_failed(flushed, carried, |left| {
            left.input_copy_from = Some(former.clone())
        });
    }
    let stale = Vec::from_iter(outbox.stale_secrets().cloned());
    for (index, entry) in stale.iter().enumerate() {
        let removed = backends.secrets.remove(entry).await;
        if removed.is_err() {
            keep_if_failed(flushed, removed, |left| {
                left.older_secrets = stale[index..].to_vec()
            });
            break;
        }
    }
    for (index, entry) in outbox.abandoned_secrets.iter().enumerate() {
        let removed = outputs::remove_if_written(&*backends.secrets, entry).await;
        if removed.is_err() {
            keep_if_failed(flushed, removed, |left| {
                left.abandoned_secrets = outbox.abandoned_secrets[index..].to_vec()
            });
            break;
        }
    }
    // Do not remove the input copy while its move keeps failing, or the retried move would bring it
    // back.
    let awaits_copy = flushed
        .failed
        .as_ref()
        .is_some_and(|(left, _)| left.input_copy_from.is_some());
    if let Some((left, _)) = flushed.failed.as_mut().filter(|_| awaits_copy) {
        left.input_copy = outbox.input_copy;
    } else if outbox.input_copy || outbox.input_copy_from.is_some() {
        let removed = input_copy::remove_if_unused(backends, record).await;
        flushed.removed_input_copy = removed.as_ref().is_ok_and(|is_gone| *is_gone);
        keep_if_failed(flushed, removed.map(drop), |left| left.input_copy = true);
    }
}

/// Wakes as many of a pool's waiters as the pool has free slots.
async fn wake_waiters(backends: &Backends, caller: &Record, pool: &str) -> Result<()> {
    let (line, mut result) = (pools::next_in_line(&*backends.store, pool).await?, Ok(()));
    for lane in Lane::ALL {
        let waiters = line
            .iter()
            .filter_map(|key| Pool::waiter(key))
            .filter(|(own, _)| *own == lane);
        let paths = other_than(caller, waiters.map(|(_, path)| path));
        let make_due =
            |waiter: &Record| Some(engine::make_due(waiter, lane, None, backends.clock.now()));
        result =
            result.and(signal(backends, &paths, lane, ("a slot is free", None), make_due).await);
    }
    result
}

/// Wakes the members of the rollout's earliest wave, a page at a time, if `call` applies to that
/// wave. The paging ends, because members only leave meanwhile, unless an `apply` adds some.
async fn wake_wave(backends: &Backends, caller: &Record, call: WakeWave) -> Result<()> {
    let (store, name) = (&*backends.store, &caller.rollout());
    let Some((wave, _)) = rollouts::members(store, name, None, 1).await?.pop() else {
        return Ok(());
    };
    let (mut after, size, mut result) = (None, store.page_size(DEPENDANTS_PER_PAGE), Ok(()));
    while call < WakeWave::IfAfter(wave) {
        let mut page = rollouts::members(store, name, after.as_ref(), size).await?;
        page.retain(|(own, _)| *own <= wave);
        let paths = other_than(caller, page.iter().map(|(_, path)| path.clone()));
        let make_due = |member: &Record| {
            Some(engine::make_due(
                member,
                Lane::Foreground,
                None,
                backends.clock.now(),
            ))
        };
        result = result.and(
            signal(
                backends,
                &paths,
                Lane::Foreground,
                ("its wave has come", None),
                make_due,
            )
            .await,
        );
        if page.len() < size {
            break;
        }
        after = page.pop();
    }
    result
}

/// Leaves the record whose outbox is being flushed out of those to wake. Its worker decides again
/// anyway. A write would fail that worker's commit, and so have the outbox flushed again for ever.
fn other_than(caller: &Record, paths: impl Iterator<Item = StatePath>) -> Vec<StatePath> {
    paths.filter(|path| *path != caller.path).collect()
}

/// Applies `change` to the record at each of `paths`, and then sends it a wake-up. The wake-up goes
/// in `lane`, or in the foreground lane if the record is due there. A failure for one record does
/// not stop the others.
async fn signal(
    backends: &Backends,
    paths: &[StatePath],
    lane: Lane,
    (reason, trace): (&str, Option<TraceParent>),
    change: impl Fn(&Record) -> Option<Record> + Copy,
) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let Backends { store, clock, .. } = backends;
    let mut found = Table::default();
    found.extend(store.get_many(paths).await?);
    // A record of a newer format makes this call fail, so that an upgraded worker retries it. Any
    // other unreadable record is skipped, since no worker could change it.
    let newer = found
        .unreadable
        .into_iter()
        .find(|row| matches!(row.cause, RecordError::NewerFormat(_)));
    let updates = Vec::from_iter(
        found
            .records
            .into_iter()
            .map(|record| records::update(&**store, &**clock, record, change)),
    );
    let results: Vec<_> = stream::iter(updates)
        .buffer_unordered(NUDGES_AT_ONCE)
        .collect()
        .await;
    let lane_of = |record: &Record| record.due.map_or(lane, |due| due.lane.min(lane));
    let nudged = Vec::from_iter(
        results
            .iter()
            .flatten()
            .flatten()
            .map(|record| (lane_of(record), &record.path)),
    );
    if let Err(error) = crate::wake::by_lane(&*backends.queue, &nudged, reason, trace).await {
        warn!("{error}; a sweep will wake these resources instead");
    }
    results
        .into_iter()
        .try_for_each(|result| result.map(drop))?;
    newer.map_or(Ok(()), |row| {
        Err(BackendError::new(
            store.name(),
            format!("use {}", row.key),
            CallError::needs_person(row.cause),
        ))
    })
}
