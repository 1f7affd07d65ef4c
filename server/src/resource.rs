//! The routes for one resource, which return what `why`, `history`, `logs` and `outputs` print.
//! They read the store by key, without the cache.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Map, Value};
use trimtab_backends::store::{history, records};
use trimtab_fleet::explain::{Explanation, explain};
use trimtab_fleet::history::log_of;
use trimtab_fleet::live::{self, LiveRow};
use trimtab_fleet::outputs::output_values;
use trimtab_fleet::rows::{FactsRow, HistoryRow, RunLog, WhyRow};
use trimtab_schemas::{Id, StatePath};
use utoipa::IntoParams;

use crate::app::App;
use crate::caller::Caller;
use crate::error::ApiError;
use crate::input::{self, Parameters, PathSegments, ResourcePath};
use crate::policy::Role;

const USUAL_ENTRIES: usize = 50;
const MOST_ENTRIES: usize = 10_000;

pub(crate) fn missing(path: &StatePath) -> ApiError {
    ApiError::NotFound(format!("there is no resource {path}"))
}

/// A resource's status, the cause of its run and what comes next, as from `trimtab why`
#[utoipa::path(
    get,
    path = "/resources/{provider}/{account}/{type}/{identifier}",
    operation_id = "getResource",
    params(PathSegments),
    responses((status = 200, description = "OK", body = WhyRow)),
)]
pub(crate) async fn detail(
    State(app): State<App>,
    caller: Caller,
    ResourcePath(path): ResourcePath,
) -> Result<Response, ApiError> {
    Ok(Json(WhyRow::from(&explained(&app, &caller, &path).await?)).into_response())
}

async fn explained(app: &App, caller: &Caller, path: &StatePath) -> Result<Explanation, ApiError> {
    let mut explanation = explain(&*app.backends.store, path)
        .await?
        .ok_or_else(|| missing(path))?;
    explanation.chain.retain(|(parent, _)| caller.sees(parent));
    Ok(explanation)
}

/// The lines that `trimtab why` prints for people
#[utoipa::path(
    get,
    path = "/resources/{provider}/{account}/{type}/{identifier}/facts",
    operation_id = "getFacts",
    params(PathSegments),
    responses((status = 200, description = "OK", body = FactsRow)),
)]
pub(crate) async fn facts(
    State(app): State<App>,
    caller: Caller,
    ResourcePath(path): ResourcePath,
) -> Result<Json<FactsRow>, ApiError> {
    let explanation = explained(&app, &caller, &path).await?;
    Ok(Json(trimtab_fleet::facts::facts(&explanation, &|at| {
        format!("{at:.0}")
    })))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct HowMany {
    /// The most entries to return.
    #[param(minimum = 1, maximum = 10000, default = 50)]
    limit: Option<usize>,
}

/// What has happened to a resource, newest first, even if its record is gone
#[utoipa::path(
    get,
    path = "/resources/{provider}/{account}/{type}/{identifier}/history",
    operation_id = "getHistory",
    params(PathSegments, HowMany),
    responses((status = 200, description = "OK", body = Vec<HistoryRow>)),
)]
pub(crate) async fn history(
    State(app): State<App>,
    ResourcePath(path): ResourcePath,
    Parameters(HowMany { limit }): Parameters<HowMany>,
) -> Result<Json<Vec<HistoryRow>>, ApiError> {
    let store = &*app.backends.store;
    let entries = history::list(
        store,
        &path,
        input::limit(limit, USUAL_ENTRIES, MOST_ENTRIES)?,
    )
    .await?;
    if entries.is_empty() && store.get(&path).await?.is_none() {
        return Err(missing(&path));
    }
    Ok(Json(entries.into_iter().map(HistoryRow::from).collect()))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct WhichRun {
    /// A run from the history; by default, the latest that has ended.
    #[param(value_type = Option<String>)]
    run: Option<Id>,
}

/// The log of a run that has ended
#[utoipa::path(
    get,
    path = "/resources/{provider}/{account}/{type}/{identifier}/logs",
    operation_id = "getLog",
    params(PathSegments, WhichRun),
    responses((status = 200, description = "OK", body = RunLog)),
)]
pub(crate) async fn logs(
    State(app): State<App>,
    ResourcePath(path): ResourcePath,
    Parameters(WhichRun { run }): Parameters<WhichRun>,
) -> Result<Json<RunLog>, ApiError> {
    let log = log_of(&*app.backends.store, &path, run).await?;
    log.map(Json)
        .ok_or_else(|| ApiError::NotFound(format!("no such run of {path} has ended")))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Position {
    /// The previous answer's `run_id`.
    #[param(value_type = Option<String>)]
    run: Option<Id>,
    /// The previous answer's `next`.
    from: Option<u64>,
}

/// The next piece of a running module's output; repeat the call until its `state` is `ended`
#[utoipa::path(
    get,
    path = "/resources/{provider}/{account}/{type}/{identifier}/logs/live",
    operation_id = "followLog",
    params(PathSegments, Position),
    responses((status = 200, description = "OK", body = LiveRow)),
)]
pub(crate) async fn live(
    State(app): State<App>,
    caller: Caller,
    ResourcePath(path): ResourcePath,
    Parameters(Position { run, from }): Parameters<Position>,
) -> Result<Json<LiveRow>, ApiError> {
    // A secret that the run has just made cannot be masked yet.
    caller.need(Role::Operator, &(&path).into())?;
    Ok(Json(
        live::follow(&app.backends, &path, run, from.unwrap_or(0)).await?,
    ))
}

/// Outputs by name, with `<sensitive>` in place of each sensitive value
#[utoipa::path(
    get,
    path = "/resources/{provider}/{account}/{type}/{identifier}/outputs",
    operation_id = "getOutputs",
    params(PathSegments),
    responses((status = 200, description = "OK", body = Object)),
)]
pub(crate) async fn outputs(
    State(app): State<App>,
    ResourcePath(path): ResourcePath,
) -> Result<Json<Map<String, Value>>, ApiError> {
    let store = &*app.backends.store;
    match records::get(store, &path)
        .await?
        .ok_or_else(|| missing(&path))?
        .observed
        .success
    {
        Some(success) => Ok(Json(output_values(&success, store, None).await?)),
        None => Ok(Json(Map::new())),
    }
}
