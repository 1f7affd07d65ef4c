//! Runs a dry run as a process. Unlike a real run, it must not outlive the command that asked for
//! it.
//!
//! Each dry run has its own supervisor, whose standard input is a pipe from that command. The pipe
//! closes when the command ends, even by SIGKILL. The supervisor then kills all that the module
//! started, and removes the run's folder.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use std::sync::mpsc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::warn;
use trimtab_backends::files;
use trimtab_schemas::RunError;
use trimtab_sdk::{Invocation, Report};

use super::execute::execute;
use super::group::{self, Group};
use super::remove::remove_tree;
use super::{SUPERVISE_ARGUMENT, command, orphans, protocol};
use crate::error::WorkerError;

/// The argument after [`SUPERVISE_ARGUMENT`] that selects a dry run's supervisor.
pub(super) const ARGUMENT: &str = "dry-run";
/// The prefix of each dry run's folder in the temporary directory. The run's supervisor holds a
/// lock on the folder.
const FOLDER_PREFIX: &str = "trimtab-dry-run-";
/// The subfolder for the input file and `$WORK`. It is created after the lock is taken, so an
/// unlocked folder that has it is abandoned.
pub(super) const SCRATCH: &str = "run";

/// Runs a module without any record. Returns once the module's processes and files are gone, even
/// if `stop` was cancelled.
pub(crate) async fn run_attached(
    invocation: Invocation,
    stop: CancellationToken,
) -> Result<Report, WorkerError> {
    ask_supervisor(&invocation, &stop)
        .await
        .map_err(WorkerError::host("run the module"))
}

async fn ask_supervisor(invocation: &Invocation, stop: &CancellationToken) -> io::Result<Report> {
    let mut command = tokio::process::Command::new(command::own_program()?);
    command.arg0("trimtab").args([SUPERVISE_ARGUMENT, ARGUMENT]);
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let (Some(pid), Some(mut input), Some(mut output)) =
        (child.id(), child.stdin.take(), child.stdout.take())
    else {
        return Err(io::Error::other("its supervisor has no pipes"));
    };
    let session = Group::of_supervisor(pid);
    let (order, mut answer) = (protocol::line(invocation)?, Vec::new());
    let exchange = async {
        input.write_all(&order).await?;
        output.read_to_end(&mut answer).await
    };
    // Ignore I/O errors: only the supervisor's answer tells how the run went.
    let _ = stop.run_until_cancelled(exchange).await;
    drop((input, output));
    if !child.wait().await?.success() {
        let clean_up = move || session.kill().map(|()| remove_abandoned_dry_runs());
        tokio::task::spawn_blocking(clean_up).await??;
    }
    let answer = serde_json::from_slice::<Result<Report, RunError>>(&answer);
    answer
        .unwrap_or_else(|_| Ok(Report::failure("interrupted: its supervisor died")))
        .map_err(io::Error::other)
}

/// Removes the folders of this user's dry runs whose supervisors were killed.
pub(crate) fn remove_abandoned_dry_runs() {
    for entry in fs::read_dir(std::env::temp_dir())
        .into_iter()
        .flatten()
        .flatten()
    {
        let folder = entry.path();
        let is_own = |found: fs::Metadata| {
            found.is_dir() && found.uid() == rustix::process::geteuid().as_raw()
        };
        let is_abandoned = entry
            .file_name()
            .as_encoded_bytes()
            .starts_with(FOLDER_PREFIX.as_bytes())
            && entry.metadata().is_ok_and(is_own)
            && folder.join(SCRATCH).exists()
            && lock(&folder).is_ok();
        if is_abandoned && let Err(error) = remove_tree(&folder) {
            warn!(
                "cannot remove {}, which may hold secrets: {error}",
                folder.display()
            );
        }
    }
}

fn lock(folder: &Path) -> io::Result<File> {
    let folder = File::open(folder)?;
    folder.try_lock()?;
    Ok(folder)
}

/// Creates a private folder that a later command removes if this process dies, and locks it.
pub(super) fn new_folder() -> io::Result<(PathBuf, Option<File>)> {
    let private = Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new()
        .prefix(FOLDER_PREFIX)
        .permissions(private)
        .tempdir()?
        .keep();
    // The module runs in another folder, so a relative TMPDIR would mislead it.
    let folder = std::path::absolute(folder)?;
    // Failing to lock is safe: on a file system without such locks, no other command can take this
    // folder for abandoned either.
    let lock = lock(&folder).ok();
    Ok((folder, lock))
}

/// The main function of a dry run's supervisor: reads one invocation, runs it, and answers with its
/// report or an error.
pub(super) fn supervise() -> ExitCode {
    let answer = run_and_clean_up().map_err(|error| error.to_string());
    let _ = protocol::line(&answer).and_then(|line| io::stdout().write_all(&line));
    if answer.is_ok() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    }
}

fn run_and_clean_up() -> io::Result<Report> {
    let (stop, stopped) = mpsc::channel();
    stop_at_signals(stop.clone())?;
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    let invocation: Invocation = serde_json::from_str(&line)
        .map_err(|_| io::Error::other("its supervisor could not read what to run"))?;

    let (folder, _lock) = new_folder()?;
    let at_end_of_input = stop.clone();
    std::thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        let _ = at_end_of_input.send(None);
    });
    let scratch = folder.join(SCRATCH);
    let (starting, started) = mpsc::channel::<()>();
    std::thread::spawn(move || {
        let note_start = move |_: &Group| drop(starting);
        let report = files::create_private_dir(&scratch)
            .and_then(|()| execute(&invocation, &scratch, || Ok(()), note_start));
        let _ = stop.send(Some(report));
    });
    // Wait until the input is written and the module is started. Otherwise both could happen after
    // the clean-up below.
    let _ = started.recv();
    let report = stopped
        .recv()
        .ok()
        .flatten()
        .unwrap_or_else(|| Ok(Report::failure("interrupted")));

    let killed = kill_all();
    remove_tree(&folder).map_err(|error| {
        io::Error::other(format!(
            "{}, which may hold secrets, cannot be removed: {error}",
            folder.display()
        ))
    })?;
    killed.and(report)
}

/// Kills all that the module started. A dry run must change nothing, so not even a daemon that left
/// the session may stay.
fn kill_all() -> io::Result<()> {
    if orphans::are_adopted() {
        group::kill_descendants()
    } else {
        Group::own_session()?.kill()
    }
}

/// Sends to `stop` on SIGTERM, SIGINT or SIGHUP. A service manager or a CI system may signal every
/// process at once, and the supervisor must still clean up.
fn stop_at_signals(stop: mpsc::Sender<Option<io::Result<Report>>>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .build()?;
    let kinds = [
        SignalKind::terminate(),
        SignalKind::interrupt(),
        SignalKind::hangup(),
    ];
    let mut signals = runtime.block_on(async {
        kinds
            .map(signal)
            .into_iter()
            .collect::<io::Result<Vec<_>>>()
    })?;
    std::thread::spawn(move || {
        runtime.block_on(futures::future::select_all(
            signals.iter_mut().map(|signal| Box::pin(signal.recv())),
        ));
        let _ = stop.send(None);
    });
    Ok(())
}
