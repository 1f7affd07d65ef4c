//! The routes that request and cancel runs, pause, resume and approve plans.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use trimtab_backends::store;
use trimtab_engine::Phase;
use trimtab_fleet::actions::Chosen;
use trimtab_fleet::rows::{Cancelled, PauseRow, Paused, PhaseName, Requested, Resumed};
use trimtab_fleet::{Who, actions};
use trimtab_schemas::{Glob, Id, ResumeTarget, StatePath};
use utoipa::ToSchema;

use crate::actor::Signed;
use crate::app::App;
use crate::caller::Caller;
use crate::error::ApiError;
use crate::input::{Parsed, PathSegments, ResourcePath};
use crate::policy::Role;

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
    #[schema(value_type = Option<String>, example = "aws/prod/**")]
    glob: Option<Parsed<Glob>>,
    /// Exactly these resources, in the place of `glob`.
    #[schema(value_type = Option<Vec<String>>)]
    paths: Option<Vec<StatePath>>,
    /// Request nothing, and say what would be requested and held back.
    #[serde(default)]
    dry_run: bool,
    /// Only the resources in these phases.
    #[serde(default)]
    #[schema(value_type = Vec<PhaseName>)]
    phase: Vec<Parsed<Phase>>,
}

type SignedRequest = Signed<Request>;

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
    caller: Caller,
    Signed(asked, who): SignedRequest,
) -> Result<Json<Requested>, ApiError> {
    let (what, chosen) = match (asked.glob, asked.paths) {
        (Some(Parsed(glob)), None) => (glob.to_string(), Chosen::Matching(glob)),
        (None, Some(paths)) if !paths.is_empty() => (
            format!("{} paths", paths.len()),
            Chosen::Listed(paths.into_iter().collect()),
        ),
        _ => {
            return Err(ApiError::Invalid(
                "give either `glob` or `paths`".to_owned(),
            ));
        }
    };
    chosen
        .globs()
        .iter()
        .try_for_each(|glob| caller.need(Role::Operator, glob))?;
    let phases: Vec<Phase> = asked.phase.into_iter().map(|phase| phase.0).collect();
    if asked.dry_run {
        return Ok(Json(
            actions::foresee_request(&*app.backends.store, &chosen, &phases).await?,
        ));
    }
    let action = actions::request(&app.backends, &chosen, &phases, &who);
    let (requested, wake_error) = audited(&app, format!("request {what}"), &who, action).await?;
    if let Some(error) = wake_error {
        tracing::warn!("{error}; the requests are stored, and workers will find them");
    }
    Ok(Json(requested))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cancel {
    #[schema(value_type = String, example = "aws/prod/**")]
    glob: Parsed<Glob>,
    /// Only this run, and not one that has started since.
    #[schema(value_type = Option<String>)]
    run_id: Option<Id>,
}

type SignedCancel = Signed<Cancel>;

/// Interrupt the runs that are going, and park their resources
#[utoipa::path(post, path = "/cancel", operation_id = "cancel", request_body = SignedCancel, responses((status = 200, description = "OK", body = Cancelled)))]
pub(crate) async fn cancel(
    State(app): State<App>,
    caller: Caller,
    Signed(
        Cancel {
            glob: Parsed(glob),
            run_id,
        },
        who,
    ): SignedCancel,
) -> Result<Json<Cancelled>, ApiError> {
    caller.need(Role::Operator, &glob)?;
    audited(
        &app,
        format!("cancel {glob}"),
        &who,
        actions::cancel(&app.backends, &glob, run_id, &who),
    )
    .await
    .map(Json)
}

/// The pauses and their exceptions, oldest first; a path is paused while any pause holds it
#[utoipa::path(
    get,
    path = "/pauses",
    operation_id = "listPauses",
    responses((status = 200, description = "OK", body = Vec<PauseRow>)),
)]
pub(crate) async fn pauses(
    State(app): State<App>,
    caller: Caller,
) -> Result<Json<Vec<PauseRow>>, ApiError> {
    let mut rows = PauseRow::all(&store::pauses::get(&*app.backends.store).await?.0);
    rows.retain(|row| caller.sees_part_of(&row.glob));
    Ok(Json(rows))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Target {
    #[schema(value_type = String, example = "aws/prod/**")]
    glob: Parsed<Glob>,
}

type SignedTarget = Signed<Target>;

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
    caller: Caller,
    Signed(Target { glob: Parsed(glob) }, who): SignedTarget,
) -> Result<Json<Paused>, ApiError> {
    caller.need(Role::Operator, &glob)?;
    let action = actions::pauses::pause(&app.backends, &glob, &who);
    audited(&app, format!("pause {glob}"), &who, action)
        .await
        .map(Json)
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
    caller: Caller,
    Signed(Resume { glob, id, rollout }, who): SignedResume,
) -> Result<Json<Resumed>, ApiError> {
    let target = actions::pauses::target(glob.map(|glob| glob.0), id, rollout)
        .map_err(|cause| ApiError::Invalid(cause.to_owned().into()))?;
    let (what, glob) = match &target {
        ResumeTarget::Glob(glob) => (format!("resume {glob}"), glob.clone()),
        ResumeTarget::Rollouts(glob) => (format!("resume {glob} --rollout"), glob.clone()),
        ResumeTarget::Pause {
            id,
            part: Some(part),
        } => (format!("resume {part} --id {id}"), part.clone()),
        ResumeTarget::Pause { id, part: None } => {
            let pauses = store::pauses::get(&*app.backends.store).await?.0;
            (
                format!("resume --id {id}"),
                pauses
                    .find(id)
                    .map_or_else(Glob::everything, |pause| pause.glob.clone()),
            )
        }
    };
    caller.need(Role::Operator, &glob)?;
    audited(
        &app,
        what,
        &who,
        actions::pauses::resume(&app.backends, &target, &who),
    )
    .await
    .map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Approval {
    plan_id: String,
}

type SignedApproval = Signed<Approval>;

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Consented {
    #[schema(value_type = String)]
    pub(crate) path: StatePath,
}

/// Approve a held plan, so that the resource's next run applies it
#[utoipa::path(
    post,
    path = "/resources/{provider}/{account}/{type}/{identifier}/approve",
    operation_id = "approve",
    params(PathSegments),
    request_body = SignedApproval,
    responses((status = 200, description = "OK", body = Consented)),
)]
pub(crate) async fn approve(
    State(app): State<App>,
    ResourcePath(path): ResourcePath,
    caller: Caller,
    Signed(Approval { plan_id }, who): SignedApproval,
) -> Result<Json<Consented>, ApiError> {
    caller.need(Role::Approver, &(&path).into())?;
    audited(
        &app,
        format!("approve {path}"),
        &who,
        actions::approve(&app.backends, &path, &plan_id, &who),
    )
    .await?;
    Ok(Json(Consented { path }))
}
