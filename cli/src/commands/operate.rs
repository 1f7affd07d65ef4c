//! `request`, `cancel`, `approve`, `unlock`, `forget` and `recover`. `pause` and `resume` are in
//! [`pauses`].

pub(crate) mod pauses;

use std::fmt::Display;

use anyhow::{Result, bail};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use trimtab_backends::{Backends, IfMissing};
use trimtab_fleet::Who;
use trimtab_fleet::actions::{self, Chosen};
use trimtab_schemas::StatePath;

use crate::args::{Cancel, Forget, Format, Request};
use crate::exit::Exit;
use crate::output::{self, counted};
use crate::settings::{Settings, who};

const PATHS_PER_PRINT: usize = 1000;

/// Posts `body` to the API's `route` if the command has `--server`, and otherwise calls `action`,
/// which is what that route calls.
async fn act<T: DeserializeOwned>(
    settings: &Settings,
    (route, body): (&str, Value),
    reason: Option<String>,
    action: impl AsyncFnOnce(&Backends, &Who) -> trimtab_fleet::Result<T>,
) -> Result<T> {
    let who = who(reason);
    if let Some(server) = &settings.server {
        return server.post(route, body, &who).await;
    }
    let backends = settings.backends(IfMissing::Await).await?;
    let done = action(&backends, &who).await;
    backends.queue.close().await;
    Ok(done?)
}

fn print_paths(format: Format, verb: &str, paths: &[impl Display + Serialize]) {
    let mut list = output::JsonList::default();
    for part in paths.chunks(PATHS_PER_PRINT) {
        match format {
            Format::Json => list.print(&Vec::from_iter(
                part.iter().map(|path| json!({"path": path})),
            )),
            Format::Table => output::line(
                Vec::from_iter(part.iter().map(|path| format!("{verb} {path}"))).join("\n"),
            ),
        }
    }
    if format == Format::Json {
        list.end();
    }
}

pub(super) async fn request(
    settings: &Settings,
    Request {
        glob,
        phase,
        reason,
    }: Request,
) -> Result<Exit> {
    let body =
        json!({"glob": glob, "phase": Vec::from_iter(phase.iter().map(ToString::to_string))});
    let mut wake_error = None;
    let done = act(
        settings,
        ("request", body),
        reason,
        async |backends, who| {
            let (done, error) =
                actions::request(backends, &Chosen::Matching(glob), &phase, who).await?;
            wake_error = error;
            Ok(done)
        },
    )
    .await?;
    for orphan in done.orphaned {
        output::warning(format_args!("{orphan} is orphaned, and so is left alone"));
    }
    print_paths(settings.format, "requested", &done.requested);
    if let Some(error) = wake_error {
        bail!("{error}; the requests are stored, and workers will find them");
    }
    Ok(Exit::Success)
}

pub(super) async fn cancel(
    settings: &Settings,
    Cancel { glob, run, reason }: Cancel,
) -> Result<Exit> {
    let call = ("cancel", json!({"glob": glob, "run_id": run}));
    let done = act(settings, call, reason, async |backends, who| {
        actions::cancel(backends, &glob, run, who).await
    })
    .await?;
    print_paths(settings.format, "cancelling", &done.cancelled);
    output::note(format_args!(
        "told {} to stop; `trimtab wait '{glob}'` waits for that",
        counted(done.cancelled.len(), "run")
    ));
    Ok(Exit::Success)
}

/// Runs `approve` if `plan` is given, and `unlock` if not.
pub(super) async fn consent(
    settings: &Settings,
    path: &StatePath,
    plan: Option<&str>,
    reason: Option<String>,
) -> Result<Exit> {
    let (verb, body, next) = match plan {
        Some(plan) => (
            "approve",
            json!({"plan_id": plan}),
            "applies that plan, unless the plan has changed",
        ),
        None => ("unlock", json!({}), "frees the lock"),
    };
    let done = act(
        settings,
        (&format!("resources/{path}/{verb}"), body),
        reason,
        async |backends, who| {
            match plan {
                Some(plan) => actions::approve(backends, path, plan, who).await?,
                None => actions::unlock(backends, path, who).await?,
            }
            Ok(json!({"path": path}))
        },
    )
    .await?;
    match settings.format {
        Format::Json => output::json(&done),
        Format::Table => output::line(format_args!("the next run of {path} {next}")),
    }
    Ok(Exit::Success)
}

pub(super) async fn forget(
    settings: &Settings,
    Forget {
        path,
        reason,
        force,
    }: Forget,
) -> Result<Exit> {
    let call = ("forget", json!({"glob": path, "force": force}));
    let done = act(settings, call, reason, async |backends, who| {
        actions::forget(backends, &path, who, force, actions::Remover::Caller).await
    })
    .await?;
    match (settings.format, path.as_path()) {
        (Format::Json, Some(path)) => output::json(&json!({"path": path})),
        (Format::Json, None) => print_paths(Format::Json, "forgot", &done.forgotten),
        (Format::Table, _) => done
            .forgotten
            .iter()
            .for_each(|path| output::line(format_args!("forgot {path}; nothing was destroyed"))),
    }
    done.notes.iter().map(output::plain).for_each(output::note);
    done.warnings.iter().for_each(output::warning);
    Ok(Exit::Success)
}

pub(super) async fn recover(settings: &Settings, host: &str) -> Result<Exit> {
    let done = act(
        settings,
        ("recover", json!({"host": host})),
        None,
        async |backends, who| {
            actions::recover(backends, host, who, trimtab_worker::has_files_here).await
        },
    )
    .await?;
    if done.in_sight > 0 {
        output::note(format_args!(
            "{} runs have their files on this machine, and were left to its workers",
            done.in_sight
        ));
    }
    print_paths(settings.format, "gave up the run of", &done.given_up);
    Ok(Exit::Success)
}
