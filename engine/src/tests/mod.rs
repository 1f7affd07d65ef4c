//! Scenarios in which the tests deliver every wake-up, result and timer by hand.

mod adoption;
mod deletion;
mod delivery;
mod dependants;
mod lifecycle;
mod random;
mod rollouts;
mod world;
