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
    pub(super) pools: Vec<Pool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pool {
    pub(super) id: String,
    #[serde(default)]
    pub(super) delete: bool,
    /// This and `subnet` are text, or references until a run resolves them.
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
        faults.push(Fault::at(&["pools"], "it would leave no pools"));
    }
    if faults.is_empty() {
        Ok(spec)
    } else {
        Err(faults)
    }
}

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
    if new.prune && old.is_some_and(|old| old["prune"] != true) {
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
