//! What a worker and its supervisor say to each other, a line of JSON at a time.
//!
//! Secrets and the broker's password travel here, and so stay out of process listings. While the worker
//! lives it also reads the store and takes the wake-up for the supervisor, which saves each run a
//! connection of its own to both.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use trimtab_backends::QueueAddress;
use trimtab_schemas::{Id, RunError, StatePath};
use trimtab_sdk::Invocation;

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) runs_dir: PathBuf,
    pub(super) dir_id: Id,
    pub(super) path: StatePath,
    pub(super) run_id: Id,
    pub(super) queue: QueueAddress,
}

#[derive(Serialize, Deserialize)]
pub(super) enum ToSupervisor {
    Order(Order),
    /// A read made after `Locked` found the run current.
    Start(Result<Box<Invocation>, RunError>),
    /// In place of `Start`: the run's input cannot be read now, for this cause, so it is never to start under this id.
    Postpone(String),
    /// The worker will record the end.
    Heard,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum FromSupervisor {
    /// It holds the path's lock, and the run has not been started.
    Locked,
    Declined,
    Started,
    /// It comes without `Started` if the module could not be started.
    Ended,
    Failed(String),
}

pub(super) fn line(message: &impl Serialize) -> std::io::Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
