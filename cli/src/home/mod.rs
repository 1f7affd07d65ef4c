//! Chooses the home (the `.trimtab` folder) when `--home` is not given.
//!
//! A second home would be an empty store, so every resource would be created a second time. A new
//! home is therefore chosen only if no other can be found. If it is unclear which home is meant,
//! the user must name one.

mod remembered;

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

pub(crate) use self::remembered::remember;
use crate::repository::Repository;

pub(crate) const NAME: &str = ".trimtab";
pub(crate) const DATABASE: &str = "trimtab.db";
pub(crate) const RUNS: &str = "runs";
const MOST_FOLDERS_SEARCHED: usize = 200_000;
const NOT_SEARCHED: [&str; 3] = [".git", ".terraform", "node_modules"];

#[derive(Debug, thiserror::Error)]
pub(crate) enum UnclearHome {
    #[error("there are several homes: {}; choose one of these folders with --home or TRIMTAB_HOME", listed(.0))]
    Several(BTreeSet<PathBuf>),
    #[error(
        "there is no home (.trimtab folder) here, and {home} may belong to another project or user; use it with `--home {home}`, or start \
         an empty one with `--home {NAME}`, in which everything is created anew",
        home = .0.display()
    )]
    Nearby(PathBuf),
    #[error("{} is too large to search for a home; name one with --home or TRIMTAB_HOME", .0.display())]
    TooLarge(PathBuf),
}

fn listed(homes: &BTreeSet<PathBuf>) -> String {
    Vec::from_iter(homes.iter().map(|home| home.to_string_lossy())).join(", ")
}

/// Whether `home` holds a store or runs. A home with only a secrets file has created nothing yet.
fn is_used(home: &Path) -> bool {
    [DATABASE, RUNS].iter().any(|name| home.join(name).exists())
}

/// The git repository that holds `folder`. A repository at `$HOME` does not count: it holds the
/// user's dot-files, and does not make everything under it one project.
fn project_around(folder: &Path) -> Option<Repository> {
    let own = std::env::home_dir().and_then(|own| own.canonicalize().ok());
    Repository::around(folder).filter(|repository| Some(&repository.root) != own.as_ref())
}

/// The places for a home in `folder` and in its parents within its repository, nearest first.
fn upwards(folder: &Path) -> Vec<PathBuf> {
    let top =
        project_around(folder).map_or_else(|| folder.to_owned(), |repository| repository.root);
    folder
        .ancestors()
        .take_while(|parent| parent.starts_with(&top))
        .map(|parent| parent.join(NAME))
        .collect()
}

/// The used homes under `top`, except those in nested repositories.
fn downwards(top: &Path) -> Result<Vec<PathBuf>, UnclearHome> {
    let (mut homes, mut folders) = (Vec::new(), VecDeque::from([top.to_owned()]));
    for _ in 0..MOST_FOLDERS_SEARCHED {
        let Some(folder) = folders.pop_front() else {
            return Ok(homes);
        };
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let name = entry.file_name();
            if name == NAME {
                homes.extend(Some(entry.path()).filter(|home| is_used(home)));
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir())
                && !NOT_SEARCHED.iter().any(|skipped| name == *skipped)
                && !entry.path().join(".git").exists()
            {
                folders.push_back(entry.path());
            }
        }
    }
    Err(UnclearHome::TooLarge(top.to_owned()))
}

/// The nearest `.trimtab` in the repository, or else a new one in `here`. This simple search is
/// enough when the store is not kept in the home.
pub(crate) fn nearest(here: &Path) -> PathBuf {
    upwards(here)
        .into_iter()
        .find(|home| home.is_dir() && is_trusted(home, here))
        .unwrap_or(here.join(NAME))
}

/// Whether `home` is in `here` or belongs to this user. Whoever can write to a home can make
/// trimtab run commands, so another user's home is used only from the folder that holds it.
fn is_trusted(home: &Path, here: &Path) -> bool {
    home == here.join(NAME)
        || home
            .metadata()
            .is_ok_and(|found| found.uid() == rustix::process::geteuid().as_raw())
}

/// The home for a command that is run in `here`, on the declarations in `source` if it reads any.
pub(crate) fn find(here: &Path, source: Option<&Path>) -> Result<PathBuf, UnclearHome> {
    let source = source.and_then(|source| source.canonicalize().ok());
    let folders = Vec::from_iter([here].into_iter().chain(source.as_deref()));

    let near = |folder: &Path| upwards(folder).into_iter().find(|home| is_used(home));
    let applied_in = |folder: &Path| remembered::home_of(folder).filter(|home| is_used(home));
    let of_here = near(here).or_else(|| here.ancestors().find_map(applied_in));
    let of_source = source
        .as_deref()
        .and_then(|source| applied_in(source).or_else(|| near(source)));
    let mut homes = Vec::from_iter(of_here.into_iter().chain(of_source));
    if homes.is_empty() {
        let repositories = folders.iter().filter_map(|folder| project_around(folder));
        for tree in
            BTreeSet::from_iter(repositories.flat_map(|repository| repository.working_trees()))
        {
            homes.extend(downwards(&tree)?);
        }
    }
    // A link to a home is that home.
    let distinct = BTreeSet::from_iter(homes.iter().filter_map(|home| home.canonicalize().ok()));
    match homes.into_iter().next() {
        Some(_) if distinct.len() > 1 => return Err(UnclearHome::Several(distinct)),
        Some(home) if is_trusted(&home, here) => return Ok(home),
        Some(home) => return Err(UnclearHome::Nearby(home)),
        None => {}
    }

    // Another command may have begun to use one of these places since they were looked at above.
    let own_places = folders.iter().flat_map(|folder| upwards(folder));
    let own_places = Vec::from_iter(own_places.filter(|home| is_trusted(home, here)));
    // Outside a repository, nothing marks the project's bounds. So a used home in any folder above,
    // or below the source, may be the one that is meant.
    let above = folders
        .iter()
        .flat_map(|folder| folder.ancestors())
        .map(|parent| parent.join(NAME));
    let below = source
        .as_deref()
        .map(downwards)
        .transpose()?
        .unwrap_or_default();
    if let Some(home) = above
        .filter(|home| is_used(home))
        .chain(below)
        .find(|home| !own_places.contains(home))
    {
        return Err(UnclearHome::Nearby(home));
    }
    Ok(own_places
        .into_iter()
        .find(|home| home.is_dir())
        .unwrap_or(here.join(NAME)))
}
