//! Executes one module to its end: timeout, log and outputs.

use std::io::{self, PipeReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, ExitStatus};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use trimtab_schemas::Outputs;
use trimtab_sdk::mask::{self, Printed};
use trimtab_sdk::{Invocation, Report, timed_out};

use super::command::Prepared;
use super::group::Group;
use super::ledger::is_disk_full;
use super::{attention, orphans};
use crate::runners::output_file;
use crate::runners::runner::CANCELLED;

/// The time between SIGTERM and SIGKILL when a module times out or is cancelled.
const STOP_GRACE: Duration = Duration::from_secs(10);
/// The same for a driver, whose tool must finish its calls and save its state. It is shorter than
/// the ledger's `SUPERVISOR_GRACE`, after which a worker kills the supervisor.
const DRIVER_GRACE: Duration = Duration::from_secs(100);
/// How long to wait for the log's pipe to close. A process that escaped can hold it open for ever.
const LOG_WAIT: Duration = Duration::from_secs(1);
/// How often the supervisor looks for a worker's signals.
pub(super) const LOOK_INTERVAL: Duration = Duration::from_millis(150);

/// Runs the module to its end. Calls `before_start` just before starting it, and `started` just
/// after.
///
/// After an error the caller must not record an end: the module may still be alive, or may not have
/// been started yet.
pub(super) fn execute(
    invocation: &Invocation,
    scratch: &Path,
    before_start: impl FnOnce() -> io::Result<()>,
    started: impl FnOnce(&Group),
) -> io::Result<Report> {
    let not_started = |error| {
        Ok(Report::not_started(format!(
            "cannot start the module: {error}"
        )))
    };
    let module = match Prepared::new(invocation, scratch) {
        Ok(module) => module,
        // A full disk is the host's fault and must not use up an attempt, so the run stays
        // unstarted.
        Err(error) if is_disk_full(&error) => return Err(error),
        Err(error) => return not_started(error),
    };
    before_start()?;
    let (child, pipe) = match module.start() {
        Ok(running) => running,
        Err(error) => return not_started(error),
    };
    let group = Group::of_module(child.id())?;
    started(&group);
    let capture = Capture::start(pipe);
    let began = Instant::now();
    let reason_to_stop = || {
        // A follower that gets no answer asks again, so a failure here needs no handling.
        let _ = attention::show_if_asked(scratch, &capture.printed, || invocation.resolved.masks());
        let is_overdue = began.elapsed() >= invocation.timeout;
        attention::is_cancelled(scratch)
            .then(|| CANCELLED.to_owned())
            .or(is_overdue.then(|| timed_out(invocation.timeout)))
    };
    let status = wait(child, &group, invocation, reason_to_stop)?;

    let (mut outputs, marked) = output_file::read(&scratch.join("work/output.json"));
    let resolved = &invocation.resolved;
    let made = outputs
        .as_mut()
        .map(|outputs| mask::protect_outputs(outputs, &resolved.secrets))
        .unwrap_or_default();
    let secrets = [resolved.masks(), made, marked].concat();
    let result = match &status {
        Err(cause) => Err(cause.clone()),
        Ok(status) if !status.success() => Err(describe(*status)),
        Ok(_) if !invocation.module.returns_outputs(invocation.action) => Ok(Outputs::new()),
        Ok(_) => outputs.map_err(|error| mask::masked_log(error.cause.as_bytes(), &secrets)),
    };
    Ok(Report {
        exit_code: status.ok().and_then(|status| status.code()),
        log: capture.finish(&secrets),
        ..Report::of(result.map_err(Into::into))
    })
}

fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (Some(code), _) => format!("exit code {code}"),
        (None, signal) => format!("killed by signal {}", signal.unwrap_or(0)),
    }
}

/// Waits for the module, and returns its exit status, or why it was stopped. Any process that
/// the module left behind is killed, because it would overlap the next run.
fn wait(
    mut child: Child,
    group: &Group,
    invocation: &Invocation,
    reason_to_stop: impl Fn() -> Option<String>,
) -> io::Result<Result<ExitStatus, String>> {
    let (exited, exit) = mpsc::channel();
    let adopts = orphans::are_adopted();
    std::thread::spawn(move || {
        exited.send(if adopts {
            orphans::wait_for(&child)
        } else {
            child.wait()
        })
    });
    let cause = loop {
        if let Ok(status) = exit.recv_timeout(LOOK_INTERVAL) {
            if !(adopts && orphans::none_lives()) {
                group.kill()?;
            }
            return status.map(Ok);
        } else if let Some(cause) = reason_to_stop() {
            break cause;
        }
    };
    // A signal to the whole group would end the plugins of a driver's tool while the tool still
    // needs them.
    let has_driver = invocation.module.program.has_driver();
    if has_driver {
        group.ask_leader_to_stop()
    } else {
        group.ask_to_stop()
    }
    let kill_at = Instant::now() + if has_driver { DRIVER_GRACE } else { STOP_GRACE };
    while exit.recv_timeout(LOOK_INTERVAL).is_err() && Instant::now() < kill_at {
        // This keeps showing the output to followers.
        reason_to_stop();
    }
    group.kill()?;
    // Let the waiting thread finish, or it could reap the next run's module and take its status.
    let _ = exit.recv_timeout(STOP_GRACE);
    Ok(Err(cause))
}

/// Keeps the end of what the module prints.
struct Capture {
    printed: Arc<Mutex<Printed>>,
    closed: mpsc::Receiver<()>,
}

impl Capture {
    fn start(mut pipe: PipeReader) -> Self {
        let printed = Arc::<Mutex<Printed>>::default();
        let (shared, (open, closed)) = (printed.clone(), mpsc::channel());
        std::thread::spawn(move || {
            let _open = open;
            let mut chunk = vec![0; 64 * 1024];
            while let Ok(length @ 1..) = pipe.read(&mut chunk) {
                shared.lock().add(&chunk[..length]);
            }
        });
        Self { printed, closed }
    }

    fn finish(self, secrets: &[String]) -> String {
        let _ = self.closed.recv_timeout(LOG_WAIT);
        mask::masked_log(self.printed.lock().tail.make_contiguous(), secrets)
    }
}
