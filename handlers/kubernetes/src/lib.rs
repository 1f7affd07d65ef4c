//! The built-in types that write to Kubernetes clusters.
//!
//! - `secret` is `kubernetes/*/secret/*`, which writes one Secret from outputs and secret values.
//!   It is a small type, so start there.
//! - `manifests` is `kubernetes/*/manifests/*`, which applies a set of objects, waits for them to
//!   roll out and prunes those that are no longer declared.
//! - `ownership` holds what both share: which resource may change or delete an object.
//! - `groups` is `kubernetes/*/groups/*`, which sets the members of OpenShift groups.

mod groups;
mod manifests;
mod ownership;
mod secret;

use trimtab_sdk::{ObjectMaker, Registry};

/// `maker` completes the manifests that have a recipe.
pub fn register(registry: &mut Registry, maker: Box<dyn ObjectMaker>) {
    registry.add_handler(secret::SecretHandler::default());
    registry.add_handler(manifests::ManifestsHandler::new(maker));
    registry.add_handler(groups::GroupsHandler::default());
}
