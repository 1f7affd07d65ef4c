//! Decides whether a live object matches its manifest, and who manages it. Nothing here does I/O.

use serde_json::{Value, json};
use trimtab_cluster::consumers::{RESTARTED_AT, is_restartable};
use trimtab_cluster::quantity::Quantity;

use super::spec::{Spec, is_integration};
use crate::ownership::Mark;
use trimtab_cluster::hash::{self, CALLER, HASH, INTEGRATION, VERSION, annotation};

pub(super) const RESTART_KEYS: [&str; 2] = [RESTARTED_AT, "openshift.openshift.io/restartedAt"];
/// The keys of mappings whose values are quantities. The server may respell those, as `1000m` to
/// `1`.
const OF_QUANTITIES: [&str; 8] = [
    "requests",
    "limits",
    "hard",
    "capacity",
    "max",
    "min",
    "default",
    "defaultRequest",
];

/// How a live object compares with its manifest, from the best match to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    Same,
    /// The object differs only where the manifest has an empty value. The server drops most such
    /// values, so only the server can say whether an apply would change anything.
    Unsure,
    /// The object was applied from this manifest, and has changed since.
    Drifted,
    /// The object was not applied from this manifest.
    Outdated,
}

/// Returns `desired` with the restart annotations of `live`'s Pod template. Dropping them would
/// roll the workload again.
pub(super) fn with_restart_marks(desired: &Value, live: &Value) -> Value {
    let mut desired = desired.clone();
    let is_workload = is_restartable(desired["kind"].as_str().unwrap_or_default());
    let Some(template @ Value::Object(_)) = desired
        .pointer_mut("/spec/template")
        .filter(|_| is_workload)
    else {
        return desired;
    };
    for key in RESTART_KEYS {
        let is_settable = [&template["metadata"], &template["metadata"]["annotations"]]
            .iter()
            .all(|map| map.is_null() || map.is_object());
        if let Some(mark) = annotation(&live["spec"]["template"], key)
            .filter(|mark| !mark.is_empty() && is_settable && annotation(template, key).is_none())
        {
            template["metadata"]["annotations"][key] = json!(mark);
        }
    }
    desired
}

pub(super) fn of(
    declared: &Value,
    live: &Value,
    integration: &str,
    keeps_replicas: bool,
) -> Verdict {
    // qontract-reconcile includes the restart annotations in its hash, so accept either hash.
    let is_its_hash = |stored: &str| {
        stored == hash::of(declared) || stored == hash::of(&with_restart_marks(declared, live))
    };
    if !is_integration(integration, annotation(live, INTEGRATION))
        || !annotation(live, HASH).is_some_and(is_its_hash)
    {
        return Verdict::Outdated;
    }
    let [mut declared, mut live] = [declared, live].map(hash::bare);
    if keeps_replicas {
        hash::remove(&mut declared, "/spec", &["replicas"]);
    }
    if declared["kind"] == "Role" {
        [&mut declared, &mut live]
            .into_iter()
            .for_each(hash::sort_rules);
    }
    containment(&declared, Some(&live), ["", ""])
}

/// Judges whether `live` contains all of `declared`. `keys` holds the key of the value's parent,
/// and the value's own key.
fn containment(declared: &Value, live: Option<&Value>, keys: [&str; 2]) -> Verdict {
    let nanos = |value| Quantity::of(value).map(|quantity| quantity.nanos);
    let is_quantity = OF_QUANTITIES.contains(&keys[0]) || keys[1] == "sizeLimit";
    let worst =
        |verdicts: &mut dyn Iterator<Item = Verdict>, least| verdicts.fold(least, Verdict::max);
    match (declared, live.filter(|live| !live.is_null())) {
        (Value::Null, None) => Verdict::Same,
        (Value::String(text), None) if text.is_empty() && keys == ["env", "value"] => Verdict::Same,
        (Value::Object(fields), found @ (None | Some(Value::Object(_)))) => worst(
            &mut fields.iter().map(|(key, value)| {
                containment(
                    value,
                    found.and_then(|found| found.get(key)),
                    [keys[1], key],
                )
            }),
            if found.is_some() {
                Verdict::Same
            } else {
                Verdict::Unsure
            },
        ),
        // A subject that someone has added to a binding has access that nobody declared.
        (Value::Array(items), Some(Value::Array(found)))
            if keys == ["", "subjects"] && found.len() > items.len() =>
        {
            Verdict::Drifted
        }
        (Value::Array(items), Some(Value::Array(found))) if found.len() >= items.len() => worst(
            &mut items
                .iter()
                .zip(found)
                .map(|(item, found)| containment(item, Some(found), keys)),
            Verdict::Same,
        ),
        (Value::Null, Some(_)) => Verdict::Unsure,
        (_, None) if [json!(false), json!(0), json!(""), json!([])].contains(declared) => {
            Verdict::Unsure
        }
        (_, Some(found))
            if declared == found || (declared.is_f64() && declared.as_f64() == found.as_f64()) =>
        {
            Verdict::Same
        }
        (_, Some(found))
            if is_quantity && nanos(declared).is_some() && nanos(declared) == nanos(found) =>
        {
            Verdict::Same
        }
        _ => Verdict::Drifted,
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Ownership {
    Ours,
    /// The object must be applied even if it matches, so that its annotations name this resource.
    ToClaim,
    /// Another integration or caller manages the object. The text names it.
    Theirs(String),
}

/// Decides from qontract-reconcile's annotations who manages `live`. It is called only for an
/// object that no other trimtab resource declares, or under `take_over`.
pub(super) fn ownership(spec: &Spec, mark: Mark<'_>, live: &Value, verdict: Verdict) -> Ownership {
    let caller = annotation(live, CALLER);
    let is_known =
        caller.is_some_and(|caller| spec.known_callers.iter().any(|known| known == caller));
    let other = match (mark, annotation(live, INTEGRATION)) {
        (Mark::Inherited | Mark::Theirs { .. }, _) => return Ownership::ToClaim,
        (Mark::Ours, _) if caller == spec.caller.as_deref() => return Ownership::Ours,
        (Mark::Ours, _) if !is_known => return Ownership::ToClaim,
        (Mark::Absent, Some(integration))
            if !is_integration(&spec.integration, Some(integration)) =>
        {
            format!("integration {integration}")
        }
        _ if (spec.caller.is_none() && !is_known) || caller == spec.caller.as_deref() => {
            return Ownership::Ours;
        }
        _ if is_known || (verdict <= Verdict::Unsure && spec.known_callers.is_empty()) => {
            format!("caller {}", caller.unwrap_or("(none)"))
        }
        _ => return Ownership::ToClaim,
    };
    if spec.take_over {
        Ownership::ToClaim
    } else {
        Ownership::Theirs(other)
    }
}

/// Whether an object in the inventory still carries this resource's annotations.
pub(super) fn is_ours(spec: &Spec, mark: Mark<'_>, live: &Value) -> bool {
    let major = |version: &str| {
        version
            .parse::<semver::Version>()
            .ok()
            .map(|version| version.major)
    };
    let has_our_version =
        annotation(live, VERSION).and_then(major) == major(&spec.integration_version);
    (mark.is_ours() || (mark == Mark::Absent && has_our_version))
        && is_integration(&spec.integration, annotation(live, INTEGRATION))
        && annotation(live, HASH).is_some()
        && (spec.caller.is_none() || annotation(live, CALLER) == spec.caller.as_deref())
}

/// Returns why an object in the inventory must not be deleted, if there is a reason. An object with
/// an owner is always kept, since controllers copy annotations to the objects that they own.
pub(super) fn protection(spec: &Spec, mark: Mark<'_>, live: &Value) -> Option<&'static str> {
    if live["metadata"]["ownerReferences"].get(0).is_some() {
        Some("it has an owner in its ownerReferences")
    } else if live["kind"] == "Namespace" || live["kind"] == "CustomResourceDefinition" {
        Some("deleting it would also delete the objects that it holds; delete it by hand")
    } else {
        (!is_ours(spec, mark, live)).then_some("its annotations do not mark it as this resource's")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_verdict_is_qontract_reconciles_but_for_its_bugs_and_its_extra_apply() {
        for line in include_str!("../../../../tests/vectors/k8s-diff.jsonl").lines() {
            let vector: Value = line.parse().unwrap();
            let is_reversed = vector.get("upstream_bug").is_some()
                || vector["name"] == "restart-first-pass-after-restart";
            let verdict = of(
                &vector["desired"],
                &vector["current"],
                "openshift-resources",
                false,
            );
            assert_eq!(
                verdict <= Verdict::Unsure,
                vector["equal"] != is_reversed,
                "{}",
                vector["name"]
            );
            if let Some(patched) = vector.get("patched_desired") {
                assert_eq!(
                    with_restart_marks(&vector["desired"], &vector["current"]),
                    *patched
                );
            }
        }
    }
}
