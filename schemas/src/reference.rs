//! `$output` and `$secret` references, by which a spec names a value instead of holding it.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::StatePath;

/// An output of another resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OutputRef {
    #[serde(rename = "$output")]
    pub path: StatePath,
    pub key: String,
}

/// A field of an entry in the secret store.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretRef {
    #[serde(rename = "$secret")]
    pub path: String,
    pub field: String,
    /// Pins the entry's version, in a store that keeps versions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
}

/// What one read of the secret store fetches: all the fields at a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretEntry {
    pub path: String,
    pub version: Option<u64>,
}

impl SecretEntry {
    pub fn latest(path: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            version: None,
        }
    }

    pub fn field(&self, field: &str) -> SecretRef {
        SecretRef {
            path: self.path.clone(),
            field: field.to_owned(),
            version: self.version,
        }
    }
}

impl SecretRef {
    pub fn entry(&self) -> SecretEntry {
        SecretEntry {
            path: self.path.clone(),
            version: self.version,
        }
    }
}

impl fmt::Display for SecretRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "field `{}` of secret `{}`", self.field, self.path)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reference {
    Output(OutputRef),
    Secret(SecretRef),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}; the form is {form}")]
pub struct ReferenceError {
    cause: String,
    form: &'static str,
}

impl Reference {
    pub fn into_secret(self) -> Option<SecretRef> {
        if let Self::Secret(secret) = self {
            Some(secret)
        } else {
            None
        }
    }

    /// The reference that `map` spells, or `None` if it is ordinary data.
    pub fn read(map: &Map<String, Value>) -> Option<Result<Self, ReferenceError>> {
        let (read, form) = if map.contains_key("$output") {
            (
                OutputRef::deserialize(map).map(Self::Output),
                "{$output: PATH, key: NAME}",
            )
        } else if map.contains_key("$secret") {
            (
                SecretRef::deserialize(map).map(Self::Secret),
                "{$secret: PATH, field: NAME}",
            )
        } else {
            return None;
        };
        Some(read.map_err(|error| ReferenceError {
            cause: error.to_string(),
            form,
        }))
    }
}

/// The references in a spec that has been validated.
pub fn references_in(value: &Value) -> Vec<Reference> {
    match value {
        Value::Array(items) => items.iter().flat_map(references_in).collect(),
        Value::Object(map) => match Reference::read(map) {
            Some(Ok(reference)) => vec![reference],
            _ => map.values().flat_map(references_in).collect(),
        },
        _ => Vec::new(),
    }
}

/// Replaces each reference for which `value_of` returns a value. That value is not searched for
/// more references, so an output cannot smuggle in a reference to a secret.
pub fn resolve_references(value: &Value, value_of: &impl Fn(&Reference) -> Option<Value>) -> Value {
    match value {
        Value::Array(items) => items
            .iter()
            .map(|item| resolve_references(item, value_of))
            .collect(),
        Value::Object(map) => match Reference::read(map) {
            Some(Ok(reference)) => value_of(&reference).unwrap_or_else(|| value.clone()),
            _ => map
                .iter()
                .map(|(key, item)| (key.clone(), resolve_references(item, value_of)))
                .collect(),
        },
        _ => value.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_output_that_looks_like_a_secret_reference_stays_data() {
        let lookalike = json!({"$secret": "team/root", "field": "password"});
        let spec = json!({"list": [{"$output": "a/b/c/d", "key": "k"}]});
        let resolved = resolve_references(&spec, &|reference| match reference {
            Reference::Output(_) => Some(lookalike.clone()),
            Reference::Secret(_) => Some(json!("leaked")),
        });
        assert_eq!(resolved, json!({"list": [lookalike]}));
    }
}
