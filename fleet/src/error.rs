//! Why an operator's query or action failed.

use trimtab_backends::BackendError;
use trimtab_backends::store::UnreadableRow;

pub type Result<T, E = FleetError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum FleetError {
    /// What the operator named does not exist. Nothing was changed.
    #[error("{0}")]
    NotFound(String),
    /// The present state does not allow the action. Nothing was changed.
    #[error("{0}")]
    Conflict(String),
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error(transparent)]
    Unreadable(#[from] UnreadableRow),
}
