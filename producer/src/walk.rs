//! Lists the files of a source.

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use crate::{Location, Problem};

const MOST_FOLDER_DEPTH: usize = 64;

pub fn is_declaration(file: &Path) -> bool {
    file.extension().is_some_and(|extension| {
        ["yaml", "yml", "json"]
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
    })
}

/// The files under `dir` that are `wanted`, in a fixed order. Dot-files, dot-folders and the
/// `ignored` paths are skipped.
pub fn files(
    dir: &Path,
    ignored: &[PathBuf],
    wanted: impl Fn(&Path) -> bool,
) -> Vec<Result<PathBuf, Problem>> {
    let is_wanted = |entry: &DirEntry| entry.file_type().is_file() && wanted(entry.path());
    list(
        WalkDir::new(dir).follow_links(true),
        dir,
        ignored,
        b".",
        is_wanted,
    )
}

/// The files and links under `dir`, as app-interface's bundler finds them: it reads dot-files too,
/// and enters no link to a folder. The side files of macOS, which would stop it, are skipped.
pub fn as_bundler(dir: &Path, ignored: &[PathBuf]) -> Vec<Result<PathBuf, Problem>> {
    let is_wanted = |entry: &DirEntry| {
        let is_editors_mark = || is_named(entry.path(), b".") && !entry.path().exists();
        entry.depth() > 0 && !entry.file_type().is_dir() && !is_editors_mark()
    };
    list(WalkDir::new(dir), dir, ignored, b"._", is_wanted)
}

fn is_named(path: &Path, start: &[u8]) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(start))
}

/// Lists the entries that are `wanted`, but for `ignored` and whatever has a name that starts with
/// `hidden`.
fn list(
    walk: WalkDir,
    dir: &Path,
    ignored: &[PathBuf],
    hidden: &[u8],
    wanted: impl Fn(&DirEntry) -> bool,
) -> Vec<Result<PathBuf, Problem>> {
    let ignored: Vec<PathBuf> = ignored
        .iter()
        .filter_map(|path| path.canonicalize().ok())
        .collect();
    let is_entered = |entry: &DirEntry| {
        let is_ignored = || {
            !ignored.is_empty()
                && entry
                    .path()
                    .canonicalize()
                    .is_ok_and(|path| ignored.contains(&path))
        };
        entry.depth() == 0 || !(is_named(entry.path(), hidden) || is_ignored())
    };
    let found = |entry: walkdir::Result<DirEntry>| match entry {
        Ok(entry) if entry.file_type().is_dir() && entry.depth() == MOST_FOLDER_DEPTH => {
            Some(Err(Location::whole(entry.path()).problem(format!(
                "it is {MOST_FOLDER_DEPTH} folders deep, and trimtab reads no deeper"
            ))))
        }
        Ok(entry) => wanted(&entry).then(|| Ok(entry.into_path())),
        // Editors mark an open file with a dangling dot-link.
        Err(error)
            if error.depth() > 0 && error.path().is_some_and(|path| is_named(path, b".")) =>
        {
            None
        }
        Err(error) => {
            let cause = error
                .io_error()
                .map_or_else(|| error.to_string(), ToString::to_string);
            Some(Err(Location::whole(error.path().unwrap_or(dir))
                .problem(format!("cannot read it: {cause}"))))
        }
    };
    let walk = walk.max_depth(MOST_FOLDER_DEPTH).sort_by_file_name();
    walk.into_iter()
        .filter_entry(is_entered)
        .filter_map(found)
        .collect()
}
