//! `request`, `approve`, `unlock`, `forget` and `recover`. `pause` and `resume` are in [`pauses`].

pub(crate) mod pauses;

use anyhow::{Result, bail};
use serde_json::json;
use trimtab_backends::store::{edges, records};
use trimtab_backends::{Backends, IfMissing};
use trimtab_fleet::Who;
use trimtab_fleet::actions::{self, Forgotten, LostHost};
use trimtab_schemas::StatePath;

use super::resource::no_record;
use crate::args::{Forget, Format, Request};
use crate::exit::Exit;
use crate::output;
use crate::settings::{Settings, operator};

fn who(reason: Option<String>) -> Who {
    let by = operator();
    let (user, host) = by.rsplit_once('@').unwrap_or((&by, ""));
    Who::new(&by, Some(user), host, reason.as_deref())
}

fn print_paths(format: Format, verb: &str, paths: &[StatePath]) {
    match format {
        Format::Json => output::json(
            &paths
                .iter()
                .map(|path| json!({"path": path}))
                .collect::<Vec<_>>(),
        ),
        Format::Table => paths
            .iter()
            .for_each(|path| output::line(format_args!("{verb} {path}"))),
    }
}

pub(super) async fn request(settings: &Settings, args: Request) -> Result<Exit> {
    let backends = settings.backends(IfMissing::TreatAsEmpty).await?;
    let requested = actions::request(&backends, &args.glob, &args.phase, &who(args.reason)).await?;
    backends.queue.close().await;
    for orphan in requested.orphans {
        output::warning(format_args!("{orphan} is orphaned, and so is left alone"));
    }
    print_paths(settings.format, "requested", &requested.paths);
    if let Some(error) = requested.wake_error {
        bail!("{error}; the requests are stored, and workers will find them");
    }
    Ok(Exit::Success)
}

/// Runs `approve` if `plan` is given, and `unlock` if not.
pub(super) async fn consent(
    settings: &Settings,
    path: &StatePath,
    plan: Option<&str>,
    reason: Option<String>,
) -> Result<Exit> {
    let backends = settings.backends(IfMissing::TreatAsEmpty).await?;
    let next = match plan {
        Some(plan) => actions::approve(&backends, path, plan, &who(reason))
            .await
            .map(|()| "applies that plan, unless the plan has changed")?,
        None => actions::unlock(&backends, path, &who(reason))
            .await
            .map(|()| "frees the lock")?,
    };
    backends.queue.close().await;
    match settings.format {
        Format::Json => output::json(&json!({"path": path})),
        Format::Table => output::line(format_args!("the next run of {path} {next}")),
    }
    Ok(Exit::Success)
}

pub(super) async fn forget(settings: &Settings, args: Forget) -> Result<Exit> {
    let backends = settings.backends(IfMissing::TreatAsEmpty).await?;
    let (who, one) = (who(args.reason), args.path.as_path());
    let paths = match &one {
        Some(path) => vec![path.clone()],
        None => actions::orphans(&*backends.store, &args.path).await?,
    };
    for path in &paths {
        forget_one(settings, &backends, path, &who, args.force).await?;
    }
    backends.queue.close().await;
    match (settings.format, one) {
        (Format::Json, Some(path)) => output::json(&json!({"path": path})),
        (Format::Json, None) => print_paths(Format::Json, "forgot", &paths),
        (Format::Table, _) => {}
    }
    Ok(Exit::Success)
}

async fn forget_one(
    settings: &Settings,
    backends: &Backends,
    path: &StatePath,
    who: &Who,
    force: bool,
) -> Result<()> {
    let record = match actions::forget(backends, path, &who.by, who.reason.as_deref(), force)
        .await?
    {
        Forgotten::Dropped(record) => record,
        Forgotten::NoRecord => return Err(no_record(settings, path)),
        Forgotten::Running => {
            bail!(
                "{path} is running; wait for the run. If its host is lost, `trimtab recover HOST` has the run retried; --force forgets the resource anyway"
            )
        }
    };
    if settings.format == Format::Table {
        output::line(format_args!("forgot {path}; nothing was destroyed"));
    }
    if record.desired.declared.delete && record.snapshot.is_some() {
        output::warning(format_args!(
            "its Destroy had not finished, and now never will: remove what is left of {path} by hand"
        ));
    }
    for entry in record
        .backlog
        .iter()
        .flat_map(|backlog| backlog.outbox.stale_secrets())
    {
        output::warning(format_args!(
            "{entry} could not be removed, and stays in {}",
            backends.secrets.name()
        ));
    }
    if let Some(backlog) = records::get(&*backends.store, path)
        .await?
        .and_then(|left| left.backlog)
    {
        output::warning(format_args!(
            "{}; its record stays until that works, or until you `forget` it again",
            backlog.trouble.cause
        ));
    }
    if let Some(entry) = record
        .observed
        .success
        .and_then(|success| success.sensitive_outputs)
    {
        output::note(format_args!(
            "its sensitive outputs stay in {}, at {entry}",
            backends.secrets.name()
        ));
    }
    if let Some(dependant) = edges::dependants(&*backends.store, path, None, 1)
        .await?
        .first()
    {
        output::warning(format_args!(
            "{dependant} depends on it, and cannot be applied until it is declared again"
        ));
    }
    Ok(())
}

pub(super) async fn recover(settings: &Settings, host: &str) -> Result<Exit> {
    let backends = settings.backends(IfMissing::TreatAsEmpty).await?;
    let LostHost {
        paths,
        in_sight,
        other_hosts,
    } = actions::recover(
        &backends,
        host,
        &who(None).by,
        trimtab_worker::has_files_here,
    )
    .await?;
    backends.queue.close().await;
    if !in_sight.is_empty() {
        output::note(format_args!(
            "{} runs have their files on this machine, and were left to its workers",
            in_sight.len()
        ));
    }
    if paths.is_empty() {
        let others = Vec::from_iter(other_hosts).join(", ");
        bail!(
            "no run is lost on {host}{}{others}",
            if others.is_empty() {
                ""
            } else {
                "; of the runs under way, some are on "
            }
        );
    }
    match settings.format {
        Format::Json => output::json(&Vec::from_iter(
            paths.iter().map(|path| json!({"path": path})),
        )),
        Format::Table => paths
            .iter()
            .for_each(|path| output::line(format_args!("gave up the run of {path}"))),
    }
    Ok(Exit::Success)
}
