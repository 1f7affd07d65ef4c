//! Restarts the workloads whose Pods read a Secret.

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::{ClusterError, call};

const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
const OPENSHIFT: &str = "apps.openshift.io";
const KINDS: [(&str, &str); 4] =
    [("apps", "Deployment"), ("apps", "StatefulSet"), ("apps", "DaemonSet"), (OPENSHIFT, "DeploymentConfig")];

/// Repeating it with the same `stamp` restarts nothing again. Gives what it restarted.
pub(super) async fn restart(
    client: &Client,
    namespace: &str,
    secret: &str,
    stamp: &str,
) -> Result<Vec<String>, ClusterError> {
    let patch =
        Patch::Merge(json!({"spec": {"template": {"metadata": {"annotations": {RESTARTED_AT: stamp}}}}}));
    let mut restarted = Vec::new();
    for (group, kind) in KINDS {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
        let workloads =
            match call(&format!("list {kind}s in {namespace}"), api.list(&ListParams::default())).await {
                Err(error) if group == OPENSHIFT && error.has_code(&[403, 404]) => continue,
                listed => listed?,
            };
        for workload in
            workloads.iter().filter(|workload| reads(&workload.data["spec"]["template"]["spec"], secret))
        {
            let name = workload.name_any();
            match call(&format!("restart {kind} {name}"), api.patch(&name, &PatchParams::default(), &patch))
                .await
            {
                Ok(_) => restarted.push(format!("{kind} {name}")),
                Err(error) if error.has_code(&[404]) => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(restarted)
}

fn reads(pod: &Value, secret: &str) -> bool {
    fn each(list: &Value) -> impl Iterator<Item = &Value> {
        list.as_array().into_iter().flatten()
    }
    let mounts = |volume: &Value| {
        volume["secret"]["secretName"] == secret
            || each(&volume["projected"]["sources"]).any(|source| source["secret"]["name"] == secret)
    };
    let imports = |container: &Value| {
        each(&container["envFrom"]).any(|source| source["secretRef"]["name"] == secret)
            || each(&container["env"]).any(|variable| variable["valueFrom"]["secretKeyRef"]["name"] == secret)
    };
    each(&pod["volumes"]).any(mounts)
        || each(&pod["containers"]).chain(each(&pod["initContainers"])).any(imports)
}
