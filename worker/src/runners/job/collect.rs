//! Reads a Job's result: its outputs, its log and the reason for its end.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::ResourceExt;
use trimtab_cluster::{ClusterError, annotation};
use trimtab_schemas::{Outputs, RunError, Timestamp, limits};
use trimtab_sdk::mask;

use super::frame::{INPUT_SECRET, MASKS, MODULE_CONTAINER, Masks};
use super::namespace::Namespace;
use super::{outputs_secret, status};

/// Reads the texts to mask from the Job's input Secret. They are the values that the Job was
/// started with, which the secret store may no longer have.
pub(super) async fn stored_masks(
    namespace: &Namespace,
    job: &Job,
) -> Result<Option<Masks>, ClusterError> {
    let Some(name) = annotation(job, INPUT_SECRET) else {
        return Ok(None);
    };
    let secret = namespace.secret(name).await?;
    Ok(secret.and_then(|secret| serde_json::from_slice(&secret.data?.get(MASKS)?.0).ok()))
}

/// Returns the Pod that succeeded, or else the latest Pod.
pub(super) fn deciding_pod(pods: &[Pod]) -> Option<&Pod> {
    pods.iter()
        .max_by_key(|pod| (status::pod_succeeded(pod), pod.creation_timestamp()))
}

/// Returns the masked log of the module's container and of any other that failed. If `secrets` is
/// `None` the log cannot be masked, so a notice replaces it.
pub(super) async fn log(
    namespace: &Namespace,
    pod: Option<&Pod>,
    secrets: Option<&[String]>,
) -> String {
    let Some(pod) = pod else { return String::new() };
    let Some(secrets) = secrets else {
        return mask::UNMASKABLE.to_owned();
    };
    let mut log = namespace.log(pod, MODULE_CONTAINER, secrets).await;
    for container in status::failed_containers(pod) {
        log.extend(namespace.log(pod, container, secrets).await);
    }
    mask::masked_log(&log, secrets)
}

/// Decodes the outputs Secret. Fails if a Pod that did not succeed may have written it.
pub(super) fn outputs(secret: &Secret, pods: &[Pod]) -> Result<Outputs, RunError> {
    let (winners, losers): (Vec<&Pod>, Vec<&Pod>) =
        pods.iter().partition(|pod| status::pod_succeeded(pod));
    let is_in_doubt =
        match annotation(secret, outputs_secret::POD).filter(|writer| !writer.is_empty()) {
            Some(writer) => {
                !pods.is_empty()
                    && winners
                        .iter()
                        .all(|pod| pod.uid().as_deref() != Some(writer))
            }
            None => losers.into_iter().any(status::began_outputs),
        };
    if is_in_doubt {
        return Err("two Pods ran, and the outputs may not be from the one that succeeded".into());
    }
    outputs_secret::decode(secret)
}

/// Returns why a Job that makes no progress should be given up, with the cluster's latest warning
/// about it.
pub(super) async fn stuck(
    namespace: &Namespace,
    job: &Job,
    pods: &[Pod],
    now: Timestamp,
    patience: std::time::Duration,
) -> Option<String> {
    let cause = status::stuck(job, pods, now, patience)?;
    let uid = deciding_pod(pods).map_or_else(|| job.uid(), ResourceExt::uid)?;
    let warning = namespace
        .last_warning(&uid)
        .await
        .filter(|warning| !cause.contains(warning.trim()));
    Some(warning.map_or_else(
        || cause.clone(),
        |warning| format!("{cause}; {}", limits::clip(&warning, 500)),
    ))
}
