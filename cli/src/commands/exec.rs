//! `exec`: runs a person's command in a resource's folder.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use trimtab_backends::{Backends, IfMissing};
use trimtab_fleet::FleetError;
use trimtab_fleet::rows::Executed;
use trimtab_sdk::Registry;
use trimtab_server::Executor;
use trimtab_worker::{Attachment, ExecError, ExecOrder};

use crate::args::Exec;
use crate::exit::Exit;
use crate::output;
use crate::settings::{Settings, who};

/// A command that the server runs is stopped after this long, so that its caller still gets an answer.
const TIME_ON_SERVER: Duration = Duration::from_secs(80);

pub(super) async fn exec(
    settings: &Settings,
    Exec {
        path,
        reason,
        command,
    }: Exec,
) -> Result<Exit> {
    let exit = |code: i32| Exit::Code(code.try_into().unwrap_or(1));
    let who = who(reason);
    if let Some(server) = &settings.server {
        let route = format!("resources/{path}/exec");
        let done: Executed = tokio::select! {
            done = server.post(&route, json!({"command": command}), &who) => done?,
            _ = tokio::signal::ctrl_c() => anyhow::bail!("the command goes on at the server, for up to {TIME_ON_SERVER:?}; `trimtab history {path}` shows its end"),
        };
        output::raw(done.output.as_bytes());
        return Ok(exit(done.exit_code));
    }
    // The terminal sends Ctrl-C to the command too. A second signal would make Terraform exit
    // without saving, so this process only outlasts it.
    let _interrupts = signal(SignalKind::interrupt())?;
    let (mut terminate, mut hang_up) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::hangup())?,
    );
    let stop = CancellationToken::new();
    let at_signal = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => at_signal.cancel(),
            _ = hang_up.recv() => {}
        }
    });
    let backends = settings.backends(IfMissing::TreatAsEmpty).await?;
    let order = ExecOrder {
        path: &path,
        command: &command,
        by: &who.by,
        reason: who.reason.as_deref(),
        attachment: Attachment::Terminal,
        stop,
    };
    let finished = trimtab_worker::exec(&backends, &*settings.registry()?, order).await;
    backends.queue.close().await;
    Ok(exit(finished?.code))
}

/// Returns what `serve` runs the API's commands with.
pub(super) fn for_server(
    backends: Backends,
    registry: Arc<Registry>,
    allows_commands: bool,
) -> Executor {
    Box::new(move |path, command, who| {
        let (backends, registry) = (backends.clone(), registry.clone());
        Box::pin(async move {
            if !allows_commands {
                return Err(FleetError::Conflict(
                    "this server runs no commands; start it with --allow-commands".to_owned(),
                ));
            }
            let stop = CancellationToken::new();
            let order = ExecOrder {
                path: &path,
                command: &command,
                by: &who.by,
                reason: who.reason.as_deref(),
                attachment: Attachment::Captured,
                stop: stop.clone(),
            };
            let limit = async {
                tokio::time::sleep(TIME_ON_SERVER).await;
                stop.cancel();
                std::future::pending().await
            };
            let finished = tokio::select! {
                finished = trimtab_worker::exec(&backends, &registry, order) => finished,
                never = limit => never,
            };
            match finished {
                Ok(finished) => Ok(Executed {
                    exit_code: finished.code,
                    output: finished.output,
                }),
                Err(error @ ExecError::NoRecord(_)) => Err(FleetError::NotFound(error.to_string())),
                Err(error) => Err(FleetError::Conflict(error.to_string())),
            }
        })
    })
}
