//! What a runner reports about a run that has ended.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use trimtab_schemas::changes::PlanChanges;
use trimtab_schemas::{Content, Findings, Gauge, Interval, Outputs, RunError, RunHalt, Timestamp};

use crate::Foresight;

/// How a run ended. The log is masked; the outputs still hold their sensitive values.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub result: Result<Outputs, RunError>,
    /// Whether the module may have done anything. False only if it certainly did nothing.
    pub executed: bool,
    /// Whether the run's Job was given up because no Pod would start.
    #[serde(default)]
    pub was_stuck: bool,
    /// Whether the run could not start for a cause outside the module, and is to be tried again
    /// without using an attempt.
    #[serde(default)]
    pub is_postponed: bool,
    pub exit_code: Option<i32>,
    pub log: String,
    #[serde(default)]
    pub halt: Option<RunHalt>,
    /// A built-in type's new memory, if it has changed.
    #[serde(default)]
    pub memory: Option<Content>,
    #[serde(default)]
    pub gauges: Vec<Gauge>,
    /// When the resource must run again. A failed run may have one too.
    #[serde(default)]
    pub renew_at: Option<Timestamp>,
    /// What the run found: a plan that needs approval, drift, or a lock.
    #[serde(default)]
    pub findings: Option<Box<Findings>>,
    /// The changes of a dry run, or of the plan in `findings`, with secrets hidden. `None` for a
    /// module that cannot list its changes.
    #[serde(default)]
    pub changes: Option<PlanChanges>,
    #[serde(default)]
    pub foresight: Option<Box<Foresight>>,
    /// When the run began to lock its Terraform state, if it never saw that lock released.
    #[serde(default)]
    pub locked_since: Option<Timestamp>,
}

impl Report {
    pub fn of(result: Result<Outputs, RunError>) -> Self {
        Self {
            result,
            executed: true,
            was_stuck: false,
            is_postponed: false,
            exit_code: None,
            log: String::new(),
            halt: None,
            memory: None,
            gauges: Vec::new(),
            renew_at: None,
            findings: None,
            changes: None,
            foresight: None,
            locked_since: None,
        }
    }

    pub fn failure(cause: impl Into<RunError>) -> Self {
        Self::of(Err(cause.into()))
    }

    pub fn not_started(cause: impl Into<RunError>) -> Self {
        Self {
            executed: false,
            ..Self::failure(cause)
        }
    }
}

/// Returns the error text for a run or step that used up its time.
pub fn timed_out(after: Duration) -> String {
    format!(
        "timed out after {}",
        Interval::from_millis(after.as_millis() as u64)
    )
}
