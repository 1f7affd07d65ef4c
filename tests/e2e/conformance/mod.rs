//! One suite for each trait, run on every implementation.

mod queue;
mod secrets;
mod store;
