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
    let mut assembly = Assembly::new(registry.types(), &budget);
    let native_dir = match read_tree(dir, ignored, &budget)? {
        Some(tree) => {
            assembly.add_tree(tree);
            dir.join("trimtab")
        }
        None => dir.to_owned(),
    };
    if native_dir.symlink_metadata().is_ok() {
        assembly.add_files(
            walk::files(&native_dir, ignored, walk::is_declaration),
            ignored,
        )?;
    }
    budget.check(&Location::whole(dir))?;
    // An empty checkout is far likelier a mistake than a wish to orphan everything.
    assembly.finish().ok_or_else(|| {
        Location::whole(dir).problem("it holds no declarations (.yaml, .yml or .json)")
    })
}

/// Every file in `dir` that [`load`] might read as a declaration or as a tree's values, in a fixed
/// order.
pub(crate) fn source_files(dir: &Path, ignored: &[PathBuf]) -> Vec<PathBuf> {
    let values = dir.join("data").is_dir().then(|| dir.join("resources"));
    let wanted = |file: &Path| {
        walk::is_declaration(file)
            || values
                .as_ref()
                .is_some_and(|values| file.starts_with(values))
    };
    walk::files(dir, ignored, wanted)
        .into_iter()
        .flatten()
        .collect()
}
