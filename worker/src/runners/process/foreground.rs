//! Runs a person's command in a resource's prepared folder, for `trimtab exec`. Unlike a module, it
//! stays in the caller's session, so that it can use the terminal.

use std::collections::HashSet;
use std::io::{self, Read};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use trimtab_sdk::Invocation;
use trimtab_sdk::mask::{Masker, Printed};

use super::command::{Prepared, own_program};
use super::execute::LOOK_INTERVAL;
use super::remove::remove_tree;
use super::{SUPERVISE_ARGUMENT, dry, orphans};

/// The argument after [`SUPERVISE_ARGUMENT`] that selects [`watch_command`].
pub(super) const ARGUMENT: &str = "exec";
/// The time between SIGTERM and SIGKILL.
const STOP_GRACE: Duration = Duration::from_secs(30);

/// Where a command's input and output go.
#[derive(Clone, Copy, PartialEq)]
pub enum Attachment {
    /// To the caller's own, with nothing masked.
    Terminal,
    /// It has no input, and its output is returned.
    Captured,
}

pub struct Finished {
    /// The command's exit code, or as in a shell 128 plus the signal that ended it.
    pub code: i32,
    /// The masked output of a [`Attachment::Captured`] command.
    pub output: String,
}

/// Runs the invocation to its end, or until `stop` is cancelled, and removes its files. This blocks,
/// and must stay on one thread: the command is told to stop if the thread that started it ends.
pub(crate) fn run_in_foreground(
    invocation: &Invocation,
    attachment: Attachment,
    stop: &CancellationToken,
) -> io::Result<Finished> {
    dry::remove_abandoned_dry_runs();
    let (folder, _lock) = dry::new_folder()?;
    let finished = Prepared::new(invocation, &folder.join(dry::SCRATCH)).and_then(|prepared| {
        let mut command = Command::new(own_program()?);
        prepared.surround(
            command
                .args([SUPERVISE_ARGUMENT, ARGUMENT])
                .args(prepared.line()),
        );
        command.envs(std::env::var_os("TERM").map(|name| ("TERM", name)));
        match attachment {
            Attachment::Terminal => Ok((wait(command.spawn()?, stop)?, String::new())),
            Attachment::Captured => capture(command, &invocation.resolved.masks(), stop),
        }
    });
    remove_tree(&folder)?;
    let (status, output) = finished?;
    Ok(Finished {
        code: code_of(status),
        output,
    })
}

fn capture(
    mut command: Command,
    masks: &[String],
    stop: &CancellationToken,
) -> io::Result<(ExitStatus, String)> {
    let (mut reader, writer) = io::pipe()?;
    let child = command
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .spawn()?;
    drop(command);
    let reading = std::thread::spawn(move || {
        let (mut printed, mut chunk) = (Printed::default(), vec![0; 64 * 1024]);
        while let Ok(length @ 1..) = reader.read(&mut chunk) {
            printed.add(&chunk[..length]);
        }
        printed
    });
    let group = Pid::from_child(&child);
    let status = wait(child, stop)?;
    // If the watcher itself was killed, what is left would keep the pipe open.
    let _ = rustix::process::kill_process_group(group, Signal::KILL);
    let mut printed = reading
        .join()
        .map_err(|_| io::Error::other("its output could not be read"))?;
    if printed.total > printed.tail.len() as u64 {
        return Ok((
            status,
            "(the output was dropped, since it is over 1 MiB)\n".to_owned(),
        ));
    }
    Ok((
        status,
        Masker::new(masks).masked(&String::from_utf8_lossy(printed.tail.make_contiguous())),
    ))
}

/// Waits for the watcher, and passes `stop` on to it.
fn wait(mut watcher: Child, stop: &CancellationToken) -> io::Result<ExitStatus> {
    let mut kill_at = None;
    loop {
        if let Some(status) = watcher.try_wait()? {
            return Ok(status);
        } else if kill_at.is_some_and(|at| Instant::now() > at) {
            watcher.kill()?;
        } else if stop.is_cancelled() && kill_at.is_none() {
            kill_process(Pid::from_child(&watcher), Signal::TERM)?;
            kill_at = Some(Instant::now() + STOP_GRACE + STOP_GRACE / 6);
        }
        std::thread::sleep(LOOK_INTERVAL);
    }
}

/// The watcher: a process that runs the command in its arguments, and exits with the command's code
/// once no process of that is left. It stops them at SIGTERM, which on Linux it also gets if
/// `trimtab exec` is killed, since nothing would then keep runs from starting.
pub(super) fn watch_command() -> ExitCode {
    let mut line = std::env::args_os().skip(3);
    let program = line.next().unwrap_or_default();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    match runtime.and_then(|runtime| runtime.block_on(watch(Command::new(&program).args(line)))) {
        Ok(status) => ExitCode::from(code_of(status).try_into().unwrap_or(1)),
        Err(error) => {
            eprintln!("cannot run {}: {error}", program.display());
            ExitCode::from(127)
        }
    }
}

async fn watch(command: &mut Command) -> io::Result<ExitStatus> {
    // The terminal sends these to the command too, and the watcher must outlast it.
    let _outlasted = [
        signal(SignalKind::interrupt())?,
        signal(SignalKind::hangup())?,
        signal(SignalKind::quit())?,
    ];
    let mut terminate = signal(SignalKind::terminate())?;
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_parent_process_death_signal(Some(Signal::TERM));
    orphans::adopt();
    let mut child = command.spawn()?;
    let (mut kill_at, mut told) = (None, HashSet::new());
    loop {
        let status = child.try_wait()?;
        if let Some(status) = status.filter(|_| orphans::none_lives()) {
            return Ok(status);
        }
        if tokio::time::timeout(LOOK_INTERVAL / 5, terminate.recv())
            .await
            .is_ok()
            || status.is_some()
        {
            kill_at.get_or_insert(Instant::now() + STOP_GRACE);
        }
        // Only children are signalled, so that each can stop its own in good order. Those that it
        // leaves behind become children in turn.
        let own = status.is_none().then(|| Pid::from_child(&child));
        if let Some(kill_at) = kill_at {
            for pid in own.into_iter().chain(orphans::children()) {
                if Instant::now() > kill_at {
                    let _ = kill_process(pid, Signal::KILL);
                } else if told.insert(pid) {
                    let _ = kill_process(pid, Signal::TERM);
                }
            }
        }
    }
}

fn code_of(status: ExitStatus) -> i32 {
    status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .unwrap_or(1)
}
