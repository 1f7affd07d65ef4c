//! `history`, `logs` and `outputs`.

use anyhow::{Context, Result, anyhow};
use serde_json::{Value, json};
use trimtab_backends::store::{history, records};
use trimtab_fleet::history::ended_run;
use trimtab_fleet::outputs::output_values;
use trimtab_fleet::rows::HistoryRow;
use trimtab_schemas::{HistoryEntry, HistoryEvent, Id, RunHalt, StatePath};

use crate::args::Format;
use crate::exit::Exit;
use crate::output::{self, length, plain};
use crate::settings::Settings;

pub(super) fn no_record(settings: &Settings, path: &StatePath) -> anyhow::Error {
    anyhow!(
        "{} has no resource {path}; `trimtab history` shows whether it once had",
        settings.store
    )
}

pub(super) async fn history(settings: &Settings, path: &StatePath, limit: usize) -> Result<Exit> {
    let store = settings.store().await?;
    let entries = history::list(&*store, path, limit).await?;
    if entries.is_empty() && store.get(path).await?.is_none() {
        return Err(no_record(settings, path));
    }
    match settings.format {
        Format::Json => output::json(
            &entries
                .into_iter()
                .map(HistoryRow::from)
                .collect::<Vec<_>>(),
        ),
        Format::Table => output::table(
            [
                "ENDED",
                "RUN",
                "ACTION",
                "GENERATION",
                "TOOK",
                "CAUSE",
                "RESULT",
                if entries.iter().all(|entry| commit_of(entry).is_empty()) {
                    ""
                } else {
                    "COMMIT"
                },
            ],
            entries.iter().map(|entry| {
                let [at, run, action, generation, took, cause, result] = table_row(entry);
                [
                    at,
                    run,
                    action,
                    generation,
                    took,
                    cause,
                    result,
                    commit_of(entry),
                ]
            }),
        ),
    }
    Ok(Exit::Success)
}

/// The commit of a run's generation, with its author and subject.
fn commit_of(entry: &HistoryEntry) -> String {
    let HistoryEvent::Ran { run, .. } = &entry.event else {
        return String::new();
    };
    match (&run.revision, &run.commit_note) {
        (Some(revision), Some(note)) => plain(format!("{revision:.12} {note}")),
        (Some(revision), None) if revision.ends_with("-dirty") => format!("{revision:.12}-dirty"),
        (revision, _) => format!("{:.12}", revision.as_deref().unwrap_or_default()),
    }
}

fn table_row(entry: &HistoryEntry) -> [String; 7] {
    let (at, none) = (format!("{:.0}", entry.at), || "-".to_owned());
    let only = |result| [at.clone(), none(), none(), none(), none(), none(), result];
    match &entry.event {
        HistoryEvent::Ran {
            run, error, halt, ..
        } => {
            let result = error.as_ref().map_or("succeeded".to_owned(), |error| {
                format!("{}: {}", RunHalt::result(*halt, true), plain(error))
            });
            let took = length(entry.at.since(run.started_at));
            [
                at,
                run.id.to_string(),
                run.action.to_string(),
                run.generation.to_string(),
                took,
                plain(&run.cause),
                result,
            ]
        }
        HistoryEvent::Refused { generation, error } => [
            at,
            none(),
            none(),
            generation.to_string(),
            none(),
            none(),
            format!("refused: {}", plain(error)),
        ],
        HistoryEvent::Delivered { error: None } => only("outputs delivered".to_owned()),
        HistoryEvent::Delivered { error: Some(error) } => {
            only(format!("delivery failed: {}", plain(error)))
        }
        HistoryEvent::Adopted { status } => only(format!("adopted as {status}")),
        HistoryEvent::Consented { what, by, reason } => only(plain(format!(
            "{what} by {by}{}",
            reason
                .as_ref()
                .map(|reason| format!(": {reason}"))
                .unwrap_or_default()
        ))),
        HistoryEvent::Moved { from, to } => only(format!("moved from {from} to {to}")),
        HistoryEvent::Released => only("released".to_owned()),
        HistoryEvent::Forgotten { by, reason } => [
            at,
            none(),
            none(),
            none(),
            none(),
            reason.as_ref().map_or_else(none, plain),
            format!("forgotten by {}", plain(by)),
        ],
    }
}

pub(super) async fn logs(settings: &Settings, path: &StatePath, run: Option<Id>) -> Result<Exit> {
    let store = settings.store().await?;
    let record = records::get(&*store, path).await?;
    if let Some(current) = record.as_ref().and_then(|record| record.run.as_ref()) {
        output::note(format_args!(
            "run {} is going on; its log is stored when it ends",
            current.id
        ));
    }
    let entry = ended_run(&*store, path, run)
        .await?
        .ok_or_else(|| match (run, &record) {
            (Some(run), _) => anyhow!("run {run} is not in the history of {path}"),
            (None, Some(_)) => anyhow!("no run of {path} has ended yet"),
            (None, None) => no_record(settings, path),
        })?;
    let log = history::log(&*store, path, &entry).await?;
    match settings.format {
        Format::Json => output::json(&json!({"run_id": entry.id, "log": log})),
        Format::Table => output::raw(log.as_bytes()),
    }
    Ok(Exit::Success)
}

pub(super) async fn outputs(
    settings: &Settings,
    path: &StatePath,
    show_secrets: bool,
) -> Result<Exit> {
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
    let values = match output_values(&success, &*store, secrets.as_deref()).await {
        Ok(values) => values,
        Err(error) => match latest().await? {
            // A run that succeeded meanwhile has removed the earlier run's sensitive values.
            newer if newer != success => output_values(&newer, &*store, secrets.as_deref()).await?,
            _ => return Err(error.into()),
        },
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
