//! The error of a step.

use trimtab_schemas::{RunError, RunHalt};

/// Why a step did not succeed, and what is to happen next. `?` converts any error into a `Failed`
/// whose run is retried.
pub struct Failed {
    pub cause: String,
    /// See [`RunError::root_cause`].
    pub root_cause: Option<String>,
    /// Why the run is not to be retried. With `None`, it is retried with backoff.
    pub halt: Option<RunHalt>,
}

impl Failed {
    /// A failure that may pass: the run is retried.
    pub fn new(cause: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            root_cause: None,
            halt: None,
        }
    }

    /// A permanent failure: the resource is parked at once.
    pub fn refused(cause: impl Into<String>) -> Self {
        Self {
            halt: Some(RunHalt::Refused),
            ..Self::new(cause)
        }
    }

    /// A failure that needs a person: the resource is held, and uses no attempt.
    pub fn held(cause: impl Into<String>) -> Self {
        Self {
            halt: Some(RunHalt::Held),
            ..Self::new(cause)
        }
    }

    /// Puts `context` before the cause.
    pub fn within(self, context: impl std::fmt::Display) -> Self {
        Self {
            cause: format!("{context}: {}", self.cause),
            ..self
        }
    }

    pub fn into_error(self) -> RunError {
        RunError {
            cause: self.cause,
            root_cause: self.root_cause,
        }
    }
}

impl<E: std::error::Error> From<E> for Failed {
    fn from(error: E) -> Self {
        let RunError { cause, root_cause } = RunError::of(&error);
        Self {
            cause,
            root_cause,
            halt: None,
        }
    }
}
