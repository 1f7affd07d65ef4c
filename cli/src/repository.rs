//! Finds the git repository that a folder is in. It reads git's files directly, so git need not be
//! installed. See gitrepository-layout(5).

use std::fs;
use std::path::{Path, PathBuf};

/// The files and folders that git keeps while the working tree is between two commits.
const UNFINISHED: [&str; 7] = [
    "index.lock",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
    "MERGE_HEAD",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
];

pub(crate) struct Repository {
    /// The top of the working tree.
    pub(crate) root: PathBuf,
    git_dir: PathBuf,
}

/// Reads the path that follows `prefix` in `file`. A relative path starts at the file's folder.
fn path_in(file: &Path, prefix: &str) -> Option<PathBuf> {
    let text = fs::read_to_string(file).ok()?;
    file.parent()?
        .join(text.strip_prefix(prefix)?.trim_end())
        .canonicalize()
        .ok()
}

impl Repository {
    /// The repository that holds `path`, which must be absolute.
    pub(crate) fn around(path: &Path) -> Option<Self> {
        let root = path
            .ancestors()
            .find(|folder| folder.join(".git").exists())?;
        // In a submodule or a linked working tree, `.git` is a file that names the folder.
        let git_dir = path_in(&root.join(".git"), "gitdir: ").unwrap_or_else(|| root.join(".git"));
        Some(Self {
            root: root.to_owned(),
            git_dir,
        })
    }

    /// This working tree, and the others that `git worktree` has made of the repository.
    pub(crate) fn working_trees(&self) -> Vec<PathBuf> {
        let common =
            path_in(&self.git_dir.join("commondir"), "").unwrap_or_else(|| self.git_dir.clone());
        let linked = fs::read_dir(common.join("worktrees"))
            .into_iter()
            .flatten()
            .flatten();
        let linked = linked.filter_map(|entry| path_in(&entry.path().join("gitdir"), ""));
        let dot_gits = linked.chain(common.ends_with(".git").then(|| common.clone()));
        dot_gits
            .filter_map(|dot_git| dot_git.parent().map(Path::to_owned))
            .chain([self.root.clone()])
            .collect()
    }

    /// The file that shows that a checkout, rebase, merge or the like is under way.
    pub(crate) fn unfinished_work(&self) -> Option<PathBuf> {
        UNFINISHED
            .into_iter()
            .map(|name| self.git_dir.join(name))
            .find(|marker| marker.exists())
    }
}
