//! Remembers, for each user, the home in which a source folder was last applied. Nothing else leads from a folder to a
//! home that lies outside its repository.

use std::path::{Path, PathBuf};
use std::{fs, io};

use trimtab_backends::files;
use trimtab_schemas::canonical;

/// A symbolic link to the home, in the user's state directory as the XDG Base Directory Specification has it.
fn link_for(source: &Path) -> Option<PathBuf> {
    let folder = |name| {
        std::env::var_os(name)
            .map(PathBuf::from)
            .filter(|folder| folder.is_absolute())
    };
    let state = folder("XDG_STATE_HOME").or_else(|| Some(folder("HOME")?.join(".local/state")))?;
    Some(
        state
            .join("trimtab/homes")
            .join(canonical::sha256_hex(source.as_os_str().as_encoded_bytes())),
    )
}

/// `source` must be canonical.
pub(super) fn home_of(source: &Path) -> Option<PathBuf> {
    fs::read_link(link_for(source)?).ok()
}

pub(crate) fn remember(source: &Path, home: &Path) -> io::Result<()> {
    let source = source.canonicalize()?;
    let Some(link) = link_for(&source).filter(|_| home_of(&source).as_deref() != Some(home)) else {
        return Ok(());
    };
    files::create_private_dir(files::parent_of(&link))?;
    let _ = fs::remove_file(&link);
    std::os::unix::fs::symlink(home, link)
}
