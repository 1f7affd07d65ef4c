//! `outputs`, and the error for a path that has no record.

use anyhow::{Context, Result, anyhow};
use serde_json::{Map, Value};
use trimtab_backends::store::records;
use trimtab_fleet::outputs::output_values;
use trimtab_schemas::StatePath;

use crate::args::Format;
use crate::exit::Exit;
use crate::output::{self, plain};
use crate::settings::Settings;

pub(super) fn no_record(settings: &Settings, path: &StatePath) -> anyhow::Error {
    anyhow!(
        "{} has no resource {path}; `trimtab history` shows whether it once had",
        settings.store
    )
}

async fn stored_outputs(
    settings: &Settings,
    path: &StatePath,
    show_secrets: bool,
) -> Result<Map<String, Value>> {
    let store = settings.store().await?;
    let latest = async || -> Result<_> {
        let record = records::get(&*store, path)
            .await?
            .ok_or_else(|| no_record(settings, path))?;
        record
            .observed
            .success
            .with_context(|| format!("{path} has no outputs yet: no Apply has succeeded"))
    };
    let success = latest().await?;
    if success.has_unknown_outputs() {
        output::note(format_args!(
            "{path} was adopted; its outputs are known after its next run"
        ));
    }
    let secrets = show_secrets.then(|| settings.secrets()).transpose()?;
    Ok(
        match output_values(&success, &*store, secrets.as_deref()).await {
            Ok(values) => values,
            Err(error) => match latest().await? {
                // A run that succeeded meanwhile has removed the earlier run's sensitive values.
                newer if newer != success => {
                    output_values(&newer, &*store, secrets.as_deref()).await?
                }
                _ => return Err(error.into()),
            },
        },
    )
}

pub(super) async fn outputs(
    settings: &Settings,
    path: &StatePath,
    show_secrets: bool,
) -> Result<Exit> {
    let values = match &settings.server {
        Some(server) => {
            server
                .get(&format!("resources/{path}/outputs"), &[])
                .await?
        }
        None => stored_outputs(settings, path, show_secrets).await?,
    };
    match settings.format {
        Format::Json => output::json(&values),
        Format::Table => {
            let cell = |value: &Value| match value {
                Value::String(text) if !text.contains(char::is_control) => text.clone(),
                other => plain(other),
            };
            output::table(
                ["NAME", "VALUE"],
                values
                    .iter()
                    .map(|(name, value)| [plain(name), cell(value)]),
            );
        }
    }
    Ok(Exit::Success)
}
