//! For `up --watch`: notices edits to a source, and reads it only when they are complete.
//!
//! The watcher notes each file's inode, length and change time (its *stamp*), checks that no
//! program has an edited file open for writing, reads the source, and compares the stamps again. A
//! program that had a file open at the first stamp is either found by the check, or has closed the
//! file since. If it wrote more before closing, the stamps differ and the reading is dropped.

#[cfg(target_os = "linux")]
mod events;
#[cfg(target_os = "linux")]
mod writers;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use trimtab_producer::Watched;

use crate::output;
use crate::repository::Repository;
use crate::settings::Settings;

/// The time between two looks at the files. Files must also stay unchanged for this long before
/// they are read.
pub(crate) const PAUSE: Duration = Duration::from_millis(300);
/// How long a file must stay missing or empty before that counts as an edit. An editor may move a
/// file away before it writes the new one.
const LOSS_PAUSE: Duration = Duration::from_secs(2);

/// Identifies one version of a file. It differs after a `chmod` and after any edit, even one that
/// keeps the length and sets the modification time back.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Stamp {
    inode: u64,
    length: u64,
    changed_at: (i64, i64),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Snapshot {
    stamps: BTreeMap<PathBuf, Stamp>,
    beside_code: BTreeSet<PathBuf>,
}

impl Snapshot {
    fn of(watched: &Watched) -> Self {
        let stamp = |file: PathBuf| {
            let found = file.metadata().ok()?;
            let changed_at = (found.ctime(), found.ctime_nsec());
            Some((
                file,
                Stamp {
                    inode: found.ino(),
                    length: found.len(),
                    changed_at,
                },
            ))
        };
        let files = watched.files();
        Self {
            stamps: files.read.into_iter().filter_map(stamp).collect(),
            beside_code: files.beside_code,
        }
    }

    /// The files that are new or edited, each by its canonical path.
    fn edited_since(&self, earlier: &Self) -> BTreeSet<PathBuf> {
        let edited = self
            .stamps
            .iter()
            .filter(|(file, stamp)| earlier.stamps.get(*file) != Some(stamp));
        edited
            .filter_map(|(file, _)| file.canonicalize().ok())
            .collect()
    }

    /// Whether a file that had content in `earlier` is now missing or empty.
    fn has_lost_since(&self, earlier: &Self) -> bool {
        let is_lost = |file| self.stamps.get(file).is_none_or(|stamp| stamp.length == 0);
        earlier
            .stamps
            .iter()
            .any(|(file, stamp)| stamp.length > 0 && is_lost(file))
    }
}

/// Why edited files cannot be read yet.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Unfinished {
    #[cfg(target_os = "linux")]
    OpenForWriting(PathBuf),
    Git(PathBuf),
}

pub(crate) struct Watcher<'a> {
    settings: &'a Settings,
    dir: &'a Path,
    code_files: BTreeSet<PathBuf>,
    watched: Watched,
    /// The files when they were last read, or `None` before the first reading.
    read: Option<Snapshot>,
    /// The files at the last look, and since when they have been unchanged.
    seen: (Snapshot, Instant),
    /// The reason for waiting that was last printed, so that it is printed only once.
    announced: Option<Unfinished>,
    #[cfg(target_os = "linux")]
    writes: events::Writes,
}

impl<'a> Watcher<'a> {
    pub(crate) fn new(settings: &'a Settings, dir: &'a Path) -> Self {
        let watched = Watched::new(dir, &settings.own_files(), BTreeSet::new());
        Self {
            settings,
            dir,
            code_files: BTreeSet::new(),
            seen: (Snapshot::of(&watched), Instant::now()),
            watched,
            read: None,
            announced: None,
            #[cfg(target_os = "linux")]
            writes: events::Writes::new(),
        }
    }

    /// Makes a later [`look`](Self::look) read the files even if they have not been edited.
    pub(crate) fn read_again(&mut self) {
        self.read = None;
    }

    /// Checks the files once. If an edit is complete, or nothing has been read yet, it calls `load`
    /// and returns the result. Otherwise it returns `None`.
    pub(crate) async fn look<T>(
        &mut self,
        load: impl AsyncFnOnce() -> Result<T>,
    ) -> Option<Result<T>> {
        let now = Snapshot::of(&self.watched);
        #[cfg(target_os = "linux")]
        self.writes.follow(now.stamps.keys());
        if now != self.seen.0 {
            self.seen = (now, Instant::now());
            return None;
        } else if self.read.as_ref() == Some(&now) {
            return None;
        }
        let nothing = Snapshot::default();
        let read = self.read.as_ref().unwrap_or(&nothing);
        if self.seen.1.elapsed()
            < if now.has_lost_since(read) {
                LOSS_PAUSE
            } else {
                PAUSE
            }
        {
            return None;
        } else if let Some(unfinished) = self.unfinished(&now.edited_since(read)) {
            self.announce(unfinished);
            self.seen.1 = Instant::now();
            return None;
        }
        // The edit may name more files, and those must pass the same checks first.
        self.find_files_again();
        if Snapshot::of(&self.watched) != now {
            return None;
        }
        let loaded = load().await;
        if Snapshot::of(&self.watched) != now {
            return None;
        }
        (self.read, self.announced) = (Some(now), None);
        Some(loaded)
    }

    fn find_files_again(&mut self) {
        let own_files = self.settings.own_files();
        if let Ok(source) = self.settings.read_source(self.dir) {
            // After an error, keep watching the earlier files too: loading may have stopped before
            // it reached the file in which the user will fix the error.
            if source.errors.is_empty() {
                self.code_files.clear();
            }
            self.code_files.extend(source.files_read);
        }
        self.watched = Watched::new(self.dir, &own_files, self.code_files.clone());
    }

    fn unfinished(&self, edited: &BTreeSet<PathBuf>) -> Option<Unfinished> {
        #[cfg(target_os = "linux")]
        if let Some(file) = self
            .writes
            .unclosed(edited)
            .or_else(|| writers::open_for_writing(edited))
        {
            return Some(Unfinished::OpenForWriting(file));
        }
        let dir = self.dir.canonicalize().ok();
        let folders = BTreeSet::from_iter(
            edited
                .iter()
                .filter_map(|file| file.parent())
                .chain(dir.as_deref()),
        );
        folders
            .into_iter()
            .find_map(|folder| Repository::around(folder)?.unfinished_work())
            .map(Unfinished::Git)
    }

    fn announce(&mut self, unfinished: Unfinished) {
        if self.announced.as_ref() != Some(&unfinished) {
            output::note(output::plain(match &unfinished {
                #[cfg(target_os = "linux")]
                Unfinished::OpenForWriting(file) => {
                    format!("waiting for a program to finish writing {}", file.display())
                }
                Unfinished::Git(marker) => {
                    format!("waiting for git to finish: {} exists", marker.display())
                }
            }));
            self.announced = Some(unfinished);
        }
    }
}
