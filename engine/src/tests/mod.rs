//! Scenarios in which the tests deliver every wake-up, result and timer by hand.

mod deletion;
mod dependants;
mod lifecycle;
mod random;
mod world;
