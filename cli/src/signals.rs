use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Completes at SIGTERM or Ctrl-C. The handlers are in place on return, so no signal is missed.
pub(crate) fn stop() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
