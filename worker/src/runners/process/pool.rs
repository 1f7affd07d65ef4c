//! A worker's supervisors: starting them, talking to them, and keeping idle ones for a moment.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::mpsc;
use tokio::time::Instant;
use trimtab_schemas::StatePath;

use super::SUPERVISE_ARGUMENT;
use super::protocol::{self, FromSupervisor, Order, ToSupervisor};
use crate::process_limiter::ProcessPermit;

const HANDSHAKE_WAIT: Duration = Duration::from_secs(30);
/// How long an idle supervisor is kept: well under the time that it waits for an order.
const IDLE_TIME: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct Supervisors {
    program: Arc<Path>,
    /// The idle supervisors, each with the time at which to drop it. There are never more than have
    /// been busy at once.
    idle: Arc<Mutex<Vec<(Instant, Supervisor)>>>,
}

impl Supervisors {
    pub(super) fn new(program: PathBuf) -> Self {
        Self {
            program: program.into(),
            idle: Arc::default(),
        }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<(Instant, Supervisor)>> {
        self.idle.lock()
    }

    /// Gives `order` to an idle or new supervisor, and returns that supervisor once it holds the
    /// path's lock. Returns `None` if it declines, as when another supervisor has the run.
    pub(super) async fn lock(&self, order: Order) -> io::Result<Option<Supervisor>> {
        let (order, idle) = (ToSupervisor::Order(order), self.idle().pop());
        // An idle supervisor may have exited meanwhile. If it does not answer, spawn a new one.
        if let Some((_, mut supervisor)) = idle
            && let Ok(reply) = supervisor.ask(&order).await
        {
            return Ok((reply == FromSupervisor::Locked).then_some(supervisor));
        }
        let mut supervisor = Supervisor::spawn(&self.program)?;
        Ok((supervisor.ask(&order).await? == FromSupervisor::Locked).then_some(supervisor))
    }

    /// Spawns a task that sends `path` to `ended` when the run ends or its supervisor dies. `last`
    /// is the supervisor's latest message.
    pub(super) fn follow(
        &self,
        mut supervisor: Supervisor,
        last: FromSupervisor,
        path: StatePath,
        process_permit: Option<ProcessPermit>,
        ended: mpsc::Sender<StatePath>,
    ) {
        let own = self.clone();
        tokio::spawn(async move {
            let last = if last == FromSupervisor::Started {
                supervisor.hear().await
            } else {
                Ok(last)
            };
            if let Err(error) = &last {
                tracing::warn!(path = path.as_str(), "a supervisor failed: {error}");
                // The path's lock is free only once the supervisor has exited.
                let _ = tokio::time::timeout(HANDSHAKE_WAIT, supervisor.child.wait()).await;
            }
            // Keep the process permit until the supervisor is listed as idle, or the next run would
            // have to spawn a new supervisor.
            let is_heard = ended.send(path).await.is_ok()
                && supervisor.tell(&ToSupervisor::Heard).await.is_ok();
            if is_heard && matches!(last, Ok(FromSupervisor::Ended)) {
                own.idle().push((Instant::now() + IDLE_TIME, supervisor));
                drop(process_permit);
                tokio::time::sleep(IDLE_TIME).await;
                own.idle().retain(|(until, _)| *until > Instant::now());
            }
        });
    }
}

/// The worker's handle on one supervisor. Dropping it closes the pipes and leaves the supervisor
/// running.
pub(super) struct Supervisor {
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
        let (input, output) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .ok_or_else(|| io::Error::other("the supervisor has no pipes"))?;
        Ok(Self {
            child,
            input,
            output: BufReader::new(output),
        })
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
            Err(_) => Err(io::Error::other("the supervisor exited without answering")),
        }
    }

    pub(super) async fn ask(&mut self, message: &ToSupervisor) -> io::Result<FromSupervisor> {
        let exchange = async {
            self.tell(message).await?;
            self.hear().await
        };
        tokio::time::timeout(HANDSHAKE_WAIT, exchange).await?
    }
}
