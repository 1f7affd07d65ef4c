//! A run as its record holds it: why it started, and where it is.

use std::fmt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::compact::is_default;
use crate::{
    Action, Cancel, CommitNote, Id, Lane, Origin, RunStep, StatePath, Timestamp, TraceParent,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Run {
    pub id: Id,
    pub action: Action,
    pub generation: u64,
    pub attempt: u32,
    pub cause: Cause,
    #[serde(default, skip_serializing_if = "Origin::is_empty")]
    pub origin: Origin,
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: Option<String>,
    /// The author and subject of `revision`. `None` if the checkout had uncommitted changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub commit_note: Option<Box<CommitNote>>,
    pub lane: Lane,
    pub started_at: Timestamp,
    pub deadline: Timestamp,
    pub place: Place,
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: Option<Box<RunStep>>,
    /// Who declared the run's host lost for good. A worker that cannot see the run then ends it as
    /// interrupted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub given_up_by: Option<String>,
    /// Whether the run stalled while nothing of it was running. It then gives its slots back until
    /// its next try.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_postponed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cancel: Option<Box<Cancel>>,
}

impl Run {
    pub fn first_cause(&self) -> &Cause {
        self.origin.first_cause.as_ref().unwrap_or(&self.cause)
    }

    /// Returns the run's trace span. Any worker can compute it, but only the worker that sees the
    /// run end reports it.
    pub fn span(&self) -> TraceParent {
        TraceParent::of(self.id, self.origin.trace)
    }

    pub fn timeout(&self) -> std::time::Duration {
        self.deadline.since(self.started_at)
    }
}

/// Where a run executes and leaves its result, so that any worker that can reach the place can
/// finish the run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// A local process, tracked in `dir`. `dir_id` tells that directory from one of the same name
    /// on another host.
    Process {
        host: String,
        dir: PathBuf,
        dir_id: Id,
        /// Identifies one boot of one container. Workers with the same value see the same processes
        /// and files.
        #[serde(default, skip_serializing_if = "is_default")]
        system: Option<String>,
    },
    Job(JobPlace),
    /// A built-in handler, in the worker that holds the lease.
    Worker(Lease),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobPlace {
    pub name: String,
    /// `None` for a Job that qontract-reconcile made, which is in the workers' own namespace.
    pub namespace: Option<String>,
    /// The Job's uid. It is committed once, before the Job is unsuspended, and a run that has one
    /// never creates another Job.
    pub uid: Option<String>,
    /// Why a worker gave the Job up. It is committed before the Job is deleted, since the cause and
    /// the log would be lost afterwards.
    pub abort: Option<JobAbort>,
}

impl JobPlace {
    pub fn is_adopted(&self) -> bool {
        self.namespace.is_none()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobAbort {
    pub cause: String,
    pub log: String,
    /// Whether the Job was given up before any of its containers had started.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_stuck: bool,
}

/// One worker's exclusive right, until a set time, to run a built-in type's step or a delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub holder: Id,
    pub until: Timestamp,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Process { host, dir, .. } => {
                write!(f, "a process on {host}, tracked in {}", dir.display())
            }
            Self::Job(JobPlace {
                name,
                namespace: Some(namespace),
                ..
            }) => {
                write!(f, "Job {namespace}/{name}")
            }
            Self::Job(JobPlace { name, .. }) => {
                write!(f, "Job {name}, which qontract-reconcile started")
            }
            Self::Worker(_) => f.write_str("a built-in handler, inside a worker"),
        }
    }
}

/// Why a run is due.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Created,
    Changed,
    Deleted,
    Requested(Option<String>),
    Parent(StatePath),
    Retry,
    Drift,
    Renewal,
    Adopted,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Created => f.write_str("newly declared"),
            Self::Changed => f.write_str("declaration changed"),
            Self::Deleted => f.write_str("marked for deletion"),
            Self::Requested(None) => f.write_str("requested"),
            Self::Requested(Some(reason)) => write!(f, "requested: {reason}"),
            Self::Parent(parent) => write!(f, "parent {parent} ran"),
            Self::Retry => f.write_str("retry"),
            Self::Drift => f.write_str("drift check"),
            Self::Renewal => f.write_str("renewal"),
            Self::Adopted => f.write_str("in flight when adopted"),
        }
    }
}
