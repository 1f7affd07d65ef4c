//! Every route, and the guards before it.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Bytes;
use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::http::header;
use axum::middleware::{Next, from_fn, from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::{get, post};
use tokio::sync::Semaphore;

use super::access::{self, Access};
use super::error::ApiError;
use super::{App, assets, dead_letters, graph, list, monitoring, operate, overview, resource};
use crate::http::CLIENT_WAIT;

const BODY_BYTES: usize = 64 * 1024;
const REQUESTS_AT_ONCE: usize = 512;
const REQUEST_TIME: Duration = Duration::from_secs(120);

pub(super) fn all(app: App, access: Access) -> Router {
    let access = Arc::new(access);
    let data = Router::new()
        .nest("/api/v1", api())
        .route("/metrics", get(monitoring::scrape))
        .fallback(async || ApiError::NotFound("no such route; /api/v1/openapi.json lists them".to_owned()))
        .layer(from_fn_with_state(Arc::new(Semaphore::new(REQUESTS_AT_ONCE)), bounded))
        .layer(from_fn(read_body))
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .layer(from_fn_with_state(access.clone(), access::may_see_data));
    // A layer guards only the routes before it.
    data.merge(assets::routes())
        .layer(from_fn_with_state(access, access::own_site))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(monitoring::readiness))
        .layer(map_response(assets::confine))
        .with_state(app)
}

fn api() -> Router<App> {
    let one_resource = Router::new()
        .route("/", get(resource::detail))
        .route("/history", get(resource::history))
        .route("/logs", get(resource::logs))
        .route("/outputs", get(resource::outputs))
        .route("/graph", get(graph::graph))
        .route("/approve", post(operate::approve));
    Router::new()
        .route(
            "/openapi.json",
            get(([(header::CONTENT_TYPE, "application/json")], include_str!("openapi.json"))),
        )
        .route("/overview", get(overview::overview))
        .route("/request", post(operate::request))
        .route("/pauses", get(operate::pauses))
        .route("/pause", post(operate::pause))
        .route("/resume", post(operate::resume))
        .route("/dead-letters", get(dead_letters::list))
        .route("/dead-letters/redrive", post(dead_letters::redrive))
        .route("/plans", get(overview::plans))
        .route("/resources", get(list::resources))
        .nest("/resources/{provider}/{account}/{type}/{identifier}", one_resource)
}

/// Reads the whole body first, so that a client who stalls in it is dropped and holds no place meanwhile.
async fn read_body(request: Request, next: Next) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    let reading = Bytes::from_request(Request::from_parts(head.clone(), body), &());
    let read = tokio::time::timeout(CLIENT_WAIT, reading).await.map_err(|_| ApiError::SlowBody)?;
    let body = read.map_err(JsonRejection::from)?;
    Ok(next.run(Request::from_parts(head, body.into())).await)
}

/// A request runs to its end in a task of its own: a caller who hangs up must not leave half an action done.
async fn bounded(
    State(room): State<Arc<Semaphore>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let unavailable = |cause: &str| ApiError::Unavailable(cause.to_owned());
    let place = room.try_acquire_owned().map_err(|_| unavailable("too many requests are under way"))?;
    let task = tokio::spawn(async move {
        let _place = place;
        next.run(request).await
    });
    let ended = tokio::time::timeout(REQUEST_TIME, task).await;
    ended
        .map_err(|_| unavailable("it is taking too long, and goes on"))?
        .map_err(|_| unavailable("it failed; see the log"))
}
