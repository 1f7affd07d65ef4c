//! The types under `ocm/`, which manage clusters through OpenShift Cluster Manager.

mod client;
mod cluster;
mod connection;
mod pools;
mod upgrade;

pub(super) use self::client::Tokens;
pub use self::connection::{OcmSettings, RoleJobs};
pub(super) use self::pools::PoolsHandler;
pub(super) use self::upgrade::UpgradeHandler;
