//! What the worker tells [`decide`](super::decide) about the world.

use trimtab_schemas::{
    AccountName, Content, ErrorClass, Id, Outbox, Pauses, Place, Pool, RolloutState, RunError,
    StatePath, Timestamp,
};

use crate::delivery;
use crate::graph::Known;
use crate::run::Ending;

/// What the worker has learned since it read the record. It is void once the record is written.
#[derive(Debug, Default)]
pub struct Observations {
    /// Names this worker in leases.
    pub holder: Id,
    /// Whom the worker has room to call for this resource.
    pub may_call: Option<Callee>,
    /// What the worker could not find out or do. The only decision left is to record it.
    pub setback: Option<Setback>,
    pub flushed: Option<Flushed>,
    pub run: Option<RunState>,
    /// How a delivery of outputs went.
    pub delivered: Option<Result<(), delivery::Undelivered>>,
    pub ancestors: Known,
    pub has_dependants: Option<bool>,
    /// The outputs that the input reads, or why they cannot be had.
    pub parent_outputs: Option<Result<Content, RunError>>,
    /// Whether the input also reads sensitive outputs. It is observed with `parent_outputs`.
    pub reads_sensitive_outputs: bool,
    pub placement: Option<Placement>,
    pub pool: Option<(String, Pool)>,
    pub pauses: Option<Pauses>,
    pub rollout: Option<RolloutState>,
}

#[derive(Debug)]
pub struct Setback {
    pub error: RunError,
    pub class: ErrorClass,
    pub run: Liveness,
}

/// What a worker knows of a run that it could not move on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    MayBeAlive,
    /// It may be alive, on a host or in a cluster that this worker cannot see.
    OutOfSight,
    /// Only its result is still to be saved.
    Ended,
    /// It has not started or is between steps, and cannot go on without a commit.
    Idle,
    /// Its supervisor has put on record that no process will ever start under this run's id.
    NeverStarted,
}

/// A system that may take long to answer. Calls to each wait in a line of their own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Callee {
    /// The cluster in which modules run.
    Jobs,
    /// What a built-in type's connection leads to.
    Account(AccountName),
    /// The cluster to which outputs are delivered.
    Cluster(String),
}

/// The outbox has been tried, but for any dependants after `more_after`.
#[derive(Debug, Default)]
pub struct Flushed {
    /// The parts that failed, and the first cause.
    pub failed: Option<(Outbox, String)>,
    /// The backlog was tried with it.
    pub has_backlog: bool,
    pub more_after: Option<StatePath>,
    /// The copy of the parents' sensitive outputs was no longer needed, and is gone.
    pub removed_input_copy: bool,
}

#[derive(Debug)]
pub enum RunState {
    Going,
    /// About to end, in a way that nothing will announce.
    Ending,
    /// The runner can go on only once this is committed.
    Moved(Place),
    Stepped(Box<Stepped>),
    Ended(Box<Ending>),
}

/// A built-in type has taken a step, and has more to take.
#[derive(Debug)]
pub struct Stepped {
    pub step: trimtab_schemas::RunStep,
    pub deadline: Timestamp,
    /// `None` leaves it as it is.
    pub memory: Option<Content>,
    /// `None` is at once. A message may bring the next step sooner.
    pub look_at: Option<Timestamp>,
}

#[derive(Debug)]
pub enum Placement {
    At(Place),
    /// This worker has no room for now.
    Full,
    Refused(String),
}
