//! A Job's security context. Nothing here does I/O.
//!
//! Pods get by default the parts of the `restricted` Pod Security standard that seldom break an
//! image. The other parts would keep an image that runs as root from starting, so they are added
//! only where the cluster asks for them.

use serde_json::{Value, json};
use trimtab_schemas::job::SecurityContext;

fn containers(pod: &mut Value) -> impl Iterator<Item = &mut Value> {
    let fields = pod.as_object_mut().into_iter().flatten();
    let lists =
        fields.filter(|(name, _)| ["initContainers", "containers"].contains(&name.as_str()));
    lists.filter_map(|(_, list)| list.as_array_mut()).flatten()
}

fn fill_in(mut pod: Value, defaults: [(&str, Value); 2]) -> Value {
    for container in
        containers(&mut pod).filter(|container| container["securityContext"]["privileged"] != true)
    {
        for (name, value) in &defaults {
            if container["securityContext"][name].is_null() {
                container["securityContext"][name] = value.clone();
            }
        }
    }
    pod
}

/// Returns the Pod with the security context that a Module or an Account declared, and no defaults.
pub fn declared(mut pod: Value, context: &SecurityContext) -> Value {
    for (name, value) in &context.0 {
        if SecurityContext::OF_POD.contains(&name.as_str()) {
            pod["securityContext"][name] = value.clone();
        } else {
            containers(&mut pod)
                .for_each(|container| container["securityContext"][name] = value.clone());
        }
    }
    pod
}

/// Returns the Pod with the declared security context, and trimtab's defaults for the rest.
pub fn applied(pod: Value, context: &SecurityContext) -> Value {
    with_defaults(declared(pod, context))
}

fn with_defaults(pod: Value) -> Value {
    fill_in(
        pod,
        [
            ("allowPrivilegeEscalation", json!(false)),
            ("seccompProfile", json!({"type": "RuntimeDefault"})),
        ],
    )
}

/// Returns the Pod with all that the `restricted` standard demands, except where a setting is
/// already declared.
pub fn restricted(pod: Value) -> Value {
    fill_in(
        with_defaults(pod),
        [
            ("runAsNonRoot", json!(true)),
            ("capabilities", json!({"drop": ["ALL"]})),
        ],
    )
}

/// Whether a warning from the API server says that a Pod falls short of the `restricted` standard.
pub fn asks_for_restricted(warning: &str) -> bool {
    warning.contains("PodSecurity") && warning.contains("restricted:")
}
