//! `/readyz` and `/metrics`.

use std::time::Duration;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use trimtab_schemas::{Glob, StatePath};

use crate::app::App;
use crate::caller::Caller;
use crate::error::ApiError;
use crate::metrics;
use crate::policy::Role;

const PROBE_TIME: Duration = Duration::from_secs(5);
const REST_PER_PROBE: u32 = 1;

/// Answers `/readyz` by reading from the store. The route needs no token, so its response does not
/// give the error, and all callers share one read.
pub(crate) async fn readiness(State(app): State<App>) -> (StatusCode, &'static str) {
    let store = app.backends.store.clone();
    let probe = async move {
        let any_path: StatePath = "trimtab/serve/probe/readiness".parse()?;
        tokio::time::timeout(PROBE_TIME, store.get(&any_path)).await??;
        Ok::<_, Box<dyn std::error::Error + Send + Sync>>(())
    };
    match app.readiness.get(REST_PER_PROBE, probe).await {
        Ok(_) => (StatusCode::OK, "ok\n"),
        Err(error) => {
            tracing::warn!(%error, "not ready");
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "the store does not answer\n",
            )
        }
    }
}

pub(crate) async fn scrape(
    State(app): State<App>,
    caller: Caller,
) -> Result<impl IntoResponse, ApiError> {
    caller.need(Role::Viewer, &Glob::everything())?;
    let of_queue = metrics::of_queue(&*app.backends.queue).await;
    let of_records = app.series.get().await?;
    Ok((
        [(header::CONTENT_TYPE, metrics::CONTENT_TYPE)],
        metrics::text([&of_queue].into_iter().chain(&*of_records)),
    ))
}
