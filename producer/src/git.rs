//! What git says about the directory being applied.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use trimtab_backends::store::sources::GitCommit;
use trimtab_schemas::CommitNote;

const GIT_TIMEOUT: Duration = Duration::from_secs(60);

/// The git commit that a source's folder is at, and whether the folder has uncommitted changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkout {
    dir: PathBuf,
    head: GitCommit,
    note: CommitNote,
    is_clean: bool,
}

/// Why a clean checkout is refused: it may lack changes that the last applied commit had.
#[derive(Debug, thiserror::Error)]
pub enum StaleCheckout {
    #[error(
        "this checkout ({head}) is older than the last one applied ({applied}); pull, or use --force to go back to it"
    )]
    Older { head: String, applied: String },
    #[error(
        "this checkout ({head}) has diverged from the last one applied ({applied}), and would undo what only that one has; merge that commit, or use --force if it was amended, squashed or abandoned"
    )]
    Diverged { head: String, applied: String },
    #[error(
        "this clone does not have the last commit applied ({applied}), so its checkout ({head}) may be out of date; fetch and merge that commit, or use --force if it was rewritten or abandoned"
    )]
    Unknown { head: String, applied: String },
    #[error(
        "this clone is shallow, so git cannot tell whether its checkout ({head}) descends from the last one applied ({applied}); run `git fetch --unshallow`, or have CI clone the whole history"
    )]
    Shallow { head: String, applied: String },
}

/// Git's output, or `None` if it failed or is not installed.
async fn git(dir: &Path, arguments: &[&str]) -> Option<String> {
    let mut command = Command::new("git");
    command
        .arg("--no-optional-locks")
        .arg("-C")
        .arg(dir)
        .args(arguments)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let output = tokio::time::timeout(GIT_TIMEOUT, command.output())
        .await
        .ok()?
        .ok()?;
    output
        .status
        .success()
        .then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

impl Checkout {
    /// Asks git about `dir`. Returns `None` unless git tracks something there.
    pub async fn of(dir: &Path) -> Option<Self> {
        git(dir, &["ls-tree", "--name-only", "HEAD"])
            .await
            .filter(|files| !files.is_empty())?;
        let head = git(
            dir,
            &[
                "log",
                "-1",
                "--no-show-signature",
                "--encoding=UTF-8",
                "--format=%H%x00%ct%x00%an <%ae>%x00%s",
            ],
        )
        .await?;
        let [id, time, author, subject] = head.split('\0').collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_clean = git(dir, &["status", "--porcelain", "--", "."])
            .await?
            .is_empty();
        Some(Self {
            dir: dir.to_owned(),
            head: GitCommit {
                id: id.to_owned(),
                time: time.parse().ok()?,
            },
            note: CommitNote::new(author, subject),
            is_clean,
        })
    }

    /// Also counts uncommitted changes to `files`, which the source has read from outside its folder.
    pub async fn including(mut self, files: &BTreeSet<PathBuf>) -> Self {
        if !self.is_clean || files.is_empty() {
            return self;
        }
        let top = git(&self.dir, &["rev-parse", "--show-toplevel"])
            .await
            .unwrap_or_default();
        let listing = git(
            &self.dir,
            &[
                "status",
                "--porcelain",
                "-z",
                "--no-renames",
                "--untracked-files=all",
            ],
        )
        .await
        .unwrap_or_default();
        let files = BTreeSet::from_iter(files.iter().filter_map(|file| file.canonicalize().ok()));
        // A file that was deleted cannot have been read, but its neighbours have.
        let counts = |changed: PathBuf| {
            files.contains(&changed)
                || (!changed.exists() && files.iter().any(|file| file.parent() == changed.parent()))
        };
        let mut changed = listing.split('\0').filter_map(|entry| {
            Some(Path::new(&top).join(entry.trim_start().split_once(' ')?.1.trim_start()))
        });
        self.is_clean = !changed.any(counts);
        self
    }

    pub fn revision(&self) -> String {
        format!(
            "{}{}",
            self.head.id,
            if self.is_clean { "" } else { "-dirty" }
        )
    }

    /// The commit's author and subject, if the files are exactly that commit's.
    pub fn note(&self) -> Option<&CommitNote> {
        self.is_clean.then_some(&self.note)
    }

    /// The commit, if the files are exactly that commit's.
    pub(crate) fn clean_commit(&self) -> Option<&GitCommit> {
        self.is_clean.then_some(&self.head)
    }

    /// Refuses a checkout that is neither the commit `applied` nor a descendant of it, since it may
    /// lack changes that are live. Only ancestry decides: a stale branch can have the newest commit
    /// time.
    pub(crate) async fn check_descends_from(
        &self,
        applied: &GitCommit,
    ) -> Result<(), StaleCheckout> {
        let is_ancestor = async |old: &str, new: &str| {
            git(
                &self.dir,
                &["merge-base", "--is-ancestor", "--end-of-options", old, new],
            )
            .await
            .is_some()
        };
        if applied.id == self.head.id || is_ancestor(&applied.id, &self.head.id).await {
            return Ok(());
        }
        let is_older = is_ancestor(&self.head.id, &applied.id).await;
        let is_shallow = git(&self.dir, &["rev-parse", "--is-shallow-repository"])
            .await
            .as_deref()
            == Some("true");
        // Every commit that the clone has is its own ancestor.
        let is_known = is_ancestor(&applied.id, &applied.id).await;
        let [head, applied]: [String; 2] =
            [&self.head, applied].map(|commit| commit.id.chars().take(12).collect());
        Err(if is_older {
            StaleCheckout::Older { head, applied }
        } else if is_shallow {
            StaleCheckout::Shallow { head, applied }
        } else if is_known {
            StaleCheckout::Diverged { head, applied }
        } else {
            StaleCheckout::Unknown { head, applied }
        })
    }
}
