//! Who is acting: their verified name, or else the name that they give and the address that they
//! call from.

use std::borrow::Cow;
use std::net::{IpAddr, SocketAddr};

use axum::extract::{ConnectInfo, FromRequest, Request};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use trimtab_fleet::Who;
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use crate::caller::Caller;
use crate::error::ApiError;

/// The longest `by` name. With the caller's address added, it still fits what a record keeps.
const NAME_BYTES: usize = 60;

/// A JSON request body with `T`'s fields, plus `by` and `reason`, which say who acts and why. It
/// must be JSON because a form on another site cannot send that.
pub(crate) struct Signed<T>(pub(crate) T, pub(crate) Who);

#[derive(Deserialize, ToSchema)]
struct Signature {
    /// Who is acting. It is recorded as given, with the caller's address, unless the token has a
    /// verified name.
    #[schema(max_length = 60)]
    by: Option<String>,
    /// Why. The first 500 bytes are recorded.
    reason: Option<String>,
    #[schema(ignore)]
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// A [`Signed`] body has the fields of `T`, with `by` and `reason`.
impl<T: ToSchema> PartialSchema for Signed<T> {
    fn schema() -> RefOr<Schema> {
        let mut schema = T::schema();
        if let (RefOr::T(Schema::Object(body)), RefOr::T(Schema::Object(signature))) =
            (&mut schema, Signature::schema())
        {
            body.properties.extend(signature.properties);
        }
        schema
    }
}

impl<T: ToSchema> ToSchema for Signed<T> {
    fn name() -> Cow<'static, str> {
        T::name()
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Signed<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let peer = request
            .extensions()
            .get::<ConnectInfo<SocketAddr>>()
            .map(|peer| peer.ip().to_canonical());
        let verified = request
            .extensions()
            .get::<Caller>()
            .and_then(|caller| caller.name.clone());
        let Signature { by, reason, rest } = axum::Json::from_request(request, state).await?.0;
        let who = match verified {
            Some(name) => Who::new(&name, Some(&name), "signed in", reason.as_deref()),
            None => who(by.as_deref(), peer, reason.as_deref())?,
        };
        let action = serde_json::from_value(Value::Object(rest));
        Ok(Self(
            action.map_err(|error| ApiError::Invalid(error.to_string()))?,
            who,
        ))
    }
}

fn who(given: Option<&str>, peer: Option<IpAddr>, reason: Option<&str>) -> Result<Who, ApiError> {
    let name = given.map(str::trim).filter(|name| !name.is_empty());
    if name.is_some_and(|name| name.len() > NAME_BYTES || name.contains(char::is_control)) {
        return Err(ApiError::Invalid(format!(
            "by: it must be one line of at most {NAME_BYTES} bytes"
        )));
    }
    let place = format!(
        "the API{}",
        peer.map(|peer| format!(" from {peer}")).unwrap_or_default()
    );
    Ok(Who::new(
        &format!("{} through {place}", name.unwrap_or("someone")),
        name,
        &place,
        reason,
    ))
}
