//! Why a request was not answered, as a status and `{"error": …}`.

use axum::Json;
use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;
use trimtab_backends::BackendError;

use crate::actions::Refusal;

#[derive(Debug, thiserror::Error)]
pub(super) enum ApiError {
    #[error("{0}")]
    Invalid(String),
    #[error("{}", .0.body_text())]
    Body(#[from] JsonRejection),
    #[error("the request's body did not arrive in time")]
    SlowBody,
    #[error("this needs the API token, as `Authorization: Bearer TOKEN`")]
    NoToken,
    #[error("this server is not known by that host name; --allowed-hosts adds names")]
    UnknownHost,
    #[error("requests from other origins are refused")]
    OtherOrigin,
    #[error("{0}")]
    NotFound(String),
    /// The request is well formed, and the present state does not allow it.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unavailable(String),
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match &self {
            Self::Invalid(_) | Self::Body(JsonRejection::JsonDataError(_)) => StatusCode::BAD_REQUEST,
            Self::Body(rejection) => rejection.status(),
            Self::SlowBody => StatusCode::REQUEST_TIMEOUT,
            Self::NoToken => StatusCode::UNAUTHORIZED,
            Self::UnknownHost | Self::OtherOrigin => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Refused(_) => StatusCode::CONFLICT,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        let mut response = (status, Json(json!({"error": self.to_string()}))).into_response();
        if matches!(self, Self::NoToken) {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

impl From<QueryRejection> for ApiError {
    fn from(rejection: QueryRejection) -> Self {
        Self::Invalid(rejection.body_text())
    }
}

impl From<PathRejection> for ApiError {
    fn from(rejection: PathRejection) -> Self {
        Self::Invalid(rejection.body_text())
    }
}

impl From<BackendError> for ApiError {
    fn from(error: BackendError) -> Self {
        Self::Unavailable(error.to_string())
    }
}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        match error.downcast() {
            Ok(Refusal::NotFound(cause)) => Self::NotFound(cause),
            Ok(Refusal::Conflict(cause)) => Self::Refused(cause),
            Err(error) => Self::Unavailable(format!("{error:#}")),
        }
    }
}
