//! Carries out what a commit left to follow it. Each part is safe to repeat.

use futures::{StreamExt, TryStreamExt, stream};
use tracing::warn;
use trimtab_backends::Backends;
use trimtab_backends::queue::{self, DeadLetter};
use trimtab_backends::store::{edges, pools, records, rollouts};
use trimtab_engine::{self as engine, Flushed};
use trimtab_schemas::{Lane, Message, Pool, Record, StatePath, TraceParent, WaveCall};

use crate::error::Result;
use crate::inputs;
use crate::runners::Runners;

const DEPENDANTS_PER_PAGE: usize = 100;
const NUDGES_AT_ONCE: usize = 16;

pub(crate) async fn flush(backends: &Backends, runners: &Runners, record: &Record) -> Result<Flushed> {
    let outbox = &record.outbox;
    if let Some(notice) = &outbox.dead_letter {
        // The body is a request, so any way of moving it back to the queue revives the resource.
        let message = Message::wake(record.path.clone(), "redriven").into_request(notice.id.to_string());
        let letter =
            DeadLetter { id: notice.id.to_string(), cause: notice.cause.clone(), body: message.to_bytes() };
        backends.queue.dead_letter(letter).await?;
    }
    let parents: Vec<StatePath> = outbox.parents.iter().cloned().collect();
    let clock = &backends.clock;
    let nudge = |lane, relay| move |other: &Record| Some(engine::nudge(other, lane, relay, clock.now()));
    signal(backends, &parents, Lane::Foreground, ("a dependant left", None), nudge(Lane::Foreground, None))
        .await?;
    if outbox.hurry {
        let parents = Vec::from_iter(record.desired.declared.parents.iter().cloned());
        signal(backends, &parents, Lane::Foreground, ("a change waits", None), |parent: &Record| {
            engine::hurry(parent, clock.now())
        })
        .await?;
    }

    for name in &outbox.pools {
        let line = pools::get(&*backends.store, name, None).await?.line;
        for lane in Lane::ALL {
            let waiters = line.iter().filter_map(|key| Pool::waiter(key)).filter(|(own, _)| *own == lane);
            signal(
                backends,
                &Vec::from_iter(waiters.map(|(_, path)| path)),
                lane,
                ("a slot is free", None),
                nudge(lane, None),
            )
            .await?;
        }
    }
    if let Some(call) = outbox.wave {
        call_wave(backends, record, call).await?;
    }
    let mut more_after = None;
    if let Some(fanout) = &outbox.dependants {
        let page =
            edges::dependants(&*backends.store, &record.path, fanout.after.as_ref(), DEPENDANTS_PER_PAGE)
                .await?;
        signal(
            backends,
            &page,
            fanout.lane,
            ("a parent is ready", record.observed.last_run.as_ref().map(|run| run.span())),
            nudge(fanout.lane, fanout.relay),
        )
        .await?;
        more_after = page.last().filter(|_| page.len() == DEPENDANTS_PER_PAGE).cloned();
    }
    if let Some(former) = &outbox.input_copy_from {
        inputs::copy::carry(backends, former, &record.path).await?;
    }
    if let Some(entry) = &outbox.stale_secret {
        backends.secrets.remove(entry).await?;
    }
    let removed_input_copy = outbox.input_copy && inputs::copy::remove_if_unused(backends, record).await?;
    if let Some(run) = record.observed.last_run.as_ref().filter(|_| outbox.clean_up)
        && let Some(runner) = runners.of_place(&run.place)
    {
        runner.clean_up(&record.path, run).await?;
    }
    Ok(Flushed { more_after, removed_input_copy })
}

/// Makes the earliest wave due. Its members only leave meanwhile, unless an `apply` adds some, so the pages end.
async fn call_wave(backends: &Backends, caller: &Record, call: WaveCall) -> Result<()> {
    let (store, name) = (&*backends.store, &caller.rollout());
    let Some((wave, _)) = rollouts::members(store, name, None, 1).await?.pop() else { return Ok(()) };
    let mut after = None;
    while call < WaveCall::IfAfter(wave) {
        let mut page = rollouts::members(store, name, after.as_ref(), DEPENDANTS_PER_PAGE).await?;
        page.retain(|(own, _)| *own <= wave);
        // The caller looks again anyway, and a write to its record would fail its own commit.
        let paths =
            Vec::from_iter(page.iter().map(|(_, path)| path.clone()).filter(|path| *path != caller.path));
        let nudge =
            |member: &Record| Some(engine::nudge(member, Lane::Foreground, None, backends.clock.now()));
        signal(backends, &paths, Lane::Foreground, ("its wave has come", None), nudge).await?;
        if page.len() < DEPENDANTS_PER_PAGE {
            break;
        }
        after = page.pop();
    }
    Ok(())
}

/// Changes each neighbour's record, then wakes it: in `lane`, unless it is due in the foreground.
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
    let found = records::get_known_formats(&**store, paths).await?;
    let updates: Vec<_> =
        found.into_iter().map(|record| records::update(&**store, &**clock, record, change)).collect();
    let changed: Vec<Option<Record>> =
        stream::iter(updates).buffer_unordered(NUDGES_AT_ONCE).try_collect().await?;
    let lane_of = |record: &Record| record.due.map_or(lane, |due| due.lane.min(lane));
    for lane in Lane::ALL {
        let paths = Vec::from_iter(
            changed.iter().flatten().filter(|record| lane_of(record) == lane).map(|record| &record.path),
        );
        if let Err(error) = queue::wake_in_trace(&*backends.queue, lane, paths, reason, trace).await {
            warn!("{error}; a sweep will wake them");
        }
    }
    Ok(())
}
