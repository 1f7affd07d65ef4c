//! A built-in type's run goes in steps, and may wait between them for hours.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{JobPlace, RunError, Timestamp};

/// Where such a run has got to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunStep {
    /// For people.
    pub label: String,
    /// When it got this label.
    pub since: Timestamp,
    /// Set while it only waits, which uses none of its timeout: the milliseconds that it has left.
    pub time_left: Option<u64>,
    /// The next step runs only when the resource holds this lock.
    pub lock: Option<String>,
    /// While this is set the run cannot end, since a Pod may live.
    pub job: Option<StepJob>,
    /// The end of what the steps so far have said, masked.
    pub log: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepJob {
    /// The handler's name for it.
    pub purpose: String,
    /// To its cluster, with references unresolved.
    pub connection: Value,
    pub place: JobPlace,
    /// Committed before the Job is removed.
    pub result: Option<Result<(), RunError>>,
}

/// Why a run that did not succeed is not to be retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Halt {
    /// Trying again would change nothing.
    Refused,
    /// A person must allow it.
    Held,
    /// It was between steps when its declaration changed.
    Superseded,
}

/// A resource's part in a pool of slots, such as an account's cap or a lock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Slot {
    /// Its key in the pool's line.
    Waiting(String),
    Held,
    /// Its run has ended, so it is given back before anything else.
    Spent,
}

impl Halt {
    /// The word for how a run ended.
    pub fn result(halt: Option<Self>, has_error: bool) -> &'static str {
        match halt {
            _ if !has_error => "succeeded",
            None => "failed",
            Some(Self::Refused) => "refused",
            Some(Self::Held) => "held",
            Some(Self::Superseded) => "superseded",
        }
    }
}

/// A figure that a run found. It is kept in the record, so that any process can report it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gauge {
    pub name: String,
    pub labels: Vec<(String, String)>,
    pub value: i64,
}

impl Gauge {
    pub fn new<const N: usize>(name: &str, labels: [(&str, &str); N], value: i64) -> Self {
        Self {
            name: name.to_owned(),
            labels: labels
                .map(|(name, value)| (name.to_owned(), crate::limits::clip(value, 100)))
                .into(),
            value,
        }
    }
}

impl RunStep {
    /// Nothing is under way, and it holds no lock.
    pub fn only_waits(&self) -> bool {
        self.time_left.is_some() && self.job.is_none() && self.lock.is_none()
    }
}
