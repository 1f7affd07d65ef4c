//! The built-in types that write to Kubernetes clusters: `kubernetes/secret` and `kubernetes/manifests`.
//!
//! Each has a folder. `ownership` holds what they share: which resource may change or delete an object.

mod manifests;
mod ownership;
mod secret;

use trimtab_sdk::Registry;

pub fn register(registry: &mut Registry) {
    registry.add_handler(secret::SecretHandler::default());
    registry.add_handler(manifests::ManifestsHandler::default());
}
