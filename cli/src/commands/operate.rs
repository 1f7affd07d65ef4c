//! `request`, `pause`, `resume`, `approve`, `unlock` and `forget`.

use anyhow::{Result, bail};
use serde_json::json;
use trimtab_backends::IfMissing;
use trimtab_backends::store::{edges, pauses};
use trimtab_schemas::{Glob, StatePath};
use trimtab_worker::Forgotten;

use super::resource::no_record;
use crate::actions::{self, Who};
use crate::args::{Forget, Format, Request};
use crate::output::{counted, plain};
use crate::settings::{Settings, operator};
use crate::{Exit, output};

fn who(reason: Option<String>) -> Who {
    Who::new(&operator(), reason.as_deref())
}

fn print_paths(format: Format, verb: &str, paths: &[StatePath]) {
    match format {
        Format::Json => output::json(&paths.iter().map(|path| json!({"path": path})).collect::<Vec<_>>()),
        Format::Table => paths.iter().for_each(|path| output::line(format_args!("{verb} {path}"))),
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

/// With no glob it lists the pauses.
pub(super) async fn pause(settings: &Settings, glob: Option<Glob>, reason: Option<String>) -> Result<Exit> {
    let Some(glob) = glob else {
        let rules = pauses::get(&*settings.store().await?).await?.0.rules;
        match settings.format {
            Format::Json => output::json(&rules),
            Format::Table if rules.is_empty() => output::note("nothing is paused"),
            Format::Table => output::table(
                ["GLOB", "STATE", "SINCE", "BY", "REASON"],
                rules.iter().map(|rule| {
                    let (state, reason) = (
                        if rule.paused { "paused" } else { "resumed" },
                        rule.reason.as_deref().unwrap_or("-"),
                    );
                    [
                        rule.glob.to_string(),
                        state.to_owned(),
                        format!("{:.0}", rule.at),
                        plain(&rule.by),
                        plain(reason),
                    ]
                }),
            ),
        }
        return Ok(Exit::Success);
    };
    let paths = actions::pause(&settings.backends(IfMissing::Create).await?, &glob, &who(reason)).await?;
    print_paths(settings.format, "paused", &paths);
    output::note(format_args!(
        "{glob} is paused: {} now, and any declared later. Runs under way go on",
        counted(paths.len(), "resource")
    ));
    Ok(Exit::Success)
}

pub(super) async fn resume(settings: &Settings, glob: &Glob, reason: Option<String>) -> Result<Exit> {
    let backends = settings.backends(IfMissing::TreatAsEmpty).await?;
    let resumed = actions::resume(&backends, glob, &who(reason)).await?;
    backends.queue.close().await;
    print_paths(settings.format, "resumed", &resumed.paths);
    resumed.rollouts.iter().for_each(|name| output::note(format_args!("the rollout of {name} goes on")));
    resumed.still_halted.iter().for_each(output::warning);
    if !resumed.had_pause && resumed.rollouts.is_empty() {
        output::note(format_args!("nothing in {glob} was paused or halted"));
    }
    Ok(Exit::Success)
}

/// With no plan it unlocks.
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
            .map(|()| "applies that plan, if it still holds")?,
        None => actions::unlock(&backends, path, &who(reason)).await.map(|()| "frees the lock")?,
    };
    backends.queue.close().await;
    match settings.format {
        Format::Json => output::json(&json!({"path": path})),
        Format::Table => output::line(format_args!("the next run of {path} {next}")),
    }
    Ok(Exit::Success)
}

pub(super) async fn forget(settings: &Settings, args: Forget) -> Result<Exit> {
    let path = &args.path;
    let backends = settings.backends(IfMissing::TreatAsEmpty).await?;
    let Who { by, reason } = who(args.reason);
    let forgotten = trimtab_worker::forget(&backends, path, &by, reason.as_deref(), args.force).await?;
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
