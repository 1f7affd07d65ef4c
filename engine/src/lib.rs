//! Every change to a record, as pure functions. Callers supply the time and fresh ids, and stamp the
//! write id when they commit.

mod adopt;
pub mod clock;
mod consent;
mod decide;
mod declare;
mod delivery;
mod due;
mod graph;
pub mod lease;
mod links;
pub mod moves;
mod need;
mod rollout;
mod run;
mod signal;
mod slots;
mod status;
#[cfg(test)]
mod tests;
mod trouble;

pub use adopt::adopt;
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
pub use signal::{forget, give_up_run, hurry, nudge, request};
pub use status::{Controls, Fleet, Phase, ReasonCode, RootCause, Status};
pub use trouble::is_given_up;
