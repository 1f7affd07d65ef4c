use std::io;

use trimtab_backends::BackendError;
use trimtab_backends::store::UnreadableRow;

pub(crate) type Result<T, E = WorkerError> = std::result::Result<T, E>;

/// How the cause of a stall begins if the run's host may be lost.
pub const OUT_OF_SIGHT: &str = "a worker cannot see its run";

/// Why a delivery could not be finished. A module's own failure is not one of these: it is recorded.
#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error(transparent)]
    Unreadable(#[from] UnreadableRow),
    #[error(transparent)]
    Cluster(#[from] crate::ClusterError),
    #[error("{OUT_OF_SIGHT}, which is {0}")]
    OutOfSight(String),
    #[error("{removed}, and its process {pid} still lives with no supervisor; kill that")]
    Unsupervised { removed: String, pid: rustix::process::Pid },
    #[error("cannot {action}: {cause}")]
    Host { action: String, cause: io::Error },
}

impl WorkerError {
    pub(crate) fn host(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Host { action: action.into(), cause }
    }
}
