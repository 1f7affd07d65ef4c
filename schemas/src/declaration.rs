//! The documents that users write. Their doc comments become `declaration.schema.json`.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de};
use serde_json::{Map, Value};

use crate::path::is_segment;
use crate::time::scalar_text;
use crate::{AccountName, EnvValue, Interval, ModuleType, Policy, RetryPolicy, StatePath, limits};

/// One document of a trimtab source.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "kind")]
pub enum Declaration {
    Module(ModuleDeclaration),
    Account(AccountDeclaration),
    Source(SourceDeclaration),
    Resource(ResourceDeclaration),
}

/// Says what runs the resources of one type. Give `command`, or `image` and `version`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ModuleDeclaration {
    /// `local/database` serves every `local/*/database/*`.
    #[serde(rename = "type")]
    pub module_type: ModuleType,
    /// The program and its arguments. It runs in this file's folder, with no shell.
    pub command: Option<Vec<String>>,
    /// A container image, without its tag.
    pub image: Option<String>,
    /// The image's tag.
    pub version: Option<String>,
    /// Variables for the module.
    pub env: Option<BTreeMap<String, EnvValue>>,
    /// How long a run may take. Default 24h.
    pub timeout: Option<Interval>,
    /// How long after a run it is repeated to mend drift, or `never`. Default 24h.
    #[schemars(with = "Option<Interval>")]
    pub drift_interval: Option<DriftInterval>,
    pub retry: Option<RetryPolicy>,
}

impl ModuleDeclaration {
    pub fn policy(&self) -> Policy {
        let default = Policy::default();
        Policy {
            timeout: self.timeout.unwrap_or(default.timeout),
            drift_interval: self.drift_interval.map_or(default.drift_interval, |declared| declared.0),
            retry: self.retry.unwrap_or(default.retry),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct DriftInterval(Option<Interval>);

impl<'de> Deserialize<'de> for DriftInterval {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match scalar_text(deserializer)?.trim() {
            "never" => Ok(Self(None)),
            text => match text.parse() {
                Ok(interval) => Ok(Self(Some(interval))),
                Err(error) => Err(de::Error::custom(format!("{error}; `never` turns drift checks off"))),
            },
        }
    }
}

/// Settings that the resources of one account share.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AccountDeclaration {
    pub name: AccountName,
    /// A cap on the account's runs across all workers. Default: none.
    pub max_concurrent_runs: Option<NonZeroU32>,
}

/// Names the source. At most one.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SourceDeclaration {
    /// Sources cannot take each other's paths. Default `default`.
    #[serde(default, deserialize_with = "source_name")]
    pub name: Option<String>,
    /// If set, `up`, `plan` and `apply` refuse any other store.
    pub store: Option<String>,
}

fn source_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    match Option::<String>::deserialize(deserializer)? {
        Some(name) if !is_segment(&name) || name.len() > limits::PATH_BYTES => Err(de::Error::custom(
            "a source's name starts with a letter or digit and holds up to 255 letters, digits, `.`, `_` and `-`",
        )),
        name => Ok(name),
    }
}

/// One thing to keep in its declared state.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ResourceDeclaration {
    pub path: StatePath,
    /// Resources that must be ready first. This one runs again after each of their successful runs.
    pub depends_on: Option<Vec<StatePath>>,
    /// `true` destroys the resource. Nothing else does.
    #[serde(default)]
    pub delete: bool,
    /// The module's input. Any value may be `{$output: PATH, key: NAME}` or `{$secret: PATH, field: NAME}`.
    pub spec: Option<Map<String, Value>>,
}
