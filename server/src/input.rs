//! Parses a request's path and query parameters. Bad input becomes an [`ApiError`].

use std::fmt::Display;
use std::str::FromStr;

use axum::extract::{FromRequestParts, Path, Query};
use axum::http::request::Parts;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};
use trimtab_schemas::StatePath;
use utoipa::IntoParams;

use crate::caller::Caller;
use crate::error::ApiError;
use crate::policy::Role;

/// The four segments of a state path, as the routes of one resource name them.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub(crate) struct PathSegments {
    provider: String,
    account: String,
    r#type: String,
    identifier: String,
}

/// The state path that follows `/resources/`, which the caller may see.
pub(crate) struct ResourcePath(pub(crate) StatePath);

impl<S: Send + Sync> FromRequestParts<S> for ResourcePath {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let Path(PathSegments {
            provider,
            account,
            r#type,
            identifier,
        }) = Path::from_request_parts(parts, state).await?;
        let path = [provider, account, r#type, identifier]
            .join("/")
            .parse::<StatePath>();
        let path = path.map_err(|error| ApiError::Invalid(error.to_string()))?;
        Caller::from_request_parts(parts, state)
            .await?
            .need(Role::Viewer, &(&path).into())?;
        Ok(Self(path))
    }
}

pub(crate) struct Parameters<T>(pub(crate) T);

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Parameters<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        Ok(Self(Query::try_from_uri(&parts.uri)?.0))
    }
}

/// A value that is deserialized from a string with `FromStr`, as the command line parses it.
pub(crate) struct Parsed<T>(pub(crate) T);

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map(Self)
            .map_err(D::Error::custom)
    }
}

pub(crate) fn comma_separated<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    String::deserialize(deserializer)?
        .split(',')
        .map(|item| item.parse().map_err(D::Error::custom))
        .collect()
}

pub(crate) fn limit(given: Option<usize>, default: usize, most: usize) -> Result<usize, ApiError> {
    match given {
        None => Ok(default),
        Some(limit) if (1..=most).contains(&limit) => Ok(limit),
        Some(_) => Err(ApiError::Invalid(format!(
            "limit: it must be from 1 to {most}"
        ))),
    }
}
