//! Every change to a record, as pure functions. Callers supply the time and fresh ids, and stamp the
//! write id when they commit.

mod adopt;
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

pub use adopt::adopt;
pub use consent::{LOCKED, LOCKING, UNLOCKED, approve, held_plan, left_lock, lock_taker, unlock};
pub use decide::{Commit, Decision, Flushed, Need, Observations, Placement, RunState, Stepped, decide};
pub use declare::{Revision, declare, needs_new_generation, orphan, restate_secrets_digest};
pub use delivery::{Undelivered, redeliver};
pub use due::sweep;
pub use graph::Known;
pub use rollout::{excuse, is_halted, is_paced, lift_halt};
pub use run::{Ending, Produced, is_superseded, next_module};
pub use signal::{forget, hurry, nudge, request};
pub use status::{Controls, Fleet, Phase, Status};
