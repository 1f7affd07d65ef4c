//! Who is acting: the name that they give, and the address that they call from.

use std::net::{IpAddr, SocketAddr};

use axum::extract::{ConnectInfo, FromRequest, Request};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::error::ApiError;
use crate::actions::Who;

/// With the address, it fits what a record keeps.
const NAME_BYTES: usize = 60;

/// A JSON body, which a form on another site cannot send: `T`'s fields beside `by` and `reason`.
pub(super) struct Signed<T>(pub(super) T, pub(super) Who);

#[derive(Deserialize)]
struct Signature {
    by: Option<String>,
    reason: Option<String>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Signed<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let peer = request.extensions().get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip().to_canonical());
        let Signature { by, reason, rest } = axum::Json::from_request(request, state).await?.0;
        let who = who(by.as_deref(), peer, reason.as_deref())?;
        let action = serde_json::from_value(Value::Object(rest));
        Ok(Self(action.map_err(|error| ApiError::Invalid(error.to_string()))?, who))
    }
}

fn who(given: Option<&str>, peer: Option<IpAddr>, reason: Option<&str>) -> Result<Who, ApiError> {
    let name = given.map(str::trim).filter(|name| !name.is_empty());
    if name.is_some_and(|name| name.len() > NAME_BYTES || name.contains(char::is_control)) {
        return Err(ApiError::Invalid(format!("by: it must be one line of at most {NAME_BYTES} bytes")));
    }
    let place = format!("the API{}", peer.map(|peer| format!(" from {peer}")).unwrap_or_default());
    Ok(Who::new(&format!("{} through {place}", name.unwrap_or("someone")), name, &place, reason))
}
