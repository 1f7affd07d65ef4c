//! `status` and `wait`.

use std::time::Duration;

use anyhow::{Result, bail};
use futures::TryStreamExt;
use serde::Deserialize;
use trimtab_backends::progress::Tally;
use trimtab_backends::store::{followers, history};
use trimtab_backends::{Clock, StoreAddress, SystemClock};
use trimtab_engine::Phase;
use trimtab_fleet::causes;
use trimtab_fleet::rows::{ActivityRow, FollowerRow, GroupRow, StatusRow};
use trimtab_fleet::view::{self, Entry, Scope, View};
use trimtab_schemas::follower::FollowerHealth;
use trimtab_schemas::{Glob, Interval};

use crate::args::{Format, Status};
use crate::exit::Exit;
use crate::output::{self, coloured, moment, plain};
use crate::progress::Progress;
use crate::remote::Remote;
use crate::settings::Settings;
use crate::summary;

const SERVER_POLL: Duration = Duration::from_secs(1);

/// Loads the resources that match `glob` and are in one of `phases`, or in any phase if `phases` is
/// empty.
async fn select(settings: &Settings, glob: Option<Glob>, phases: &[Phase]) -> Result<Vec<Entry>> {
    let mut view = View::load(&*settings.store().await?, &Scope::of(glob)).await?;
    view.unreadable.iter().for_each(output::warning);
    view.entries
        .retain(|entry| phases.is_empty() || phases.contains(&entry.status.phase));
    Ok(view.entries)
}

/// Prints what [`select`] would load, a page at a time.
async fn list(settings: &Settings, glob: Option<Glob>, phases: &[Phase]) -> Result<()> {
    let (store, glob) = (
        settings.store().await?,
        glob.unwrap_or_else(Glob::everything),
    );
    let mut pages = view::in_order(&*store, &glob, None, usize::MAX).await?;
    let (mut listing, mut tally) = (Listing::new(settings), Tally::of("resources read"));
    while let Some(page) = pages.try_next().await? {
        page.unreadable.iter().for_each(output::warning);
        let chosen = page
            .entries
            .iter()
            .filter(|entry| phases.is_empty() || phases.contains(&entry.status.phase));
        listing.print(&Vec::from_iter(chosen.map(StatusRow::from)));
        tally.add(page.entries.len());
    }
    listing.end();
    Ok(())
}

fn query(glob: &Option<Glob>, phases: &[Phase]) -> [(&'static str, Option<String>); 3] {
    let phases = Some(Vec::from_iter(phases.iter().map(Phase::to_string)).join(","))
        .filter(|list| !list.is_empty());
    [
        ("glob", glob.as_ref().map(Glob::to_string)),
        ("phase", phases),
        ("fresh", Some("true".to_owned())),
    ]
}

async fn followers(settings: &Settings) -> Result<Vec<FollowerRow>> {
    #[derive(Deserialize)]
    struct Overview {
        followers: Vec<FollowerRow>,
    }
    if let Some(server) = &settings.server {
        return Ok(server.get::<Overview>("overview", &[]).await?.followers);
    }
    let all = followers::list(&*settings.store().await?).await?;
    Ok(all
        .iter()
        .map(|follower| FollowerRow::new(follower, SystemClock.now()))
        .collect())
}

pub(super) async fn status(settings: &Settings, args: Status) -> Result<Exit> {
    let followers = followers(settings).await?;
    if args.followers {
        match settings.format {
            Format::Json => output::json(&followers),
            Format::Table if followers.is_empty() => output::note("nothing follows a repository"),
            Format::Table => followers.iter().flat_map(describe).for_each(output::line),
        }
        return Ok(Exit::Success);
    }
    let query = query(&args.glob, &args.phase);
    match (&settings.server, args.group_by) {
        (Some(server), Some(_)) => {
            print_groups(settings, &server.get::<Vec<_>>("groups", &query).await?)
        }
        (Some(server), None) => {
            print_rows(settings, &server.get::<Vec<_>>("resources", &query).await?)
        }
        (None, Some(_)) => {
            let entries = select(settings, args.glob, &args.phase).await?;
            print_groups(
                settings,
                &Vec::from_iter(causes::by_reason(&entries).into_iter().map(GroupRow::from)),
            );
        }
        (None, None) => list(settings, args.glob, &args.phase).await?,
    }
    for follower in &followers {
        match settings.format {
            Format::Table => output::line(format_args!("\n{}", describe(follower).join("\n"))),
            Format::Json if follower.health != FollowerHealth::Ok.as_str() => {
                output::warning(describe(follower).join(";"))
            }
            Format::Json => {}
        }
    }
    Ok(Exit::Success)
}

/// Says what a follower follows, which commit it applied last, and what is wrong, a line each.
fn describe(follower: &FollowerRow) -> Vec<String> {
    let (
        FollowerRow {
            url, branch, path, ..
        },
        now,
    ) = (follower, SystemClock.now());
    let source = follower
        .source
        .as_ref()
        .map_or("a new source".to_owned(), |name| format!("source `{name}`"));
    let mut lines = vec![format!(
        "{source} follows branch {branch} of {url}, path {path}"
    )];
    if let Some((revision, at)) = follower.revision.as_ref().zip(follower.applied_at) {
        let note = follower
            .author
            .as_ref()
            .zip(follower.subject.as_ref())
            .map(|(author, subject)| format!(", by {author}: {subject}"));
        lines.push(format!(
            "  applied {revision:.12} at {}{}",
            moment(at, now),
            note.unwrap_or_default()
        ));
    }
    if let Some((error, since)) = follower.error.as_ref().zip(follower.failing_since) {
        lines.push(format!("  failing since {}: {error}", moment(since, now)));
    }
    if follower.health == FollowerHealth::Silent.as_str() {
        lines.push(format!(
            "  silent since {}: is `trimtab follow` running?",
            moment(follower.checked_at, now)
        ));
    }
    lines.iter().map(plain).collect()
}

/// Prints the rows of `status` as they come.
struct Listing<'a> {
    settings: &'a Settings,
    table: output::Table<6>,
    json: output::JsonList,
    is_empty: bool,
}

impl<'a> Listing<'a> {
    fn new(settings: &'a Settings) -> Self {
        let table = output::Table::new([
            "PATH",
            "PHASE",
            "GENERATION",
            "APPLIED",
            "ATTEMPTS",
            "REASON",
        ]);
        Self {
            settings,
            table,
            json: Default::default(),
            is_empty: true,
        }
    }

    fn print(&mut self, rows: &[StatusRow]) {
        self.is_empty &= rows.is_empty();
        match self.settings.format {
            Format::Json => self.json.print(rows),
            Format::Table if rows.is_empty() => {}
            Format::Table => self.table.print(rows.iter().map(cells)),
        }
    }

    fn end(self) {
        match self.settings.format {
            Format::Json => self.json.end(),
            Format::Table if self.is_empty => {
                output::note(format_args!("nothing to list in {}", self.settings.place()))
            }
            Format::Table => {}
        }
    }
}

fn cells(row: &StatusRow) -> [String; 6] {
    let pause = if row.paused && row.phase.0 != Phase::Paused {
        " (paused)"
    } else {
        ""
    };
    [
        row.path.to_string(),
        coloured(row.phase.0).to_string(),
        row.generation.to_string(),
        row.applied_generation.to_string(),
        row.attempts.to_string(),
        plain(&row.reason) + pause,
    ]
}

fn print_rows(settings: &Settings, rows: &[StatusRow]) {
    let mut listing = Listing::new(settings);
    listing.print(rows);
    listing.end();
}

fn print_groups(settings: &Settings, groups: &[GroupRow]) {
    let cells = |group: &GroupRow| {
        let example = group
            .paths
            .first()
            .map(ToString::to_string)
            .unwrap_or_default();
        [
            group.count.to_string(),
            coloured(group.phase.0).to_string(),
            example,
            plain(&group.reason),
        ]
    };
    match settings.format {
        Format::Json => output::json(&groups),
        Format::Table if groups.is_empty() => {
            output::note(format_args!("nothing to list in {}", settings.place()))
        }
        Format::Table => output::table(
            ["COUNT", "PHASE", "FOR EXAMPLE", "REASON"],
            groups.iter().map(cells),
        ),
    }
}

pub(super) async fn wait(
    settings: &Settings,
    glob: Option<Glob>,
    timeout: Interval,
) -> Result<Exit> {
    if let Some(server) = &settings.server {
        return wait_through(server, settings, glob, timeout).await;
    } else if matches!(&settings.store, StoreAddress::Sqlite(file) if !file.exists()) {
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

async fn wait_through(
    server: &Remote,
    settings: &Settings,
    glob: Option<Glob>,
    timeout: Interval,
) -> Result<Exit> {
    let (query, deadline) = (query(&glob, &[]), SystemClock.now() + timeout.duration());
    let mut rows: Vec<StatusRow> = server.get("resources", &query).await?;
    if let Some(glob) = glob.filter(|_| rows.is_empty()) {
        let past: Vec<ActivityRow> = server.get("activity", &query[..1]).await?;
        if past.iter().all(|row| row.path.as_path().is_none()) {
            bail!("{glob} matches no resource in {server}, present or past");
        }
    }
    while !rows.iter().all(|row| row.settled) {
        if SystemClock.now() > deadline {
            output::error(format_args!("not settled after {timeout}"));
            break;
        }
        tokio::time::sleep(SERVER_POLL).await;
        match server.get("resources", &query).await {
            Ok(later) => rows = later,
            Err(error) => output::warning(error),
        }
    }
    print_rows(settings, &rows);
    Ok(Exit::success_if(
        rows.iter().all(|row| row.phase.0 == Phase::Ready),
    ))
}
