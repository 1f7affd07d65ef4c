//! `request` and `forget`.

use anyhow::{Result, bail};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use trimtab_backends::store::{edges, records};
use trimtab_backends::{IfMissing, queue};
use trimtab_schemas::{Lane, Record, StatePath, limits};
use trimtab_worker::Forgotten;

use super::resource::no_record;
use super::status::select;
use crate::args::{Forget, Format, Request};
use crate::settings::{Settings, operator};
use crate::{Exit, output};

const WRITES_AT_ONCE: usize = 16;
const REASON_BYTES: usize = 1000;

pub(super) async fn request(settings: &Settings, args: Request) -> Result<Exit> {
    let backends = settings.backends(IfMissing::TreatAsEmpty).await?;
    let (store, clock) = (&*backends.store, &*backends.clock);
    let entries = select(store, Some(args.glob.clone()), &args.phase).await?;
    let (orphans, entries): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|entry| entry.record.desired.orphaned);
    for orphan in orphans {
        output::warning(format_args!("{} is orphaned, and so is left alone", orphan.record.path));
    }
    if entries.is_empty() {
        bail!("nothing to request: no resource in {} matches", settings.store);
    }

    let id = clock.fresh_id().to_string();
    let reason = args
        .reason
        .map_or_else(|| format!("by {}", operator()), |reason| format!("{reason} (by {})", operator()));
    let count = |record: &Record| trimtab_engine::request(record, &id, Some(&reason), clock.now());
    let updates: Vec<_> =
        entries.into_iter().map(|entry| records::update(store, clock, entry.record, count)).collect();
    let counted: Vec<Option<Record>> = stream::iter(updates).buffered(WRITES_AT_ONCE).try_collect().await?;
    let paths: Vec<StatePath> = counted.into_iter().flatten().map(|record| record.path).collect();
    let woken = queue::wake(&*backends.queue, Lane::Foreground, &paths, "request").await;
    backends.queue.close().await;

    match settings.format {
        Format::Json => output::json(&paths.iter().map(|path| json!({"path": path})).collect::<Vec<_>>()),
        Format::Table => paths.iter().for_each(|path| output::line(format_args!("requested {path}"))),
    }
    if let Err(error) = woken {
        bail!("{error}; the requests are stored, and workers will find them");
    }
    Ok(Exit::Success)
}

pub(super) async fn forget(settings: &Settings, args: Forget) -> Result<Exit> {
    let path = &args.path;
    let backends = settings.backends(IfMissing::TreatAsEmpty).await?;
    let reason = args.reason.map(|reason| limits::clip(&reason, REASON_BYTES));
    let forgotten =
        trimtab_worker::forget(&backends, path, &operator(), reason.as_deref(), args.force).await?;
    backends.queue.close().await;
    let record = match forgotten {
        Forgotten::Dropped(record) => record,
        Forgotten::NoRecord => return Err(no_record(settings, path)),
        Forgotten::Running => {
            bail!("{path} is running; wait for the run, or use --force if it can never end")
        }
    };
    match settings.format {
        Format::Json => output::json(&json!({"path": path})),
        Format::Table => output::line(format_args!("forgot {path}; nothing was destroyed")),
    }
    if let Some(entry) = record.observed.success.and_then(|success| success.sensitive_outputs) {
        output::note(format_args!("its sensitive outputs stay in {}, at {entry}", backends.secrets.name()));
    }
    if let Some(dependant) = edges::dependants(&*backends.store, path, None, 1).await?.first() {
        output::warning(format_args!(
            "{dependant} depends on it, and cannot be applied until it is declared again"
        ));
    }
    Ok(Exit::Success)
}
