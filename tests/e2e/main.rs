//! trimtab as its users run it. The `servers` feature adds DynamoDB, SQS and RabbitMQ.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

#[macro_use]
mod support;

mod commands;
mod conformance;
mod crashes;
mod messages;
mod modules;
#[cfg(feature = "servers")]
mod outages;
mod producer;
mod quickstart;
mod reconciling;
mod secrets;
#[cfg(feature = "servers")]
mod service_limits;
#[cfg(feature = "servers")]
mod shared_table;
