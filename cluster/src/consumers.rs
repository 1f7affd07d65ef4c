//! Finds the Secrets and ConfigMaps that a workload's Pods read, and restarts the workloads that
//! read a given one.

use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use super::objects::each;
use super::{ClusterError, call};

pub const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
/// The annotation that says that an object's consumers must still be restarted. It is written with
/// the new values and removed after the restarts, so a crash in between loses no restart.
pub const RESTART_PENDING: &str = "trimtab/restart-pending";
const OPENSHIFT: &str = "apps.openshift.io";
const KINDS: [(&str, &str); 4] = [
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
    ("apps", "DaemonSet"),
    (OPENSHIFT, "DeploymentConfig"),
];

pub fn is_restartable(kind: &str) -> bool {
    KINDS.iter().any(|(_, known)| *known == kind)
}

/// One reference from a workload's Pods to a Secret or a ConfigMap.
pub struct Use<'a> {
    /// `Secret` or `ConfigMap`.
    pub kind: &'static str,
    pub name: &'a str,
    pub keys: Vec<&'a str>,
    pub is_optional: bool,
}

pub fn uses(workload: &Value) -> Vec<Use<'_>> {
    let pod = &workload["spec"]["template"]["spec"];
    let containers = || each(&pod["containers"]).chain(each(&pod["initContainers"]));
    let volumes = each(&pod["volumes"])
        .flat_map(|volume| each(&volume["projected"]["sources"]).chain([volume]));
    let variables = containers()
        .flat_map(|container| each(&container["env"]))
        .map(|variable| &variable["valueFrom"]);
    let holders = volumes
        .chain(variables)
        .chain(containers().flat_map(|container| each(&container["envFrom"])));
    let fields = [
        ("Secret", ["secret", "secretRef", "secretKeyRef"]),
        (
            "ConfigMap",
            ["configMap", "configMapRef", "configMapKeyRef"],
        ),
    ];
    let references = holders.flat_map(|holder| {
        fields
            .into_iter()
            .flat_map(move |(kind, names)| names.map(|name| (kind, &holder[name])))
    });
    references
        .filter_map(|(kind, reference)| {
            let keys = each(&reference["items"])
                .chain([reference])
                .filter_map(|item| item["key"].as_str())
                .collect();
            let name = reference["secretName"]
                .as_str()
                .or(reference["name"].as_str())?;
            Some(Use {
                kind,
                name,
                keys,
                is_optional: reference["optional"] == true,
            })
        })
        .collect()
}

/// Restarts the workloads in `namespace` that read `source`, a kind and a name, and returns their
/// kinds and names. Repeating the call with the same `stamp` restarts nothing again.
pub async fn restart(
    client: &Client,
    namespace: &str,
    source: (&str, &str),
    stamp: &str,
) -> Result<Vec<String>, ClusterError> {
    let patch = Patch::Merge(
        json!({"spec": {"template": {"metadata": {"annotations": {RESTARTED_AT: stamp}}}}}),
    );
    let mut restarted = Vec::new();
    for (group, kind) in KINDS {
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind));
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
        let mut workloads = match call(
            &format!("list {kind}s in {namespace}"),
            api.list(&ListParams::default()),
        )
        .await
        {
            Err(error) if group == OPENSHIFT && error.has_code(&[403, 404]) => continue,
            listed => listed?.items,
        };
        workloads.retain(|workload| {
            uses(&workload.data)
                .iter()
                .any(|used| (used.kind, used.name) == source)
        });
        for workload in workloads {
            let name = workload.name_any();
            match call(
                &format!("restart {kind} {name}"),
                api.patch(&name, &PatchParams::default(), &patch),
            )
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
