//! What the producer needs of a tree: a repository that declares resources in qontract-reconcile's
//! format.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use trimtab_schemas::StatePath;

use crate::budget::Budget;
use crate::{Ignored, Location, Problem, Resource};

/// Reads a folder as a tree, leaving out the given files. Returns `None` if the folder is not one.
pub type TreeReader = fn(&Path, &[PathBuf], &Budget) -> Result<Option<Tree>, Problem>;

pub struct Tree {
    /// A resource is `None` if its declaration is broken.
    pub resources: Vec<(StatePath, Location, Option<Resource>)>,
    /// The errors. They are a set, since one broken file may give many resources the same error.
    pub errors: BTreeSet<Problem>,
    pub warnings: Vec<Problem>,
    /// A file that could not be read may declare resources, so a missing resource must not be
    /// orphaned.
    pub may_hide_resources: bool,
    pub ignored: Ignored,
    /// Whether a tree has its own module for a type such as `aws/rds`.
    pub has_type: fn(&str) -> bool,
}
