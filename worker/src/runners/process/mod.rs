//! Runs a module as a process on this host, under a supervisor that outlives the worker.

mod command;
mod dry;
mod execute;
mod group;
mod ledger;
mod orphans;
mod pool;
mod protocol;
mod remove;
mod supervisor;

use std::io;
use std::path::PathBuf;

use async_trait::async_trait;
use tokio::sync::mpsc;
use tracing::debug;
use trimtab_backends::{Backends, QueueAddress};
use trimtab_schemas::{Id, Module, Place, Record, Run, StatePath};

pub(crate) use self::dry::{remove_abandoned_dry_runs, run_attached};
use self::ledger::Ledger;
use self::pool::Supervisors;
use self::protocol::{Order, ToSupervisor};
pub use self::supervisor::supervise;
use super::{Progress, Runner, is_current};
use crate::error::{Result, WorkerError};
use crate::inputs;
use crate::room::Slot;

/// The binary must call [`supervise`] when this is its first argument.
pub const SUPERVISE_ARGUMENT: &str = "__supervise";

#[derive(Clone, Debug)]
pub struct ProcessSettings {
    /// An absolute path for locks, inputs and results.
    pub runs_dir: PathBuf,
    /// An absolute path for providers and local state.
    pub terraform_home: PathBuf,
    /// Where a supervisor sends its wake-up when its worker is gone.
    pub queue: QueueAddress,
    /// How many of the worker's processes may be Terraform's.
    pub max_terraform: usize,
}

pub(crate) struct ProcessRunner {
    settings: ProcessSettings,
    dir_id: Id,
    host: String,
    supervisors: Supervisors,
    backends: Backends,
    /// By lane.
    ended: [mpsc::Sender<StatePath>; 2],
}

impl ProcessRunner {
    pub(crate) fn new(
        settings: ProcessSettings,
        backends: &Backends,
        ended: [mpsc::Sender<StatePath>; 2],
    ) -> Result<Self> {
        let dir = &settings.runs_dir;
        let dir_id = ledger::claim_dir(dir, backends.clock.fresh_id())
            .map_err(WorkerError::host(format!("use {}", dir.display())))?;
        let program = command::own_program();
        Ok(Self {
            settings,
            dir_id,
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            supervisors: Supervisors::new(program.map_err(WorkerError::host("find trimtab's own program"))?),
            backends: backends.clone(),
            ended,
        })
    }

    /// The run's directory and its id. If that is this worker's own, it may have been moved since.
    fn dir_of(&self, run: &Run) -> Option<(PathBuf, Id)> {
        let Place::Process { host, dir, dir_id } = &run.place else { return None };
        let has_moved = *host == self.host && *dir_id == self.dir_id && !dir.exists();
        Some((if has_moved { &self.settings.runs_dir } else { dir }.clone(), *dir_id))
    }

    /// `None` if the run's directory is not on this host.
    async fn with_ledger<T: Send + 'static>(
        &self,
        path: &StatePath,
        run: &Run,
        work: impl FnOnce(&Ledger) -> io::Result<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let Some((dir, dir_id)) = self.dir_of(run) else { return Ok(None) };
        let (action, ledger) = (format!("use {}", dir.display()), Ledger::new(&dir, path, run.id));
        let done = tokio::task::spawn_blocking(move || {
            (ledger::dir_id(&dir) == Some(dir_id)).then(|| work(&ledger)).transpose()
        });
        done.await.unwrap_or_else(|error| Err(error.into())).map_err(WorkerError::host(action))
    }

    /// An unresolvable input ends the run with that cause, behind the same fence.
    async fn start(&self, record: &Record, run: &Run, slot: Option<Slot>) -> Result<()> {
        let (path, failed) = (&record.path, || WorkerError::host("start a supervisor"));
        let Some((runs_dir, _)) = self.dir_of(run) else { return Ok(()) };
        let mut invocation = inputs::invocation(&self.backends, record, run).await?;
        invocation
            .iter_mut()
            .for_each(|invocation| invocation.set_terraform_home(&self.settings.terraform_home));
        let order =
            Order { runs_dir, path: path.clone(), run_id: run.id, queue: self.settings.queue.clone() };
        let Some(mut supervisor) = self.supervisors.lock(order).await.map_err(failed())? else {
            debug!(run_id = %run.id, "another supervisor has the path");
            return Ok(());
        };
        // The supervisor holds the lock during this read, and starts nothing without the answer.
        if !is_current(&*self.backends.store, path, run).await? {
            return Ok(());
        }
        let reply = supervisor.ask(&ToSupervisor::Start(invocation.map(Box::new))).await.map_err(failed())?;
        self.supervisors.follow(supervisor, reply, path.clone(), slot, self.ended[run.lane as usize].clone());
        Ok(())
    }
}

#[async_trait]
impl Runner for ProcessRunner {
    fn place(&self, _: &StatePath, _: &Module) -> Place {
        Place::Process { host: self.host.clone(), dir: self.settings.runs_dir.clone(), dir_id: self.dir_id }
    }

    async fn advance(&self, record: &Record, run: &Run, slot: Option<Slot>) -> Result<Progress> {
        match self.with_ledger(&record.path, run, Ledger::progress).await? {
            None => Ok(Progress::OutOfSight),
            Some(Some(progress)) => Ok(progress),
            Some(None) => self.start(record, run, slot).await.map(|()| Progress::Going),
        }
    }

    async fn clean_up(&self, path: &StatePath, run: &Run) -> Result<()> {
        self.with_ledger(path, run, Ledger::remove).await.map(drop)
    }
}
