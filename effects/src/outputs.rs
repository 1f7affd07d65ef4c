//! Saves and reads a run's outputs: plain ones in the store, and sensitive ones in the secret
//! store.

use trimtab_backends::secrets::Fields;
use trimtab_backends::store::contents;
use trimtab_backends::{BackendError, Backends, CallError, Secrets, Store};
use trimtab_engine::Produced;
use trimtab_schemas::{ErrorClass, Id, Outputs, StatePath, Success, outputs_entry};

/// Saves a run's outputs. This is safe to repeat, and safe for a run whose result is never
/// committed.
pub async fn save(
    backends: &Backends,
    path: &StatePath,
    run: Id,
    mut outputs: Outputs,
) -> Result<Produced, BackendError> {
    let sensitive = outputs.iter_mut().filter(|(_, output)| output.sensitive);
    let fields: Fields = sensitive
        .map(|(name, output)| (name.clone(), output.value.take()))
        .collect();
    let entry = (!fields.is_empty()).then(|| outputs_entry(path, run));
    if let Some(entry) = &entry {
        backends.secrets.write(entry, fields).await?;
    }
    let text = serde_json::to_string(&outputs).expect("outputs have only string keys");
    Ok(Produced {
        outputs: contents::save(&*backends.store, &text).await?,
        sensitive_outputs: entry,
        renew_at: None,
        gauges: Vec::new(),
    })
}

/// Removes `entry` if it exists. A denied read counts as no entry, because where no run has
/// sensitive outputs the worker may have no permission for such entries at all.
pub(crate) async fn remove_if_written(
    secrets: &dyn Secrets,
    entry: &str,
) -> Result<(), BackendError> {
    match secrets.read_latest(entry).await {
        Ok(Some(_)) => secrets.remove(entry).await,
        Err(error) if error.class() != ErrorClass::NeedsPerson => Err(error),
        _ => Ok(()),
    }
}

/// Reads the outputs of `success`. Sensitive values are null unless `secrets` is given.
pub async fn read_outputs(
    success: &Success,
    store: &dyn Store,
    secrets: Option<&dyn Secrets>,
) -> Result<Outputs, BackendError> {
    let mut outputs: Outputs = contents::load(store, &success.outputs).await?;
    if let (Some(secrets), Some(entry)) = (secrets, &success.sensitive_outputs) {
        let mut fields = secrets.read_latest(entry).await?.unwrap_or_default();
        for (name, output) in outputs.iter_mut().filter(|(_, output)| output.sensitive) {
            let missing = || {
                BackendError::new(
                    secrets.name(),
                    format!("read output `{name}`"),
                    CallError::permanent(format!("it is not in entry {entry}")),
                )
            };
            output.value = fields.remove(name).ok_or_else(missing)?;
        }
    }
    Ok(outputs)
}
