//! Runs a module as a process on this host, under a supervisor that outlives the worker.

mod attention;
mod command;
mod dry;
mod execute;
mod foreground;
mod group;
mod ledger;
mod orphans;
mod pool;
mod protocol;
mod remove;
mod reservations;
mod supervisor;
mod survivors;
mod traces;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tracing::{debug, error};
use trimtab_backends::{Backends, QueueAddress};
use trimtab_schemas::{Action, Id, Module, Place, Record, Run, StatePath};
use trimtab_sdk::{Registry, Report, timed_out};

pub(crate) use self::dry::{remove_abandoned_dry_runs, run_attached};
pub(crate) use self::foreground::run_in_foreground;
pub use self::foreground::{Attachment, Finished};
use self::ledger::Ledger;
use self::pool::Supervisors;
use self::protocol::{FromSupervisor, Order, ToSupervisor};
pub(crate) use self::reservations::Reservation;
use self::reservations::Reservations;
pub use self::supervisor::supervise;
pub(crate) use self::survivors::Survivors;
use self::traces::Trace;
use super::runner::{CANCELLED, LiveOutput, Progress, Runner, is_current};
use crate::error::{Result, WorkerError};
use crate::process_limiter::{ProcessLimiter, ProcessPermit};
use crate::{Telemetry, inputs};

/// The binary must call [`supervise`] when this is its first argument.
pub const SUPERVISE_ARGUMENT: &str = "__supervise";

const HOME_CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// A module that starts no later than this after its run began has its whole timeout.
const LATE_START: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct ProcessSettings {
    /// An absolute path for locks, inputs and results.
    pub runs_dir: PathBuf,
    /// Where a supervisor sends its wake-up when its worker is gone.
    pub queue: QueueAddress,
}

/// Whether this machine has the folder in which the process run at `place` keeps its files. If so,
/// a worker here can tell how the run ends.
pub fn has_files_here(place: &Place) -> bool {
    matches!(place, Place::Process { dir, dir_id, .. } if ledger::dir_id(dir) == Some(*dir_id))
}

pub(crate) struct ProcessRunner {
    settings: ProcessSettings,
    host: String,
    supervisors: Supervisors,
    reservations: Reservations,
    /// The record of each run that this worker started, until its end is announced.
    copies: Mutex<HashMap<StatePath, Record>>,
    backends: Backends,
    registry: Arc<Registry>,
    /// Where the path of each run that ends is sent, indexed by lane.
    ended: [mpsc::Sender<StatePath>; 2],
}

impl ProcessRunner {
    pub(crate) fn new(
        settings: ProcessSettings,
        backends: &Backends,
        registry: Arc<Registry>,
        ended: [mpsc::Sender<StatePath>; 2],
    ) -> Result<Self> {
        let program = command::own_program();
        let runner = Self {
            settings,
            host: rustix::system::uname()
                .nodename()
                .to_string_lossy()
                .into_owned(),
            supervisors: Supervisors::new(
                program.map_err(WorkerError::host("find trimtab's own program"))?,
            ),
            reservations: Reservations::default(),
            copies: Mutex::default(),
            backends: backends.clone(),
            registry,
            ended,
        };
        runner.claim_dir().map(|_| runner)
    }

    /// Returns the id of the directory for runs, which is made anew if it has gone.
    fn claim_dir(&self) -> Result<Id> {
        let dir = &self.settings.runs_dir;
        let claim = || ledger::claim_dir(dir, self.backends.clock.fresh_id());
        ledger::dir_id(dir)
            .map_or_else(claim, Ok)
            .map_err(WorkerError::host(format!("use {}", dir.display())))
    }

    /// Keeps checking that the directory for runs can be written, and marks the worker as unready
    /// while it cannot. Never returns.
    pub(crate) async fn monitor_home(&self, telemetry: &Telemetry) {
        loop {
            tokio::time::sleep(HOME_CHECK_INTERVAL).await;
            // A missing directory is fine if it can be created, which the next run does. Creating
            // it now would undo a person's `rm`.
            let dir = &self.settings.runs_dir;
            let nearest = dir
                .ancestors()
                .find(|folder| folder.exists())
                .unwrap_or(dir);
            let is_usable = nearest.is_dir()
                && rustix::fs::access(nearest, rustix::fs::Access::WRITE_OK).is_ok();
            if telemetry.home_is_usable.swap(is_usable, Relaxed) && !is_usable {
                error!(
                    "{} is not a folder that this worker can write to, so it can start no process",
                    nearest.display()
                );
            }
        }
    }

    /// Takes process permits for the runs that were going before this worker started.
    pub(crate) async fn survivors(&self, limiter: &ProcessLimiter) -> Result<Survivors> {
        let dir = self.settings.runs_dir.clone();
        let failed = WorkerError::host(format!("read {}", dir.display()));
        let found = tokio::task::spawn_blocking(move || ledger::live_runs(&dir)).await;
        Ok(Survivors::new(
            found
                .unwrap_or_else(|error| Err(error.into()))
                .map_err(failed)?,
            limiter,
        ))
    }

    /// Returns the run's directory and its id. If the recorded directory is gone and this worker's
    /// has the same id, the directory was moved, and this worker's is returned.
    fn dir_of(&self, run: &Run) -> Option<(PathBuf, Id)> {
        let Place::Process {
            host, dir, dir_id, ..
        } = &run.place
        else {
            return None;
        };
        let own = &self.settings.runs_dir;
        let has_moved = *host == self.host && !dir.exists() && ledger::dir_id(own) == Some(*dir_id);
        Some((if has_moved { own } else { dir }.clone(), *dir_id))
    }

    /// Returns how a run stands whose directory cannot be found, by searching `/proc`. Only a
    /// worker that could see the run's processes can say that it has ended; for any other it is out
    /// of sight.
    async fn without_ledger(&self, path: &StatePath, run: &Run) -> Result<Progress> {
        let own = &self.settings.runs_dir;
        if !matches!(&run.place, Place::Process { dir, system: Some(system), .. }
            if dir == own && Some(system) == traces::this_system().as_ref())
        {
            return Err(WorkerError::OutOfSight(run.place.to_string()));
        }
        let (ledger, id) = (Ledger::new(own, path, run.id), run.id);
        let found = tokio::task::spawn_blocking(move || traces::of_run(id, ledger.dir())).await;
        let removed = format!("its files in {} were removed", own.display());
        match found
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(WorkerError::host("search /proc"))?
        {
            Trace::Supervisor => Ok(Progress::Ending),
            Trace::Process(pid) => Err(WorkerError::Unsupervised { removed, pid }),
            Trace::None => Ok(Progress::Ended(Report::failure(format!(
                "interrupted: {removed}"
            )))),
        }
    }

    /// Calls `work` with the run's ledger, on a blocking thread. Returns `None` if the run's
    /// directory is not on this host.
    async fn with_ledger<T: Send + 'static>(
        &self,
        path: &StatePath,
        run: &Run,
        work: impl FnOnce(&Ledger) -> io::Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let Some((dir, dir_id)) = self.dir_of(run) else {
            return Ok(None);
        };
        let (action, ledger) = (
            format!("use {}", dir.display()),
            Ledger::new(&dir, path, run.id),
        );
        let done = tokio::task::spawn_blocking(move || {
            (ledger::dir_id(&dir) == Some(dir_id))
                .then(|| work(&ledger))
                .transpose()
        });
        done.await
            .unwrap_or_else(|error| Err(error.into()))
            .map_err(WorkerError::host(action))
    }

    fn order(&self, path: &StatePath, run: &Run, waits_for_lock: bool) -> Option<Order> {
        let (runs_dir, dir_id) = self.dir_of(run)?;
        let queue = self.settings.queue.clone();
        Some(Order {
            runs_dir,
            dir_id,
            path: path.clone(),
            run_id: run.id,
            queue,
            waits_for_lock,
        })
    }

    /// Has a supervisor lock the path for a run that is about to be committed. If none can, the run
    /// is started in the slower way, which also reports any error.
    pub(crate) async fn reserve(&self, path: &StatePath, run: &Run) -> Option<Reservation> {
        let supervisor = self
            .supervisors
            .lock(self.order(path, run, false)?)
            .await
            .ok()??;
        Some(self.reservations.add(run.id, supervisor))
    }

    /// Returns the record as it was when its process was started, unless its timer has since given
    /// a worker cause to write it.
    pub(crate) fn take_copy(&self, path: &StatePath) -> Option<Record> {
        let copy = self.copies.lock().remove(path)?;
        copy.due
            .is_some_and(|due| due.at > self.backends.clock.now())
            .then_some(copy)
    }

    /// Has a supervisor start the run. If the input cannot be resolved, the supervisor records that
    /// cause as the run's end, behind the same fence as a start.
    async fn start(
        &self,
        record: &Record,
        run: &Run,
        process_permit: Option<ProcessPermit>,
    ) -> Result<()> {
        let (path, failed) = (&record.path, || WorkerError::host("start a supervisor"));
        let Some(order) = self.order(path, run, true) else {
            return Ok(());
        };
        // Cap the timeout: workers on other hosts rely on the module stopping soon after the
        // deadline.
        let time_left = (run.deadline + LATE_START).since(self.backends.clock.now());
        let invocation = match time_left.is_zero() {
            _ if run.cancel.is_some() => Ok(Err(CANCELLED.into())),
            true => Ok(Err(format!(
                "{} before a worker could start it",
                timed_out(run.timeout())
            )
            .into())),
            false => inputs::invocation(&self.backends, &self.registry, record, run).await,
        };
        let answer = match invocation {
            Ok(invocation) => ToSupervisor::Start(invocation.map(|mut invocation| {
                invocation.timeout = invocation.timeout.min(time_left);
                Box::new(invocation)
            })),
            // The run may give its slots back only once it is certain that no other worker has
            // started it, so the supervisor must record the postponement.
            Err(error) if !record.slots.is_empty() => ToSupervisor::Postpone(error.to_string()),
            Err(error) => return Err(error),
        };
        let follow = |supervisor, reply| {
            self.copies.lock().insert(path.clone(), record.clone());
            let ended = self.ended[run.lane as usize].clone();
            self.supervisors
                .follow(supervisor, reply, path.clone(), process_permit, ended);
        };
        // A supervisor that has waited too long for this answer has let go of the lock, and declines.
        if let Some(mut supervisor) = self.reservations.take(run.id)
            && let Ok(reply @ (FromSupervisor::Started | FromSupervisor::Ended)) =
                supervisor.ask(&answer).await
        {
            follow(supervisor, reply);
            return Ok(());
        }
        let Some(mut supervisor) = self.supervisors.lock(order).await.map_err(failed())? else {
            debug!(run_id = %run.id, "another supervisor has this run or its lock");
            return Ok(());
        };
        // The fence: the supervisor holds the path's lock during this read, and starts nothing
        // until this worker tells it to.
        if !is_current(&*self.backends.store, path, run).await? {
            return Ok(());
        }
        let reply = supervisor.ask(&answer).await.map_err(failed())?;
        follow(supervisor, reply);
        Ok(())
    }
}

#[async_trait]
impl Runner for ProcessRunner {
    fn place(&self, _: &StatePath, _: &Module) -> Result<Place> {
        let (host, dir) = (self.host.clone(), self.settings.runs_dir.clone());
        Ok(Place::Process {
            host,
            dir,
            dir_id: self.claim_dir()?,
            system: traces::this_system(),
        })
    }

    async fn advance(
        &self,
        record: &Record,
        run: &Run,
        process_permit: Option<ProcessPermit>,
    ) -> Result<Progress> {
        let is_cancelled = run.cancel.is_some();
        let progress = match self
            .with_ledger(&record.path, run, Ledger::progress)
            .await?
        {
            None => return self.without_ledger(&record.path, run).await,
            Some(Some(progress)) => progress,
            Some(None) if process_permit.is_none() && !is_cancelled => Progress::NeedsRoom,
            Some(None) => {
                self.start(record, run, process_permit).await?;
                Progress::Running
            }
        };
        if is_cancelled && matches!(progress, Progress::Running) {
            // Look again soon: a supervisor that is only just starting has missed the signal.
            self.attend(record, run).await?;
            return Ok(Progress::Ending);
        }
        Ok(progress)
    }

    async fn attend(&self, record: &Record, run: &Run) -> Result<Option<Box<dyn LiveOutput>>> {
        let is_cancelled = run.cancel.is_some();
        let signal = move |ledger: &Ledger| {
            let scratch = ledger.scratch();
            if is_cancelled {
                attention::cancel(&scratch)?;
            }
            Ok(Box::new(attention::ProcessOutput {
                scratch,
                masker: None,
            }) as Box<dyn LiveOutput>)
        };
        self.with_ledger(&record.path, run, signal).await
    }

    async fn clean_up(&self, record: &Record, run: &Run) -> Result<()> {
        self.with_ledger(&record.path, run, Ledger::remove).await?;
        if run.action != Action::Destroy {
            return Ok(());
        }
        for path in record.former_paths.iter().chain([&record.path]) {
            let (registry, own) = (self.registry.clone(), path.clone());
            let program = record.desired.declared.module.program.clone();
            let remove = move |ledger: &Ledger| {
                // Another resource may have the path by now, and be running.
                if let Some(driver) = registry.driver_of(&program)
                    && let Some(_lock) = ledger.lock_unstarted(false)?
                {
                    driver.remove_files_of(&own)?;
                }
                ledger.remove_if_idle()
            };
            self.with_ledger(path, run, remove).await?;
        }
        Ok(())
    }
}
