//! The JSON of `status`.

use serde::{Deserialize, Serialize};
use trimtab_schemas::StatePath;
use utoipa::ToSchema;

use super::names::{PhaseName, ReasonCodeName};
use crate::causes::Group;
use crate::view::Entry;

/// One resource and its phase.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct StatusRow {
    #[schema(value_type = String, example = "aws/prod/rds/orders")]
    pub path: StatePath,
    pub phase: PhaseName,
    /// Counts the changes to the resource's declaration.
    pub generation: u64,
    /// The generation that the last successful run applied.
    pub applied_generation: u64,
    /// Failures in a row.
    pub attempts: u32,
    /// Why the resource is in this phase, in words that may change between releases.
    pub reason: String,
    pub reason_code: ReasonCodeName,
    /// Whether a pause holds the resource, whatever its phase.
    pub paused: bool,
    /// Whether a request waits for its run.
    pub requested: bool,
    /// Whether nothing is under way, so that `wait` would not wait for the resource.
    pub settled: bool,
}

impl From<&Entry> for StatusRow {
    fn from(Entry { record, status }: &Entry) -> Self {
        Self {
            path: record.path.clone(),
            phase: PhaseName(status.phase),
            generation: record.desired.generation,
            applied_generation: record.observed.applied_generation,
            attempts: status.attempts,
            reason: status.reason.clone(),
            reason_code: ReasonCodeName(status.code),
            paused: status.is_paused,
            requested: record.covered.requests != record.requests.count,
            settled: status.at_rest,
        }
    }
}

/// The resources that have one phase and one root cause.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct GroupRow {
    pub count: usize,
    pub phase: PhaseName,
    pub reason: String,
    pub reason_code: ReasonCodeName,
    /// The resource that the whole group waits for, directly or through others.
    #[schema(value_type = Option<String>)]
    pub behind: Option<StatePath>,
    #[schema(value_type = Vec<String>)]
    pub paths: Vec<StatePath>,
}

impl From<Group<'_>> for GroupRow {
    fn from(group: Group<'_>) -> Self {
        Self {
            count: group.paths.len(),
            phase: PhaseName(group.phase),
            reason: group.reason,
            reason_code: ReasonCodeName(group.code),
            behind: group.behind.cloned(),
            paths: group.paths.into_iter().cloned().collect(),
        }
    }
}
