//! The kinds of error that every crate shares.

use std::error::Error;

use serde::{Deserialize, Serialize};

use crate::limits;

const ROOT_CAUSE_BYTES: usize = 300;

/// What must happen before the same call can succeed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ErrorClass {
    /// Only time must pass, as in an outage. This is also the class of an error whose class is
    /// unknown.
    #[default]
    Passing,
    /// The call or its input must change.
    Permanent,
    /// A person must act, for example by granting a permission or creating a table.
    NeedsPerson,
}

/// An error for input that breaks a rule. The text names the rule, and the caller adds where the
/// input came from. Such an error is always [`ErrorClass::Permanent`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(String);

impl Invalid {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }
}

impl From<String> for Invalid {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl From<&str> for Invalid {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<Invalid> for String {
    fn from(invalid: Invalid) -> Self {
        invalid.0
    }
}

/// Why a run failed or could not start. It serializes as `cause` alone, so `root_cause` is lost
/// when a supervisor or a step stores it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(from = "String", into = "String")]
#[error("{cause}")]
pub struct RunError {
    pub cause: String,
    /// The part of `cause` that is the underlying error's text. It is the same for all the
    /// resources that one outage affects, so they can be grouped by it.
    pub root_cause: Option<String>,
}

impl RunError {
    /// Takes the text of `error`, and the text of its source as the root cause.
    pub fn of(error: &dyn Error) -> Self {
        Self {
            cause: error.to_string(),
            root_cause: error.source().map(ToString::to_string),
        }
    }

    /// Puts `context` before the cause.
    pub fn within(self, context: impl std::fmt::Display) -> Self {
        Self {
            cause: format!("{context}: {}", self.cause),
            ..self
        }
    }

    /// Returns the root cause, shortened for a record. Returns `None` unless `cause` contains it,
    /// so that it cannot reveal a secret that was masked in `cause`.
    pub fn root_cause_to_store(&self) -> Option<String> {
        let root = self
            .root_cause
            .as_deref()
            .filter(|root| self.cause.contains(root))?;
        Some(limits::clip(root, ROOT_CAUSE_BYTES))
    }
}

impl From<String> for RunError {
    fn from(cause: String) -> Self {
        Self {
            cause,
            root_cause: None,
        }
    }
}

impl From<&str> for RunError {
    fn from(cause: &str) -> Self {
        cause.to_owned().into()
    }
}

impl From<Invalid> for RunError {
    fn from(invalid: Invalid) -> Self {
        invalid.0.into()
    }
}

impl From<RunError> for String {
    fn from(error: RunError) -> Self {
        error.cause
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_root_cause_that_was_masked_in_the_cause_is_not_stored() {
        let root_cause = Some("bad token s3cret".to_owned());
        let plain = RunError {
            cause: "cannot log in: bad token s3cret".to_owned(),
            root_cause,
        };
        assert_eq!(plain.root_cause_to_store(), plain.root_cause);
        let masked = RunError {
            cause: "cannot log in: bad token ***".to_owned(),
            ..plain
        };
        assert_eq!(masked.root_cause_to_store(), None);
    }

    #[test]
    fn a_run_error_is_stored_as_its_text() {
        assert_eq!(
            serde_json::to_string(&RunError::from("timed out")).unwrap(),
            r#""timed out""#
        );
        assert_eq!(
            serde_json::from_str::<RunError>(r#""timed out""#).unwrap(),
            "timed out".into()
        );
    }
}
