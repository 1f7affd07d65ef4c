//! Gives the tool the same working directory in each run of a resource, although each run has a scratch folder of its own.
//!
//! `path.cwd` and `abspath()` come from Go's `os.Getwd`, which trusts `PWD` if that leads to the real directory. So a
//! link with a fixed name leads to the scratch folder. No file lies outside that folder, which goes with the run.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use trimtab_backends::files;

/// While this lives, no other run or dry run of the resource on this host can move the link.
pub(super) struct FixedName {
    pub(super) link: PathBuf,
    _lock: File,
}

impl FixedName {
    /// It is not under home, since workers with different homes may run one resource.
    pub(super) fn take(id: &str, scratch: &Path) -> io::Result<Self> {
        let user = rustix::process::geteuid().as_raw();
        let folder = PathBuf::from(format!("/tmp/trimtab-{user}"));
        files::create_private_dir(&folder)?;
        let found = folder.symlink_metadata()?;
        if !found.is_dir() || found.uid() != user || found.mode() & 0o077 != 0 {
            return Err(io::Error::other(format!(
                "{} is not a folder of this user's alone; remove it",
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
