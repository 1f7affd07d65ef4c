//! What operators ask of a fleet of resources, and what they do to it. Nothing here prints.
//!
//! To ask: [`view`] reads records with their statuses, [`causes`] groups them, and [`explain`], [`history`] and
//! [`outputs`] look at one resource. To do: each function in [`actions`] is one command, and one route of the API.
//! [`rows`] has the JSON that commands and routes share.

pub mod actions;
pub mod causes;
mod error;
pub mod explain;
pub mod history;
pub mod outputs;
pub mod pause;
pub mod rows;
mod state_lock;
pub mod view;
mod who;

pub use error::{FleetError, Result};
pub use who::Who;
