//! Gives the tool the same working directory in each run of a resource, although each run has a
//! scratch folder of its own.
//!
//! `path.cwd` and `abspath()` come from Go's `os.Getwd`, which trusts `PWD` if that leads to the
//! real directory. So `PWD` goes through a link with a fixed name, which leads to the scratch
//! folder. The run's files all stay in that folder, and are removed with it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use trimtab_backends::files;

/// A link with a fixed name to a run's scratch folder. While this value lives, no other run or dry
/// run of the resource on this host can move the link.
pub(super) struct FixedName {
    pub(super) link: PathBuf,
    _lock: File,
}

impl FixedName {
    /// Waits for the lock on the link `id`, and points the link at `scratch`. The link is under
    /// `/tmp` and not under home, since workers with different homes may run one resource.
    pub(super) fn take(id: &str, scratch: &Path) -> io::Result<Self> {
        let user = rustix::process::geteuid().as_raw();
        let folder = PathBuf::from(format!("/tmp/trimtab-{user}"));
        files::create_private_dir(&folder)?;
        let found = folder.symlink_metadata()?;
        if !found.is_dir() || found.uid() != user || found.mode() & 0o077 != 0 {
            return Err(io::Error::other(format!(
                "{} is not a private folder that this user owns; remove it",
                folder.display()
            )));
        }
        let link = folder.join(id);
        let lock = files::open_private(&link.with_extension("lock"))?;
        lock.lock()?;
        // A run that was killed leaves its link.
        let _ = fs::remove_file(&link);
        symlink(scratch, &link)?;
        Ok(Self { link, _lock: lock })
    }
}

impl Drop for FixedName {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.link);
    }
}
