//! The HTTP API, the web page and the fleet's metrics.
//!
//! [`Server`] is `trimtab serve`. `routes` lists every route with the guards before it, and each route is a thin call of
//! `trimtab_fleet`. The page's files are in `page/`. [`listen`] is the small server of a worker's `--listen`.

mod access;
mod actor;
mod app;
mod assets;
mod dead_letter_desk;
mod dead_letter_summary;
mod dead_letters;
mod error;
mod fleet_cache;
mod graph;
mod http;
mod input;
mod list;
pub mod listen;
mod metrics;
mod monitoring;
mod openapi;
mod operate;
mod overview;
mod resource;
mod routes;
mod serve;
mod shared_reading;

pub use error::{ListenError, SettingError};
pub use serve::Server;
