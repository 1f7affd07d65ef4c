//! The types under `ocm/`, which manage clusters through OpenShift Cluster Manager.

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
