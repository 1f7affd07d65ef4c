//! The built-in types under `ocm/`, which manage ROSA and OpenShift Dedicated (OSD) clusters
//! through OpenShift Cluster Manager (OCM).
//!
//! - `pools` is `ocm/*/machine-pools/*`. It is the smaller type, so start there.
//! - `upgrade` is `ocm/*/cluster-upgrade/*`, which takes a cluster to a declared version.
//! - `client` calls OCM's API, with login and retries.
//! - `cluster` and `connection` hold OCM's description of a cluster, and the Account's settings.

mod client;
mod cluster;
mod connection;
mod pools;
mod upgrade;

use std::sync::Arc;

use trimtab_sdk::Registry;

use self::client::Shared;
pub use self::connection::{OcmSettings, RoleJobs};

pub fn register(registry: &mut Registry, settings: OcmSettings) {
    let shared = Arc::new(Shared::new(settings));
    registry.add_handler(upgrade::UpgradeHandler(shared.clone()));
    registry.add_handler(pools::PoolsHandler(shared));
}
