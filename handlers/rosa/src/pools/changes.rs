//! Works out the changes that make a cluster's pools match the spec. Nothing here does I/O.

use serde_json::{Map, Value, json};

use super::spec::{Pool, Spec};

/// A change to one pool, with the pool's id and any request body. Changes are made in the order of
/// these variants, so that capacity is added before any is removed.
#[derive(Debug, PartialEq)]
pub(super) enum Change {
    Create(String, Value),
    /// The last field describes the differences, for the log.
    Update(String, Value, String),
    Delete(String),
}

#[derive(Debug, Default, PartialEq)]
pub(super) struct Changes {
    pub(super) changes: Vec<Change>,
    /// Why some declared changes cannot be made.
    pub(super) refusals: Vec<String>,
    /// The ids of live pools that the spec does not list, and that are kept since `prune` is off.
    pub(super) unlisted: Vec<String>,
}

/// The kind of cluster: OpenShift Dedicated, classic ROSA, or one with a hosted control plane.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Osd,
    Classic,
    Hosted,
}

impl Kind {
    /// Returns OCM's names for the autoscaling bounds, which differ for hosted clusters.
    fn bounds(self) -> [&'static str; 2] {
        if self == Self::Hosted {
            ["min_replica", "max_replica"]
        } else {
            ["min_replicas", "max_replicas"]
        }
    }

    /// Returns the declared pool's mutable fields, as a request spells them. A null or empty field
    /// clears the live value.
    fn wanted(self, pool: &Pool) -> Value {
        let [min, max] = self.bounds();
        json!({
            "replicas": pool.replicas.filter(|_| pool.autoscale.is_none()),
            "autoscaling": pool.autoscale.map(|bounds| json!({min: bounds.min_replicas, max: bounds.max_replicas})),
            "labels": pool.labels.clone().unwrap_or_default(),
            "taints": pool.taints.as_deref().unwrap_or_default(),
        })
    }

    /// Returns the same fields as `wanted`, for a live pool. They need tidying, since OCM leaves
    /// out what is zero or empty, and adds `kind` fields.
    fn found(self, live: &Value) -> Value {
        let ([min, max], scaling) = (
            self.bounds(),
            live["autoscaling"]
                .as_object()
                .filter(|scaling| !scaling.is_empty()),
        );
        let count = |value: Option<&Value>| value.and_then(Value::as_u64).unwrap_or(0);
        let taint = |taint: &Value| json!({"key": taint["key"], "value": taint["value"].as_str().unwrap_or(""), "effect": taint["effect"]});
        json!({
            "replicas": scaling.is_none().then(|| count(live.get("replicas"))),
            "autoscaling": scaling.map(|scaling| json!({min: count(scaling.get(min)), max: count(scaling.get(max))})),
            "labels": live["labels"].as_object().unwrap_or(&Map::new()),
            "taints": Value::from_iter(live["taints"].as_array().into_iter().flatten().map(taint)),
        })
    }

    fn creation(self, pool: &Pool) -> Value {
        let mut body = self.wanted(pool);
        body["id"] = json!(pool.id);
        if self == Self::Hosted {
            (body["aws_node_pool"], body["subnet"]) = (
                json!({"instance_type": pool.instance_type}),
                json!(pool.subnet),
            );
        } else {
            (body["instance_type"], body["subnets"]) = (
                json!(pool.instance_type),
                json!(pool.subnet.as_ref().map(|subnet| [subnet])),
            );
        }
        body.as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.as_str(), value.clone()))
            .collect()
    }

    fn immutable_change(self, pool: &Pool, live: &Value) -> Option<String> {
        let (instance_type, subnets) = match self {
            Self::Hosted => (
                &live["aws_node_pool"]["instance_type"],
                live.get("subnet").into_iter().collect(),
            ),
            _ => (
                &live["instance_type"],
                Vec::from_iter(live["subnets"].as_array().into_iter().flatten()),
            ),
        };
        let (field, found, wanted) = match (&pool.instance_type, &pool.subnet) {
            (Some(wanted), _) if wanted != instance_type => {
                ("instance_type", instance_type, wanted)
            }
            (_, Some(wanted)) if !subnets.contains(&wanted) => {
                ("subnet", *subnets.first()?, wanted)
            }
            _ => return None,
        };
        Some(format!(
            "the {field} of pool {} is {found} and cannot change to {wanted}",
            pool.id
        ))
    }
}

pub(super) fn between(spec: &Spec, live: &[Value], kind: Kind) -> Changes {
    let (mut result, mut updates, mut doomed) = (Changes::default(), Vec::new(), Vec::new());
    for pool in &spec.pools {
        match live.iter().find(|found| found["id"] == pool.id) {
            None if pool.delete => {}
            None => result
                .changes
                .push(Change::Create(pool.id.clone(), kind.creation(pool))),
            Some(_) if pool.delete => doomed.push(pool.id.as_str()),
            Some(found) if let Some(refusal) = kind.immutable_change(pool, found) => {
                result.refusals.push(refusal)
            }
            Some(found) => {
                let (old, mut new) = (kind.found(found), kind.wanted(pool));
                for (field, is_unset) in [
                    ("labels", pool.labels.is_none()),
                    ("taints", pool.taints.is_none()),
                ] {
                    if spec.keep_undeclared && is_unset {
                        new[field] = old[field].clone();
                    }
                }
                let differing = ["replicas", "autoscaling", "labels", "taints"]
                    .into_iter()
                    .filter(|field| old[field] != new[field]);
                let mut words = Vec::from_iter(
                    differing.map(|field| format!("{field} {} → {}", old[field], new[field])),
                )
                .join(", ");
                if old["labels"] != new["labels"] || old["taints"] != new["taints"] {
                    words += "; only new nodes get labels and taints";
                }
                new["id"] = json!(pool.id);
                updates.extend(
                    (!words.is_empty()).then(|| Change::Update(pool.id.clone(), new, words)),
                );
            }
        }
    }
    for id in live
        .iter()
        .filter_map(|found| found["id"].as_str())
        .filter(|id| spec.pools.iter().all(|pool| pool.id != *id))
    {
        if spec.prune {
            doomed.push(id)
        } else {
            result.unlisted.push(id.to_owned())
        }
    }
    let leaves_none = result.changes.is_empty() && doomed.len() == live.len();
    result.changes.extend(updates);
    for id in doomed {
        match id {
            "worker" if kind == Kind::Osd => result
                .refusals
                .push("pool worker of an OSD cluster cannot be deleted".to_owned()),
            _ if leaves_none => result
                .refusals
                .push(format!("deleting pool {id} would leave no pools")),
            _ => result.changes.push(Change::Delete(id.to_owned())),
        }
    }
    result
}
