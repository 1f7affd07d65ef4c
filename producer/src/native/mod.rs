//! Reads a directory of trimtab's own declarations.

mod assemble;
mod module;
mod resource;
#[cfg(test)]
mod tests;
mod typed;

use std::path::{Path, PathBuf};

use walkdir::{DirEntry, WalkDir};

use self::assemble::Assembly;
use crate::yaml::{self, Body};
use crate::{Location, Problem, Source, text};

const MOST_FOLDER_DEPTH: usize = 64;

/// Reads all that can be read; what cannot is in the result's `errors`. `ignored` names trimtab's own
/// files and folders, in case they lie inside `dir`.
pub fn load(dir: &Path, ignored: &[PathBuf]) -> Result<Source, Problem> {
    match std::fs::metadata(dir) {
        Ok(found) if found.is_dir() => {}
        Ok(_) => {
            return Err(Location::whole(dir).problem("it is not a directory; give the folder that holds it"));
        }
        Err(error) => return Err(Location::whole(dir).problem(format!("cannot read it: {error}"))),
    }
    let mut assembly = Assembly::default();
    for file in declaration_files(dir, ignored) {
        match file {
            Ok(file) => read_file(&file, &mut assembly),
            Err(problem) => assembly.unreadable(problem, ""),
        }
    }
    // An empty checkout is far likelier a mistake than a wish to orphan everything.
    assembly
        .finish()
        .ok_or_else(|| Location::whole(dir).problem("it holds no declarations (.yaml, .yml or .json)"))
}

/// The files that [`load`] reads, in a fixed order.
pub fn declaration_files(dir: &Path, ignored: &[PathBuf]) -> Vec<Result<PathBuf, Problem>> {
    let ignored: Vec<PathBuf> = ignored.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let is_hidden =
        |path: &Path| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    let is_wanted = |entry: &DirEntry| {
        let is_ignored = || entry.path().canonicalize().is_ok_and(|path| ignored.contains(&path));
        entry.depth() == 0 || !(is_hidden(entry.path()) || is_ignored())
    };
    let found = |entry: walkdir::Result<DirEntry>| match entry {
        Ok(entry) if entry.file_type().is_dir() && entry.depth() == MOST_FOLDER_DEPTH => Some(Err(
            Location::whole(entry.path()).problem(format!("it is {MOST_FOLDER_DEPTH} folders deep")),
        )),
        Ok(entry) => {
            (entry.file_type().is_file() && is_declaration(entry.path())).then(|| Ok(entry.into_path()))
        }
        // Editors mark an open file with a dangling dot-link.
        Err(error) if error.depth() > 0 && error.path().is_some_and(is_hidden) => None,
        Err(error) => {
            let cause = error.io_error().map_or_else(|| error.to_string(), ToString::to_string);
            Some(
                Err(Location::whole(error.path().unwrap_or(dir)).problem(format!("cannot read it: {cause}"))),
            )
        }
    };
    let walk = WalkDir::new(dir).follow_links(true).max_depth(MOST_FOLDER_DEPTH).sort_by_file_name();
    walk.into_iter().filter_entry(is_wanted).filter_map(found).collect()
}

fn is_declaration(file: &Path) -> bool {
    file.extension().is_some_and(|extension| {
        ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
    })
}

fn read_file(file: &Path, assembly: &mut Assembly) {
    let location = Location::whole(file);
    let text = match text::read(file) {
        Ok(text) => text,
        Err(cause) => return assembly.unreadable(location.problem(cause), ""),
    };
    match yaml::parse(&text) {
        Ok(documents) => {
            for document in &documents {
                // JSON has no `---`, so a list stands for several documents.
                let each = if let Body::List(items) = &document.body {
                    &items[..]
                } else {
                    std::slice::from_ref(document)
                };
                each.iter().for_each(|node| assembly.add(node, &location));
            }
        }
        Err(error) => {
            assembly.unreadable(Location { line: error.line, ..location }.problem(error.cause), &text)
        }
    }
}
