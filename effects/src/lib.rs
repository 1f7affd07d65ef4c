//! Carries out the engine's decisions on the store, the queue and the secret store. Nothing here
//! starts or watches a run, so operators' commands use this crate as well as workers.
//!
//! Start at [`commit`], which writes a decision, and then read [`outbox`], which does the work that
//! must follow the write.
//!
//! - [`outputs`] saves and reads a run's outputs.
//! - [`snapshot_input`] loads a run's input, and [`input_copy`] keeps its sensitive part.
//! - [`wake`] sends wake-ups.

pub mod commit;
pub mod input_copy;
pub mod outbox;
pub mod outputs;
pub mod snapshot_input;
pub mod wake;
