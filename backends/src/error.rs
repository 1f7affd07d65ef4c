//! The errors of calls to other systems.

use std::error::Error;
use std::fmt::Display;
use std::sync::Arc;

use trimtab_schemas::{ErrorClass, limits};

pub type Result<T, E = BackendError> = std::result::Result<T, E>;

const TEXT_BYTES: usize = 1000;

/// What went wrong in a call to another system. [`BackendError`] adds the service and the action.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct CallError {
    text: String,
    class: ErrorClass,
    is_uninitialised: bool,
    #[source]
    source: Option<Arc<dyn Error + Send + Sync>>,
}

impl CallError {
    pub fn new(class: ErrorClass, text: impl Display) -> Self {
        Self {
            text: limits::clip(&text.to_string(), TEXT_BYTES),
            class,
            is_uninitialised: false,
            source: None,
        }
    }

    pub fn passing(text: impl Display) -> Self {
        Self::new(ErrorClass::Passing, text)
    }

    pub fn permanent(text: impl Display) -> Self {
        Self::new(ErrorClass::Permanent, text)
    }

    pub fn needs_person(text: impl Display) -> Self {
        Self::new(ErrorClass::NeedsPerson, text)
    }

    /// The table or the queue does not exist.
    pub(crate) fn uninitialised() -> Self {
        Self {
            is_uninitialised: true,
            ..Self::needs_person(NOT_INITIALISED)
        }
    }

    /// Returns a passing (transient) error whose text is that of `source` and of its own sources.
    pub fn of(source: impl Error + Send + Sync + 'static) -> Self {
        Self::of_boxed(Box::new(source))
    }

    pub(crate) fn of_boxed(source: Box<dyn Error + Send + Sync>) -> Self {
        let own = Self::passing(chain(&*source));
        Self {
            source: Some(source.into()),
            ..own
        }
    }

    pub(crate) fn with_source(self, source: impl Error + Send + Sync + 'static) -> Self {
        Self {
            source: Some(Arc::new(source)),
            ..self
        }
    }

    /// Puts `context` before the text.
    pub fn within(self, context: impl Display) -> Self {
        Self {
            source: self.source,
            ..Self::new(self.class, format_args!("{context}: {}", self.text))
        }
    }

    pub fn class(&self) -> ErrorClass {
        self.class
    }
}

/// A failed call to a store, queue or secret store. A write may still have taken effect.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{service}: cannot {action}: {source}")]
pub struct BackendError {
    service: Arc<str>,
    action: String,
    source: CallError,
}

impl BackendError {
    /// Builds the error "{service}: cannot {action}: {source}". People see `service`, so it must
    /// hold no password.
    pub fn new(service: &str, action: impl Into<String>, source: CallError) -> Self {
        Self {
            service: service.into(),
            action: action.into(),
            source,
        }
    }

    pub fn class(&self) -> ErrorClass {
        self.source.class
    }

    /// Whether the call that failed went to the service of this name.
    pub fn is_from(&self, service: &str) -> bool {
        *self.service == *service
    }
}

/// Takes a missing table for an empty one. `plan` can then read a table of qontract-reconcile's
/// before `init` has put a second table beside it.
pub(crate) fn empty_if_uninitialised<T: Default>(read: Result<T>) -> Result<T> {
    read.or_else(|error| {
        if error.source.is_uninitialised {
            Ok(T::default())
        } else {
            Err(error)
        }
    })
}

pub(crate) const NOT_INITIALISED: &str = "it does not exist; check its name, or run `trimtab init`";

/// Formats an error and its sources on one line, leaving out text that repeats.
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
