//! Which files git would leave out of a commit.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

const GIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Git's ignore rules, cached by folder. `.gitignore` files count outside a repository too, as in
/// an unpacked archive of one.
#[derive(Default)]
pub(super) struct IgnoreRules {
    by_folder: HashMap<PathBuf, Gitignore>,
    /// By repository: the files that are committed although a rule matches them.
    tracked: HashMap<PathBuf, BTreeSet<PathBuf>>,
    /// By repository: the top folders of all its working trees.
    working_trees: HashMap<PathBuf, Vec<PathBuf>>,
}

/// The top folder of the repository that holds `path`.
pub(super) fn repository_of(path: &Path) -> Option<&Path> {
    path.ancestors().find(|folder| folder.join(".git").exists())
}

impl IgnoreRules {
    /// Whether git ignores `path`, which must be absolute, with no link above its last part. A
    /// folder is ignored only if everything in it is.
    pub(super) fn ignores(&mut self, path: &Path) -> bool {
        let repository = path.parent().and_then(repository_of);
        let top = repository.unwrap_or(Path::new("/"));
        let mut below_top = path.ancestors().take_while(|part| *part != top);
        if !below_top.any(|part| self.matches(part, top)) {
            return false;
        }
        repository.is_none_or(|top| {
            let tracked = self
                .tracked
                .entry(top.to_owned())
                .or_insert_with(|| tracked_despite_rules(top));
            !tracked
                .range(path.to_owned()..)
                .next()
                .is_some_and(|file| file.starts_with(path))
        })
    }

    /// The paths of `folder` in each working tree of its repository. An ignored file, such as a
    /// local state, lies in only one of them.
    pub(super) fn twins_of(&mut self, folder: &Path) -> Vec<PathBuf> {
        let Some(top) = repository_of(folder) else {
            return Vec::new();
        };
        let trees = self.working_trees.entry(top.to_owned()).or_insert_with(|| {
            let list = git(top, &["worktree", "list", "--porcelain"]).unwrap_or_default();
            let names = list
                .split(|byte| *byte == b'\n')
                .filter_map(|line| line.strip_prefix(b"worktree "));
            names
                .map(|name| PathBuf::from(OsStr::from_bytes(name)))
                .collect()
        });
        trees
            .iter()
            .filter_map(|tree| Some(tree.join(folder.strip_prefix(top).ok()?)))
            .collect()
    }

    /// Whether the rules ignore `path` itself. The nearest folder that has a rule for it decides.
    fn matches(&mut self, path: &Path, top: &Path) -> bool {
        let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
        for folder in path
            .ancestors()
            .skip(1)
            .take_while(|folder| folder.starts_with(top))
        {
            let rules = self
                .by_folder
                .entry(folder.to_owned())
                .or_insert_with(|| rules_of(folder));
            let verdict = rules.matched(path, is_folder);
            if !verdict.is_none() {
                return verdict.is_ignore();
            }
        }
        false
    }
}

/// Reads the ignore rules of one folder. Like git, it skips a missing file and an invalid line.
fn rules_of(folder: &Path) -> Gitignore {
    let mut files = Vec::new();
    if folder.join(".git").exists() {
        files.extend(ignore::gitignore::gitconfig_excludes_path());
        let exclude = git(folder, &["rev-parse", "--git-path", "info/exclude"]);
        files.extend(exclude.map(|name| folder.join(OsStr::from_bytes(name.trim_ascii_end()))));
    }
    let mut rules = GitignoreBuilder::new(folder);
    for file in files.into_iter().chain([folder.join(".gitignore")]) {
        let text = std::fs::read(file).unwrap_or_default();
        for line in String::from_utf8_lossy(&text)
            .trim_start_matches('\u{feff}')
            .lines()
        {
            let _ = rules.add_line(None, line);
        }
    }
    rules.build().unwrap_or_else(|_| Gitignore::empty())
}

fn tracked_despite_rules(repository: &Path) -> BTreeSet<PathBuf> {
    let names = git(
        repository,
        &[
            "ls-files",
            "-z",
            "--cached",
            "--ignored",
            "--exclude-standard",
        ],
    );
    let names = names
        .iter()
        .flat_map(|names| names.split(|byte| *byte == 0));
    names
        .filter(|name| !name.is_empty())
        .map(|name| repository.join(OsStr::from_bytes(name)))
        .collect()
}

/// Git's output, or `None` if it failed, hung or is not installed.
fn git(folder: &Path, arguments: &[&str]) -> Option<Vec<u8>> {
    let mut command = Command::new("git");
    command
        .arg("-C")
        .arg(folder)
        .args(arguments)
        .stdin(Stdio::null());
    let (sender, output) = mpsc::channel();
    std::thread::spawn(move || sender.send(command.output()));
    output
        .recv_timeout(GIT_TIMEOUT)
        .ok()?
        .ok()
        .filter(|output| output.status.success())
        .map(|output| output.stdout)
}
