//! Finds the files that a process has open for writing. It sees only the processes that this user
//! may inspect.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A link in `/proc/PID/fd` has its owner's write permission if the file is open for writing.
const OWNER_MAY_WRITE: u32 = 0o200;

/// Returns one of `files` that some process has open for writing. The paths must be canonical.
pub(super) fn open_for_writing(files: &BTreeSet<PathBuf>) -> Option<PathBuf> {
    let entries = |folder: &Path| {
        fs::read_dir(folder)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
    };
    let mut descriptors =
        entries(Path::new("/proc")).flat_map(|process| entries(&process.join("fd")));
    descriptors.find_map(|descriptor| {
        let file = fs::read_link(&descriptor)
            .ok()
            .filter(|file| files.contains(file))?;
        (descriptor.symlink_metadata().ok()?.mode() & OWNER_MAY_WRITE != 0).then_some(file)
    })
}
