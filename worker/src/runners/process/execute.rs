//! Executes one module to its end: environment, timeout, log and outputs.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, PipeReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};
use std::time::Duration;

use trimtab_backends::files;
use trimtab_schemas::{Action, Outputs, Program, aws};

use super::group::Group;
use super::ledger::is_disk_full;
use super::orphans;
use crate::error::WorkerError;
use crate::mask::{self, CAPTURED_BYTES};
use crate::runners::{Invocation, Report, output_file, timed_out};

/// Between SIGTERM and SIGKILL at the timeout.
const STOP_GRACE: Duration = Duration::from_secs(10);
/// Terraform finishes its calls and saves its state. It is less than a supervisor is given.
const TERRAFORM_GRACE: Duration = Duration::from_secs(100);
/// A process that left the group can hold the log's pipe open for ever.
const LOG_WAIT: Duration = Duration::from_secs(1);

/// Holds the module back until a line arrives, so that its group is on disk before it executes. If the
/// supervisor dies first, the read fails and nothing runs. The arguments are passed on, never parsed.
const GATE: &str = r#"read -r _ && exec "$@" </dev/null"#;

/// After an error no end must be recorded: the module may still be alive, or is yet to be started.
pub(super) fn execute(
    invocation: &Invocation,
    scratch: &Path,
    before_start: impl FnOnce(&Group) -> io::Result<()>,
) -> io::Result<Report> {
    let (mut child, pipe) = match spawn(invocation, scratch) {
        Ok(spawned) => spawned,
        // The host's trouble must not spend the resource's attempts. The run stays unstarted.
        Err(error) if is_disk_full(&error) => return Err(error),
        Err(error) => return Ok(Report::not_started(format!("cannot start the module: {error}"))),
    };
    let group = Group::led_by(child.id());
    let group = if invocation.dry_run { group } else { group.with_own_session() };
    let mut gate = child.stdin.take().ok_or_else(|| io::Error::other("the module has no pipe"))?;
    before_start(&group)?;
    // If the shell is gone already, its exit status tells.
    let _ = gate.write_all(b"\n");
    let capture = Capture::start(pipe);
    let status = wait(child, &group, invocation)?;

    let (mut outputs, marked) = output_file::read(&scratch.join("work/output.json"));
    let resolved = &invocation.resolved;
    let made =
        outputs.as_mut().map(|outputs| mask::protect_outputs(outputs, &resolved.secrets)).unwrap_or_default();
    let secrets = [resolved.masks(), made, marked].concat();
    let result = match status {
        None => Err(timed_out(invocation.timeout)),
        Some(status) if !status.success() => Err(describe(status)),
        Some(_) if invocation.action == Action::Destroy => Ok(Outputs::new()),
        Some(_) => outputs.map_err(|cause| mask::masked_log(cause.as_bytes(), &secrets)),
    };
    Ok(Report {
        exit_code: status.and_then(|status| status.code()),
        log: capture.finish(&secrets),
        ..Report::of(result)
    })
}

fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (Some(code), _) => format!("exit code {code}"),
        (None, signal) => format!("killed by signal {}", signal.unwrap_or(0)),
    }
}

fn is_inherited((name, _): &(OsString, OsString)) -> bool {
    name.to_str()
        .is_some_and(|name| matches!(name, "PATH" | "HOME" | "LANG" | "LANGUAGE") || name.starts_with("LC_"))
}

fn spawn(invocation: &Invocation, scratch: &Path) -> io::Result<(Child, PipeReader)> {
    // This link still leads to the running version after an upgrade has replaced the file.
    let own = Some(format!("/proc/{}/exe", std::process::id())).filter(|link| Path::new(link).exists());
    let driver = [
        own.map_or_else(|| std::env::current_exe().map(|own| own.display().to_string()), Ok)?,
        crate::TERRAFORM_ARGUMENT.to_owned(),
    ];
    let (argv, dir, is_terraform) = match &invocation.module.program {
        Program::Command { argv, dir } => (&argv[..], dir.as_path(), false),
        Program::Terraform(_) => (&driver[..], Path::new("/"), true),
        _ => return Err(io::Error::other("it is not a command")),
    };
    if !dir.is_dir() {
        return Err(io::Error::other(format!("its folder {} is not on this host", dir.display())));
    }
    let program = argv.first().map_or("", String::as_str);
    let search = invocation.resolved.env.get("PATH").map(OsString::from).or_else(|| std::env::var_os("PATH"));
    let is_found = match search.filter(|_| !program.contains('/')) {
        Some(search) => std::env::split_paths(&search).any(|folder| dir.join(folder).join(program).is_file()),
        None => !program.contains('/') || dir.join(program).is_file(),
    };
    if !is_found {
        return Err(io::Error::other(format!("there is no program {program}")));
    }
    let (input, work) = (scratch.join("input.json"), scratch.join("work"));
    files::create_private_dir(&work)?;
    files::open_private(&input)?.write_all(invocation.resolved.input.as_bytes())?;

    let (reader, writer) = io::pipe()?;
    let mut command = Command::new("/bin/sh");
    command.args(["-c", GATE, "trimtab"]).args(argv).current_dir(dir).process_group(0);
    command.env_clear().envs(std::env::vars_os().filter(is_inherited));
    command.envs(
        std::env::vars_os()
            .filter(|(name, _)| is_terraform && name.to_str().is_some_and(crate::terraform::is_passed_on)),
    );
    if let Some(text) = invocation.resolved.env.get(&[aws::OWN, aws::CREDENTIALS].concat()) {
        files::open_private(&scratch.join("credentials"))?.write_all(text.as_bytes())?;
        command.env("AWS_SHARED_CREDENTIALS_FILE", scratch.join("credentials"));
    }
    command.envs(&invocation.resolved.env);
    command.envs(invocation.contract()).env("INPUT_FILE", input).env("WORK", work);
    Ok((command.stdin(Stdio::piped()).stdout(writer.try_clone()?).stderr(writer).spawn()?, reader))
}

/// `None` if the time ran out. Whatever it left behind is killed, since that would overlap the next run.
fn wait(mut child: Child, group: &Group, invocation: &Invocation) -> io::Result<Option<ExitStatus>> {
    let (exited, exit) = mpsc::channel();
    let adopts = !invocation.dry_run && orphans::are_adopted();
    std::thread::spawn(move || exited.send(if adopts { orphans::wait_for(&child) } else { child.wait() }));
    if let Ok(status) = exit.recv_timeout(invocation.timeout) {
        if !(adopts && orphans::none_lives()) {
            group.kill()?;
        }
        return status.map(Some);
    }
    // A signal to the whole group would end Terraform's providers under it.
    let is_terraform = matches!(invocation.module.program, Program::Terraform(_));
    if is_terraform {
        group.ask_leader_to_stop()
    } else {
        group.ask_to_stop()
    }
    let _ = exit.recv_timeout(if is_terraform { TERRAFORM_GRACE } else { STOP_GRACE });
    group.kill()?;
    // The thread must not be there to take the next run's status.
    let _ = exit.recv_timeout(STOP_GRACE);
    Ok(None)
}

/// The end of what the module prints, however much that is.
struct Capture {
    tail: Arc<Mutex<VecDeque<u8>>>,
    closed: mpsc::Receiver<()>,
}

impl Capture {
    fn start(mut pipe: PipeReader) -> Self {
        let tail = Arc::<Mutex<VecDeque<u8>>>::default();
        let (shared, (open, closed)) = (tail.clone(), mpsc::channel());
        std::thread::spawn(move || {
            let _open = open;
            let mut chunk = vec![0; 64 * 1024];
            while let Ok(length @ 1..) = pipe.read(&mut chunk) {
                let mut tail = shared.lock().unwrap_or_else(PoisonError::into_inner);
                tail.extend(&chunk[..length]);
                let excess = tail.len().saturating_sub(CAPTURED_BYTES);
                tail.drain(..excess);
            }
        });
        Self { tail, closed }
    }

    fn finish(self, secrets: &[String]) -> String {
        let _ = self.closed.recv_timeout(LOG_WAIT);
        let mut tail = self.tail.lock().unwrap_or_else(PoisonError::into_inner);
        mask::masked_log(tail.make_contiguous(), secrets)
    }
}

/// Runs a module with no supervisor and no ledger. Dropping the future kills it.
pub(crate) async fn run_attached(invocation: Invocation) -> Result<Report, WorkerError> {
    struct KillOnDrop(Arc<OnceLock<Group>>);
    impl Drop for KillOnDrop {
        fn drop(&mut self) {
            let _ = self.0.get().map(Group::kill);
        }
    }
    let failed = || WorkerError::host("run the module");
    let scratch = tempfile::tempdir().map_err(failed())?;
    let (dir, guard) = (scratch.path().to_owned(), KillOnDrop(Arc::default()));
    let started = guard.0.clone();
    let note_group =
        move |group: &Group| started.set(group.clone()).map_err(|_| io::Error::other("it was started twice"));
    let done = tokio::task::spawn_blocking(move || execute(&invocation, &dir, note_group)).await;
    done.unwrap_or_else(|error| Err(error.into())).map_err(failed())
}
