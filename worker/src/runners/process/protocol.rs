//! What a worker and its supervisor say to each other, a line of JSON at a time.
//!
//! Secrets and the broker's password travel through these pipes, and so stay out of process
//! listings. While the worker lives, it reads the store for the supervisor and hears of the run's
//! end directly. So a run needs no connection of its own to the store or the queue.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use trimtab_backends::QueueAddress;
use trimtab_schemas::{Id, RunError, StatePath};
use trimtab_sdk::Invocation;

/// Asks a supervisor to lock a path for one run.
#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) runs_dir: PathBuf,
    pub(super) dir_id: Id,
    pub(super) path: StatePath,
    pub(super) run_id: Id,
    pub(super) queue: QueueAddress,
    pub(super) waits_for_lock: bool,
}

#[derive(Serialize, Deserialize)]
pub(super) enum ToSupervisor {
    Order(Order),
    /// The worker read or committed the run after `Locked`, so it is current. Holds the invocation to
    /// start, or the error with which the run must end.
    Start(Result<Box<Invocation>, RunError>),
    /// Sent instead of `Start` if the run's input cannot be read now, with the cause. The run must
    /// then never start under this id.
    Postpone(String),
    /// The answer to `Ended`: the worker will record the end, so the supervisor need send no
    /// wake-up.
    Heard,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum FromSupervisor {
    /// The supervisor holds the path's lock, and the run has not been started.
    Locked,
    Declined,
    Started,
    /// The result is saved. This comes without `Started` if the module could not be started.
    Ended,
    Failed(String),
}

pub(super) fn line(message: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
