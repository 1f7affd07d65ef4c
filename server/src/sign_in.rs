//! The routes that begin and end a session, and the one that says who is signed in.
//!
//! A session is a bearer token that the page keeps. It is not a cookie, which a browser would also
//! send to every other port of the host, and with other sites' requests.

use std::time::Duration;

use axum::extract::State;
use axum::extract::rejection::JsonRejection;
use axum::http::HeaderMap;
use axum::{Json, Router, routing};
use openidconnect::CsrfToken;
use serde::Deserialize;
use serde_json::{Value, json};
use trimtab_backends::store::sessions::{self, Session};
use trimtab_fleet::Who;
use trimtab_fleet::history::note_sign_in;

use crate::access::{SESSION_PREFIX, bearer};
use crate::app::App;
use crate::caller::Caller;
use crate::error::ApiError;
use crate::oidc::{Flow, Oidc};

const SESSION_LIFE: Duration = Duration::from_secs(8 * 3600);

/// The routes under `/auth`, which need no token.
pub(crate) fn routes() -> Router<App> {
    let methods = async |State(app): State<App>| Json(json!({"oidc": app.access.oidc.is_some()}));
    Router::new()
        .route("/methods", routing::get(methods))
        .route("/start", routing::post(start))
        .route("/finish", routing::post(finish))
}

fn oidc(app: &App) -> Result<&Oidc, ApiError> {
    app.access
        .oidc
        .as_ref()
        .ok_or_else(|| ApiError::NotFound("this server has no provider to sign in with".to_owned()))
}

async fn start(State(app): State<App>) -> Result<Json<Value>, ApiError> {
    let (address, flow) = oidc(&app)?.start().await?;
    Ok(Json(json!({"url": address.as_str(), "flow": flow})))
}

#[derive(Deserialize)]
struct Return {
    code: String,
    state: String,
    flow: Flow,
}

async fn finish(
    State(app): State<App>,
    body: Result<Json<Return>, JsonRejection>,
) -> Result<Json<Value>, ApiError> {
    let (oidc, Json(Return { code, state, flow })) = (oidc(&app)?, body?);
    let person = oidc.finish(code, &state, flow).await?;
    let grants = app.access.policy.grants_of_groups(&person.groups);
    tracing::info!(name = person.name, groups = ?person.groups, has_role = !grants.is_empty(), "signed in");
    if grants.is_empty() {
        return Err(ApiError::Forbidden(format!(
            "{} has no role here; their groups are [{}]",
            person.name,
            person.groups.join(", ")
        )));
    }
    let roles = Vec::from_iter(grants.iter().map(|grant| grant.role.to_string())).join(", ");
    note_sign_in(
        &app.backends,
        &Who::new(&person.name, None, "", Some(&format!("as {roles}"))),
    )
    .await?;
    let token = format!("{SESSION_PREFIX}{}", CsrfToken::new_random_len(32).secret());
    let session = Session {
        issuer: oidc.provider.issuer.clone(),
        name: person.name,
        groups: grants.into_iter().filter_map(|grant| grant.group).collect(),
        until: app.backends.clock.now() + SESSION_LIFE,
    };
    sessions::put(&*app.backends.store, &token, &session).await?;
    Ok(Json(json!({"token": token})))
}

/// The caller's verified name and roles
#[utoipa::path(get, path = "/me", operation_id = "getCaller", responses((status = 200, description = "OK", body = Caller)))]
pub(crate) async fn me(caller: Caller) -> Json<Caller> {
    Json(caller)
}

/// End the caller's session, if the token is that of one
#[utoipa::path(post, path = "/sign-out", operation_id = "signOut", responses((status = 200, description = "OK", body = Object)))]
pub(crate) async fn sign_out(
    State(app): State<App>,
    headers: HeaderMap,
) -> Result<Json<Value>, ApiError> {
    if let Some(token) = bearer(&headers).filter(|token| token.starts_with(SESSION_PREFIX)) {
        sessions::remove(&*app.backends.store, token).await?;
    }
    Ok(Json(json!({})))
}
