//! The error of a call to a cluster.

use trimtab_backends::CallError;
use trimtab_schemas::ErrorClass;

/// A call to a cluster that failed. Unless the cluster refused it, the call may still have taken
/// effect.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {source}")]
pub struct ClusterError {
    action: String,
    source: CallError,
    /// The HTTP status, if the server answered.
    code: Option<u16>,
}

impl ClusterError {
    pub fn new(action: impl Into<String>, cause: impl std::fmt::Display) -> Self {
        Self {
            action: action.into(),
            source: CallError::passing(cause),
            code: None,
        }
    }

    pub(crate) fn answered(action: &str, code: u16, message: &str) -> Self {
        Self {
            code: Some(code),
            ..Self::new(action, message)
        }
    }

    pub fn has_code(&self, codes: &[u16]) -> bool {
        self.code.is_some_and(|code| codes.contains(&code))
    }

    pub fn class(&self) -> ErrorClass {
        match self.code {
            Some(403) => ErrorClass::NeedsPerson,
            Some(400 | 404 | 413 | 422) => ErrorClass::Permanent,
            _ => self.source.class(),
        }
    }

    /// Drops the cluster's message for the status codes whose message may quote a Secret.
    pub fn without_detail(self) -> Self {
        match self.code {
            Some(code @ (400 | 422 | 500)) => Self {
                source: CallError::passing(format!(
                    "the cluster answered {code}; its message is left out, as it may quote the Secret"
                )),
                ..self
            },
            _ => self,
        }
    }

    /// Masks `secrets` in the error's text, because the cluster may quote what it was sent.
    pub fn masked(self, secrets: &[String]) -> Self {
        let text = trimtab_sdk::mask::masked_log(self.source.to_string().as_bytes(), secrets);
        Self {
            source: CallError::new(self.source.class(), text),
            ..self
        }
    }

    pub fn is_conflict(&self) -> bool {
        self.has_code(&[409])
    }
}
