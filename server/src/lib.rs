//! The HTTP API, the web page and the fleet's metrics.
//!
//! [`Server`] is `trimtab serve`, and [`listen`] is the small server of a worker's `--listen`.
//! Start at `routes`, which lists every route with its guards. The page's files are in `page/`.
//!
//! - `overview`, `list`, `resource`, `graph`, `activity`, `operate`, `repair` and `dead_letters` are
//!   the API's routes. They leave most of the work to `trimtab_fleet`, and `openapi` describes them.
//! - `monitoring` and `metrics` answer `/readyz` and `/metrics`, and `assets` serves the page.
//! - [`follower`] is the server of `trimtab follow`, and `webhook` checks its signatures.
//! - `policy` says who has which role, `sign_in` and `oidc` sign people in, and `caller` checks a role.
//! - `access`, `actor` and `input` check a request, and `error` turns a failure into a response.
//! - `shared_reading`, `fleet_cache` and `dead_letter_desk` let many requests share one read of the
//!   store or the dead-letter queue.

mod access;
mod activity;
mod actor;
mod app;
mod assets;
mod caller;
mod dead_letter_desk;
mod dead_letter_summary;
mod dead_letters;
mod error;
mod fleet_cache;
pub mod follower;
mod graph;
mod http;
mod input;
mod list;
pub mod listen;
mod metrics;
mod monitoring;
mod oidc;
mod openapi;
mod operate;
mod overview;
mod policy;
mod repair;
mod resource;
mod routes;
mod serve;
mod shared_reading;
mod sign_in;
mod webhook;

pub use error::{ListenError, SettingError};
pub use policy::Policy;
pub use repair::Executor;
pub use serve::Server;
