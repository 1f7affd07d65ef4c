//! Decides when an apply leaves a workload's replica count as it is.

use serde_json::Value;
use trimtab_cluster::ClusterError;
use trimtab_cluster::objects::{Objects, each};

use super::Manifests;
use super::spec::ObjectRef;

impl Manifests<'_, '_> {
    /// Whether to keep the live replica count: true if the manifest has no count, or an autoscaler
    /// sets it.
    ///
    /// The server resets a field that its only owner stops applying, which for `replicas` means one
    /// Pod. So the apply sends the live count, even if the autoscaler does not exist yet.
    pub(super) async fn keeps_replicas(
        &self,
        object: &ObjectRef,
        declared: &Value,
        live: &Value,
    ) -> Result<bool, ClusterError> {
        if live["spec"].get("replicas").is_none() {
            return Ok(false);
        }
        let scales_it = |scaler: &Value| {
            scaler["spec"]["scaleTargetRef"]["kind"] == object.kind
                && scaler["spec"]["scaleTargetRef"]["name"] == object.name
        };
        let is_its_scaler = |(other, manifest): &(ObjectRef, &Value)| {
            other.kind == "HorizontalPodAutoscaler"
                && other.namespace == object.namespace
                && scales_it(manifest)
        };
        if (declared["spec"]["replicas"].is_null() && self.is_scalable(object))
            || self.declared.iter().any(is_its_scaler)
        {
            return Ok(true);
        }
        let was_scaled = each(&live["metadata"]["managedFields"]).any(|entry| {
            entry["subresource"] == "scale" && entry["manager"] == "kube-controller-manager"
        });
        let namespace = object.namespace.as_deref();
        match Objects::new(
            &self.client,
            "autoscaling/v2",
            "horizontalpodautoscalers",
            namespace,
        )
        .list()
        .await
        {
            Err(error) if error.has_code(&[403, 404]) => Ok(was_scaled),
            scalers => Ok(scalers?.iter().any(scales_it)),
        }
    }

    /// Whether the kind has the `scale` subresource that autoscalers write. `discover` must have
    /// been called for `object`.
    fn is_scalable(&self, object: &ObjectRef) -> bool {
        let served = || self.served.get(&object.api_version).into_iter().flatten();
        let mut kinds = served().filter(|kind| kind.kind == object.kind);
        kinds
            .any(|kind| served().any(|other| other.name.strip_suffix("/scale") == Some(&kind.name)))
    }
}
