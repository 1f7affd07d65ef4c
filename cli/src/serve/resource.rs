//! One resource, read by key: what `why`, `history`, `logs` and `outputs` give.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use trimtab_backends::store::{history, records};
use trimtab_schemas::{Id, StatePath};

use super::App;
use super::error::ApiError;
use super::input::{self, Parameters, ResourcePath};
use crate::commands::resource::{ended_run, json_row, output_values};
use crate::explain::explain;

const USUAL_ENTRIES: usize = 50;
const MOST_ENTRIES: usize = 1000;

pub(super) fn missing(path: &StatePath) -> ApiError {
    ApiError::NotFound(format!("there is no resource {path}"))
}

pub(super) async fn detail(
    State(app): State<App>,
    ResourcePath(path): ResourcePath,
) -> Result<Json<Value>, ApiError> {
    let explanation = explain(&*app.backends.store, &path).await?;
    Ok(Json(explanation.ok_or_else(|| missing(&path))?.json()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct HowMany {
    limit: Option<usize>,
}

pub(super) async fn history(
    State(app): State<App>,
    ResourcePath(path): ResourcePath,
    Parameters(HowMany { limit }): Parameters<HowMany>,
) -> Result<Json<Vec<Value>>, ApiError> {
    let store = &*app.backends.store;
    let entries = history::list(store, &path, input::limit(limit, USUAL_ENTRIES, MOST_ENTRIES)?).await?;
    if entries.is_empty() && store.get(&path).await?.is_none() {
        return Err(missing(&path));
    }
    Ok(Json(entries.iter().map(json_row).collect()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct WhichRun {
    run: Option<Id>,
}

pub(super) async fn logs(
    State(app): State<App>,
    ResourcePath(path): ResourcePath,
    Parameters(WhichRun { run }): Parameters<WhichRun>,
) -> Result<Json<Value>, ApiError> {
    let store = &*app.backends.store;
    let entry = ended_run(store, &path, run).await?;
    let entry = entry.ok_or_else(|| ApiError::NotFound(format!("no such run of {path} has ended")))?;
    Ok(Json(json!({"run_id": entry.id, "log": history::log(store, &path, &entry).await?})))
}

pub(super) async fn outputs(
    State(app): State<App>,
    ResourcePath(path): ResourcePath,
) -> Result<Json<Map<String, Value>>, ApiError> {
    let store = &*app.backends.store;
    match records::get(store, &path).await?.ok_or_else(|| missing(&path))?.observed.success {
        Some(success) => Ok(Json(output_values(&success, store, None).await?)),
        None => Ok(Json(Map::new())),
    }
}
