//! The sweep: sends a wake-up for each record that is due and has had none. Every worker sweeps,
//! and there is no leader.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use tracing::{debug, warn};
use trimtab_backends::store::{DueCursor, Row, UnreadableRow, WriteOutcome, records};
use trimtab_backends::{BackendError, Backends, queue};
use trimtab_engine::{self as engine, clock};
use trimtab_schemas::{Lane, Record, StatePath, Timestamp};

use crate::worker::Worker;

/// How long a record must be overdue before a sweep wakes it. Whoever makes a record due also sends
/// a wake-up, which gets this long to arrive.
const GRACE: Duration = Duration::from_secs(2);
/// The time between searches for timers that were set by a clock running fast. A search is also
/// made at the start, and when this worker's clock is set back.
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(3600);
/// How far into the future that search looks.
const FARTHEST_STEP: Duration = Duration::from_secs(100 * 365 * 86_400);
const PATHS_PER_PAGE: usize = 400;
const PAGES_PER_SWEEP: usize = 10;
const WRITES_AT_ONCE: usize = 8;
/// The most sweeps in a row that a busy worker skips. Behind a backlog, most due records have had
/// their wake-up. But if every sweep were skipped, a dead supervisor would go unnoticed for as long
/// as the backlog lasts.
const MOST_SKIPPED: u32 = 12;

/// One reading of a lane's timers from the oldest on, which may take several sweeps.
///
/// The timer of a row that cannot be read cannot be put off either, so such rows stay at the head
/// of the index. A sweep that always began there would never get past enough of them.
struct Pass {
    until: Timestamp,
    cursor: Option<DueCursor>,
    unreadable: usize,
    first_unreadable: Option<UnreadableRow>,
}

pub(crate) async fn sweep_lane(worker: &Worker, lane: Lane, interval: Duration) {
    let (mut skipped, mut unfinished, mut clock_checked_at) = (0, None, None::<Timestamp>);
    let mut latest_time = Timestamp::default();
    loop {
        // The jitter spreads out the sweeps of workers that started together.
        let jitter = interval / 1000 * (worker.backends.clock.fresh_id().seed() % 200) as u32;
        tokio::time::sleep(interval - jitter).await;
        worker.health.until_up().await;
        let now = worker.backends.clock.now();
        let was_set_back = std::mem::replace(&mut latest_time, now) > now + clock::TOLERANCE;
        clock_checked_at
            .take_if(|checked_at| was_set_back || now > *checked_at + CLOCK_CHECK_INTERVAL);
        if lane == Lane::Foreground && clock_checked_at.is_none() {
            match wake_if_from_the_future(&worker.backends).await {
                Ok(()) => clock_checked_at = Some(now),
                Err(error) => warn!("{error}"),
            }
        }
        if worker.is_busy(lane) && skipped < MOST_SKIPPED {
            skipped += 1;
            continue;
        }
        skipped = 0;
        if let Err(error) = sweep(worker, lane, &mut unfinished).await {
            warn!("the sweep failed: {error}");
            worker.health.doubt();
        }
    }
}

async fn sweep(
    worker: &Worker,
    lane: Lane,
    unfinished: &mut Option<Pass>,
) -> Result<(), BackendError> {
    let backends = &worker.backends;
    let until = backends.clock.now() - GRACE;
    let pass = unfinished.get_or_insert(Pass {
        until,
        cursor: None,
        unreadable: 0,
        first_unreadable: None,
    });
    for _ in 0..PAGES_PER_SWEEP {
        let page = backends
            .store
            .due(lane, pass.until, pass.cursor.clone(), PATHS_PER_PAGE)
            .await?;
        let unreadable = wake_if_due(backends, &page.paths).await?;
        pass.unreadable += unreadable.len();
        pass.first_unreadable = pass
            .first_unreadable
            .take()
            .or(unreadable.into_iter().next());
        pass.cursor = page.next;
        if pass.cursor.is_none() || worker.is_busy(lane) {
            break;
        }
    }
    if let Some(pass) = unfinished.take_if(|pass| pass.cursor.is_none()) {
        let count_before = worker
            .telemetry
            .set_unreadable_due_rows(lane, pass.unreadable);
        if let Some(row) = pass
            .first_unreadable
            .filter(|_| count_before != pass.unreadable)
        {
            warn!(
                "{} rows are due and cannot be read, so their work waits. The first is {row}",
                pass.unreadable
            );
        }
    }
    Ok(())
}

/// Wakes the records that were written by a clock running fast. No sweep would find their timers
/// until the true time caught up.
async fn wake_if_from_the_future(backends: &Backends) -> Result<(), BackendError> {
    let (now, store) = (backends.clock.now(), &backends.store);
    // Skip the timers that are already due: the sweep handles them, and behind a backlog they are
    // most of the index.
    let mut cursor = Some(DueCursor::after(now + clock::TOLERANCE));
    while let Some(after) = cursor {
        let page = store
            .due(
                Lane::Foreground,
                now + FARTHEST_STEP,
                Some(after),
                PATHS_PER_PAGE,
            )
            .await?;
        let rows = if page.paths.is_empty() {
            Vec::new()
        } else {
            store.get_many(&page.paths).await?
        };
        let stranded = rows
            .iter()
            .flatten()
            .filter(|record| clock::is_from_the_future(record, now));
        for record in stranded {
            if claim(
                backends,
                engine::make_due(record, Lane::Foreground, None, now),
            )
            .await?
            .is_some()
            {
                queue::wake(
                    &*backends.queue,
                    Lane::Foreground,
                    [&record.path],
                    "a clock was set back",
                )
                .await?;
            }
        }
        cursor = page.next;
    }
    Ok(())
}

pub(crate) async fn fire_timers(worker: &Worker) {
    loop {
        let paths = worker.timers.fired(&*worker.backends.clock).await;
        if let Err(error) = wake_if_due(&worker.backends, &paths).await {
            warn!("{error}; a sweep will wake what is due");
        }
    }
}

/// Wakes those of `paths` that are really due, and returns the rows that could not be read.
///
/// The index may lag, so each record is read. Its timer is then put off by compare-and-swap, and
/// only the worker whose write lands sends the wake-up.
async fn wake_if_due(
    backends: &Backends,
    paths: &[StatePath],
) -> Result<Vec<UnreadableRow>, BackendError> {
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    let rows = backends.store.get_many(paths).await?;
    let due = rows
        .iter()
        .flatten()
        .filter_map(|record| engine::sweep(record, backends.clock.now()));
    let claims: Vec<_> = due.map(|record| claim(backends, record)).collect();
    let claimed: Vec<Option<Record>> = stream::iter(claims)
        .buffer_unordered(WRITES_AT_ONCE)
        .try_collect()
        .await?;
    let claimed: Vec<Record> = claimed.into_iter().flatten().collect();
    let due = Vec::from_iter(
        claimed
            .iter()
            .filter_map(|record| Some((record.due?.lane, &record.path))),
    );
    trimtab_effects::wake::by_lane(&*backends.queue, &due, "due", None).await?;
    debug!(count = claimed.len(), "woke what was due");
    Ok(rows.into_iter().filter_map(Row::err).collect())
}

async fn claim(backends: &Backends, mut record: Record) -> Result<Option<Record>, BackendError> {
    let outcome = backends
        .store
        .commit(records::replace(&mut record, &*backends.clock))
        .await?;
    Ok((outcome == WriteOutcome::Written).then_some(record))
}
