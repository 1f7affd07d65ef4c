//! What git says about the directory being applied.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use trimtab_backends::store::sources::GitCommit;

const GIT_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkout {
    dir: PathBuf,
    head: GitCommit,
    is_clean: bool,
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
    let output = tokio::time::timeout(GIT_TIMEOUT, command.output()).await.ok()?.ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

impl Checkout {
    /// `None` unless git tracks something in `dir`.
    pub async fn of(dir: &Path) -> Option<Self> {
        git(dir, &["ls-tree", "--name-only", "HEAD"]).await.filter(|files| !files.is_empty())?;
        let head = git(dir, &["log", "-1", "--no-show-signature", "--format=%H %ct"]).await?;
        let (id, time) = head.split_once(' ')?;
        let is_clean = git(dir, &["status", "--porcelain", "--", "."]).await?.is_empty();
        Some(Self {
            dir: dir.to_owned(),
            head: GitCommit { id: id.to_owned(), time: time.parse().ok()? },
            is_clean,
        })
    }

    pub(crate) fn revision(&self) -> String {
        format!("{}{}", self.head.id, if self.is_clean { "" } else { "-dirty" })
    }

    /// The commit, if the files are exactly that commit's.
    pub(crate) fn clean_commit(&self) -> Option<&GitCommit> {
        self.is_clean.then_some(&self.head)
    }

    /// Ancestry decides where this clone knows it. A stale or shallow clone does not, so then the
    /// commit times do.
    pub(crate) async fn is_older_than(&self, applied: &GitCommit) -> bool {
        let is_ancestor = async |old: &str, new: &str| {
            git(&self.dir, &["merge-base", "--is-ancestor", "--end-of-options", old, new]).await.is_some()
        };
        if applied.id == self.head.id || is_ancestor(&applied.id, &self.head.id).await {
            return false;
        }
        self.head.time < applied.time || is_ancestor(&self.head.id, &applied.id).await
    }
}
