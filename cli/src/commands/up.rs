//! `up`: `apply`, with a worker in this process.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use tokio::sync::oneshot;
use trimtab_backends::{Backends, IfMissing};
use trimtab_producer::{Checkout, Source};

use super::apply::{DONE, load_checkout, write};
use super::plan::{require_commands, totals};
use crate::args::Up;
use crate::progress::Follower;
use crate::settings::Settings;
use crate::view::Scope;
use crate::{Exit, output, signals, summary};

const WATCH_PAUSE: Duration = Duration::from_millis(300);

pub(super) async fn up(settings: &Settings, args: Up) -> Result<Exit> {
    let stop = signals::stop()?;
    let stamps = stamps(settings, &args.dir);
    let source = checked_source(settings, &args.dir).await?;
    let backends = settings.backends(IfMissing::Create).await?;
    let worker_settings = settings.worker(&args.work, &backends).await?;
    let (mut follower, applied_well) = apply_and_follow(settings, &args, source, &backends).await?;

    let (finish, finished) = oneshot::channel::<()>();
    let work = trimtab_worker::run(backends.clone(), worker_settings, async { drop(finished.await) });
    let follow = async {
        let _finish_on_drop = finish;
        let until_done = async {
            if args.watch {
                watch(settings, &args, &backends, &mut follower, stamps).await;
            } else {
                follower.until_settled(args.timeout).await;
            }
        };
        tokio::select! {
            () = until_done => {}
            () = stop => output::note("stopping; what is running goes on, and the next `up` or worker records it"),
        }
        Ok(())
    };
    tokio::try_join!(work, follow)?;
    backends.queue.close().await;
    if args.watch {
        return Ok(Exit::Success);
    }
    summary::print(&mut follower, settings.format);
    Ok(Exit::success_if(applied_well && summary::all_ready(&follower)))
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
) -> Result<(Follower, bool)> {
    let (plan, all_well) = write(&source, checkout, None, &args.guards, backends).await?;
    output::note(totals(&plan, DONE));
    Ok((
        Follower::start(backends.store.clone(), Scope::Source(source.name.clone()), settings).await?,
        all_well,
    ))
}

type Stamps = Vec<(PathBuf, u64, Option<SystemTime>)>;

/// Differs after any edit to the declarations.
fn stamps(settings: &Settings, dir: &Path) -> Stamps {
    let stamp = |file: PathBuf| file.metadata().ok().map(|found| (file, found.len(), found.modified().ok()));
    trimtab_producer::source_files(dir, &settings.own_files()).into_iter().filter_map(stamp).collect()
}

/// Never returns. A mistake in an edit is reported, and the next edit is awaited.
async fn watch(
    settings: &Settings,
    args: &Up,
    backends: &Backends,
    follower: &mut Follower,
    mut applied: Stamps,
) {
    let mut previous = applied.clone();
    let mut owes_summary = true;
    loop {
        owes_summary |= !follower.view.is_settled() || !follower.tally.ran.is_empty();
        if owes_summary && follower.view.is_settled() {
            summary::print(follower, settings.format);
            output::note(format_args!("watching {}", args.dir.display()));
            owes_summary = false;
        }
        tokio::join!(follower.look_again(), tokio::time::sleep(WATCH_PAUSE));
        // Files must hold still for one look, so that a half-written checkout is not applied.
        let current = stamps(settings, &args.dir);
        if current != applied && current == previous {
            applied = current.clone();
            match async {
                apply_and_follow(settings, args, checked_source(settings, &args.dir).await?, backends).await
            }
            .await
            {
                Ok((next, _)) => (*follower, owes_summary) = (next, true),
                Err(error) => output::error(format_args!("{error:#}")),
            }
        }
        previous = current;
    }
}
