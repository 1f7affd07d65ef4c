//! The built-in types that write to Kubernetes clusters.
//!
//! - `secret` is `kubernetes/*/secret/*`, which writes one Secret from outputs and secret values.
//!   It is the smaller type, so start there.
//! - `manifests` is `kubernetes/*/manifests/*`, which applies a set of objects, waits for them to
//!   roll out and prunes those that are no longer declared.
//! - `ownership` holds what both share: which resource may change or delete an object.

mod manifests;
mod ownership;
mod secret;

use trimtab_sdk::Registry;

pub fn register(registry: &mut Registry) {
    registry.add_handler(secret::SecretHandler::default());
    registry.add_handler(manifests::ManifestsHandler::default());
}
