//! Reads a directory as a source: either native declarations or an app-interface tree.

use std::path::{Path, PathBuf};

use trimtab_sdk::Registry;

use crate::budget::Budget;
use crate::native::Assembly;
use crate::{Location, Problem, Source, TreeReader, walk};

/// Reads the source in `dir`. A broken declaration does not fail the call, and is reported in
/// [`Source::errors`]. `ignored` names trimtab's own files and folders, in case they lie inside
/// `dir`.
pub fn load(
    dir: &Path,
    ignored: &[PathBuf],
    registry: &Registry,
    read_tree: TreeReader,
) -> Result<Source, Problem> {
    match std::fs::metadata(dir) {
        Ok(found) if found.is_dir() => {}
        Ok(_) => {
            return Err(Location::whole(dir)
                .problem("it is not a directory; give the folder that holds it"));
        }
        Err(error) => return Err(Location::whole(dir).problem(format!("cannot read it: {error}"))),
    }
    let budget = Budget::default();
    let tree = read_tree(dir, ignored, &budget)?;
    let native_dir = if tree.is_some() {
        dir.join("trimtab")
    } else {
        dir.to_owned()
    };
    let mut assembly = Assembly::new(registry.types(), tree.as_deref(), &budget);
    if native_dir.symlink_metadata().is_ok() {
        assembly.add_files(
            walk::files(&native_dir, ignored, walk::is_declaration),
            ignored,
        )?;
    }
    assembly.add_tree();
    budget.check(&Location::whole(dir))?;
    // An empty checkout is far likelier a mistake than a wish to orphan everything.
    assembly.finish().ok_or_else(|| {
        Location::whole(dir).problem("it holds no declarations (.yaml, .yml or .json)")
    })
}

/// Every file in `dir` that [`load`] might read as a declaration or as a tree's values, in a fixed
/// order.
pub(crate) fn source_files(dir: &Path, ignored: &[PathBuf]) -> Vec<PathBuf> {
    let mut files = walk::files(dir, ignored, walk::is_declaration);
    if dir.join("data").is_dir() {
        for folder in ["data", "resources"] {
            let of_tree = |file: &Result<PathBuf, Problem>| {
                folder == "resources" || file.as_ref().is_ok_and(|file| walk::is_declaration(file))
            };
            files.extend(
                walk::as_bundler(&dir.join(folder), ignored)
                    .into_iter()
                    .filter(of_tree),
            );
        }
    }
    Vec::from_iter(std::collections::BTreeSet::from_iter(
        files.into_iter().flatten(),
    ))
}
