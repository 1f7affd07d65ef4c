//! Handing a tree resource's outputs to its namespace: a step of its record, retried apart from its module.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Id, Lease, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputDelivery {
    pub secret_store_path: String,
    pub cluster: String,
    /// As a Kubernetes Account's. `None` fails the delivery.
    pub connection: Option<Value>,
    pub namespace: String,
    pub secret_name: String,
    pub annotations: BTreeMap<String, String>,
    /// Key → Jinja template. Without it, each output is a key.
    pub templates: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeliveryState {
    /// False once delivered, when only routine checks remain.
    pub pending: bool,
    /// Dependants may read what is delivered, so they wait until it is in the secret store. Not for more,
    /// or a cluster's outage would stop them.
    pub holds_dependants: bool,
    pub next_at: Option<Timestamp>,
    pub attempts: u32,
    pub failure: Option<String>,
    /// See [`RunError::root_cause`](crate::RunError::root_cause).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_cause: Option<String>,
    pub parked: bool,
    /// The id of its latest dead letter.
    pub dead_letter: Option<Id>,
    pub lease: Option<Lease>,
}

/// The claim on a Secret, which a tree's deliveries make too.
pub fn secret_claim(cluster: &str, namespace: &str, name: &str) -> String {
    format!("Secret {namespace}/{name} in cluster {cluster}")
}
