//! The delivery of a tree resource's outputs to the secret store and to a Kubernetes Secret. The
//! record tracks it, and it is retried without running the module.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Id, Lease, Timestamp};

/// Where and in what form a resource's outputs are to be delivered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputDelivery {
    pub secret_store_path: String,
    pub cluster: String,
    /// How to reach `cluster`, in the form of a Kubernetes Account's `connection`. With `None`, the
    /// delivery fails.
    pub connection: Option<Value>,
    /// Whether the cluster's file disables the integration, so that only the secret store is written.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skips_cluster: bool,
    pub namespace: String,
    pub secret_name: String,
    pub annotations: BTreeMap<String, String>,
    /// A Jinja template for each key of the Secret. Without templates, each output becomes a key.
    pub templates: Option<BTreeMap<String, String>>,
}

/// How far a resource's delivery has got.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeliveryState {
    /// Whether a delivery is still owed. Once it has succeeded, only routine checks remain.
    pub pending: bool,
    /// Whether dependants must wait, because the outputs that they may read are not in the secret
    /// store yet. They do not wait for the Kubernetes Secret, or a cluster's outage would stop
    /// them.
    pub holds_dependants: bool,
    pub next_at: Option<Timestamp>,
    pub attempts: u32,
    pub failure: Option<String>,
    /// See [`RunError::root_cause`](crate::RunError::root_cause).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_cause: Option<String>,
    pub parked: bool,
    /// The id of the delivery's latest dead letter.
    pub dead_letter: Option<Id>,
    pub lease: Option<Lease>,
}

/// Returns the claim on a Kubernetes Secret: a text that names it, so that two resources that write
/// the same Secret can be detected. Deliveries and `kubernetes/secret` resources both use it.
pub fn secret_claim(cluster: &str, namespace: &str, name: &str) -> String {
    format!("Secret {namespace}/{name} in cluster {cluster}")
}
