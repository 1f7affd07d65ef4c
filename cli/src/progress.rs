//! Follows resources until they settle. It prints a line for each event, and on a terminal also a
//! live list of the unsettled resources.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::IsTerminal;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use console::style;
use indicatif::{ProgressBar, ProgressStyle};
use trimtab_backends::Store;
use trimtab_engine::Phase;
use trimtab_fleet::view::{Entry, Scope, View};
use trimtab_schemas::{Id, Interval, StatePath, Timestamp};

use crate::output::{self, LIVE, coloured, length, plain};
use crate::settings::Settings;

const LIVE_ROWS: usize = 12;
/// A scope of up to this many resources is read whole each time.
const READ_WHOLE: usize = 300;

/// The parts of a resource's status that are compared between two reads of the store.
#[derive(Clone, Copy, PartialEq)]
struct Seen {
    phase: Phase,
    running: Option<Id>,
    last_run: Option<Id>,
    is_stalled: bool,
}

impl Seen {
    fn of(entry: &Entry) -> Self {
        let (running, last_run) = (&entry.record.run, &entry.record.observed.last_run);
        Self {
            phase: entry.status.phase,
            is_stalled: entry.record.stall.is_some(),
            running: running.as_ref().map(|run| run.id),
            last_run: last_run.as_ref().map(|run| run.id),
        }
    }
}

/// Which resources ran, and how many were deleted, while they were being followed.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) ran: BTreeSet<StatePath>,
    pub(crate) deleted: usize,
}

/// Polls the store for the resources in one scope, and prints what changes.
pub(crate) struct Progress {
    store: Arc<dyn Store>,
    scope: Scope,
    pause: Duration,
    last_read_took: Duration,
    live: Option<ProgressBar>,
    pub(crate) view: View,
    pub(crate) tally: Tally,
}

impl Progress {
    pub(crate) async fn start(
        store: Arc<dyn Store>,
        scope: Scope,
        settings: &Settings,
    ) -> Result<Self> {
        let view = View::load(&*store, &scope).await?;
        view.unreadable.iter().for_each(output::warning);
        let pause = Duration::from_millis(if settings.is_local() { 50 } else { 500 });
        Ok(Self {
            store,
            scope,
            pause,
            last_read_took: Duration::ZERO,
            live: None,
            view,
            tally: Tally::default(),
        })
    }

    /// Returns when every resource is settled or `timeout` has passed. `self.view` shows which.
    pub(crate) async fn until_settled(&mut self, timeout: Option<Interval>) {
        let settle = async {
            while !self.view.is_settled() {
                self.look_again().await;
            }
        };
        match timeout {
            None => settle.await,
            Some(timeout) => {
                if tokio::time::timeout(timeout.duration(), settle)
                    .await
                    .is_err()
                {
                    output::error(format_args!("not settled after {timeout}"));
                }
            }
        }
    }

    /// Waits briefly, reads the store again and prints what changed. A failed read is only a
    /// warning: the store answered at the start, so it is expected to come back.
    pub(crate) async fn look_again(&mut self) {
        self.draw();
        // A large table is read less often, so that polling does not slow the workers.
        tokio::time::sleep(self.pause.max(3 * self.last_read_took)).await;
        let started = Instant::now();
        match self.read_again().await {
            Ok(()) => self.last_read_took = started.elapsed(),
            Err(error) => {
                self.last_read_took = Duration::from_secs(1);
                output::warning(error);
            }
        }
    }

    /// Reads only what is likely to change, if that is a small part of the scope. Once that has
    /// settled, it reads the whole scope, to be sure.
    async fn read_again(&mut self) -> Result<()> {
        let changing = self.changing();
        if !changing.is_empty() && self.view.entries.len() > READ_WHOLE.max(2 * changing.len()) {
            let mut part = View::load(&*self.store, &Scope::Paths(changing.clone())).await?;
            let followed = |entry: &Entry| changing.contains(&entry.record.path);
            let before = seen(self.view.entries.iter().filter(|entry| followed(entry)));
            self.report(before, &part);
            let mut latest = BTreeMap::from_iter(
                part.entries
                    .drain(..)
                    .map(|entry| (entry.record.path.clone(), entry)),
            );
            self.view.entries.retain_mut(|entry| {
                !followed(entry)
                    || latest
                        .remove(&entry.record.path)
                        .map(|new| *entry = new)
                        .is_some()
            });
            self.view.now = part.now;
            if !self.view.is_settled() {
                return Ok(());
            }
        }
        let view = View::load(&*self.store, &self.scope).await?;
        self.report(seen(&self.view.entries), &view);
        self.view = view;
        Ok(())
    }

    /// Returns the resources that are not at rest, and their descendants.
    fn changing(&self) -> BTreeSet<StatePath> {
        let mut dependants = HashMap::<_, Vec<_>>::new();
        for Entry { record, .. } in &self.view.entries {
            for parent in &record.desired.declared.parents {
                dependants.entry(parent).or_default().push(&record.path);
            }
        }
        let unsettled = self
            .view
            .entries
            .iter()
            .filter(|entry| !entry.status.at_rest);
        let (mut next, mut found) = (
            Vec::from_iter(unsettled.map(|entry| &entry.record.path)),
            BTreeSet::new(),
        );
        while let Some(path) = next.pop() {
            found.insert(path.clone());
            next.extend(dependants.remove(path).into_iter().flatten());
        }
        found
    }

    /// Prints and tallies how `after` differs from `before`.
    fn report(&mut self, mut before: BTreeMap<StatePath, Seen>, after: &View) {
        let mut events: Vec<(Timestamp, String)> = Vec::new();
        for entry in &after.entries {
            let (was, is) = (before.remove(&entry.record.path), Seen::of(entry));
            let has_run = is.last_run != was.and_then(|was| was.last_run);
            if has_run {
                self.tally.ran.insert(entry.record.path.clone());
            }
            // The live list shows what is running.
            if was != Some(is) && !(self.live.is_some() && is.phase == Phase::Running) {
                events.extend(event(entry, has_run, after.now));
            }
        }
        self.tally.deleted += before.len();
        // A deleted resource counts only as deleted, even if its Destroy was seen to end before its
        // record was removed.
        self.tally.ran.retain(|path| !before.contains_key(path));
        events.extend(before.keys().map(|path| {
            (
                Timestamp::default(),
                format!("{:<9} {path}", style("deleted").for_stderr().green()),
            )
        }));
        events.sort_by_key(|(at, _)| *at);
        events.into_iter().for_each(|(_, line)| output::note(line));
    }

    fn draw(&mut self) {
        let mut unsettled: Vec<&Entry> = self
            .view
            .entries
            .iter()
            .filter(|entry| !entry.status.phase.is_settled())
            .collect();
        if unsettled.is_empty() || !std::io::stderr().is_terminal() || LIVE.is_hidden() {
            return self.clear();
        }
        unsettled.sort_by_key(|entry| {
            (
                entry.status.phase != Phase::Running,
                entry.status.phase != Phase::Retrying,
            )
        });
        let total = self.view.entries.len();
        let mut lines = vec![format!("{} of {total} settled", total - unsettled.len())];
        let width = usize::from(console::Term::stderr().size().1).saturating_sub(1);
        for entry in unsettled.iter().take(LIVE_ROWS) {
            let elapsed = entry
                .record
                .run
                .as_ref()
                .map(|run| format!(", {}", length(self.view.now.since(run.started_at))));
            let line = describe(
                entry,
                &(entry.status.reason.clone() + &elapsed.unwrap_or_default()),
            );
            lines.push(console::truncate_str(&format!("  {line}"), width, "…").into_owned());
        }
        lines.extend(
            (unsettled.len() > LIVE_ROWS)
                .then(|| format!("  and {} more", unsettled.len() - LIVE_ROWS)),
        );
        self.live
            .get_or_insert_with(spinner)
            .set_message(lines.join("\n"));
    }

    pub(crate) fn clear(&mut self) {
        if let Some(live) = self.live.take() {
            live.finish_and_clear();
            LIVE.remove(&live);
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}

fn seen<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> BTreeMap<StatePath, Seen> {
    entries
        .into_iter()
        .map(|entry| (entry.record.path.clone(), Seen::of(entry)))
        .collect()
}

fn spinner() -> ProgressBar {
    let bar = LIVE.add(ProgressBar::new_spinner().with_style(ProgressStyle::default_spinner()));
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

fn describe(entry: &Entry, detail: &str) -> String {
    format!(
        "{:<9} {}  {}",
        coloured(entry.status.phase).for_stderr(),
        entry.record.path,
        plain(detail)
    )
}

/// The line for a resource that has changed, and when that happened.
fn event(entry: &Entry, has_run: bool, now: Timestamp) -> Option<(Timestamp, String)> {
    let (observed, status) = (&entry.record.observed, &entry.status);
    let ended_at = observed.ended_at.unwrap_or(now);
    let (at, detail) = match (status.phase, &entry.record.run, &observed.last_run) {
        (Phase::Queued | Phase::Waiting, ..) => return None,
        (_, Some(run), _) => (run.started_at, status.reason.clone()),
        (Phase::Ready, _, Some(run)) if has_run => (
            ended_at,
            format!(
                "applied in {} ({})",
                length(ended_at.since(run.started_at)),
                run.cause
            ),
        ),
        (Phase::Retrying, ..) if entry.record.stall.is_none() => {
            let (next, most) = (
                status.next_at?,
                entry.record.desired.declared.policy.retry.attempts,
            );
            (
                ended_at,
                format!(
                    "attempt {} of {most} failed, next in {}: {}",
                    status.attempts,
                    length(next.since(now)),
                    status.reason
                ),
            )
        }
        _ => (now, status.reason.clone()),
    };
    Some((at, describe(entry, &detail)))
}
