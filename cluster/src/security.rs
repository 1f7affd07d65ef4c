//! A Job's security context. Nothing here does I/O.
//!
//! Pods always get the parts of the `restricted` standard that images seldom mind. The rest would keep an image that
//! runs as root from starting, so it is added only where the cluster asks for it.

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

/// The Pod with what a Module or an Account has declared, and no more.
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

/// The Pod with what is declared, over trimtab's defaults.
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

/// The Pod with all that the `restricted` standard demands, but for what is declared otherwise.
pub fn restricted(pod: Value) -> Value {
    fill_in(
        with_defaults(pod),
        [
            ("runAsNonRoot", json!(true)),
            ("capabilities", json!({"drop": ["ALL"]})),
        ],
    )
}

/// Whether a warning from the API server says that a Pod falls short of that standard.
pub fn asks_for_restricted(warning: &str) -> bool {
    warning.contains("PodSecurity") && warning.contains("restricted:")
}
