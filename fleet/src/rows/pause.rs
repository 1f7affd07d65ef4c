//! The JSON of `pause` and `resume`.

use serde::{Deserialize, Serialize};
use trimtab_schemas::{Glob, PauseRule, Pauses, Timestamp};
use utoipa::ToSchema;

/// A pause, or an exception to one.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct PauseRow {
    pub id: String,
    #[schema(value_type = String)]
    pub glob: Glob,
    /// False for an exception.
    pub paused: bool,
    /// The ids of the pauses that an exception applies to. Only the list of all pauses has this
    /// field.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exception_to: Option<Vec<String>>,
    pub by: String,
    pub reason: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
}

impl From<&PauseRule> for PauseRow {
    fn from(rule: &PauseRule) -> Self {
        Self {
            id: rule.id(),
            glob: rule.glob.clone(),
            paused: rule.paused,
            exception_to: None,
            by: rule.author.by.clone(),
            reason: rule.reason.clone(),
            at: rule.at,
        }
    }
}

impl PauseRow {
    /// Every pause and exception, oldest first.
    pub fn all(pauses: &Pauses) -> Vec<Self> {
        let row = |(index, rule)| Self {
            exception_to: Some(pauses.excepted_by(index)),
            ..Self::from(rule)
        };
        pauses.rules.iter().enumerate().map(row).collect()
    }
}
