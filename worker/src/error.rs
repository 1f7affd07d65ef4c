//! The worker's error type, and how the engine records such an error.

use std::io;

use trimtab_backends::BackendError;
use trimtab_backends::store::UnreadableRow;
use trimtab_engine::{Liveness, Setback};
use trimtab_schemas::{ErrorClass, RunError};

pub(crate) type Result<T, E = WorkerError> = std::result::Result<T, E>;

/// Why a worker could not finish its work on a resource. A module's own failure is not a
/// `WorkerError`: it is recorded as the run's result.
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
    #[error("{removed}, and its process {pid} still lives with no supervisor; kill that process")]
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

    /// Converts the error to the form that the engine records. `run` is what the worker knows of
    /// the record's run.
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
