//! The annotations that qontract-reconcile puts on objects, and its hash of a manifest.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use trimtab_schemas::canonical;
use trimtab_sdk::text_of;

pub const INTEGRATION: &str = "qontract.integration";
pub const VERSION: &str = "qontract.integration_version";
pub const HASH: &str = "qontract.sha256sum";
pub const UPDATE: &str = "qontract.update";
pub const CALLER: &str = "qontract.caller_name";
pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const SERVER_FIELDS: [&str; 7] = [
    "creationTimestamp",
    "resourceVersion",
    "generation",
    "selfLink",
    "uid",
    "namespace",
    "managedFields",
];

pub fn annotation<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][key].as_str()
}

/// Removes `keys` from the mapping at the JSON pointer `place`.
pub fn remove(object: &mut Value, place: &str, keys: &[&str]) {
    remove_if(object, place, |key, _| keys.contains(&key));
}

fn remove_if(object: &mut Value, place: &str, goes: impl Fn(&str, &Value) -> bool) {
    if let Some(Value::Object(map)) = object.pointer_mut(place) {
        map.retain(|key, value| !goes(key, value));
    }
}

fn items<'a>(object: &'a mut Value, field: &str) -> impl Iterator<Item = &'a mut Value> {
    object
        .get_mut(field)
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
}

/// Returns `object` without the fields that the server or an applier adds, and with a Secret's
/// `stringData` moved into its `data`.
pub fn bare(object: &Value) -> Value {
    let mut object = object.clone();
    remove(&mut object, "", &["status"]);
    remove(&mut object, "/metadata", &SERVER_FIELDS);
    remove(
        &mut object,
        "/metadata/annotations",
        &[INTEGRATION, VERSION, HASH, UPDATE, CALLER, LAST_APPLIED],
    );
    if object["kind"] == "Secret"
        && let Some(Value::Object(texts)) = object
            .as_object_mut()
            .and_then(|fields| fields.remove("stringData"))
        && !texts.is_empty()
    {
        let mut data = object["data"].as_object().cloned().unwrap_or_default();
        data.extend(
            texts
                .into_iter()
                .map(|(key, value)| (key, BASE64_STANDARD.encode(text_of(value)).into())),
        );
        object["data"] = data.into();
    }
    object
}

pub fn sort_rules(role: &mut Value) {
    for rule in items(role, "rules") {
        for field in ["resources", "verbs"] {
            rule.get_mut(field)
                .and_then(Value::as_array_mut)
                .into_iter()
                .for_each(|list| list.sort_by(|a, b| a.as_str().cmp(&b.as_str())));
        }
    }
}

fn is_blank(value: &Value) -> bool {
    [json!(null), json!(""), json!([]), json!({})].contains(value)
}

/// Returns the text that qontract-reconcile hashes: the manifest without the fields that it ignores
/// for that kind.
pub fn canonical_text(manifest: &Value) -> String {
    let object = &mut bare(manifest);
    if object["metadata"]["annotations"].is_null() {
        object["metadata"]["annotations"] = json!({});
    }
    let (annotations, api_version) = (
        "/metadata/annotations",
        manifest["apiVersion"].as_str().unwrap_or_default(),
    );
    let is_own_group = |key: &str, value: &Value| {
        key == "apiGroup" && api_version.contains(value.as_str().unwrap_or_default())
    };
    remove(object, annotations, &["external-resources/updated_at"]);
    match manifest["kind"].as_str().unwrap_or_default() {
        "Secret" | "ConfigMap" => {
            remove_if(object, "", |key, value| key == "type" && value == "Opaque")
        }
        "Deployment" => remove(object, annotations, &["deployment.kubernetes.io/revision"]),
        "Service" => remove_if(object, "/spec", |key, value| {
            (key == "sessionAffinity" && value == "None")
                || (key == "clusterIP" && manifest["spec"]["type"] == "ClusterIP")
        }),
        "Route" => {
            remove_if(object, "/spec", |key, value| {
                (key == "wildcardPolicy" && value == "None") || (key == "subdomain" && value == "")
            });
            if manifest["metadata"]["annotations"]
                .get("kubernetes.io/tls-acme")
                .is_some()
            {
                remove(object, "/spec/tls", &["key", "certificate"]);
                remove(
                    object,
                    annotations,
                    &[
                        "kubernetes.io/tls-acme-awaiting-authorization-owner",
                        "kubernetes.io/tls-acme-awaiting-authorization-at-url",
                    ],
                );
            }
        }
        "ServiceAccount" => {
            if let Some(Value::Array(secrets)) = object.get_mut("imagePullSecrets") {
                secrets.retain(|secret| {
                    !secret["name"]
                        .as_str()
                        .is_some_and(|name| name.contains("-dockercfg-"))
                });
            }
            remove_if(object, "", |key, value| {
                key == "secrets" || (key == "imagePullSecrets" && is_blank(value))
            });
        }
        "Role" => {
            sort_rules(object);
            items(object, "rules").for_each(|rule| {
                remove_if(rule, "", |key, value| {
                    key == "attributeRestrictions" && is_blank(value)
                })
            });
        }
        kind @ ("RoleBinding" | "ClusterRoleBinding") => {
            remove(object, "", &["userNames", "groupNames"]);
            remove_if(object, "/roleRef", |key, value| {
                key == "kind"
                    || is_own_group(key, value)
                    || (key == "namespace" && kind == "RoleBinding")
            });
            for subject in items(object, "subjects").filter(|_| kind == "RoleBinding") {
                remove_if(subject, "", |key, value| {
                    key == "namespace" || is_own_group(key, value)
                });
            }
        }
        "OperatorGroup" => remove(object, annotations, &["olm.providedAPIs"]),
        "ManagedCluster" => remove_if(object, "/metadata/labels", |key, _| {
            ["clusterID", "managed-by", "openshiftVersion"].contains(&key)
                || key.contains("feature.open-cluster-management.io/")
        }),
        _ => {}
    }
    canonical::to_string(object)
}

pub fn of(manifest: &Value) -> String {
    canonical::sha256_hex(canonical_text(manifest).as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_hash_is_qontract_reconciles() {
        for line in include_str!("../../tests/vectors/k8s-hash.jsonl").lines() {
            let vector: Value = line.parse().unwrap();
            assert_eq!(
                canonical_text(&vector["manifest"]),
                vector["canonical"],
                "{}",
                vector["name"]
            );
            assert_eq!(of(&vector["manifest"]), vector["sha256"]);
        }
    }
}
