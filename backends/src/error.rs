use std::error::Error;
use std::fmt::Display;
use std::sync::Arc;

use trimtab_schemas::limits;

pub type Result<T, E = BackendError> = std::result::Result<T, E>;

/// A call to a store, queue or secret store that failed. A write may have landed all the same.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{service}: cannot {action}: {cause}")]
pub struct BackendError {
    service: Arc<str>,
    action: String,
    cause: String,
    is_refusal: bool,
}

impl BackendError {
    /// `service` is shown to people, so it holds no password.
    pub fn new(service: &str, action: impl Into<String>, cause: impl Display) -> Self {
        Self {
            service: service.into(),
            action: action.into(),
            cause: limits::clip(&cause.to_string(), 1000),
            is_refusal: false,
        }
    }

    /// Marks the error as an answer that will stay the same until a person acts, as when a policy forbids the call.
    pub fn into_refusal(self) -> Self {
        Self { is_refusal: true, ..self }
    }

    pub fn is_refusal(&self) -> bool {
        self.is_refusal
    }

    /// Whether the call that failed went to the service of this name.
    pub fn is_from(&self, service: &str) -> bool {
        *self.service == *service
    }
}

pub(crate) const NOT_INITIALISED: &str = "it does not exist; check its name, or run `trimtab init`";

/// An error and its sources on one line, without the repeats.
pub fn chain(error: &(dyn Error + 'static)) -> String {
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |error| (*error).source()).take(8) {
        let part = source.to_string();
        if !text.contains(&part) {
            text = format!("{text}: {part}");
        }
    }
    text
}
