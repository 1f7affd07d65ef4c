//! The ledger: the files in which this host records a path's runs.
//!
//! ```text
//! runs/id                       tells this directory from any other
//! runs/<path digest>/lock       held by the supervisor for the whole run
//! runs/<path digest>/<run>/     the input file and $WORK
//! runs/<path digest>/<run>.started   written before the module executes
//! runs/<path digest>/<run>.ended     written after its processes are gone
//! ```

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use trimtab_backends::{Clock, SystemClock, files};
use trimtab_schemas::{Id, StatePath, Timestamp};
use trimtab_sdk::Report;

use super::group::Group;
use super::remove::remove_tree;
use crate::process_limiter::ProcessKind;
use crate::runners::runner::Progress;

const LOCK_TRIES: u32 = 400;
const LOCK_PAUSE: Duration = Duration::from_millis(5);
/// How long after a run's timeout a healthy supervisor has surely ended the run. After that, a
/// worker kills the supervisor.
const SUPERVISOR_GRACE: Duration = Duration::from_secs(120);

pub(super) fn is_disk_full(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    )
}

pub(super) fn dir_id(runs_dir: &Path) -> Option<Id> {
    fs::read_to_string(runs_dir.join("id"))
        .ok()?
        .trim()
        .parse()
        .ok()
}

/// Creates the directory if need be, and returns its id, which becomes `fresh` if it has none. If
/// workers race here, the first id to be written wins.
pub(super) fn claim_dir(runs_dir: &Path, fresh: Id) -> io::Result<Id> {
    files::create_private_dir(runs_dir)?;
    if dir_id(runs_dir).is_none() {
        let mut draft = tempfile::NamedTempFile::new_in(runs_dir)?;
        writeln!(draft, "{fresh}")?;
        draft.as_file().sync_all()?;
        let _ = draft.persist_noclobber(runs_dir.join("id"));
        File::open(runs_dir)?.sync_all()?;
    }
    dir_id(runs_dir).ok_or_else(|| io::Error::other("its `id` file cannot be read"))
}

#[derive(Serialize, Deserialize)]
struct Started {
    module: Group,
    supervisor: Group,
    deadline: Timestamp,
    #[serde(default)]
    kind: ProcessKind,
}

/// Returns the runs that are going. It also removes the folders of paths that have no run.
pub(super) fn live_runs(runs_dir: &Path) -> io::Result<Vec<(Ledger, ProcessKind)>> {
    let mut found = Vec::new();
    for dir in fs::read_dir(runs_dir)?
        .flatten()
        .map(|entry| entry.path())
        .filter(|dir| dir.is_dir())
    {
        let files = fs::read_dir(&dir)
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path());
        for started in files.filter(|file| file.extension().is_some_and(|kind| kind == "started")) {
            let run = started
                .file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned();
            let ledger = Ledger {
                dir: dir.clone(),
                run,
            };
            found.extend(ledger.live_kind().map(|kind| (ledger, kind)));
        }
        // Ignore a failure: a folder that stays does no harm.
        let _ = Ledger {
            dir,
            run: String::new(),
        }
        .remove_if_idle();
    }
    Ok(found)
}

/// A held lock on a path. Dropping it unlocks explicitly, because closing is not enough: a child
/// that is being spawned holds a copy of the descriptor for a moment.
pub(super) struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// The files of one run.
pub(super) struct Ledger {
    dir: PathBuf,
    run: String,
}

impl Ledger {
    pub(super) fn new(runs_dir: &Path, path: &StatePath, run: Id) -> Self {
        Self {
            dir: runs_dir.join(&path.digest()[..32]),
            run: run.to_string(),
        }
    }

    pub(super) fn scratch(&self) -> PathBuf {
        self.dir.join(&self.run)
    }

    fn file(&self, kind: &str) -> PathBuf {
        self.scratch().with_extension(kind)
    }

    pub(super) fn dir(&self) -> &Path {
        &self.dir
    }

    /// Takes the path's lock. Returns `None` if someone else holds it, or if the lock file has been
    /// removed meanwhile and so locks nothing.
    fn try_lock(&self) -> io::Result<Option<Lock>> {
        let file = match files::open_private(&self.dir.join("lock")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        match file.try_lock() {
            Ok(()) => Ok((file.metadata()?.nlink() > 0).then_some(Lock(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Removes the path's folder if it holds only the lock file, and no one holds that lock.
    pub(super) fn remove_if_idle(&self) -> io::Result<()> {
        if let Some(_lock) = self.try_lock()?
            && fs::read_dir(&self.dir)?.count() == 1
        {
            fs::remove_file(self.dir.join("lock"))?;
            // A supervisor may have made a new lock in it since.
            let _ = fs::remove_dir(&self.dir);
        }
        Ok(())
    }

    /// Returns the run's kind of process, or `None` unless the run is going under a live
    /// supervisor.
    pub(super) fn live_kind(&self) -> Option<ProcessKind> {
        let started = self.unended().ok()??;
        self.try_lock().ok()?.is_none().then_some(started.kind)
    }

    /// Takes the path's lock in order to start the run. Returns `None` if the run has already been
    /// started, or if someone else holds the lock: with `waits`, for two seconds.
    pub(super) fn lock_unstarted(&self, waits: bool) -> io::Result<Option<Lock>> {
        for _ in 0..if waits { LOCK_TRIES } else { 1 } {
            if !self.dir.try_exists()? {
                files::create_private_dir(&self.dir)?;
                File::open(files::parent_of(&self.dir))?.sync_all()?;
            }
            let lock = self.try_lock()?;
            if self.file("started").try_exists()? || self.file("ended").try_exists()? {
                break;
            } else if lock.is_some() {
                return Ok(lock);
            }
            std::thread::sleep(LOCK_PAUSE);
        }
        Ok(None)
    }

    /// Removes the files of the path's other runs, and kills their processes: a run that was
    /// forgotten by force may still be alive. The caller must hold the lock, and its run must be
    /// current.
    pub(super) fn clear_other_runs(&self) -> io::Result<()> {
        for entry in fs::read_dir(&self.dir)? {
            let file = entry?.path();
            let Some(run) = file
                .file_stem()
                .and_then(|stem| stem.to_str())
                .filter(|stem| stem.parse::<Id>().is_ok())
            else {
                continue;
            };
            let other = Self {
                dir: self.dir.clone(),
                run: run.to_owned(),
            };
            if let Some(started) = other.unended()? {
                started.module.kill()?;
            }
            other.remove()?;
        }
        Ok(())
    }

    /// Records the supervisor's session, before the module is spawned.
    ///
    /// A child keeps its copy of the lock until it calls `exec`. So even if the supervisor dies
    /// while spawning, whoever gets the lock next finds the child in the recorded session.
    pub(super) fn record_start(&self, deadline: Timestamp, kind: ProcessKind) -> io::Result<()> {
        let started = Started {
            module: Group::own_session()?,
            supervisor: Group::led_by(std::process::id()),
            deadline,
            kind,
        };
        files::write_durably(&self.file("started"), &serde_json::to_vec(&started)?)
    }

    pub(super) fn record_end(&self, report: &Report) -> io::Result<()> {
        // The input holds secrets, so remove it first. If that fails, the worker's clean-up tries
        // again and logs the failure.
        let _ = remove_tree(&self.scratch());
        files::write_durably(&self.file("ended"), &serde_json::to_vec(report)?)
    }

    fn started(&self) -> io::Result<Option<Started>> {
        Ok(files::read_if_present(&self.file("started"))?
            .map(|bytes| serde_json::from_slice(&bytes))
            .transpose()?)
    }

    fn ended(&self) -> io::Result<Option<Report>> {
        let read = |bytes: Vec<u8>| {
            serde_json::from_slice(&bytes)
                .unwrap_or_else(|_| Report::failure("its saved result cannot be read"))
        };
        Ok(files::read_if_present(&self.file("ended"))?.map(read))
    }

    /// Returns the start record of a run that has started and not ended. Only such a run's
    /// processes may be killed, because after the end its supervisor takes other runs.
    ///
    /// Clean-up removes `started` and then `ended`. Reading them in the opposite order means that a
    /// run which is being cleaned up is never taken for an unended one.
    fn unended(&self) -> io::Result<Option<Started>> {
        if self.file("ended").try_exists()? {
            Ok(None)
        } else {
            self.started()
        }
    }

    /// Returns how the run stands, or `None` if it has not been started. If its supervisor has
    /// died, this kills the module and records the run as interrupted.
    pub(super) fn progress(&self) -> io::Result<Option<Progress>> {
        if let Some(report) = self.ended()? {
            return Ok(Some(Progress::Ended(report)));
        }
        let Some(started) = self.started()? else {
            return Ok(None);
        };
        let Some(_lock) = self.try_lock()? else {
            // Kill a supervisor that is long overdue. That hits no other run, because a supervisor
            // takes no further order after its run's deadline.
            if SystemClock.now() > started.deadline + SUPERVISOR_GRACE && self.unended()?.is_some()
            {
                started.supervisor.kill()?;
            }
            return Ok(Some(Progress::Running));
        };
        if self.unended()?.is_none() {
            return Ok(Some(
                self.ended()?.map_or(Progress::Running, Progress::Ended),
            ));
        }
        started.module.kill()?;
        let report = Report::failure("interrupted: its supervisor died");
        self.record_end(&report)?;
        Ok(Some(Progress::Ended(report)))
    }

    /// Removes the run's files. `started` goes before `ended`, so that the run never looks
    /// interrupted.
    pub(super) fn remove(&self) -> io::Result<()> {
        if let Err(error) = remove_tree(&self.scratch()) {
            tracing::warn!(
                "cannot remove all of {}, which may hold secrets: {error}",
                self.scratch().display()
            );
        }
        ["started", "ended"].into_iter().try_for_each(|kind| {
            match fs::remove_file(self.file(kind)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                removed => removed,
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::CommandExt;
    use std::process::Command;

    use super::*;

    /// Named pipes hold the worker at its read of `started`, and then at the lock.
    #[test]
    fn a_worker_that_froze_while_a_run_ended_and_was_cleaned_up_kills_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let ledger = Ledger {
            dir: dir.path().to_owned(),
            run: Id::default().to_string(),
        };
        let (file, lock) = (ledger.file("started"), dir.path().join("lock"));
        assert!(
            Command::new("mkfifo")
                .args([&file, &lock])
                .status()
                .unwrap()
                .success()
        );
        let mut next_run = Command::new("sleep")
            .arg("60")
            .process_group(0)
            .spawn()
            .unwrap();
        let group = Group::led_by(next_run.id());
        let started = Started {
            module: group.clone(),
            supervisor: group,
            deadline: SystemClock.now(),
            kind: ProcessKind::Command,
        };

        let worker = std::thread::spawn(move || ledger.progress());
        fs::write(&file, serde_json::to_vec(&started).unwrap()).unwrap();
        fs::remove_file(&file).unwrap();
        let _reader = File::open(lock).unwrap();
        assert!(matches!(
            worker.join().unwrap(),
            Ok(Some(Progress::Running))
        ));
        assert!(next_run.try_wait().unwrap().is_none());
        next_run.kill().unwrap();
        next_run.wait().unwrap();
    }
}
