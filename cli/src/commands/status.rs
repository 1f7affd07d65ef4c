//! `status` and `wait`.

use anyhow::{Result, bail};
use serde_json::json;
use trimtab_backends::store::{followers, history};
use trimtab_backends::{Clock, Store, StoreAddress, SystemClock};
use trimtab_engine::Phase;
use trimtab_fleet::causes::{self, Group};
use trimtab_fleet::rows::{FollowerRow, StatusRow};
use trimtab_fleet::view::{Entry, Scope, View};
use trimtab_schemas::follower::{Followed, Follower, FollowerHealth};
use trimtab_schemas::{Glob, Interval, Timestamp};

use crate::args::{Format, GroupBy, Status};
use crate::exit::Exit;
use crate::output::{self, coloured, moment, plain};
use crate::progress::Progress;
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
    let store = settings.store().await?;
    let (followers, now) = (followers::list(&*store).await?, SystemClock.now());
    if args.followers {
        match settings.format {
            Format::Json => output::json(&Vec::from_iter(
                followers
                    .iter()
                    .map(|follower| FollowerRow::new(follower, now)),
            )),
            Format::Table if followers.is_empty() => output::note("nothing follows a repository"),
            Format::Table => followers
                .iter()
                .flat_map(|follower| describe(follower, now))
                .for_each(output::line),
        }
        return Ok(Exit::Success);
    }
    let entries = select(&*store, args.glob, &args.phase).await?;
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
    for follower in &followers {
        match settings.format {
            Format::Table => output::line(format_args!("\n{}", describe(follower, now).join("\n"))),
            Format::Json if follower.health(now) != FollowerHealth::Ok => {
                output::warning(describe(follower, now).join(";"))
            }
            Format::Json => {}
        }
    }
    Ok(Exit::Success)
}

/// Says what a follower follows, which commit it applied last, and what is wrong, a line each.
fn describe(follower: &Follower, now: Timestamp) -> Vec<String> {
    let Followed { url, branch, path } = &follower.followed;
    let source = follower
        .source
        .as_ref()
        .map_or("a new source".to_owned(), |name| format!("source `{name}`"));
    let mut lines = vec![format!(
        "{source} follows branch {branch} of {url}, path {path}"
    )];
    lines.extend(follower.applied.iter().map(|applied| {
        let note = applied
            .note
            .as_ref()
            .map(|note| format!(", {note}"))
            .unwrap_or_default();
        format!(
            "  applied {:.12} at {}{note}",
            applied.id,
            moment(applied.at, now)
        )
    }));
    if let Some((error, since)) = follower.error.as_ref().zip(follower.failing_since) {
        lines.push(format!("  failing since {}: {error}", moment(since, now)));
    }
    if follower.health(now) == FollowerHealth::Silent {
        lines.push(format!(
            "  silent since {}: is `trimtab follow` running?",
            moment(follower.checked_at, now)
        ));
    }
    lines.iter().map(plain).collect()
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
    let mut progress = Progress::start(store.clone(), Scope::of(glob.clone()), settings).await?;
    let is_empty = progress.view.entries.is_empty() && progress.view.unreadable.is_empty();
    if let Some(glob) = glob.filter(|_| is_empty)
        && !history::remembers_any(&*store, &glob).await?
    {
        bail!(
            "{glob} matches no resource in {}, present or past",
            settings.store
        );
    }
    progress.until_settled(Some(timeout)).await;
    summary::print(&mut progress, settings.format);
    Ok(Exit::success_if(summary::all_ready(&progress)))
}
