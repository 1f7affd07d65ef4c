//! Runs a module as a process on this host, under a supervisor that outlives the worker.

mod execute;
mod group;
mod ledger;
mod protocol;
mod supervisor;

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use async_trait::async_trait;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc;
use tracing::debug;
use trimtab_backends::{Backends, QueueAddress};
use trimtab_schemas::{Id, Module, Place, Record, Run, StatePath};

pub(crate) use self::execute::run_attached;
use self::ledger::Ledger;
use self::protocol::{FromSupervisor, Order, ToSupervisor};
pub use self::supervisor::supervise;
use super::{Progress, Runner, is_current};
use crate::error::{Result, WorkerError};
use crate::inputs;
use crate::room::Slot;

/// The binary must call [`supervise`] when this is its first argument.
pub const SUPERVISE_ARGUMENT: &str = "__supervise";

const HANDSHAKE_WAIT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct ProcessSettings {
    /// An absolute path for locks, inputs and results.
    pub runs_dir: PathBuf,
    /// An absolute path for providers and local state.
    pub terraform_home: PathBuf,
    /// Where a supervisor sends its wake-up when its worker is gone.
    pub queue: QueueAddress,
}

pub(crate) struct ProcessRunner {
    settings: ProcessSettings,
    dir_id: Id,
    host: String,
    program: PathBuf,
    backends: Backends,
    ended: mpsc::Sender<StatePath>,
}

impl ProcessRunner {
    pub(crate) fn new(
        settings: ProcessSettings,
        backends: &Backends,
        ended: mpsc::Sender<StatePath>,
    ) -> Result<Self> {
        let dir = &settings.runs_dir;
        let dir_id = ledger::claim_dir(dir, backends.clock.fresh_id())
            .map_err(WorkerError::host(format!("use {}", dir.display())))?;
        // This link still leads to the running version after an upgrade has replaced the file.
        let own = Path::new("/proc/self/exe");
        let program = if own.exists() { Ok(own.to_owned()) } else { std::env::current_exe() };
        Ok(Self {
            settings,
            dir_id,
            host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            program: program.map_err(WorkerError::host("find trimtab's own program"))?,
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
        let mut supervisor = Supervisor::spawn(&self.program).map_err(failed())?;
        if supervisor.ask(&ToSupervisor::Order(order)).await.map_err(failed())? != FromSupervisor::Locked {
            debug!(run_id = %run.id, "another supervisor has the path");
            return Ok(());
        }
        // The supervisor holds the lock during this read, and starts nothing without the answer.
        if !is_current(&*self.backends.store, path, run).await? {
            return Ok(());
        }
        let reply = supervisor.ask(&ToSupervisor::Start(invocation.map(Box::new))).await.map_err(failed())?;
        tokio::spawn(supervisor.follow(reply, path.clone(), slot, self.ended.clone()));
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

/// The worker's end of the conversation. Dropping it closes the pipes and leaves the supervisor be.
struct Supervisor {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Supervisor {
    fn spawn(program: &Path) -> io::Result<Self> {
        let mut command = Command::new(program);
        // An inherited stream would keep whoever reads the worker's output waiting for the run.
        command
            .arg0("trimtab")
            .arg(SUPERVISE_ARGUMENT)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = command.spawn()?;
        let (input, output) =
            child.stdin.take().zip(child.stdout.take()).ok_or_else(|| io::Error::other("it has no pipes"))?;
        Ok(Self { child, input, output: BufReader::new(output) })
    }

    async fn tell(&mut self, message: &ToSupervisor) -> io::Result<()> {
        self.input.write_all(&protocol::line(message)?).await
    }

    async fn hear(&mut self) -> io::Result<FromSupervisor> {
        let mut line = String::new();
        self.output.read_line(&mut line).await?;
        match serde_json::from_str(&line) {
            Ok(FromSupervisor::Failed(cause)) => Err(io::Error::other(cause)),
            Ok(message) => Ok(message),
            Err(_) => Err(io::Error::other("it ended without a word")),
        }
    }

    async fn ask(&mut self, message: &ToSupervisor) -> io::Result<FromSupervisor> {
        let exchange = async {
            self.tell(message).await?;
            self.hear().await
        };
        tokio::time::timeout(HANDSHAKE_WAIT, exchange).await?
    }

    /// Passes on the run's end, or the supervisor's death.
    async fn follow(
        mut self,
        last: FromSupervisor,
        path: StatePath,
        slot: Option<Slot>,
        ended: mpsc::Sender<StatePath>,
    ) {
        if last == FromSupervisor::Started
            && let Err(error) = self.hear().await
        {
            tracing::warn!(path = path.as_str(), "a supervisor failed: {error}");
            // Its lock is free only once it has gone.
            let _ = tokio::time::timeout(HANDSHAKE_WAIT, self.child.wait()).await;
        }
        drop(slot);
        if ended.send(path).await.is_ok() {
            let _ = self.tell(&ToSupervisor::Heard).await;
        }
    }
}
