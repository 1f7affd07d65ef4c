//! Every change to a resource's record, as pure functions with no I/O. Callers supply the time
//! (`now`) and an unused id (`fresh`), and stamp the write id when they commit.
//!
//! Start at [`decide()`]. A worker that is woken for a resource calls it in a loop, and each call
//! answers with something to look up or do, a transaction to commit, or "nothing more for now".
//!
//! - `need` says whether a run is wanted, and `run` records how a run starts and ends.
//! - `graph`, `links`, `slots`, `rollout` and `lease` hold what a run may have to wait for.
//! - `due` and `clock` keep the record's timer. A record is *due* once that timer has passed.
//! - `delivery` delivers a run's outputs, and `trouble` retries failures outside the module.
//! - `declare`, `moves`, `adopt`, `consent`, `steer` and `signal` are the changes that come from outside
//!   that loop: from the producer, an operator or another resource.
//! - [`notices`] decides what people are told of.
//! - `status` derives the phase and the reason that users see, and [`diff`] the fields that a
//!   change alters.
//!
//! `docs/glossary.md` has the users' terms. These are the engine's own:
//!
//! - The *outbox* is the work that must follow a commit, such as waking dependants. It is stored in
//!   the record by that commit, and cleared once it is done.
//! - The *snapshot* is the input and module of the last Apply. A record without one has nothing to
//!   destroy.
//! - An attempt *covers* the generation, requests and parents' successes that existed at its start.
//!   Any that are not covered call for a run.
//! - A *boosted* record does its background work in the foreground lane, because a change waits
//!   for that work.
//! - A *delivery* is always of outputs here, and never of a queue's message.

mod adopt;
mod cause;
pub mod clock;
mod consent;
mod decide;
mod declare;
mod delivery;
pub mod diff;
mod due;
mod graph;
pub mod lease;
mod links;
pub mod moves;
mod need;
pub mod notices;
mod rollout;
mod run;
mod signal;
mod slots;
mod status;
mod steer;
#[cfg(test)]
mod tests;
mod trouble;

pub use adopt::{adopt, awaits_delivered_outputs, with_delivered_outputs};
pub use cause::generalise_cause;
pub use consent::{approve, held_plan, lock_taker, unlock};
pub use decide::{
    Callee, Commit, Decision, Flushed, Liveness, Need, Observations, Placement, RunState, Setback,
    Stepped, decide,
};
pub use declare::{Revision, declare, needs_new_generation, orphan, restate_secrets_digest};
pub use delivery::{Undelivered, redeliver};
pub use due::sweep;
pub use graph::Known;
pub use rollout::{is_halted, is_paced, lift_halt, skip_failed_member};
pub use run::{Ending, Produced, is_superseded, next_module};
pub use signal::{forget, give_up_run, hurry, make_due, note_dependant, request};
pub use slots::account_pool;
pub use status::{Controls, Fleet, Phase, ReasonCode, RootCause, Status};
pub use steer::{cancel, exec_hold, hold_for_exec, release_exec};
pub use trouble::is_given_up;
