//! `up`: `apply`, with a worker in this process.

use std::path::Path;
use std::pin::pin;
use std::time::Instant;

use anyhow::Result;
use tokio::sync::oneshot;
use trimtab_backends::store::tidying;
use trimtab_backends::{Backends, IfMissing, chain};
use trimtab_fleet::view::Scope;
use trimtab_producer::{ApplyError, Checkout, Source};
use trimtab_schemas::RetryPolicy;

use super::apply::{load_checkout, write};
use super::changes::{applied_totals, require_commands};
use crate::args::Up;
use crate::exit::Exit;
use crate::progress::Progress;
use crate::settings::Settings;
use crate::watch::{self, Watcher};
use crate::{output, signals, summary};

const APPLY_RETRY: RetryPolicy = RetryPolicy::from_millis(1000, 60_000, u32::MAX);

pub(super) async fn up(settings: &Settings, args: Up) -> Result<Exit> {
    let mut stop = pin!(signals::stop()?);
    let mut watcher = args.watch.then(|| Watcher::new(settings, &args.dir));
    let source = match &mut watcher {
        None => checked_source(settings, &args.dir).await?,
        Some(watcher) => tokio::select! {
            source = first_reading(settings, &args.dir, watcher) => source?,
            () = &mut stop => return Ok(Exit::Success),
        },
    };
    let backends = settings.backends(IfMissing::Create).await?;
    let worker_settings = settings.worker(&args.work, &backends).await?;
    let (mut progress, applied_well) = apply_and_follow(settings, &args, source, &backends).await?;

    let (finish, finished) = oneshot::channel::<()>();
    let work = trimtab_worker::run(backends.clone(), worker_settings, async {
        drop(finished.await)
    });
    let follow = async {
        let _finish_on_drop = finish;
        let until_done = async {
            if let Some(watcher) = &mut watcher {
                apply_edits(settings, &args, &backends, &mut progress, watcher).await;
            } else {
                progress.until_settled(args.timeout).await;
            }
        };
        tokio::select! {
            () = until_done => {}
            () = stop => output::note("stopping; runs that have started go on, and the next `up` or worker records their results"),
        }
        Ok(())
    };
    tokio::try_join!(work, follow)?;
    backends.queue.close().await;
    // A laptop's store may never see a worker that lives long enough to do this.
    if settings.is_local()
        && progress.view.is_settled()
        && let Err(error) = tidying::tidy_if_due(&*backends.store, &*backends.clock).await
    {
        output::warning(error);
    }
    if args.watch {
        return Ok(Exit::Success);
    }
    summary::print(&mut progress, settings.format);
    Ok(Exit::success_if(
        applied_well && summary::all_ready(&progress),
    ))
}

async fn checked_source(settings: &Settings, dir: &Path) -> Result<(Source, Option<Checkout>)> {
    let (source, checkout) = load_checkout(settings, dir).await?;
    require_commands(settings, &source)?;
    Ok((source, checkout))
}

async fn apply_and_follow(
    settings: &Settings,
    args: &Up,
    (source, checkout): (Source, Option<Checkout>),
    backends: &Backends,
) -> Result<(Progress, bool)> {
    let (plan, all_well) = write(&source, checkout, None, &args.guards, backends).await?;
    output::note(applied_totals(&plan));
    Ok((
        Progress::start(
            backends.store.clone(),
            Scope::Source(source.name.clone()),
            settings,
        )
        .await?,
        all_well,
    ))
}

/// Reads the source for the first time, waiting for as long as its files are still being written.
async fn first_reading(
    settings: &Settings,
    dir: &Path,
    watcher: &mut Watcher<'_>,
) -> Result<(Source, Option<Checkout>)> {
    loop {
        if let Some(source) = watcher
            .look(async || checked_source(settings, dir).await)
            .await
        {
            return source;
        }
        tokio::time::sleep(watch::PAUSE).await;
    }
}

/// Applies the source again after each edit, and never returns. If an edit has an error, it prints
/// the error and waits for the next edit.
async fn apply_edits(
    settings: &Settings,
    args: &Up,
    backends: &Backends,
    progress: &mut Progress,
    watcher: &mut Watcher<'_>,
) {
    let (mut owes_summary, mut failures, mut retry_at) = (true, 0u32, None);
    loop {
        owes_summary |= !progress.view.is_settled() || !progress.tally.ran.is_empty();
        if owes_summary && progress.view.is_settled() {
            summary::print(progress, settings.format);
            output::note(format_args!("watching {}", args.dir.display()));
            owes_summary = false;
        }
        tokio::join!(progress.look_again(), tokio::time::sleep(watch::PAUSE));
        if retry_at.take_if(|at| *at <= Instant::now()).is_some() {
            watcher.read_again();
        }
        let source = match watcher
            .look(async || checked_source(settings, &args.dir).await)
            .await
        {
            Some(Ok(source)) => source,
            Some(Err(error)) => {
                output::error(chain(&*error));
                continue;
            }
            None => continue,
        };
        match apply_and_follow(settings, args, source, backends).await {
            Ok((next, _)) => (*progress, owes_summary, failures, retry_at) = (next, true, 0, None),
            Err(error) if may_be_temporary(&error) => {
                failures = failures.saturating_add(1);
                let delay = APPLY_RETRY.delay(failures, 0);
                output::error(format_args!(
                    "{}; trying again in {}",
                    chain(&*error),
                    output::length(delay)
                ));
                retry_at = Some(Instant::now() + delay);
            }
            Err(error) => output::error(chain(&*error)),
        }
    }
}

/// Whether the error may be temporary, so that applying the same files again could succeed.
fn may_be_temporary(error: &anyhow::Error) -> bool {
    use ApplyError::{Backend, CannotMove, NoDigestKey, RenamedInRollout};
    error.downcast_ref().is_none_or(|error| {
        matches!(
            error,
            Backend(_) | NoDigestKey(_) | CannotMove { .. } | RenamedInRollout { .. }
        )
    })
}
