//! Bounds on what users hand to trimtab. `docs/reference/limits.md` lists them.

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

pub const PATH_BYTES: usize = 255;
pub const FILE_BYTES: usize = 32 * MIB;
/// How deeply a declaration file or a module's `output.json` may nest.
pub const NESTING: usize = 64;
/// YAML nodes in one file, with aliases expanded.
pub const FILE_NODES: usize = 2_000_000;
pub const SPEC_BYTES: usize = 4 * MIB;
/// The files of a Terraform root and of its local modules, together.
pub const CODE_BYTES: usize = 16 * MIB;
/// The settings of a Terraform backend. They are copied into `Observed::memory`, which must stay
/// small enough to be inline.
pub const BACKEND_BYTES: usize = 4 * KIB;
/// The parents of a resource that is being moved. A move writes two rows for each parent, in one
/// transaction of at most 100 writes, which also holds its history and its rows in the index.
pub const PARENTS_OF_MOVED: usize = 35;
/// Declarations in one source.
pub const SOURCE_DOCUMENTS: usize = 1_100_000;
/// What a source holds in memory: declarations, manifests and Terraform code, with aliases
/// expanded.
pub const SOURCE_BYTES: usize = 256 * MIB;
/// How many errors are listed for one source, and likewise how many warnings.
pub const PROBLEMS: usize = 1000;
/// One reply of a cluster, of Vault or of any other service.
pub const REPLY_BYTES: usize = 16 * MIB;
pub const OUTPUT_BYTES: usize = MIB;
pub const LOG_BYTES: usize = 64 * KIB;
/// What is kept of one plan, besides the addresses of the objects that it destroys.
pub const PLAN_BYTES: usize = 256 * KIB;
pub const MESSAGE_BYTES: usize = MIB;
/// The largest cap of an Account, and the largest `max_concurrent` of a rollout.
pub const CAP: usize = 1000;
pub const WAVES: usize = 100;
pub const PAUSES: usize = 200;
/// The longest chain of dependencies, counted in resources.
pub const DEPTH: usize = 100;

// The limits from here to `INLINE_BYTES` keep the largest record under DynamoDB's 400 KB an item.
pub const PARENTS: usize = 200;
/// The paths of one resource's parents, together.
pub const PARENT_BYTES: usize = 20 * KIB;
/// Each list of secret store entries that a record has yet to remove. This holds about 100 names of
/// a usual length.
pub const SECRET_NAMES_BYTES: usize = 8 * 1024;
/// The sources in a Source's `readable_by`, and the length of each name.
pub const READERS: usize = 50;
pub const READER_BYTES: usize = 63;
pub const MODULE_BYTES: usize = 16 * KIB;
/// The largest [`Content`](crate::Content) that a record holds inline.
pub const INLINE_BYTES: usize = 8 * KIB;
/// The longest cause of a failure that a record keeps.
pub const CAUSE_BYTES: usize = 1024;

/// Shortens text for a record or a log line, marking the cut.
pub fn clip(text: &str, max_bytes: usize) -> String {
    if text.len() <= max_bytes {
        return text.to_owned();
    }
    format!("{}…", &text[..text.floor_char_boundary(max_bytes)])
}

/// Whether `paths` are within the limits on one resource's parents, multiplied by `times`.
pub fn fit_as_parents<'a>(
    paths: impl ExactSizeIterator<Item = &'a crate::StatePath>,
    times: usize,
) -> bool {
    paths.len() <= times * PARENTS
        && paths.map(|path| path.as_str().len()).sum::<usize>() <= times * PARENT_BYTES
}
