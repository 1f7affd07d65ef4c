//! `status` and `wait`.

use anyhow::{Result, bail};
use serde_json::json;
use trimtab_backends::store::history;
use trimtab_backends::{Store, StoreAddress};
use trimtab_engine::Phase;
use trimtab_fleet::causes::{self, Group};
use trimtab_fleet::rows::StatusRow;
use trimtab_fleet::view::{Entry, Scope, View};
use trimtab_schemas::{Glob, Interval};

use crate::args::{Format, GroupBy, Status};
use crate::exit::Exit;
use crate::output::{self, coloured, plain};
use crate::progress::Follower;
use crate::settings::Settings;
use crate::summary;

/// Loads the resources that match `glob` and are in one of `phases`, or in any phase if `phases` is
/// empty.
async fn select(store: &dyn Store, glob: Option<Glob>, phases: &[Phase]) -> Result<Vec<Entry>> {
    let mut view = View::load(store, &Scope::of(glob)).await?;
    view.unreadable.iter().for_each(output::warning);
    view.entries
        .retain(|entry| phases.is_empty() || phases.contains(&entry.status.phase));
    Ok(view.entries)
}

pub(super) async fn status(settings: &Settings, args: Status) -> Result<Exit> {
    let entries = select(&*settings.store().await?, args.glob, &args.phase).await?;
    match (settings.format, args.group_by) {
        (Format::Table, _) if entries.is_empty() => {
            output::note(format_args!("nothing to list in {}", settings.store))
        }
        (format, Some(GroupBy::Reason)) => print_groups(&entries, format),
        (Format::Json, None) => {
            output::json(&entries.iter().map(StatusRow::from).collect::<Vec<_>>())
        }
        (Format::Table, None) => output::table(
            [
                "PATH",
                "PHASE",
                "GENERATION",
                "APPLIED",
                "ATTEMPTS",
                "REASON",
            ],
            entries.iter().map(|Entry { record, status }| {
                [
                    record.path.to_string(),
                    coloured(status.phase).to_string(),
                    record.desired.generation.to_string(),
                    record.observed.applied_generation.to_string(),
                    status.attempts.to_string(),
                    plain(&status.reason),
                ]
            }),
        ),
    }
    Ok(Exit::Success)
}

fn print_groups(entries: &[Entry], format: Format) {
    let groups = causes::by_reason(entries);
    match format {
        Format::Json => {
            let row = |group: &Group<'_>| {
                json!({
                    "count": group.paths.len(),
                    "phase": group.phase.to_string(),
                    "reason": group.reason,
                    "reason_code": group.code,
                    "behind": group.behind,
                    "paths": group.paths,
                })
            };
            output::json(&groups.iter().map(row).collect::<Vec<_>>());
        }
        Format::Table => output::table(
            ["COUNT", "PHASE", "FOR EXAMPLE", "REASON"],
            groups.iter().map(|group| {
                [
                    group.paths.len().to_string(),
                    coloured(group.phase).to_string(),
                    group.paths[0].to_string(),
                    plain(&group.reason),
                ]
            }),
        ),
    }
}

pub(super) async fn wait(
    settings: &Settings,
    glob: Option<Glob>,
    timeout: Interval,
) -> Result<Exit> {
    if matches!(&settings.store, StoreAddress::Sqlite(file) if !file.exists()) {
        bail!(
            "{} does not exist, so there is nothing to wait for; check --home and --store",
            settings.store
        );
    }
    let store = settings.store().await?;
    let mut follower = Follower::start(store.clone(), Scope::of(glob.clone()), settings).await?;
    let is_empty = follower.view.entries.is_empty() && follower.view.unreadable.is_empty();
    if let Some(glob) = glob.filter(|_| is_empty)
        && !history::remembers_any(&*store, &glob).await?
    {
        bail!(
            "{glob} matches no resource in {}, present or past",
            settings.store
        );
    }
    follower.until_settled(Some(timeout)).await;
    summary::print(&mut follower, settings.format);
    Ok(Exit::success_if(summary::all_ready(&follower)))
}
