//! What every part of a run knows. Several of the other modules add methods to [`Driver`].

use std::path::PathBuf;

use serde_json::Value;
use trimtab_schemas::StatePath;

use super::order::Order;

/// One run of a `terraform:` module: its input, and where it works.
pub(super) struct Driver {
    pub(super) order: Order,
    /// The spec, with its references resolved.
    pub(super) data: Value,
    pub(super) path: StatePath,
    /// The resource's path before any rename.
    pub(super) original_path: String,
    pub(super) is_destroy: bool,
    pub(super) dry_run: bool,
    /// The folder that holds cached providers and local states. `None` in a Job.
    pub(super) home: Option<PathBuf>,
    /// The scratch folder.
    pub(super) work: PathBuf,
    /// The root, inside the scratch folder.
    pub(super) dir: PathBuf,
}
