//! Turns declared values into the ones that a run uses.

use serde_json::Value;
use trimtab_backends::{Result, Secrets};
use trimtab_schemas::{Reference, RunError, SecretRef, references_in, resolve_references};

/// Replaces the `$secret` references in a value that has no other references, such as a connection.
/// The outer error is a failure of the secret store, and the inner one a secret that is missing.
pub async fn resolve_secrets(
    store: &dyn Secrets,
    value: &Value,
) -> Result<Result<Value, RunError>> {
    let secrets: Vec<SecretRef> = references_in(value)
        .into_iter()
        .filter_map(Reference::into_secret)
        .collect();
    let entries = store
        .read(secrets.iter().map(SecretRef::entry).collect())
        .await?;
    let found = secrets
        .iter()
        .try_for_each(|secret| entries.require(secret).map(drop));
    Ok(found.map(|()| {
        resolve_references(value, &|reference| {
            entries.get(&reference.clone().into_secret()?).cloned()
        })
    }))
}

/// Returns `value` as text for a Kubernetes Secret: a string as it is, and anything else as JSON.
pub fn text_of(value: Value) -> String {
    if let Value::String(text) = value {
        text
    } else {
        value.to_string()
    }
}
