//! The routes that request runs, pause, resume and approve plans.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use trimtab_engine::Phase;
use trimtab_fleet::rows::{PauseRow, PhaseName};
use trimtab_fleet::{Who, actions};
use trimtab_schemas::{Glob, Lift, PauseRule, ResumeTarget, StatePath};
use utoipa::ToSchema;

use crate::actor::Signed;
use crate::app::App;
use crate::error::ApiError;
use crate::input::{Parsed, PathSegments, ResourcePath};

/// Carries out an action and logs who asked for it. It then discards the cached fleet, even after a
/// failure, since a failed action may have been done in part.
pub(crate) async fn audited<T>(
    app: &App,
    what: String,
    who: &Who,
    action: impl Future<Output = trimtab_fleet::Result<T>>,
) -> Result<T, ApiError> {
    let outcome = action.await;
    app.fleet.discard();
    let error = outcome.as_ref().err().map(ToString::to_string);
    tracing::info!(
        action = what,
        by = who.by,
        reason = who.reason,
        error,
        "action requested"
    );
    Ok(outcome?)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Request {
    #[schema(value_type = String, example = "aws/prod/**")]
    glob: Parsed<Glob>,
    /// Only the resources in these phases.
    #[serde(default)]
    #[schema(value_type = Vec<PhaseName>)]
    phase: Vec<Parsed<Phase>>,
}

type SignedRequest = Signed<Request>;

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Requested {
    #[schema(value_type = Vec<String>)]
    requested: Vec<StatePath>,
    /// The orphaned resources that match. They are left alone.
    #[schema(value_type = Vec<String>)]
    orphaned: Vec<StatePath>,
}

/// Run resources again now
#[utoipa::path(
    post,
    path = "/request",
    operation_id = "request",
    request_body = SignedRequest,
    responses((status = 200, description = "OK", body = Requested)),
)]
pub(crate) async fn request(
    State(app): State<App>,
    Signed(
        Request {
            glob: Parsed(glob),
            phase,
        },
        who,
    ): SignedRequest,
) -> Result<Json<Requested>, ApiError> {
    let phases: Vec<Phase> = phase.into_iter().map(|phase| phase.0).collect();
    let action = actions::request(&app.backends, &glob, &phases, &who);
    let requested = audited(&app, format!("request {glob}"), &who, action).await?;
    if let Some(error) = requested.wake_error {
        tracing::warn!("{error}; the requests are stored, and workers will find them");
    }
    Ok(Json(Requested {
        requested: requested.paths,
        orphaned: requested.orphans,
    }))
}

/// The pauses and their exceptions, oldest first; a path is paused while any pause holds it
#[utoipa::path(
    get,
    path = "/pauses",
    operation_id = "listPauses",
    responses((status = 200, description = "OK", body = Vec<PauseRow>)),
)]
pub(crate) async fn pauses(State(app): State<App>) -> Result<Json<Vec<PauseRow>>, ApiError> {
    Ok(Json(PauseRow::all(&app.fleet.view().await?.pauses)))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Target {
    #[schema(value_type = String, example = "aws/prod/**")]
    glob: Parsed<Glob>,
}

type SignedTarget = Signed<Target>;

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Paused {
    /// The new pause's id.
    id: String,
    #[schema(value_type = Vec<String>)]
    paused: Vec<StatePath>,
}

/// Stop new runs of matching resources, including any declared later
#[utoipa::path(
    post,
    path = "/pause",
    operation_id = "pause",
    request_body = SignedTarget,
    responses((status = 200, description = "OK", body = Paused)),
)]
pub(crate) async fn pause(
    State(app): State<App>,
    Signed(Target { glob: Parsed(glob) }, who): SignedTarget,
) -> Result<Json<Paused>, ApiError> {
    let action = actions::pauses::pause(&app.backends, &glob, &who);
    let (id, paths) = audited(&app, format!("pause {glob}"), &who, action).await?;
    Ok(Json(Paused { id, paused: paths }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Resume {
    #[schema(value_type = Option<String>)]
    glob: Option<Parsed<Glob>>,
    /// End this pause alone, whoever made it; with `glob`, make an exception to it.
    id: Option<String>,
    /// Lift only the halts of rollouts, and no pause. It cannot be given with `id`.
    #[serde(default)]
    rollout: bool,
}

type SignedResume = Signed<Resume>;

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Resumed {
    /// The resources that were paused and no longer are.
    #[schema(value_type = Vec<String>)]
    resumed: Vec<StatePath>,
    ended: Vec<PauseRow>,
    /// The pauses that now have an exception.
    excepted: Vec<PauseRow>,
    /// The pauses that still hold something that the call named.
    still_paused: Vec<PauseRow>,
    /// The rollouts whose halts were lifted.
    rollouts: Vec<String>,
    warnings: Vec<String>,
}

/// End a pause, make an exception to one, or let halted rollouts go on
///
/// Give `glob`, `id` or both. With only `glob`, the call ends the caller's own pause on that glob.
/// If there is none, it makes an exception, and if no pause holds anything there, it lifts halts.
/// The answer is 409 if something is still held and the call could change nothing.
#[utoipa::path(
    post,
    path = "/resume",
    operation_id = "resume",
    request_body = SignedResume,
    responses((status = 200, description = "OK", body = Resumed)),
)]
pub(crate) async fn resume(
    State(app): State<App>,
    Signed(Resume { glob, id, rollout }, who): SignedResume,
) -> Result<Json<Resumed>, ApiError> {
    let target = actions::pauses::target(glob.map(|glob| glob.0), id, rollout)
        .map_err(|cause| ApiError::Invalid(cause.to_owned().into()))?;
    let what = match &target {
        ResumeTarget::Glob(glob) => format!("resume {glob}"),
        ResumeTarget::Rollouts(glob) => format!("resume {glob} --rollout"),
        ResumeTarget::Pause {
            id,
            part: Some(part),
        } => format!("resume {part} --id {id}"),
        ResumeTarget::Pause { id, part: None } => format!("resume --id {id}"),
    };
    let resumed = audited(
        &app,
        what,
        &who,
        actions::pauses::resume(&app.backends, &target, &who),
    )
    .await?;
    let rows = |pauses: &[PauseRule]| Vec::from_iter(pauses.iter().map(PauseRow::from));
    let (ended, excepted) = match &resumed.lift {
        Some(Lift::End(pauses)) => (rows(pauses), Vec::new()),
        Some(Lift::Except(pauses)) => (Vec::new(), rows(pauses)),
        None => Default::default(),
    };
    Ok(Json(Resumed {
        warnings: actions::pauses::still_holding(&resumed),
        still_paused: rows(&resumed.still_paused),
        resumed: resumed.paths,
        ended,
        excepted,
        rollouts: resumed.rollouts,
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Approval {
    plan_id: String,
}

type SignedApproval = Signed<Approval>;

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Approved {
    #[schema(value_type = String)]
    path: StatePath,
}

/// Approve a held plan, so that the resource's next run applies it
#[utoipa::path(
    post,
    path = "/resources/{provider}/{account}/{type}/{identifier}/approve",
    operation_id = "approve",
    params(PathSegments),
    request_body = SignedApproval,
    responses((status = 200, description = "OK", body = Approved)),
)]
pub(crate) async fn approve(
    State(app): State<App>,
    ResourcePath(path): ResourcePath,
    Signed(Approval { plan_id }, who): SignedApproval,
) -> Result<Json<Approved>, ApiError> {
    audited(
        &app,
        format!("approve {path}"),
        &who,
        actions::approve(&app.backends, &path, &plan_id, &who),
    )
    .await?;
    Ok(Json(Approved { path }))
}
