//! A worker's `--listen`: health, readiness and metrics.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::registry::Registry;
use trimtab_backends::{Backends, Queue};

use crate::error::ListenError;
use crate::metrics::{self, RecordSeries};

/// A worker's readiness and metrics, as this server needs them.
pub trait WorkerHealth: Send + Sync {
    /// Why the worker is not ready, if it is not.
    fn unready(&self) -> Option<&'static str>;

    /// The worker's own metrics.
    fn registry(&self) -> &Registry;
}

struct Sources {
    worker: Arc<dyn WorkerHealth>,
    records: RecordSeries,
    queue: Arc<dyn Queue>,
}

/// Listens on `address`, and serves in a background task until the process ends.
pub async fn start(
    address: &str,
    worker: Arc<dyn WorkerHealth>,
    backends: &Backends,
    qontract_metrics: bool,
) -> Result<(), ListenError> {
    let listener = crate::http::bind(address, address).await?;
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(scrape));
    let sources = Arc::new(Sources {
        worker,
        queue: backends.queue.clone(),
        records: RecordSeries::new(backends.store.clone(), qontract_metrics),
    });
    tokio::spawn(crate::http::serve(
        listener,
        routes.with_state(sources),
        std::future::pending(),
    ));
    Ok(())
}

async fn readiness(State(sources): State<Arc<Sources>>) -> (StatusCode, String) {
    match sources.worker.unready() {
        None => (StatusCode::OK, "ok\n".to_owned()),
        Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
    }
}

async fn scrape(State(sources): State<Arc<Sources>>) -> impl IntoResponse {
    let of_queue = metrics::of_queue(&*sources.queue).await;
    // Skip the store while the worker is not ready, so that the worker's own metrics are still
    // served. They matter most when the store is down.
    let of_records = if sources.worker.unready().is_none() {
        sources.records.get().await.ok()
    } else {
        None
    };
    (
        [(header::CONTENT_TYPE, metrics::CONTENT_TYPE)],
        metrics::text(
            [sources.worker.registry(), &of_queue]
                .into_iter()
                .chain(of_records.as_deref().into_iter().flatten()),
        ),
    )
}
