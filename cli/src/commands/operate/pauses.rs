//! `pause` and `resume`.

use anyhow::Result;
use serde_json::json;
use trimtab_backends::store::pauses;
use trimtab_fleet::actions::pauses as actions;
use trimtab_fleet::rows::PauseRow;
use trimtab_schemas::Glob;

use super::{act, print_paths};
use crate::args::{Format, Resume};
use crate::exit::Exit;
use crate::output::{self, counted, plain};
use crate::settings::Settings;

/// Pauses what `glob` matches. With no glob, lists the pauses.
pub(crate) async fn pause(
    settings: &Settings,
    glob: Option<Glob>,
    reason: Option<String>,
) -> Result<Exit> {
    let Some(glob) = glob else {
        return list(settings).await;
    };
    let done = act(
        settings,
        ("pause", json!({"glob": glob})),
        reason,
        async |backends, who| actions::pause(backends, &glob, who).await,
    )
    .await?;
    let paused = done.paused.sorted();
    print_paths(settings.format, "paused", &paused);
    output::note(format_args!(
        "{glob} is paused: {} now, and any declared later. Runs under way go on. This is pause {}",
        counted(paused.len(), "resource"),
        plain(done.id)
    ));
    Ok(Exit::Success)
}

async fn list(settings: &Settings) -> Result<Exit> {
    let rows = match &settings.server {
        Some(server) => server.get("pauses", &[]).await?,
        None => PauseRow::all(&pauses::get(&*settings.store().await?).await?.0),
    };
    let cells = |row: &PauseRow| {
        let (id, state) = if row.paused {
            (row.id.clone(), "paused".to_owned())
        } else {
            (
                "-".to_owned(),
                format!(
                    "exception to {}",
                    row.exception_to.clone().unwrap_or_default().join(", ")
                ),
            )
        };
        [
            id,
            row.glob.to_string(),
            state,
            format!("{:.0}", row.at),
            row.by.clone(),
            row.reason.clone().unwrap_or("-".to_owned()),
        ]
        .map(plain)
    };
    match settings.format {
        Format::Json => output::json(&rows),
        Format::Table if rows.is_empty() => output::note("nothing is paused"),
        Format::Table => output::table(
            ["ID", "GLOB", "STATE", "SINCE", "BY", "REASON"],
            rows.iter().map(cells),
        ),
    }
    Ok(Exit::Success)
}

pub(crate) async fn resume(
    settings: &Settings,
    Resume {
        glob,
        id,
        rollout,
        reason,
    }: Resume,
) -> Result<Exit> {
    let call = (
        "resume",
        json!({"glob": glob, "id": id, "rollout": rollout}),
    );
    let target = actions::target(glob, id, rollout).map_err(anyhow::Error::msg)?;
    let done = act(settings, call, reason, async |backends, who| {
        actions::resume(backends, &target, who).await
    })
    .await?;
    print_paths(settings.format, "resumed", &done.resumed);
    done.notes.iter().map(plain).for_each(output::note);
    done.warnings.iter().for_each(output::warning);
    Ok(Exit::Success)
}
