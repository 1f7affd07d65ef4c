//! `logs`: the log of a run that has ended, or with `--follow` the output of one that is going.

use std::time::Duration;

use anyhow::{Result, anyhow};
use serde_json::json;
use trimtab_backends::IfMissing;
use trimtab_backends::store::records;
use trimtab_fleet::history::log_of;
use trimtab_fleet::live::{self, LiveRow, LiveState};
use trimtab_fleet::rows::RunLog;
use trimtab_schemas::{Id, StatePath, limits};

use super::resource::no_record;
use crate::args::Format;
use crate::exit::Exit;
use crate::output::{self, plain};
use crate::remote::NotFound;
use crate::settings::Settings;

const PAUSE: Duration = Duration::from_millis(300);
/// How many pieces in a row may fail to come. That outlasts a server's restart.
const MOST_FAILURES: u32 = 30;

async fn ended_log(
    settings: &Settings,
    path: &StatePath,
    run: Option<Id>,
) -> Result<Option<RunLog>> {
    let Some(server) = &settings.server else {
        return Ok(log_of(&*settings.store().await?, path, run).await?);
    };
    match server
        .get(
            &format!("resources/{path}/logs"),
            &[("run", run.map(|run| run.to_string()))],
        )
        .await
    {
        Err(error) if error.is::<NotFound>() => Ok(None),
        log => log.map(Some),
    }
}

fn absence(path: &StatePath, run: Option<Id>) -> anyhow::Error {
    match run {
        Some(run) => anyhow!("run {run} is not in the history of {path}"),
        None => anyhow!("no run of {path} has ended yet"),
    }
}

pub(super) async fn stored(settings: &Settings, path: &StatePath, run: Option<Id>) -> Result<Exit> {
    let log = ended_log(settings, path, run).await?;
    if settings.server.is_none() {
        match records::get(&*settings.store().await?, path)
            .await?
            .map(|record| record.run)
        {
            Some(Some(going)) => output::note(format_args!(
                "run {} is going on; --follow shows its output",
                going.id
            )),
            None if log.is_none() && run.is_none() => return Err(no_record(settings, path)),
            _ => {}
        }
    }
    let log = log.ok_or_else(|| absence(path, run))?;
    match settings.format {
        Format::Json => output::json(&log),
        Format::Table => output::raw(log.log.as_bytes()),
    }
    Ok(Exit::Success)
}

/// Prints a piece of a followed log. As JSON, each piece is a line.
fn print_piece(format: Format, run: Option<Id>, text: &str) {
    match format {
        _ if text.is_empty() => {}
        Format::Json => output::line(json!({"run_id": run, "log": text})),
        Format::Table => output::raw(text.as_bytes()),
    }
}

pub(super) async fn follow(
    settings: &Settings,
    path: &StatePath,
    mut run: Option<Id>,
) -> Result<Exit> {
    let backends = match settings.server {
        Some(_) => None,
        None => Some(settings.backends(IfMissing::TreatAsEmpty).await?),
    };
    let next = async |run: Option<Id>, from: u64| -> Result<LiveRow> {
        match (&backends, &settings.server) {
            (Some(backends), _) => Ok(live::follow(backends, path, run, from).await?),
            (_, server) => {
                let query = [
                    ("run", run.map(|run| run.to_string())),
                    ("from", Some(from.to_string())),
                ];
                server
                    .as_ref()
                    .ok_or_else(|| absence(path, run))?
                    .get(&format!("resources/{path}/logs/live"), &query)
                    .await
            }
        }
    };
    let (mut piece, mut shown, mut noted, mut failures) =
        (next(run, 0).await?, String::new(), String::new(), 0);
    loop {
        run = piece.run_id;
        let news = match piece.state {
            LiveState::Ended => break,
            LiveState::Unanswered => "no worker that can see the run has answered yet".to_owned(),
            LiveState::Waiting | LiveState::Running => plain(&piece.reason),
        };
        // A note must not land in the middle of the module's line.
        if news != noted && (shown.is_empty() || shown.ends_with('\n')) {
            output::note(format_args!("{path}: {news}"));
            noted = news;
        }
        print_piece(settings.format, run, &piece.log);
        shown += &std::mem::take(&mut piece.log);
        shown.drain(..shown.ceil_char_boundary(shown.len().saturating_sub(2 * limits::LOG_BYTES)));
        tokio::time::sleep(PAUSE * (1 + failures.min(5))).await;
        match next(run, piece.next).await {
            Ok(later) => (piece, failures) = (later, 0),
            Err(error) if failures < MOST_FAILURES && !error.is::<NotFound>() => failures += 1,
            Err(error) => return Err(error),
        }
    }
    let log = ended_log(settings, path, run)
        .await?
        .ok_or_else(|| absence(path, run))?;
    print_piece(
        settings.format,
        Some(log.run_id),
        live::rest_of(&log.log, &shown),
    );
    output::note(format_args!(
        "run {} has ended; see `trimtab why {path}`",
        log.run_id
    ));
    Ok(Exit::Success)
}
