use std::io;

use trimtab_backends::BackendError;
use trimtab_backends::store::UnreadableRow;
use trimtab_engine::{Liveness, Setback};
use trimtab_schemas::{ErrorClass, RunError};

pub(crate) type Result<T, E = WorkerError> = std::result::Result<T, E>;

/// Why a delivery could not be finished. A module's own failure is not one of these: it is recorded.
#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    #[error(transparent)]
    Backend(#[from] BackendError),
    #[error(transparent)]
    Unreadable(#[from] UnreadableRow),
    #[error(transparent)]
    Cluster(#[from] trimtab_cluster::ClusterError),
    #[error("a worker cannot see its run, which is {0}")]
    OutOfSight(String),
    #[error("{removed}, and its process {pid} still lives with no supervisor; kill that")]
    Unsupervised {
        removed: String,
        pid: rustix::process::Pid,
    },
    #[error("cannot {action}: {cause}")]
    Host {
        action: String,
        #[source]
        cause: io::Error,
    },
}

impl WorkerError {
    pub(crate) fn class(&self) -> ErrorClass {
        match self {
            Self::Backend(error) => error.class(),
            Self::Cluster(error) => error.class(),
            Self::Unreadable(_) | Self::Unsupervised { .. } => ErrorClass::NeedsPerson,
            Self::OutOfSight(_) | Self::Host { .. } => ErrorClass::Passing,
        }
    }

    /// The error as the engine records it. `run` is what the worker knows of the record's run.
    pub(crate) fn setback(&self, run: Liveness) -> Setback {
        Setback {
            error: RunError::of(self),
            class: self.class(),
            run,
        }
    }

    pub(crate) fn host(action: impl Into<String>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Host {
            action: action.into(),
            cause,
        }
    }
}
