//! The `follow` command, which applies each new commit of a branch and reports how that went.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tracing::{info, warn};
use trimtab_backends::store::followers;
use trimtab_backends::{Backends, IfMissing};
use trimtab_producer::{Mirror, Remote};
use trimtab_schemas::follower::{AppliedCommit, Followed, Follower, FollowerHealth};
use trimtab_schemas::limits;
use trimtab_server::follower::{SECRET_VARIABLE, Signals};

use super::apply::{load_checkout, write};
use super::changes::applied_totals;
use crate::args::Follow;
use crate::exit::{Exit, UsageError};
use crate::output::{self, counted};
use crate::settings::Settings;
use crate::signals;

/// The least time between two fetches, however many webhooks arrive.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

pub(super) async fn follow(settings: &Settings, args: Follow) -> Result<Exit> {
    let stop = signals::stop()?;
    let credentials = args
        .credentials
        .as_deref()
        .map(std::path::absolute)
        .transpose()?;
    let remote = Remote::new(&args.url, &args.branch, credentials)
        .map_err(|error| UsageError(format!("--branch: {error}")))?;
    let folder = folder_inside(&args.path)?;
    let followed = Followed {
        url: remote.public_url(),
        branch: args.branch.clone(),
        path: folder.to_string_lossy().into_owned(),
    };
    if args.forget {
        return forget(settings, &followed).await;
    }
    let backends = settings.backends(IfMissing::Create).await?;
    let (mirror, signals) = (
        Mirror::open(remote, &settings.clone_dir(&followed.id())?)?,
        Arc::<Signals>::default(),
    );
    if let Some(address) = &args.listen {
        let secret = std::env::var(SECRET_VARIABLE)
            .ok()
            .map(|secret| secret.trim().to_owned());
        trimtab_server::follower::start(
            address,
            secret.filter(|secret| !secret.is_empty()),
            signals.clone(),
        )
        .await?;
    }
    let earlier = followers::get(&*backends.store, &followed)
        .await
        .ok()
        .flatten();
    let report = earlier.unwrap_or(Follower {
        followed,
        source: None,
        only: None,
        applied: None,
        checked_at: backends.clock.now(),
        interval: args.interval,
        error: None,
        failing_since: None,
    });
    let mut following = Following {
        settings,
        args: &args,
        backends: &backends,
        dir: mirror.dir().join(folder),
        mirror,
        report,
        last_success: None,
    };
    let rounds = async {
        loop {
            signals
                .is_ready
                .store(following.round().await, Ordering::Relaxed);
            let next = tokio::time::timeout(args.interval.duration(), signals.pushed.notified());
            let _ = tokio::join!(next, tokio::time::sleep(SHORTEST_PAUSE));
        }
    };
    // An apply may be cut off at any point, since the next one finishes its work.
    tokio::select! {
        () = rounds => {}
        () = stop => {}
    }
    backends.queue.close().await;
    Ok(Exit::Success)
}

/// Returns `--path` without its `.` parts, so that each spelling names the same follower.
fn folder_inside(path: &Path) -> Result<PathBuf, UsageError> {
    let parts = Vec::from_iter(
        path.components()
            .filter(|part| ![Component::CurDir, Component::RootDir].contains(part)),
    );
    if parts.contains(&Component::ParentDir) {
        return Err(UsageError(
            "--path must be a folder inside the repository".to_owned(),
        ));
    }
    Ok(if parts.is_empty() {
        ".".into()
    } else {
        parts.iter().collect()
    })
}

async fn forget(settings: &Settings, followed: &Followed) -> Result<Exit> {
    let store = settings.store().await?;
    if followers::get(&*store, followed).await?.is_none() {
        bail!(
            "no follower has this URL, --branch and --path; `trimtab status --followers` lists them"
        );
    }
    followers::remove(&*store, followed).await?;
    output::line(format_args!("forgot the follower of {}", followed.url));
    Ok(Exit::Success)
}

struct Following<'a> {
    settings: &'a Settings,
    args: &'a Follow,
    backends: &'a Backends,
    mirror: Mirror,
    /// The source's folder in the clone.
    dir: PathBuf,
    report: Follower,
    /// The commit of the last apply and its time, unless that apply had an error.
    last_success: Option<(String, Instant)>,
}

impl Following<'_> {
    /// Fetches, applies and reports. Returns whether all of that succeeded.
    async fn round(&mut self) -> bool {
        let error = self.fetch_and_apply().await.err().map(|error| {
            // Name files as the repository does.
            let clone = format!("{}/", self.mirror.dir().display());
            let text = trimtab_backends::chain(&*error).replace(&clone, "");
            limits::clip(&output::plain(text), limits::CAUSE_BYTES)
        });
        error.iter().for_each(|error| warn!("{error}"));
        let (report, now) = (&mut self.report, self.backends.clock.now());
        report.failing_since = error.as_ref().and(report.failing_since.or(Some(now)));
        (report.checked_at, report.interval, report.error) = (now, self.args.interval, error);
        let stored = followers::put(&*self.backends.store, report).await;
        stored.inspect_err(|error| warn!("{error}")).is_ok() && report.error.is_none()
    }

    async fn fetch_and_apply(&mut self) -> Result<()> {
        let commit = self.mirror.fetch().await?;
        let last = self.last_success.take();
        let is_same = last.as_ref().is_some_and(|(applied, _)| *applied == commit);
        self.last_success =
            last.filter(|(_, at)| is_same && at.elapsed() < self.args.reapply.duration());
        if self.last_success.is_none() {
            let outcome = self.apply(&commit).await;
            // Modules run from the clone, so it must not stay at a commit that was refused.
            if let Some(applied) = self
                .report
                .applied
                .as_ref()
                .filter(|applied| applied.id != commit)
                && let Err(error) = self.mirror.check_out(&applied.id).await
            {
                warn!("{error}");
            }
            outcome.map_err(|error| error.context(format!("commit {commit:.12}")))?;
            self.last_success = Some((commit, Instant::now()));
        }
        Ok(())
    }

    async fn apply(&mut self, commit: &str) -> Result<()> {
        self.mirror.check_out(commit).await?;
        let (source, checkout) = load_checkout(self.settings, &self.dir).await?;
        self.mirror.check_states(&source)?;
        let note = checkout
            .as_ref()
            .and_then(|checkout| checkout.note().cloned());
        let (plan, _) = write(
            &source,
            checkout,
            self.args.only.clone(),
            &self.args.guards,
            self.backends,
        )
        .await?;
        self.report.source = Some(source.name.clone());
        self.report.only = self.args.only.as_ref().map(ToString::to_string);
        let is_new = self
            .report
            .applied
            .as_ref()
            .is_none_or(|applied| applied.id != commit);
        if is_new {
            self.report.applied = Some(AppliedCommit {
                id: commit.to_owned(),
                note,
                at: self.backends.clock.now(),
            });
        }
        if is_new || !plan.changes.is_empty() {
            info!("applied {commit}: {}", applied_totals(&plan));
        }
        let mut errors = source.errors.iter().chain(&plan.errors);
        if let Some(first) = errors.next() {
            bail!(
                "it was applied but for {}, starting with {first}",
                counted(1 + errors.count(), "error")
            );
        }
        self.forget_predecessors().await
    }

    /// Removes the silent followers of the same source and `--only`. This process has taken their place, as after
    /// a change of the repository's URL.
    async fn forget_predecessors(&self) -> Result<()> {
        let (store, now) = (&*self.backends.store, self.backends.clock.now());
        for other in followers::list(store).await? {
            if (&other.source, &other.only) == (&self.report.source, &self.report.only)
                && other.health(now) == FollowerHealth::Silent
            {
                followers::remove(store, &other.followed).await?;
            }
        }
        Ok(())
    }
}
