//! The error of a step.

use trimtab_schemas::{Halt, RunError};

/// Why a step did not succeed, and what is to happen next. Any error becomes one with `?`, and is then retried.
pub struct Failed {
    pub cause: String,
    /// See [`RunError::root_cause`].
    pub root_cause: Option<String>,
    /// `None` has the run retried with backoff.
    pub halt: Option<Halt>,
}

impl Failed {
    /// A passing failure: the run is retried.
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
            halt: Some(Halt::Refused),
            ..Self::new(cause)
        }
    }

    /// A failure that needs a person: the resource is held, and uses no attempt.
    pub fn held(cause: impl Into<String>) -> Self {
        Self {
            halt: Some(Halt::Held),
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
