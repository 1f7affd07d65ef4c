//! Chooses the home when `--home` is not given.
//!
//! A second home is an empty store, in which everything would be made a second time. So a new one is chosen only if no
//! other can be found, and where it is unclear which one is meant, the user must say.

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
    #[error("there are several homes: {}; choose one with --home or TRIMTAB_HOME", listed(.0))]
    Several(BTreeSet<PathBuf>),
    #[error(
        "there is no home here, and {home} may belong to another project or user; use it with `--home {home}`, or start \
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

/// Whether it holds a store or runs. A home with only a secrets file has made nothing yet.
fn is_used(home: &Path) -> bool {
    [DATABASE, RUNS].iter().any(|name| home.join(name).exists())
}

/// A repository of the user's dot-files does not make all that lies under `$HOME` one project.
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

/// The used homes under `top`, less those of other repositories in it.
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

/// The nearest `.trimtab` in the repository, or else a new one in `here`. It is enough where the store is not in it.
pub(crate) fn nearest(here: &Path) -> PathBuf {
    upwards(here)
        .into_iter()
        .find(|home| home.is_dir() && is_trusted(home, here))
        .unwrap_or(here.join(NAME))
}

/// Whoever can write a home can have commands run from it, so another user's is used only from its own folder.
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
    // Outside a repository, nothing says how far the project reaches.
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
