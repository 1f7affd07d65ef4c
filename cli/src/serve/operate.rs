//! Requests, pauses and approvals.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_engine::Phase;
use trimtab_schemas::{Glob, Lift, PauseRule, ResumeTarget};

use super::App;
use super::actor::Signed;
use super::error::ApiError;
use super::input::{Parsed, ResourcePath};
use crate::actions::{self, Who};

/// Logs an action, and has the next reading show it. One that failed may have been done in part.
pub(super) async fn audited<T>(
    app: &App,
    what: String,
    who: &Who,
    action: impl Future<Output = anyhow::Result<T>>,
) -> Result<T, ApiError> {
    let outcome = action.await;
    app.fleet.discard();
    let error = outcome.as_ref().err().map(|error| format!("{error:#}"));
    tracing::info!(action = what, by = who.by, reason = who.reason, error, "asked");
    Ok(outcome?)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Request {
    glob: Parsed<Glob>,
    #[serde(default)]
    phase: Vec<Parsed<Phase>>,
}

pub(super) async fn request(
    State(app): State<App>,
    Signed(Request { glob: Parsed(glob), phase }, who): Signed<Request>,
) -> Result<Json<Value>, ApiError> {
    let phases: Vec<Phase> = phase.into_iter().map(|phase| phase.0).collect();
    let action = actions::request(&app.backends, &glob, &phases, &who);
    let requested = audited(&app, format!("request {glob}"), &who, action).await?;
    if let Some(error) = requested.wake_error {
        tracing::warn!("{error}; the requests are stored, and workers will find them");
    }
    Ok(Json(json!({"requested": requested.paths, "orphaned": requested.orphans})))
}

pub(super) async fn pauses(State(app): State<App>) -> Result<Json<Value>, ApiError> {
    Ok(Json(json!(app.fleet.view().await?.pauses.json())))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Target {
    glob: Parsed<Glob>,
}

pub(super) async fn pause(
    State(app): State<App>,
    Signed(Target { glob: Parsed(glob) }, who): Signed<Target>,
) -> Result<Json<Value>, ApiError> {
    let action = actions::pauses::pause(&app.backends, &glob, &who);
    let (id, paths) = audited(&app, format!("pause {glob}"), &who, action).await?;
    Ok(Json(json!({"id": id, "paused": paths})))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Resume {
    glob: Option<Parsed<Glob>>,
    id: Option<String>,
    #[serde(default)]
    rollout: bool,
}

pub(super) async fn resume(
    State(app): State<App>,
    Signed(Resume { glob, id, rollout }, who): Signed<Resume>,
) -> Result<Json<Value>, ApiError> {
    let target = actions::pauses::target(glob.map(|glob| glob.0), id, rollout)
        .map_err(|cause| ApiError::Invalid(cause.to_owned()))?;
    let what = match &target {
        ResumeTarget::Glob(glob) => format!("resume {glob}"),
        ResumeTarget::Rollouts(glob) => format!("resume {glob} --rollout"),
        ResumeTarget::Pause { id, part: Some(part) } => format!("resume {part} --id {id}"),
        ResumeTarget::Pause { id, part: None } => format!("resume --id {id}"),
    };
    let resumed = audited(&app, what, &who, actions::pauses::resume(&app.backends, &target, &who)).await?;
    let rows = |pauses: &[PauseRule]| Vec::from_iter(pauses.iter().map(PauseRule::json));
    let (ended, excepted) = match &resumed.lift {
        Some(Lift::End(pauses)) => (rows(pauses), Vec::new()),
        Some(Lift::Except(pauses)) => (Vec::new(), rows(pauses)),
        None => Default::default(),
    };
    Ok(Json(json!({
        "resumed": resumed.paths,
        "ended": ended,
        "excepted": excepted,
        "still_paused": rows(&resumed.still_paused),
        "rollouts": resumed.rollouts,
        "warnings": actions::pauses::still_holding(&resumed),
    })))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Approval {
    plan_id: String,
}

pub(super) async fn approve(
    State(app): State<App>,
    ResourcePath(path): ResourcePath,
    Signed(Approval { plan_id }, who): Signed<Approval>,
) -> Result<Json<Value>, ApiError> {
    audited(&app, format!("approve {path}"), &who, actions::approve(&app.backends, &path, &plan_id, &who))
        .await?;
    Ok(Json(json!({"path": path})))
}
