//! Every route, and the guards before it.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::rejection::JsonRejection;
use axum::extract::{DefaultBodyLimit, FromRequest, Request, State};
use axum::{Extension, Router};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use axum::middleware::{Next, from_fn, from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::get;
use tokio::sync::Semaphore;

use crate::access;
use crate::app::App;
use crate::error::ApiError;
use crate::http::CLIENT_WAIT;
use crate::{
    activity, assets, dead_letters, graph, list, monitoring, openapi, operate, overview, repair,
    resource, sign_in,
};

const BODY_BYTES: usize = 64 * 1024;
const REQUESTS_AT_ONCE: usize = 512;
/// Anyone may begin a sign-in, so those have a bound of their own.
const SIGN_INS_AT_ONCE: usize = 32;
const REQUEST_TIME: Duration = Duration::from_secs(120);

pub(crate) fn all(app: App) -> Router {
    let limited = |routes: Router<App>, at_once| {
        routes
            .layer(from_fn_with_state(
                Arc::new(Semaphore::new(at_once)),
                bounded,
            ))
            .layer(from_fn(read_body))
            .layer(DefaultBodyLimit::max(BODY_BYTES))
    };
    let data = Router::new()
        .nest("/api/v1", api())
        .route("/metrics", get(monitoring::scrape))
        .fallback(async || {
            ApiError::NotFound("no such route; /api/v1/openapi.json lists them".to_owned())
        });
    // A layer guards only the routes that were added before it.
    limited(data, REQUESTS_AT_ONCE)
        .layer(from_fn_with_state(app.clone(), access::may_see_data))
        .nest("/auth", limited(sign_in::routes(), SIGN_INS_AT_ONCE))
        .merge(assets::routes())
        .layer(from_fn_with_state(app.clone(), access::own_site))
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(monitoring::readiness))
        .layer(map_response(assets::confine))
        .with_state(app)
}

/// The routes under `/api/v1`. Each function's `#[utoipa::path]` gives its method and path.
fn api() -> Router<App> {
    let (routes, document) = OpenApiRouter::with_openapi(openapi::frame())
        .routes(routes!(overview::overview))
        .routes(routes!(overview::plans))
        .routes(routes!(list::resources))
        .routes(routes!(resource::detail))
        .routes(routes!(resource::history))
        .routes(routes!(resource::logs))
        .routes(routes!(resource::outputs))
        .routes(routes!(graph::graph))
        .routes(routes!(operate::approve))
        .routes(routes!(operate::request))
        .routes(routes!(operate::pauses))
        .routes(routes!(operate::pause))
        .routes(routes!(operate::resume))
        .routes(routes!(dead_letters::list))
        .routes(routes!(dead_letters::redrive))
        .routes(routes!(dead_letters::letters))
        .routes(routes!(dead_letters::purge))
        .routes(routes!(list::groups))
        .routes(routes!(resource::facts))
        .routes(routes!(resource::live))
        .routes(routes!(activity::list))
        .routes(routes!(operate::cancel))
        .routes(routes!(repair::unlock))
        .routes(routes!(repair::exec))
        .routes(routes!(repair::forget))
        .routes(routes!(repair::recover))
        .routes(routes!(sign_in::me))
        .routes(routes!(sign_in::sign_out))
        .routes(routes!(openapi::document))
        .split_for_parts();
    routes.layer(Extension(Arc::new(openapi::complete(document))))
}

/// Reads the whole body first, so that a client that stalls while sending it is dropped, and does
/// not count towards `REQUESTS_AT_ONCE` meanwhile.
async fn read_body(request: Request, next: Next) -> Result<Response, ApiError> {
    let (head, body) = request.into_parts();
    let reading = Bytes::from_request(Request::from_parts(head.clone(), body), &());
    let read = tokio::time::timeout(CLIENT_WAIT, reading)
        .await
        .map_err(|_| ApiError::SlowBody)?;
    let body = read.map_err(JsonRejection::from)?;
    Ok(next.run(Request::from_parts(head, body.into())).await)
}

/// Limits how many requests run at once, and how long a caller waits. Each request runs to its end
/// in a task of its own, so that a caller who hangs up does not leave an action half done.
async fn bounded(
    State(room): State<Arc<Semaphore>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    let unavailable = |cause: &str| ApiError::Unavailable(cause.to_owned());
    let place = room
        .try_acquire_owned()
        .map_err(|_| unavailable("too many requests are under way"))?;
    let task = tokio::spawn(async move {
        let _place = place;
        next.run(request).await
    });
    let ended = tokio::time::timeout(REQUEST_TIME, task).await;
    ended
        .map_err(|_| {
            unavailable("the request is taking too long; the server is still working on it")
        })?
        .map_err(|_| unavailable("the request failed unexpectedly; see the server's log"))
}
