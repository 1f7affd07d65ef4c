//! The routes with which a person mends what no run can: `unlock`, `exec`, `forget` and `recover`.

use axum::Json;
use axum::extract::State;
use futures::future::BoxFuture;
use serde::Deserialize;
use trimtab_fleet::rows::{Executed, Forgot, Recovered};
use trimtab_fleet::{Who, actions};
use trimtab_schemas::{Glob, StatePath};
use utoipa::ToSchema;

use crate::actor::Signed;
use crate::app::App;
use crate::caller::Caller;
use crate::error::ApiError;
use crate::input::{Parsed, PathSegments, ResourcePath};
use crate::operate::{Consented, audited};
use crate::policy::Role;

/// Runs a command in a resource's folder on this machine. The server knows no module, so it is
/// given this.
pub type Executor = Box<
    dyn Fn(StatePath, Vec<String>, Who) -> BoxFuture<'static, trimtab_fleet::Result<Executed>>
        + Send
        + Sync,
>;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Unlock {}

type SignedUnlock = Signed<Unlock>;

/// Have the next run free a Terraform state lock that an ended run left behind
#[utoipa::path(
    post,
    path = "/resources/{provider}/{account}/{type}/{identifier}/unlock",
    operation_id = "unlock",
    params(PathSegments),
    request_body = SignedUnlock,
    responses((status = 200, description = "OK", body = Consented)),
)]
pub(crate) async fn unlock(
    State(app): State<App>,
    caller: Caller,
    ResourcePath(path): ResourcePath,
    Signed(_, who): SignedUnlock,
) -> Result<Json<Consented>, ApiError> {
    caller.need(Role::Operator, &(&path).into())?;
    audited(
        &app,
        format!("unlock {path}"),
        &who,
        actions::unlock(&app.backends, &path, &who),
    )
    .await?;
    Ok(Json(Consented { path }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Exec {
    /// The program and its arguments. No shell reads them.
    #[schema(example = json!(["tofu", "state", "list"]))]
    command: Vec<String>,
}

type SignedExec = Signed<Exec>;

/// Run a command on the server, in the resource's prepared folder
#[utoipa::path(
    post,
    path = "/resources/{provider}/{account}/{type}/{identifier}/exec",
    operation_id = "exec",
    params(PathSegments),
    request_body = SignedExec,
    responses((status = 200, description = "OK", body = Executed)),
)]
pub(crate) async fn exec(
    State(app): State<App>,
    caller: Caller,
    ResourcePath(path): ResourcePath,
    Signed(Exec { command }, who): SignedExec,
) -> Result<Json<Executed>, ApiError> {
    caller.need_exec(&path)?;
    if command.is_empty() {
        return Err(ApiError::Invalid("command: give a program".to_owned()));
    }
    audited(
        &app,
        format!("exec {path}"),
        &who,
        (app.executor)(path, command, who.clone()),
    )
    .await
    .map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Forget {
    /// A resource's path; or a glob, which chooses only orphans.
    #[schema(value_type = String)]
    glob: Parsed<Glob>,
    /// Forget the resource even if its record says that it is running.
    #[serde(default)]
    force: bool,
}

type SignedForget = Signed<Forget>;

/// Remove resources from the store, without destroying what they created
#[utoipa::path(post, path = "/forget", operation_id = "forget", request_body = SignedForget, responses((status = 200, description = "OK", body = Forgot)))]
pub(crate) async fn forget(
    State(app): State<App>,
    caller: Caller,
    Signed(
        Forget {
            glob: Parsed(glob),
            force,
        },
        who,
    ): SignedForget,
) -> Result<Json<Forgot>, ApiError> {
    // Forgetting is consent to a second copy, so it takes the same role as approving one.
    caller.need(Role::Approver, &glob)?;
    audited(
        &app,
        format!("forget {glob}"),
        &who,
        actions::forget(&app.backends, &glob, &who, force, actions::Remover::Workers),
    )
    .await
    .map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Recover {
    host: String,
}

type SignedRecover = Signed<Recover>;

/// Give up the runs on a host that is lost for good
#[utoipa::path(post, path = "/recover", operation_id = "recover", request_body = SignedRecover, responses((status = 200, description = "OK", body = Recovered)))]
pub(crate) async fn recover(
    State(app): State<App>,
    caller: Caller,
    Signed(Recover { host }, who): SignedRecover,
) -> Result<Json<Recovered>, ApiError> {
    caller.need(Role::Operator, &Glob::everything())?;
    audited(
        &app,
        format!("recover {host}"),
        &who,
        actions::recover(&app.backends, &host, &who, |_| false),
    )
    .await
    .map(Json)
}
