//! The JSON of `status`.

use serde::Serialize;
use trimtab_schemas::StatePath;
use utoipa::ToSchema;

use super::names::{PhaseName, ReasonCodeName};
use crate::view::Entry;

/// One resource and its phase.
#[derive(Debug, Serialize, ToSchema)]
pub struct StatusRow<'a> {
    #[schema(value_type = String, example = "aws/prod/rds/orders")]
    path: &'a StatePath,
    phase: PhaseName,
    /// Counts the changes to the resource's declaration.
    generation: u64,
    /// The generation that the last successful run applied.
    applied_generation: u64,
    /// Failures in a row.
    attempts: u32,
    /// Why the resource is in this phase, in words that may change between releases.
    reason: &'a str,
    reason_code: ReasonCodeName,
}

impl<'a> From<&'a Entry> for StatusRow<'a> {
    fn from(Entry { record, status }: &'a Entry) -> Self {
        Self {
            path: &record.path,
            phase: PhaseName(status.phase),
            generation: record.desired.generation,
            applied_generation: record.observed.applied_generation,
            attempts: status.attempts,
            reason: &status.reason,
            reason_code: ReasonCodeName(status.code),
        }
    }
}
