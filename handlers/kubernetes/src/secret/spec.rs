//! The spec of a `kubernetes/secret` resource, and its validation.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Map, Value};
use trimtab_cluster::secret::is_key;
use trimtab_schemas::job::is_kubernetes_name;
use trimtab_schemas::{Fault, StatePath, secret_claim, typed};
use trimtab_sdk::CheckedSpec;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Spec {
    pub(super) namespace: String,
    pub(super) name: String,
    #[serde(rename = "type")]
    pub(super) kind: Option<String>,
    pub(super) from: Option<StatePath>,
    #[serde(default)]
    pub(super) data: Map<String, Value>,
    #[serde(default)]
    pub(super) annotations: BTreeMap<String, String>,
    #[serde(default)]
    pub(super) restart_consumers: bool,
}

pub(super) fn check(path: &StatePath, written: &Value) -> Result<CheckedSpec, Vec<Fault>> {
    let mut faults = Vec::new();
    let Some(spec) = typed::read::<Spec>(written.clone(), &mut faults) else {
        return Err(faults);
    };
    let is_whole = faults.is_empty();
    let mut refuse = |field: &[&str], cause: String| faults.push(Fault::at(field, cause));
    for (field, name) in [("namespace", &spec.namespace), ("name", &spec.name)] {
        if !is_kubernetes_name(name, field == "name") {
            refuse(
                &[field],
                format!(
                    "{field}: Kubernetes does not allow `{name}`; use lower-case letters, digits and `-`"
                ),
            );
        }
    }
    for (key, value) in &spec.data {
        if !is_key(key) {
            refuse(
                &["data", key],
                format!("data: `{key}` is not a valid key; use letters, digits, `-`, `_` and `.`"),
            );
        } else if value.is_null() {
            refuse(&["data", key], format!("data: `{key}` has no value"));
        }
    }
    if is_whole && spec.from.is_none() && spec.data.is_empty() {
        refuse(&[], "give `from`, `data` or both".to_owned());
    }
    let claims = vec![secret_claim(
        path.segments()[1],
        &spec.namespace,
        &spec.name,
    )];
    if faults.is_empty() {
        Ok(CheckedSpec {
            parents: spec.from.into_iter().collect(),
            claims,
            ..CheckedSpec::default()
        })
    } else {
        Err(faults)
    }
}
