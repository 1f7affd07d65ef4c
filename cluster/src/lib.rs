//! Talking to Kubernetes clusters.

mod connection;
pub mod consumers;
mod error;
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

/// Names the resource that wrote an object last. Only that one deletes it.
pub const OWNER: &str = "trimtab/path";
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// Bounds a request. `action` follows "cannot" in its error.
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

/// Deletes that very object, and no later one of its name. One that has gone already is no error.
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
