//! `terraform:` modules: their code, where their state is, and what their plans may do.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value};

use crate::{Content, Timestamp};

/// A module's folder: relative path → file.
pub type Code = BTreeMap<String, CodeFile>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CodeFile {
    pub base64: String,
    pub is_executable: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terraform {
    /// Its [`Code`]. `None` for a built-in type, which writes its own at each run.
    pub code: Option<Content>,
    /// `None` keeps the state under the worker's home.
    pub backend: Option<Backend>,
    /// With its tag. If set, it runs as a Job.
    pub image: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a mapping such as {s3: {bucket: NAME, region: REGION}}")]
pub struct Backend {
    pub s3: S3Backend,
}

/// Other settings of Terraform's S3 backend are passed on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct S3Backend {
    pub bucket: String,
    pub region: String,
    #[serde(flatten)]
    pub more: Map<String, Value>,
}

/// Changing it starts no run, but has a held or parked resource looked at again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Guard {
    pub approval: Approval,
    pub allow_types: Vec<String>,
    pub deletion_approvals: Vec<DeletionApproval>,
    pub drift: DriftMode,
}

/// Which plans wait for `trimtab approve`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Approval {
    Always,
    #[default]
    Destructive,
    Never,
}

/// What a drift check does with a plan that is not empty.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DriftMode {
    #[default]
    Mend,
    Report,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeletionRules {
    /// Resource types that a plan may delete or replace.
    pub allow_types: Vec<String>,
}

/// Lets plans delete or replace one Terraform resource.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeletionApproval {
    #[serde(rename = "type")]
    pub kind: String,
    pub name: String,
    /// YYYY-MM-DD. It is good through that day, in UTC.
    #[serde(deserialize_with = "day")]
    pub expiration: String,
}

fn day<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let text = crate::time::scalar_text(deserializer)?;
    let is_day = text.parse::<jiff::civil::Date>().is_ok_and(|date| date.to_string() == text);
    if is_day {
        Ok(text)
    } else {
        Err(de::Error::custom(format!("`{text}` is not a day such as 2027-01-31")))
    }
}

impl DeletionApproval {
    pub fn holds_at(&self, now: Timestamp) -> bool {
        now.to_string().get(..10).is_some_and(|today| today <= self.expiration.as_str())
    }
}

/// What its last run found out, besides succeeding or not. It holds no value from a plan.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Findings {
    /// A digest of the held plan, with the inputs, code and state that it was made from.
    pub plan_id: Option<String>,
    /// A line for each change of the plan that is held, or was only reported.
    pub summary: Vec<String>,
    /// What a drift check left as it was, in a few words.
    pub drift: Option<String>,
    pub lock: Option<StateLock>,
}

/// A lock on the state that kept a run out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateLock {
    pub id: String,
    /// `user@host`.
    pub who: String,
    pub created_at: Timestamp,
}

/// What a person has allowed its next runs. Each lasts until a run succeeds or the generation changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Consent {
    pub plan_id: Option<String>,
    pub lock_id: Option<String>,
}
