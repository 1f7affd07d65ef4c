//! Carries out what a commit left to follow it. Each part is safe to repeat.

use futures::{StreamExt, TryStreamExt, stream};
use tracing::warn;
use trimtab_backends::Backends;
use trimtab_backends::queue::{self, DeadLetter};
use trimtab_backends::store::{edges, records};
use trimtab_engine::{self as engine, Flushed};
use trimtab_schemas::{Id, Lane, Message, Record, StatePath};

use crate::error::Result;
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
    nudge(backends, &parents, Lane::Foreground, None, "a dependant left").await?;

    let mut more_after = None;
    if let Some(fanout) = &outbox.dependants {
        let page =
            edges::dependants(&*backends.store, &record.path, fanout.after.as_ref(), DEPENDANTS_PER_PAGE)
                .await?;
        nudge(backends, &page, fanout.lane, fanout.relay, "a parent is ready").await?;
        more_after = page.last().filter(|_| page.len() == DEPENDANTS_PER_PAGE).cloned();
    }
    if let Some(entry) = &outbox.stale_secret {
        backends.secrets.remove(entry).await?;
    }
    if let Some(run) = record.observed.last_run.as_ref().filter(|_| outbox.clean_up)
        && let Some(runner) = runners.of_place(&run.place)
    {
        runner.clean_up(&record.path, run).await?;
    }
    Ok(Flushed { more_after })
}

async fn nudge(
    backends: &Backends,
    paths: &[StatePath],
    lane: Lane,
    relay: Option<Id>,
    reason: &str,
) -> Result<()> {
    if paths.is_empty() {
        return Ok(());
    }
    let Backends { store, clock, .. } = backends;
    let rows = store.get_many(paths).await?;
    let readable = rows.into_iter().filter_map(|row| row.inspect_err(|row| warn!("cannot wake {row}")).ok());
    let change = |record: &Record| Some(engine::nudge(record, lane, relay, clock.now()));
    let updates: Vec<_> =
        readable.map(|record| records::update(&**store, &**clock, record, change)).collect();
    stream::iter(updates).buffer_unordered(NUDGES_AT_ONCE).map_ok(drop).try_collect::<()>().await?;
    if let Err(error) = queue::wake(&*backends.queue, lane, paths, reason).await {
        warn!("{error}; a sweep will wake them");
    }
    Ok(())
}
