//! Bounds on what users hand to trimtab. `docs/reference/limits.md` lists them.

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

pub const PATH_BYTES: usize = 255;
pub const FILE_BYTES: usize = 32 * MIB;
pub const NESTING: usize = 64;
/// YAML nodes in one file, with aliases expanded.
pub const FILE_NODES: usize = 2_000_000;
pub const SPEC_BYTES: usize = 4 * MIB;
/// The files of a Terraform root and of its local modules, together.
pub const CODE_BYTES: usize = 16 * MIB;
/// The settings of a Terraform backend. A record's memory holds them, and must stay inline.
pub const BACKEND_BYTES: usize = 4 * KIB;
/// A move rewrites two rows for each parent, in one transaction of at most 100 writes.
pub const PARENTS_OF_MOVED: usize = 45;
/// Declarations in one source.
pub const SOURCE_DOCUMENTS: usize = 250_000;
/// What a source holds in memory: declarations, manifests and Terraform code, with aliases expanded.
pub const SOURCE_BYTES: usize = 256 * MIB;
/// Errors that are listed for one source, and warnings.
pub const PROBLEMS: usize = 1000;
/// One reply of a cluster, of Vault or of any other service.
pub const REPLY_BYTES: usize = 16 * MIB;
pub const OUTPUT_BYTES: usize = MIB;
pub const LOG_BYTES: usize = 64 * KIB;
pub const MESSAGE_BYTES: usize = MIB;
pub const CAP: usize = 1000;
pub const WAVES: usize = 100;
pub const PAUSES: usize = 200;
/// The longest chain of dependencies, counted in resources.
pub const DEPTH: usize = 100;

// These four keep the largest record under DynamoDB's 400 KB an item.
pub const PARENTS: usize = 200;
/// The paths of one resource's parents, together.
pub const PARENT_BYTES: usize = 20 * KIB;
/// Of each list of entries that a record has yet to remove from the secret store: about 100 names of a usual length.
pub const SECRET_NAMES_BYTES: usize = 8 * 1024;
pub const MODULE_BYTES: usize = 16 * KIB;
pub const INLINE_BYTES: usize = 8 * KIB;

/// Shortens text for a record or a log line, marking the cut.
pub fn clip(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(max_bytes)])
}

/// Whether `paths` are within `times` the limits on one resource's parents.
pub fn fit_as_parents<'a>(
    paths: impl ExactSizeIterator<Item = &'a crate::StatePath>,
    times: usize,
) -> bool {
    paths.len() <= times * PARENTS
        && paths.map(|path| path.as_str().len()).sum::<usize>() <= times * PARENT_BYTES
}
