//! Builds the requests that apply one object. Nothing here does I/O.

use std::collections::HashSet;

use serde_json::{Map, Value, json};
use trimtab_cluster::OWNER;
use trimtab_cluster::consumers::is_restartable;
use trimtab_cluster::objects::{MANAGER, each};
use trimtab_schemas::Timestamp;

use super::spec::Spec;
use super::verdict::{RESTART_KEYS, with_restart_marks};
use trimtab_cluster::hash::{
    self, CALLER, HASH, INTEGRATION, LAST_APPLIED, UPDATE, VERSION, annotation,
};

const METADATA: [&[&str]; 2] = [&["metadata"], &["spec", "template", "metadata"]];
/// The largest manifest that is copied into an annotation. All of an object's may have 256 KiB.
const LAST_APPLIED_BYTES: usize = 200 * 1024;

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, item| !item.is_null());
            map.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Builds the body of a server-side apply: the manifest, with qontract-reconcile's annotations and
/// trimtab's mark. It is conditional on the resource version of `live`.
pub(super) fn body(
    spec: &Spec,
    path: &str,
    declared: &Value,
    live: Option<&Value>,
    keeps_replicas: bool,
    now: Timestamp,
) -> Value {
    let mut body = hash::bare(&with_restart_marks(declared, live.unwrap_or(&Value::Null)));
    let marks = [
        (INTEGRATION, json!(spec.integration)),
        (VERSION, json!(spec.integration_version)),
        (CALLER, json!(spec.caller)),
    ];
    let more = [
        (HASH, json!(hash::of(declared))),
        (UPDATE, json!(format!("{now:.0}"))),
        (OWNER, json!(path)),
    ];
    marks
        .into_iter()
        .chain(more)
        .for_each(|(key, value)| body["metadata"]["annotations"][key] = value);
    drop_nulls(&mut body);
    if let Some(copy) = spec
        .last_applied
        .then(|| body.to_string())
        .filter(|copy| copy.len() <= LAST_APPLIED_BYTES)
    {
        body["metadata"]["annotations"][LAST_APPLIED] = copy.into();
    }
    if let Some(live) = live {
        body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        if keeps_replicas && body["spec"].is_object() {
            body["spec"]["replicas"] = live["spec"]["replicas"].clone();
        }
    }
    drop_nulls(&mut body);
    body
}

fn at<'a>(object: &'a Value, place: &[&str]) -> &'a Value {
    place.iter().fold(object, |value, key| &value[key])
}

/// Adds the `fieldsV1` set `fields` to the set `into`.
pub(super) fn union(into: &mut Value, fields: &Value) {
    for (key, below) in fields.as_object().into_iter().flatten() {
        if let Value::Object(into) = into {
            union(into.entry(key).or_insert(json!({})), below);
        }
    }
}

/// Returns the object's `managedFields` with its former applier's fields given to trimtab, or
/// `None` if it has no former applier.
///
/// The server removes a field that is no longer declared only if trimtab alone owns it. Labels and
/// annotations that the former applier did not declare are left out, so they stay.
pub(super) fn inherited_fields(live: &Value) -> Option<Value> {
    let is_former = |entry: &&Value| {
        let annotations = &entry["fieldsV1"]["f:metadata"]["f:annotations"];
        let has_written = |key: &str| annotations.get(format!("f:{key}")).is_some();
        // Of these annotations, a `kubernetes/secret` resource writes only `OWNER`.
        entry["operation"] == "Update"
            && (has_written(HASH)
                || has_written(LAST_APPLIED)
                || (live["kind"] == "Secret" && has_written(OWNER)))
    };
    let entries = || each(&live["metadata"]["managedFields"]);
    let mut fields = json!({});
    entries().find(is_former)?;
    entries()
        .filter(is_former)
        .for_each(|entry| union(&mut fields, &entry["fieldsV1"]));
    let last: Value = annotation(live, LAST_APPLIED)
        .and_then(|text| text.parse().ok())
        .unwrap_or_default();
    for (place, part) in METADATA
        .into_iter()
        .flat_map(|place| [(place, "labels"), (place, "annotations")])
    {
        let pointer: String = place
            .iter()
            .chain([&part])
            .map(|key| format!("/f:{key}"))
            .collect();
        if let Some(Value::Object(owned)) = fields.pointer_mut(&pointer) {
            let is_declared = |key: &str| {
                at(&last, place)[part].get(key).is_some()
                    || key.starts_with("qontract.")
                    || key == LAST_APPLIED
            };
            owned.retain(|key, _| key.strip_prefix("f:").is_some_and(is_declared));
        }
    }
    let is_ours = |entry: &&Value| entry["manager"] == MANAGER && entry["operation"] == "Apply";
    entries()
        .filter(is_ours)
        .for_each(|entry| union(&mut fields, &entry["fieldsV1"]));
    let ours = json!({"manager": MANAGER, "operation": "Apply", "apiVersion": live["apiVersion"], "fieldsType": "FieldsV1", "fieldsV1": fields});
    Some(
        entries()
            .filter(|entry| !is_former(entry) && !is_ours(entry))
            .cloned()
            .chain([ours])
            .collect(),
    )
}

/// Returns a merge patch that removes the labels and annotations that `declared` lacks, if there
/// are any. The platform's own are kept, since they would only come back.
pub(super) fn without_foreign_metadata(declared: &Value, live: &Value) -> Option<Value> {
    let is_platforms = |key: &str| {
        let domain = key.split_once('/').map_or("", |(domain, _)| domain);
        let is_reserved = ["kubernetes.io", "k8s.io", "openshift.io", "trimtab"]
            .iter()
            .any(|known| domain.ends_with(known));
        (is_reserved && domain != "app.kubernetes.io")
            || key.starts_with("qontract.")
            || RESTART_KEYS.contains(&key)
    };
    let places = &METADATA[..if is_restartable(live["kind"].as_str()?) {
        2
    } else {
        1
    }];
    let mut patch = Value::Null;
    for (place, part) in places
        .iter()
        .flat_map(|place| [(place, "labels"), (place, "annotations")])
    {
        let keys = at(live, place)[part]
            .as_object()
            .into_iter()
            .flat_map(Map::keys);
        for key in
            keys.filter(|key| at(declared, place)[part].get(key).is_none() && !is_platforms(key))
        {
            place.iter().fold(&mut patch, |value, key| &mut value[key])[part][key] = Value::Null;
        }
    }
    (!patch.is_null()).then_some(patch)
}

pub(super) fn holds_any(manifest: &Value, secrets: &[String]) -> bool {
    trimtab_sdk::mask::texts_of(manifest)
        .iter()
        .any(|text| secrets.iter().any(|secret| text.contains(secret)))
}

pub(super) fn has_any_key(manifest: &Value, keys: &HashSet<&str>) -> bool {
    match manifest {
        Value::Object(map) => map
            .iter()
            .any(|(key, below)| keys.contains(key.as_str()) || has_any_key(below, keys)),
        other => each(other).any(|item| has_any_key(item, keys)),
    }
}
