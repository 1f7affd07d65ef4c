//! What [`decide`](super::decide) answers.

use trimtab_schemas::{
    HistoryEntry, Lane, Module, Outbox, PoolChange, Record, RolloutState, StatePath,
};

use super::observations::Callee;

/// Something to find out, or to do, before deciding again on the same record.
#[derive(Debug, PartialEq)]
pub enum Need {
    /// With whether it includes the backlog.
    Flush(Box<Outbox>, bool),
    /// Go on only when there is room for one more call to that system.
    CallPermit(Callee, Lane),
    /// Start the run if it has not been, behind the runner's fence, and see how it is.
    RunState,
    Deliver,
    Ancestors(Vec<StatePath>),
    /// With the size that it is to have, if that matters.
    Pool(String, Option<usize>),
    Pauses,
    Rollout,
    HasDependants,
    ParentOutputs,
    Placement(Box<Module>, Lane),
}

/// One transaction, conditional on the write id of the record that was decided on.
#[derive(Debug, PartialEq)]
pub struct Commit {
    pub record: Record,
    pub edges_added: Vec<StatePath>,
    pub edges_removed: Vec<StatePath>,
    pub history: Option<HistoryEntry>,
    pub pool: Option<PoolChange>,
    /// As it is to be, with the version that was read.
    pub rollout: Option<RolloutState>,
    /// The delivery has nothing left to do once this is written.
    pub is_last: bool,
}

#[derive(Debug, PartialEq)]
pub enum Decision {
    Need(Need),
    Commit(Box<Commit>),
    Remove,
    Rest,
}
