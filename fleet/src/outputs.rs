//! A resource's outputs, as `outputs` shows them.

use serde_json::{Map, Value};
use trimtab_backends::{Secrets, Store};
use trimtab_schemas::{Output, Success};

use crate::error::Result;

const MASKED: &str = "<sensitive>";

/// A successful run's outputs by name. Sensitive values are masked unless `secrets` is given.
pub async fn output_values(
    success: &Success,
    store: &dyn Store,
    secrets: Option<&dyn Secrets>,
) -> Result<Map<String, Value>> {
    let outputs = trimtab_effects::outputs::read_outputs(success, store, secrets).await?;
    let shown = |output: Output| {
        if output.sensitive && secrets.is_none() {
            MASKED.into()
        } else {
            output.value
        }
    };
    Ok(outputs
        .into_iter()
        .map(|(name, output)| (name, shown(output)))
        .collect())
}
