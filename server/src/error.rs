//! Why the server could not start, or could not answer a request.

use axum::Json;
use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use trimtab_backends::BackendError;
use trimtab_fleet::FleetError;
use utoipa::ToSchema;

use crate::shared_reading::ReadingFailed;

/// A flag or a variable of `serve` has a value that cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SettingError(pub(crate) String);

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}")]
pub struct ListenError {
    pub(crate) address: String,
    pub(crate) source: std::io::Error,
}

/// Why a request failed. It is sent as an HTTP status with the body `{"error": …}`.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("{0}")]
    Invalid(String),
    #[error("{}", .0.body_text())]
    Body(#[from] JsonRejection),
    #[error("the request's body did not arrive in time")]
    SlowBody,
    #[error("this needs a valid token, as `Authorization: Bearer TOKEN`")]
    NoToken,
    #[error("{0}")]
    Forbidden(String),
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

#[derive(Serialize, ToSchema)]
pub(crate) struct ErrorBody {
    error: String,
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = match &self {
            Self::Invalid(_) | Self::Body(JsonRejection::JsonDataError(_)) => {
                StatusCode::BAD_REQUEST
            }
            Self::Body(rejection) => rejection.status(),
            Self::SlowBody => StatusCode::REQUEST_TIMEOUT,
            Self::NoToken => StatusCode::UNAUTHORIZED,
            Self::UnknownHost | Self::OtherOrigin | Self::Forbidden(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Refused(_) => StatusCode::CONFLICT,
            Self::Unavailable(_) => StatusCode::SERVICE_UNAVAILABLE,
        };
        let mut response = (
            status,
            Json(ErrorBody {
                error: self.to_string(),
            }),
        )
            .into_response();
        if matches!(self, Self::NoToken) {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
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

impl From<FleetError> for ApiError {
    fn from(error: FleetError) -> Self {
        match error {
            FleetError::NotFound(cause) => Self::NotFound(cause),
            FleetError::Conflict(cause) => Self::Refused(cause),
            FleetError::Backend(_) | FleetError::Unreadable(_) => {
                Self::Unavailable(error.to_string())
            }
        }
    }
}

impl From<ReadingFailed> for ApiError {
    fn from(error: ReadingFailed) -> Self {
        Self::Unavailable(error.to_string())
    }
}
