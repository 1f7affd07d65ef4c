//! Follows writes with inotify(7), which also reports the writers that `/proc` hides: another
//! user's, or a container's.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use trimtab_backends::files::parent_of;

/// How long after its last write a file still counts as open. There must be a limit, because
/// truncate(2) is reported as a write and no close follows.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// The most events to read in one call. It is the kernel's default length for an inotify queue.
const MOST_EVENTS: usize = 16_384;

pub(super) struct Writes {
    /// `None` if the user has no inotify instance left.
    inotify: Option<OwnedFd>,
    folders: HashMap<i32, PathBuf>,
    /// The files that were written and not closed since, each with the time of its last write.
    open: HashMap<PathBuf, Instant>,
}

impl Writes {
    pub(super) fn new() -> Self {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok();
        Self {
            inotify,
            folders: HashMap::new(),
            open: HashMap::new(),
        }
    }

    /// Starts watching the folders of `files`, and reads the events since the last call.
    pub(super) fn follow<'a>(&mut self, files: impl Iterator<Item = &'a PathBuf>) {
        let Some(inotify) = &self.inotify else { return };
        let ends = WatchFlags::CLOSE_WRITE | WatchFlags::DELETE | WatchFlags::MOVE;
        for folder in BTreeSet::from_iter(files.map(|file| parent_of(file))) {
            // `EXCL_UNLINK` drops the events of a deleted file, which say nothing about a new file
            // of the same name.
            let watch = inotify::add_watch(
                inotify,
                folder,
                ends | WatchFlags::MODIFY | WatchFlags::EXCL_UNLINK,
            );
            self.folders
                .extend(watch.ok().zip(folder.canonicalize().ok()));
        }
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        for _ in 0..MOST_EVENTS {
            let Ok(event) = reader.next() else { break };
            if event.events().contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
            }
            let Some((folder, name)) = self.folders.get(&event.wd()).zip(event.file_name()) else {
                continue;
            };
            let file = folder.join(OsStr::from_bytes(name.to_bytes()));
            if event.events().contains(ReadFlags::MODIFY) {
                self.open.insert(file, Instant::now());
            } else {
                self.open.remove(&file);
            }
        }
        self.open
            .retain(|_, written_at| written_at.elapsed() < LONGEST_SILENCE);
    }

    /// Returns one of `files` that was written and not yet closed. The paths must be canonical.
    pub(super) fn unclosed(&self, files: &BTreeSet<PathBuf>) -> Option<PathBuf> {
        files
            .iter()
            .find(|file| self.open.contains_key(*file))
            .cloned()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_file_is_unclosed_from_its_first_write_until_its_writer_closes_it() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().canonicalize().unwrap().join("a.yaml");
        let (files, mut writes) = (BTreeSet::from([file.clone()]), Writes::new());
        let mut unclosed = || {
            writes.follow(files.iter());
            writes.unclosed(&files)
        };
        assert_eq!(unclosed(), None);
        let mut writer = std::fs::File::create(&file).unwrap();
        writer.write_all(b"half").unwrap();
        std::fs::read(&file).unwrap();
        assert_eq!(unclosed(), Some(file));
        drop(writer);
        assert_eq!(unclosed(), None);
    }
}
