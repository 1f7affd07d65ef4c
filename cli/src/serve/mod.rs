//! `serve`: the HTTP API and the web page.

mod access;
mod actor;
mod assets;
mod dead_letters;
mod error;
mod graph;
mod input;
mod list;
mod monitoring;
mod operate;
mod overview;
mod resource;
mod routes;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::FutureExt;
use tokio::net::{TcpListener, lookup_host};
use trimtab_backends::{Backends, IfMissing};

use self::access::{Access, AllowedHost, TOKEN_VARIABLE};
use crate::fleet_cache::FleetCache;
use crate::settings::{Settings, UsageError};
use crate::shared_reading::SharedReading;
use crate::{Exit, signals};

/// While anyone watches, the table is being read for about a tenth of the time.
const REST_PER_SCAN: u32 = 10;
/// For requests that are under way at SIGTERM.
const TIME_TO_FINISH: Duration = Duration::from_secs(20);

#[derive(Debug, clap::Args)]
pub(crate) struct Options {
    /// Where to listen; an address beyond loopback needs TRIMTAB_API_TOKEN
    #[arg(long, env = "TRIMTAB_LISTEN", default_value = "127.0.0.1:8080", value_name = "ADDR")]
    listen: String,
    /// Host names to answer to besides localhost, as behind an ingress
    #[arg(long, env = "TRIMTAB_ALLOWED_HOSTS", value_delimiter = ',', value_name = "NAMES")]
    allowed_hosts: Vec<String>,
}

type App = Arc<Sources>;

struct Sources {
    backends: Backends,
    fleet: FleetCache,
    dead_letters: dead_letters::DeadLetterDesk,
    readiness: SharedReading<()>,
    qontract_metrics: bool,
}

pub(crate) async fn serve(settings: &Settings, options: Options) -> Result<Exit> {
    let stop = signals::stop()?.shared();
    let listen = &options.listen;
    let addresses: Vec<SocketAddr> = lookup_host(listen)
        .await
        .map_err(|error| UsageError(format!("--listen {listen}: {error}")))?
        .collect();
    let hosts = options.allowed_hosts.iter().filter(|name| !name.trim().is_empty());
    let hosts = hosts.map(|name| AllowedHost::parse(name)).collect::<Result<_, _>>()?;
    let token = std::env::var_os(TOKEN_VARIABLE);
    let access =
        Access::new(token.as_ref().map(|token| token.to_string_lossy()).as_deref(), hosts, &addresses)?;

    // It may start before the first `apply`, and must then see what that writes.
    let backends = settings.backends(IfMissing::Create).await?;
    let app = Arc::new(Sources {
        fleet: FleetCache::new(backends.store.clone(), REST_PER_SCAN),
        dead_letters: Default::default(),
        readiness: SharedReading::default(),
        qontract_metrics: settings.qontract_metrics,
        backends: backends.clone(),
    });
    let listener =
        TcpListener::bind(&addresses[..]).await.with_context(|| format!("cannot listen on {listen}"))?;
    tracing::info!(address = %listener.local_addr()?, "listening");
    tokio::select! {
        () = crate::http::serve(listener, routes::all(app, access), stop.clone()) => {}
        () = stop.then(|()| tokio::time::sleep(TIME_TO_FINISH)) => tracing::warn!("some requests were cut off"),
    }
    backends.queue.close().await;
    Ok(Exit::Success)
}
