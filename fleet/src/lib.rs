//! The queries and actions of operators on a fleet, which is all the resources in one store. The
//! command line and the HTTP API both call this crate, and nothing here prints.
//!
//! Start at [`view::View::load`], which reads records and works out their statuses.
//!
//! - [`census`] counts resources by phase, and [`causes`] groups resources by the reason for their phase.
//! - [`explain`], [`facts`], [`review`], [`history`], [`live`] and [`outputs`] answer questions about one resource.
//! - [`actions`] has a function for each change that an operator can make. [`pause`] has the store
//!   writes behind pausing and resuming.
//! - [`rows`] has the JSON that commands and API routes share.

pub mod actions;
pub mod causes;
pub mod census;
mod error;
pub mod explain;
pub mod facts;
pub mod history;
pub mod live;
pub mod migrate;
pub mod outputs;
pub mod pause;
pub mod review;
pub mod rows;
mod state_lock;
pub mod view;
mod who;

pub use error::{FleetError, Result};
pub use who::Who;
