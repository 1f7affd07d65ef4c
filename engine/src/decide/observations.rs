//! What the worker tells [`decide`](super::decide) about the world.

use trimtab_schemas::{
    AccountName, Cap, Content, ErrorClass, Id, Outbox, Pauses, Place, Pool, RolloutState, RunError,
    StatePath, Timestamp,
};

use crate::delivery;
use crate::graph::Known;
use crate::run::Ending;

/// What the worker has learned since it read the record. Most fields answer a
/// [`Need`](super::Need), and are empty until then. The worker discards the answers whenever the
/// record is written. The exception is a finished step or delivery, whose result it keeps across
/// someone else's write if that left the run or the delivery as it was.
#[derive(Debug, Default)]
pub struct Observations {
    /// This worker's id, which names it in leases.
    pub holder: Id,
    /// The system that the worker has a permit to call for this resource.
    pub may_call: Option<Callee>,
    /// A failure that kept the worker from meeting a need. If this is set, `decide` only records a
    /// stall.
    pub setback: Option<Setback>,
    pub flushed: Option<Flushed>,
    pub run: Option<RunState>,
    /// The result of delivering the resource's outputs.
    pub delivered: Option<Result<(), delivery::Undelivered>>,
    pub ancestors: Known,
    pub has_dependants: Option<bool>,
    /// The parents' outputs that the spec reads, or why they cannot be had.
    pub parent_outputs: Option<Result<Content, RunError>>,
    /// Whether the spec also reads sensitive outputs. The worker sets this with `parent_outputs`.
    pub reads_sensitive_outputs: bool,
    pub placement: Option<Placement>,
    /// The pool that was last read, with the name and size that were asked for.
    pub pool: Option<(String, Option<usize>, Pool)>,
    pub pauses: Option<Pauses>,
    /// The lowest cap that any source puts on the account. The worker sets this with `pauses`.
    pub stored_cap: Option<Cap>,
    pub rollout: Option<RolloutState>,
}

/// A failure outside the module, such as an outage, that keeps a worker from going on with a
/// record.
#[derive(Debug)]
pub struct Setback {
    pub error: RunError,
    pub class: ErrorClass,
    pub run: Liveness,
}

/// What a worker that has met a [`Setback`] knows of the record's run. This decides whether the run
/// keeps its slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    MayBeAlive,
    /// The run may be alive, on a host or in a cluster that this worker cannot see.
    OutOfSight,
    /// The run has ended, but its result is not saved yet.
    Ended,
    /// The run has not started or is between steps, and cannot go on without a commit.
    Idle,
    /// The run's supervisor has recorded that no process will ever start under this run's id.
    NeverStarted,
}

/// An outside system that may be slow to answer. Calls to each system wait in a separate line, so
/// that a slow system delays no others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Callee {
    /// The cluster in which modules run.
    Jobs,
    /// The cluster or service that a built-in type reaches through this account's connection.
    Account(AccountName),
    /// The cluster to which outputs are delivered.
    Cluster(String),
}

/// The result of carrying out an outbox.
#[derive(Debug, Default)]
pub struct Flushed {
    /// The parts that failed, and the cause of the first failure.
    pub failed: Option<(Outbox, String)>,
    /// Whether the record's backlog was tried along with the outbox.
    pub has_backlog: bool,
    /// The last dependant of the page that was woken, if more dependants may follow it.
    pub more_after: Option<StatePath>,
    /// Whether the copy of the parents' sensitive outputs was no longer needed, and is now gone.
    pub removed_input_copy: bool,
}

/// How a run stands, as its runner reports it.
#[derive(Debug)]
pub enum RunState {
    Running,
    /// The run is about to end or change, and no message will announce that, so check again soon.
    Ending,
    /// The run's place has changed, as when its Job gets a uid. The runner can go on only once the
    /// new place is committed.
    Moved(Place),
    Stepped(Box<Stepped>),
    Ended(Box<Ending>),
}

/// The result of a built-in type's step, when more steps are to come.
#[derive(Debug)]
pub struct Stepped {
    pub step: trimtab_schemas::RunStep,
    /// The run's new deadline.
    pub deadline: Timestamp,
    /// The handler's new memory. `None` keeps the stored one.
    pub memory: Option<Content>,
    /// When to take the next step. `None` means at once. A wake-up may bring the step sooner.
    pub look_at: Option<Timestamp>,
}

/// The worker's answer to where a new run can go.
#[derive(Debug)]
pub enum Placement {
    At(Place),
    /// This worker has no room for another process now. The record stays due, and keeps its place
    /// in any line.
    Full,
    /// This worker cannot run the module at all, for this reason.
    Refused(String),
}
