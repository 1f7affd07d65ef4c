//! Removes a run's folder, which holds secrets, whatever its module did to it.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use trimtab_backends::{Clock, SystemClock};

/// A folder that is deeper than this is first moved to the top, so that no path grows too long for
/// the system.
const MOST_DEPTH: usize = 8;

enum Task {
    /// Remove this file, or all that is in this folder, which is that many levels down.
    Clear(PathBuf, usize),
    RemoveEmptied(PathBuf),
}

/// Removes `root` and all that is in it, and returns the first error. Unlike `fs::remove_dir_all`,
/// it makes read-only or unreadable folders accessible, does not recurse, and continues past what
/// it cannot remove. It follows no symbolic link.
pub(super) fn remove_tree(root: &Path) -> io::Result<()> {
    let (mut tasks, mut result) = (vec![Task::Clear(root.to_owned(), 0)], Ok(()));
    while let Some(task) = tasks.pop() {
        let done = match task {
            Task::Clear(path, depth) => clear(root, path, depth, &mut tasks),
            Task::RemoveEmptied(folder) => fs::remove_dir(folder),
        };
        if !done
            .as_ref()
            .is_err_and(|error| error.kind() == io::ErrorKind::NotFound)
        {
            result = result.and(done);
        }
    }
    result
}

fn clear(root: &Path, path: PathBuf, depth: usize, tasks: &mut Vec<Task>) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path);
    }
    // This fails for another user's folder, which may still let us in.
    let _ = fs::set_permissions(&path, Permissions::from_mode(0o700));
    if depth > MOST_DEPTH {
        let moved = root.join(SystemClock.fresh_id().to_string());
        fs::rename(path, &moved)?;
        tasks.push(Task::Clear(moved, 1));
        return Ok(());
    }
    tasks.push(Task::RemoveEmptied(path.clone()));
    for entry in fs::read_dir(path)? {
        tasks.push(Task::Clear(entry?.path(), depth + 1));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_too_deep_for_a_path_is_removed_and_what_it_links_to_is_kept() {
        let dir = tempfile::tempdir().unwrap();
        let [root, next, kept] = ["run", "next", "kept"].map(|name| dir.path().join(name));
        fs::create_dir_all(kept.join("inside")).unwrap();
        fs::create_dir(&root).unwrap();
        std::os::unix::fs::symlink(&kept, root.join("link")).unwrap();
        for _ in 0..5000 {
            fs::create_dir(&next).unwrap();
            fs::rename(&root, next.join("folder")).unwrap();
            fs::rename(&next, &root).unwrap();
        }
        remove_tree(&root).unwrap();
        assert!(!root.exists() && kept.join("inside").exists());
        remove_tree(&root).unwrap();
    }
}
