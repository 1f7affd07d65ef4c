//! The answers that [`decide`](super::decide) can give.

use trimtab_schemas::{
    HistoryEntry, Lane, Module, Outbox, PoolChange, Record, RolloutState, StatePath,
};

use super::observations::Callee;

/// Something that the worker must find out or do. It puts the result in
/// [`Observations`](super::Observations), and calls `decide` again with the same record.
#[derive(Debug, PartialEq)]
pub enum Need {
    /// Carry out this outbox. The flag says whether the record's backlog is merged into it.
    Flush(Box<Outbox>, bool),
    /// Get a permit to call this system, waiting in its line if it has too many calls already.
    CallPermit(Callee, Lane),
    /// Find out how the record's run stands. If the run has not been started, the runner starts it,
    /// after checking that it is still the record's current run.
    RunState,
    /// Deliver the resource's outputs.
    Deliver,
    /// Read the records at these paths.
    Ancestors(Vec<StatePath>),
    /// Write [`note_dependant`](crate::note_dependant) to these parents, and put them among the
    /// ancestors as they then are.
    Introductions(Vec<StatePath>),
    /// Read the pool of slots with this name. A size, if given, replaces the stored size.
    Pool(String, Option<usize>),
    /// Read the pauses.
    Pauses,
    /// Read the state of the record's rollout.
    Rollout,
    /// Find out whether any edge still names this resource as a parent.
    HasDependants,
    /// Collect the parents' outputs that the spec reads.
    ParentOutputs,
    /// Find out where this worker would run this module.
    Placement(Box<Module>, Lane),
}

/// One transaction for the store. It succeeds only if the record has not been written since the
/// worker read it.
#[derive(Debug, PartialEq)]
pub struct Commit {
    pub record: Record,
    /// The parents to which the record gains an edge.
    pub edges_added: Vec<StatePath>,
    /// The parents to which the record loses its edge.
    pub edges_removed: Vec<StatePath>,
    pub history: Option<HistoryEntry>,
    pub pool: Option<PoolChange>,
    /// The rollout's new state. Its `version` is the one that was read, and the write is
    /// conditional on it.
    pub rollout: Option<RolloutState>,
    /// Whether the worker can stop once this is written. If not, it calls `decide` again.
    pub is_last: bool,
    /// Whether this only records how far the outbox has got. The run and the delivery are then
    /// unchanged, so the worker keeps the result of any step that it has taken and not committed.
    pub is_outbox_progress: bool,
    /// Whether the worker is to remove the last run's files once this is written. The outbox does
    /// not list that work, since the files would do no harm if they stayed until the next run.
    pub cleans_up: bool,
}

/// What the worker is to do next for a record.
#[derive(Debug, PartialEq)]
pub enum Decision {
    Need(Need),
    Commit(Box<Commit>),
    /// Delete the record from the store.
    Remove,
    /// Stop: there is nothing to do or write until the next wake-up.
    Rest,
}
