//! Handing a tree resource's outputs to its namespace: a step of its record, retried apart from its module.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Id, Lease, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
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
    pub parked: bool,
    /// The id of its latest dead letter.
    pub dead_letter: Option<Id>,
    pub lease: Option<Lease>,
}
