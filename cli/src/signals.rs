//! Futures that complete when a signal asks the process to stop.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Completes at SIGTERM or Ctrl-C. The handlers are in place on return, so no signal is missed.
pub(crate) fn stop() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

/// Like [`stop`], but it also completes when the terminal hangs up, unless `nohup` has turned that
/// off.
pub(crate) fn stop_or_hang_up() -> io::Result<impl Future<Output = ()>> {
    let mut hang_up = (!is_hang_up_ignored())
        .then(|| signal(SignalKind::hangup()))
        .transpose()?;
    let stop = stop()?;
    Ok(async move {
        tokio::select! {
            () = stop => {}
            Some(()) = async { hang_up.as_mut()?.recv().await } => {}
        }
    })
}

/// Whether this process ignores SIGHUP, which is the lowest bit of `SigIgn` in proc_pid_status(5).
fn is_hang_up_ignored() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 != 0)
}
