//! The steps of a built-in type's run, which may wait for hours between them. Also holds [`RunHalt`],
//! [`Slot`] and [`Gauge`].

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{JobPlace, RunError, Timestamp};

/// How far a built-in type's run has got.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunStep {
    /// What the run is doing, for people to read.
    pub label: String,
    /// When the run first had this label.
    pub since: Timestamp,
    /// The milliseconds left of the run's timeout. Set only while the run waits, since waiting uses
    /// none of the timeout.
    pub time_left: Option<u64>,
    /// The next step runs only when the resource holds this lock.
    pub lock: Option<String>,
    /// The Job that a step has started. The run cannot end while this is set, since the Job may
    /// have a live Pod.
    pub job: Option<StepJob>,
    /// The end of the steps' log so far, masked.
    pub log: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepJob {
    /// The handler's name for this Job.
    pub purpose: String,
    /// How to reach the Job's cluster, with references unresolved.
    pub connection: Value,
    pub place: JobPlace,
    /// How the Job ended. This is committed before the Job is removed.
    pub result: Option<Result<(), RunError>>,
}

/// Why a run that did not succeed is not to be retried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunHalt {
    /// Trying again would change nothing.
    Refused,
    /// A person must give consent first.
    Held,
    /// The declaration changed while the run was between steps.
    Superseded,
    /// A person stopped it.
    Cancelled,
}

/// A resource's part in a pool of slots, such as an account's cap or a lock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Slot {
    /// The resource waits in the pool's line, under this key.
    Waiting(String),
    Held,
    /// The run that held the slot has ended. The slot is given back before another run can start.
    Spent,
}

impl RunHalt {
    /// The word for how a run ended.
    pub fn result(halt: Option<Self>, has_error: bool) -> &'static str {
        match halt {
            _ if !has_error => "succeeded",
            None => "failed",
            Some(Self::Refused) => "refused",
            Some(Self::Held) => "held",
            Some(Self::Superseded) => "superseded",
            Some(Self::Cancelled) => "cancelled",
        }
    }
}

/// A measurement that a run made. It is kept in the record, so that any process can report it as a
/// metric.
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
    /// Whether the run is waiting, with no Job and no lock.
    pub fn only_waits(&self) -> bool {
        self.time_left.is_some() && self.job.is_none() && self.lock.is_none()
    }
}
