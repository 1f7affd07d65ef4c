//! `history`: what has happened to one resource, or across the fleet.

use anyhow::Result;
use trimtab_backends::store::history;
use trimtab_backends::{Clock, SystemClock};
use trimtab_fleet::history::activity;
use trimtab_fleet::rows::{ActivityRow, HistoryCells, HistoryRow};
use trimtab_schemas::{Glob, Interval, StatePath, Timestamp};

use super::resource::no_record;
use crate::args::Format;
use crate::exit::Exit;
use crate::output::{self, length, plain};
use crate::settings::Settings;

const USUAL_ENTRIES: usize = 50;
/// The default limit with `--since`, and the most entries of one resource's own history.
const MANY_ENTRIES: usize = 10_000;
const PAGE: usize = 1000;

pub(super) async fn history(
    settings: &Settings,
    glob: Option<Glob>,
    since: Option<Interval>,
    limit: Option<usize>,
) -> Result<Exit> {
    let glob = glob.unwrap_or_else(Glob::everything);
    let limit = limit.unwrap_or(if since.is_some() {
        MANY_ENTRIES
    } else {
        USUAL_ENTRIES
    });
    if let Some(path) = glob.as_path().filter(|_| since.is_none()) {
        let rows = of_resource(settings, &path, limit.min(MANY_ENTRIES)).await?;
        match settings.format {
            Format::Json => output::json(&rows),
            Format::Table => print_of_resource(&rows),
        }
        return Ok(Exit::Success);
    }
    let mut rows = of_fleet(settings, &glob, since, limit + 1).await?;
    let is_cut = rows.len() > limit;
    rows.truncate(limit);
    match settings.format {
        Format::Json => output::json(&rows),
        Format::Table if rows.is_empty() => {
            output::note(format_args!("nothing to list in {}", settings.place()))
        }
        Format::Table => print_of_fleet(&rows),
    }
    if is_cut {
        output::note(format_args!(
            "these are the latest {limit}; --limit lists more"
        ));
    }
    Ok(Exit::Success)
}

async fn of_resource(
    settings: &Settings,
    path: &StatePath,
    limit: usize,
) -> Result<Vec<HistoryRow>> {
    if let Some(server) = &settings.server {
        return server
            .get(
                &format!("resources/{path}/history"),
                &[("limit", Some(limit.to_string()))],
            )
            .await;
    }
    let store = settings.store().await?;
    let entries = history::list(&*store, path, limit).await?;
    if entries.is_empty() && store.get(path).await?.is_none() {
        return Err(no_record(settings, path));
    }
    Ok(entries.into_iter().map(HistoryRow::from).collect())
}

async fn of_fleet(
    settings: &Settings,
    glob: &Glob,
    since: Option<Interval>,
    limit: usize,
) -> Result<Vec<ActivityRow>> {
    let start = since.map_or(Timestamp::default(), |since| {
        SystemClock.now() - since.duration()
    });
    let (mut rows, mut before) = (Vec::new(), None);
    while rows.len() < limit {
        let count = (limit - rows.len()).min(PAGE);
        let (page, next): (Vec<ActivityRow>, _) = match &settings.server {
            Some(server) => {
                let query = [
                    ("glob", Some(glob.to_string())),
                    ("since", since.map(|since| since.to_string())),
                    ("before", before),
                    ("limit", Some(count.to_string())),
                ];
                server.page_of("activity", &query, "x-next-before").await?
            }
            None => {
                activity(
                    &*settings.store().await?,
                    |subject| glob.overlaps(subject),
                    (start, before),
                    count,
                )
                .await?
            }
        };
        rows.extend(page);
        before = next;
        if before.is_none() {
            break;
        }
    }
    Ok(rows)
}

fn cell(text: String) -> String {
    if text.is_empty() {
        "-".to_owned()
    } else {
        plain(text)
    }
}

fn commit_title(all: &[HistoryCells]) -> &'static str {
    if all.iter().all(|cells| cells.commit.is_empty()) {
        ""
    } else {
        "COMMIT"
    }
}

fn print_of_resource(rows: &[HistoryRow]) {
    let all = Vec::from_iter(rows.iter().map(HistoryRow::cells));
    output::table(
        [
            "ENDED",
            "RUN",
            "ACTION",
            "GENERATION",
            "TOOK",
            "CAUSE",
            "RESULT",
            commit_title(&all),
        ],
        all.into_iter().map(|cells| {
            let took = cells.took.map(length).unwrap_or_default();
            [
                format!("{:.0}", cells.ended_at),
                cell(cells.run),
                cell(cells.action),
                cell(cells.generation),
                cell(took),
                cell(cells.cause),
                cell(cells.result),
                plain(cells.commit),
            ]
        }),
    );
}

fn print_of_fleet(rows: &[ActivityRow]) {
    let all = Vec::from_iter(rows.iter().map(|row| row.entry.cells()));
    output::table(
        ["TIME", "PATH", "WHAT", "CAUSE", commit_title(&all)],
        all.into_iter().zip(rows).map(|(cells, row)| {
            let what = format!("{} {}", cells.action, cells.result);
            [
                format!("{:.0}", cells.ended_at),
                row.path.to_string(),
                plain(what.trim()),
                cell(cells.cause),
                plain(cells.commit),
            ]
        }),
    );
}
