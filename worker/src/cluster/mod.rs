//! Talking to Kubernetes clusters.

mod connection;
pub(crate) mod consumers;
pub(crate) mod objects;
pub(crate) mod quantity;
pub(crate) mod secret;

use std::time::Duration;

use kube::api::{DeleteParams, Preconditions, PropagationPolicy};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;
use trimtab_backends::reply;
use trimtab_schemas::limits;

pub(crate) use self::connection::{Clusters, Connection};

/// Names the resource that wrote an object last. Only that one deletes it.
pub(crate) const OWNER: &str = "trimtab/path";
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// A call that failed. Unless it was refused, it may have landed all the same.
#[derive(Debug, thiserror::Error)]
#[error("cannot {action}: {cause}")]
pub struct ClusterError {
    action: String,
    cause: String,
    /// The HTTP status, if the server answered.
    code: Option<u16>,
}

impl ClusterError {
    pub(crate) fn new(action: impl Into<String>, cause: impl std::fmt::Display) -> Self {
        Self { action: action.into(), cause: limits::clip(&cause.to_string(), 1000), code: None }
    }

    pub(crate) fn has_code(&self, codes: &[u16]) -> bool {
        self.code.is_some_and(|code| codes.contains(&code))
    }

    /// Asking again would get the same answer.
    pub(crate) fn is_refusal(&self) -> bool {
        self.has_code(&[400, 403, 404, 413, 422])
    }

    pub(crate) fn without_detail(self) -> Self {
        match self.code {
            Some(code @ (400 | 422 | 500)) => Self {
                cause: format!(
                    "the cluster answered {code}; its words are left out, as they may quote the Secret"
                ),
                ..self
            },
            _ => self,
        }
    }

    /// The cluster may quote what it was sent.
    pub(crate) fn masked(self, secrets: &[String]) -> Self {
        Self { cause: crate::mask::masked_log(self.cause.as_bytes(), secrets), ..self }
    }

    pub(crate) fn is_conflict(&self) -> bool {
        self.has_code(&[409])
    }
}

/// Bounds a request. `action` follows "cannot" in its error.
pub(crate) async fn call<T>(
    action: &str,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, ClusterError> {
    match tokio::time::timeout(CALL_TIMEOUT, request).await {
        Ok(Ok(reply)) => Ok(reply),
        Ok(Err(kube::Error::Api(status))) => {
            Err(ClusterError { code: Some(status.code), ..ClusterError::new(action, &status.message) })
        }
        // Its text may quote the reply, which may be a Secret.
        Ok(Err(kube::Error::SerdeError(_))) => Err(ClusterError::new(action, "the reply cannot be read")),
        Ok(Err(error)) => Err(ClusterError::new(action, reply::explain(&error))),
        Err(_) => Err(ClusterError::new(action, "the cluster did not answer in time")),
    }
}

/// Deletes that very object, and no later one of its name. One that has gone already is no error.
pub(crate) async fn delete<K>(api: &Api<K>, object: &K, policy: PropagationPolicy) -> Result<(), ClusterError>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug,
{
    let name = object.meta().name.as_deref().unwrap_or_default();
    let preconditions = Some(Preconditions { uid: object.meta().uid.clone(), resource_version: None });
    let params = DeleteParams { propagation_policy: Some(policy), preconditions, ..DeleteParams::default() };
    match call(&format!("delete {} {name}", K::kind(&())), api.delete(name, &params)).await {
        Err(error) if !error.has_code(&[404, 409]) => Err(error),
        _ => Ok(()),
    }
}

pub(crate) fn annotation<'a>(object: &'a impl Resource, name: &str) -> Option<&'a str> {
    object.meta().annotations.as_ref()?.get(name).map(String::as_str)
}
