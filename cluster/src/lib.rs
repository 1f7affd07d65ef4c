//! The Kubernetes client code that the worker and the built-in types share.
//!
//! Start with [`Connection`], which makes a client from an Account's `connection`, and [`call`],
//! which gives a request a timeout and turns its failure into a [`ClusterError`].
//!
//! - [`objects`] reads and writes objects of any kind, as JSON.
//! - [`secret`] writes a Secret, and [`consumers`] restarts the workloads that read one.
//! - [`hash`] has the annotations that qontract-reconcile puts on objects.
//! - [`pod`] and [`security`] help to build a Pod's spec, and [`quantity`] parses amounts such as
//!   `500m`. These three do no I/O.

mod connection;
pub mod consumers;
mod error;
pub mod hash;
pub mod objects;
pub mod pod;
pub mod quantity;
pub mod secret;
pub mod security;

use std::time::Duration;

use kube::api::{DeleteParams, Preconditions, PropagationPolicy};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use trimtab_backends::reply;

pub use self::connection::{Clusters, Connection};
pub use self::error::ClusterError;

/// The annotation that names the resource which last wrote an object. Only that resource may delete
/// the object.
pub const OWNER: &str = "trimtab/path";
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// Awaits `request` with a timeout. `action` completes the error's text, "cannot {action}".
pub async fn call<T>(
    action: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, ClusterError> {
    match tokio::time::timeout(CALL_TIMEOUT, request).await {
        Ok(Ok(reply)) => Ok(reply),
        Ok(Err(kube::Error::Api(status))) => {
            Err(ClusterError::answered(action, status.code, &status.message))
        }
        // Its text may quote the reply, which may be a Secret.
        Ok(Err(kube::Error::SerdeError(_))) => {
            Err(ClusterError::new(action, "the reply cannot be read"))
        }
        Ok(Err(error)) => Err(ClusterError::new(action, reply::explain(&error))),
        Err(_) => Err(ClusterError::new(
            action,
            "the cluster did not answer in time",
        )),
    }
}

/// Deletes `object` by uid, so never a later object of the same name. Succeeds if it is already
/// gone.
pub async fn delete<K>(
    api: &Api<K>,
    object: &K,
    policy: PropagationPolicy,
) -> Result<(), ClusterError>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug,
{
    let name = object.meta().name.as_deref().unwrap_or_default();
    let preconditions = Some(Preconditions {
        uid: object.meta().uid.clone(),
        resource_version: None,
    });
    let params = DeleteParams {
        propagation_policy: Some(policy),
        preconditions,
        ..DeleteParams::default()
    };
    match call(
        &format!("delete {} {name}", K::kind(&())),
        api.delete(name, &params),
    )
    .await
    {
        Err(error) if !error.has_code(&[404, 409]) => Err(error),
        _ => Ok(()),
    }
}

pub fn annotation<'a>(object: &'a impl Resource, name: &str) -> Option<&'a str> {
    object
        .meta()
        .annotations
        .as_ref()?
        .get(name)
        .map(String::as_str)
}
