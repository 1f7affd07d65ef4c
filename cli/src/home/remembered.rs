//! Remembers, for each user, which home a source folder was last applied with. This is the only way
//! to find a home that lies outside the folder's repository.

use std::path::{Path, PathBuf};
use std::{fs, io};

use trimtab_backends::files;
use trimtab_schemas::canonical;

/// The path of the symbolic link that points to the home of `source`. It is in the user's XDG state
/// directory.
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

/// The home that is remembered for `source`, which must be a canonical path.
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
