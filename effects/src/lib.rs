//! Carries out the engine's decisions on the store, the queue and the secret store.
//!
//! [`commit`] writes a decision, and [`outbox`] does what must follow it. [`outputs`] and [`input_copy`] keep the values
//! that go into the secret store. Nothing here starts or watches a run, so an operator's command can use it as well as
//! a worker can.

pub mod commit;
pub mod input_copy;
pub mod outbox;
pub mod outputs;
pub mod snapshot_input;
pub mod wake;
