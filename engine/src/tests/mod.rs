//! Scenarios for the engine. No worker runs: each test drives every wake-up, run result and timer
//! itself, through `world::World`.

mod adoption;
mod deletion;
mod delivery;
mod dependants;
mod lifecycle;
mod random;
mod rollouts;
mod world;
