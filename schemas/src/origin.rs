//! Where a run came from, for `trimtab why` and for traces.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Cause, Id};

/// The details of what caused a run. A retry keeps the origin of the first attempt.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// For a retry, the cause of the first attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_cause: Option<Cause>,
    /// The names of the declaration's fields that changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<String>,
    /// The parent's run that caused this run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent_run: Option<Id>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<TraceParent>,
}

impl Origin {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Who wrote a git commit, and the first line of its message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitNote {
    pub author: String,
    pub subject: String,
}

impl CommitNote {
    /// Shortens both texts, since a record holds up to three notes.
    pub fn new(author: &str, subject: &str) -> Self {
        let short = |text: &str| crate::limits::clip(&text.replace(char::is_control, " "), 200);
        Self {
            author: short(author),
            subject: short(subject),
        }
    }
}

impl fmt::Display for CommitNote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "by {}: {}", self.author, self.subject)
    }
}

/// A span, as the W3C's `traceparent` names one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct TraceParent {
    pub trace: u128,
    pub span: u64,
}

impl TraceParent {
    /// Returns the span named after `id`. It joins the trace of `parent`, or starts a new trace if
    /// there is no parent.
    pub fn of(id: Id, parent: Option<Self>) -> Self {
        Self {
            trace: parent.map_or(id.bits(), |parent| parent.trace),
            span: id.seed(),
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        let [_, trace, span, _] = text.split('-').collect::<Vec<_>>()[..] else {
            return None;
        };
        let own = Self {
            trace: u128::from_str_radix(trace, 16).ok()?,
            span: u64::from_str_radix(span, 16).ok()?,
        };
        (trace.len() == 32 && span.len() == 16 && own.trace != 0 && own.span != 0).then_some(own)
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "00-{:032x}-{:016x}-01", self.trace, self.span)
    }
}

impl From<TraceParent> for String {
    fn from(parent: TraceParent) -> Self {
        parent.to_string()
    }
}

impl TryFrom<String> for TraceParent {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not a traceparent")
    }
}
