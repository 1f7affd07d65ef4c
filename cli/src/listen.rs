//! A worker's `--listen`: health, readiness and metrics.

use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::net::TcpListener;
use trimtab_backends::{Backends, Queue};
use trimtab_worker::Telemetry;

use crate::fleet_cache::FleetCache;
use crate::metrics;

struct Sources {
    telemetry: Arc<Telemetry>,
    fleet: FleetCache,
    queue: Arc<dyn Queue>,
    qontract_metrics: bool,
}

/// It serves until the process ends.
pub(crate) async fn start(
    address: &str,
    telemetry: Arc<Telemetry>,
    backends: &Backends,
    qontract_metrics: bool,
) -> Result<()> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!(address = %listener.local_addr()?, "listening");
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape));
    let sources = Arc::new(Sources {
        telemetry,
        queue: backends.queue.clone(),
        fleet: FleetCache::new(backends.store.clone(), metrics::REST_PER_SCAN),
        qontract_metrics,
    });
    tokio::spawn(crate::http::serve(listener, routes.with_state(sources), std::future::pending()));
    Ok(())
}

async fn readiness(State(sources): State<Arc<Sources>>) -> (StatusCode, String) {
    match sources.telemetry.unready() {
        None => (StatusCode::OK, "ok\n".to_owned()),
        Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
    }
}

async fn scrape(State(sources): State<Arc<Sources>>) -> impl IntoResponse {
    let of_queue = metrics::of_queue(&*sources.queue).await;
    // The worker's own series matter most when the store is down.
    let view = if sources.telemetry.unready().is_none() { sources.fleet.view().await.ok() } else { None };
    (
        [(header::CONTENT_TYPE, metrics::CONTENT_TYPE)],
        metrics::text(&[sources.telemetry.registry(), &of_queue], view.as_deref(), sources.qontract_metrics),
    )
}
