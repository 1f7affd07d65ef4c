//! The spec of an `ocm/machine-pools` resource, its validation, and the review of a change to it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_schemas::{Fault, typed};
use trimtab_sdk::Review;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Spec {
    #[serde(default)]
    pub(super) prune: bool,
    /// How many unlisted pools one run may delete without approval. `None` sets no limit.
    pub(super) max_pruned: Option<usize>,
    /// Whether a pool that declares no labels, or no taints, keeps those that it has.
    #[serde(default)]
    pub(super) keep_undeclared: bool,
    pub(super) pools: Vec<Pool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pool {
    pub(super) id: String,
    #[serde(default)]
    pub(super) delete: bool,
    /// The instance type. Like `subnet`, it is text, or an `$output` until a run resolves that.
    pub(super) instance_type: Option<Value>,
    pub(super) subnet: Option<Value>,
    pub(super) replicas: Option<u32>,
    pub(super) autoscale: Option<Autoscale>,
    pub(super) labels: Option<BTreeMap<String, String>>,
    pub(super) taints: Option<Vec<Taint>>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Autoscale {
    pub(super) min_replicas: u32,
    pub(super) max_replicas: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Taint {
    key: String,
    #[serde(default)]
    value: String,
    effect: Effect,
}

#[derive(Serialize, Deserialize)]
enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl Pool {
    fn fault(&self) -> Option<&'static str> {
        let is_text = |value: &Option<Value>| {
            value
                .as_ref()
                .is_none_or(|value| value.is_string() || value.get("$output").is_some())
        };
        match (self.replicas, self.autoscale) {
            _ if !trimtab_schemas::job::is_kubernetes_name(&self.id, false) => {
                Some("needs an id of lower-case letters, digits and `-`")
            }
            _ if self.delete => None,
            _ if self.instance_type.is_none() => Some("needs an `instance_type`"),
            _ if !is_text(&self.instance_type) || !is_text(&self.subnet) => {
                Some("needs text or an `$output` as its instance_type and subnet")
            }
            (None, None) | (Some(1..), Some(_)) => {
                Some("needs `replicas` or `autoscale`, not both")
            }
            (_, Some(bounds)) if bounds.min_replicas > bounds.max_replicas => {
                Some("has min_replicas above max_replicas")
            }
            _ => None,
        }
    }
}

pub(super) fn check(written: &Value) -> Result<Spec, Vec<Fault>> {
    let spec: Spec = typed::strict(written)?;
    let (mut faults, mut ids) = (Vec::new(), BTreeSet::new());
    for (index, pool) in spec.pools.iter().enumerate() {
        let fault = pool
            .fault()
            .or_else(|| (!ids.insert(&pool.id)).then_some("is listed twice"));
        faults.extend(fault.map(|fault| {
            Fault::at(
                &["pools", &index.to_string()],
                format!("pool `{}` {fault}", pool.id),
            )
        }));
    }
    if spec.pools.iter().all(|pool| pool.delete) && (spec.prune || spec.pools.is_empty()) {
        faults.push(Fault::at(
            &["pools"],
            "it would leave no pools in the cluster",
        ));
    }
    if faults.is_empty() {
        Ok(spec)
    } else {
        Err(faults)
    }
}

/// Counts the pool deletions that a change of spec asks for, and warns of changes that cannot be
/// made or that turn `prune` on.
pub(super) fn review(old: Option<&Value>, new: &Value) -> Review {
    let (before, Ok(new)) = (
        old.and_then(|old| check(old).ok())
            .map(|old| old.pools)
            .unwrap_or_default(),
        check(new),
    ) else {
        return Review::default();
    };
    let mut review = Review::default();
    for pool in &new.pools {
        match before.iter().find(|old| old.id == pool.id) {
            old if pool.delete => review.deletes += usize::from(old.is_none_or(|old| !old.delete)),
            Some(old) if !old.delete => {
                let fields = [
                    ("instance_type", &old.instance_type, &pool.instance_type),
                    ("subnet", &old.subnet, &pool.subnet),
                ];
                let changed = fields
                    .into_iter()
                    .filter(|(_, old, new)| old.is_some() && new.is_some() && old != new);
                review.warnings.extend(changed.map(|(field, ..)| {
                    format!(
                        "the {field} of pool `{}` cannot change; add a pool and delete this one",
                        pool.id
                    )
                }));
            }
            _ => {}
        }
    }
    if new.prune && new.max_pruned.is_none() && old.is_none_or(|old| old["prune"] != true) {
        review.deletes += 1;
        review.warnings.push(
            "`prune` deletes every pool that is not listed; `plan --run` names them".to_owned(),
        );
    }
    let is_dropped =
        |old: &&Pool| new.prune && !old.delete && new.pools.iter().all(|pool| pool.id != old.id);
    review.deletes += before.iter().filter(is_dropped).count();
    review
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_first_declaration_that_prunes_counts_as_a_deletion_and_a_repeated_one_does_not() {
        let pool = json!({"id": "a", "instance_type": "m6i", "replicas": 1});
        let spec = json!({"prune": true, "pools": [pool]});
        let (first, repeated) = (review(None, &spec), review(Some(&spec), &spec));
        assert_eq!((first.deletes, first.warnings.len()), (1, 1));
        assert_eq!((repeated.deletes, repeated.warnings.len()), (0, 0));
    }
}
