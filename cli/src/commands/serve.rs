//! The `serve` command, which runs the HTTP API and the web page.

use anyhow::Result;
use trimtab_backends::IfMissing;
use trimtab_server::Server;

use crate::args::Serve;
use crate::exit::{Exit, UsageError};
use crate::settings::Settings;
use crate::signals;

pub(super) async fn serve(settings: &Settings, args: Serve) -> Result<Exit> {
    let stop = signals::stop()?;
    let policy = args
        .access
        .as_deref()
        .map(trimtab_producer::read_document)
        .transpose();
    let policy = policy.map_err(|problems| {
        UsageError(Vec::from_iter(problems.iter().map(ToString::to_string)).join("; "))
    })?;
    let server = Server::new(
        &args.listen,
        &args.allowed_hosts,
        policy,
        settings.public_url.as_ref(),
    )
    .await
    .map_err(|error| UsageError(error.to_string()))?;
    // The server may start before the first `apply` has created the store, and must then see what
    // that `apply` writes.
    let backends = settings.backends(IfMissing::Create).await?;
    let executor = super::exec::for_server(
        backends.clone(),
        settings.registry()?,
        settings.allow_commands,
    );
    server
        .run(backends.clone(), executor, settings.qontract_metrics, stop)
        .await?;
    backends.queue.close().await;
    Ok(Exit::Success)
}
