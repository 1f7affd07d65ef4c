//! Which resource of a source declares which Kubernetes object.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{AccountName, StatePath};

pub const MANIFESTS_TYPE: &str = "kubernetes/manifests";
pub const SECRET_TYPE: &str = "kubernetes/secret";

/// Names an object within a cluster, whichever API version it is read with.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ObjectId {
    pub group: String,
    pub kind: String,
    pub name: String,
    pub namespace: Option<String>,
}

impl ObjectId {
    /// The id of a manifest, or of an object as the cluster returned it.
    pub fn of(object: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let group = object["apiVersion"]
            .as_str()
            .and_then(|version| version.rsplit_once('/'));
        Self {
            group: group.map_or("", |(group, _)| group).to_owned(),
            kind: text(&object["kind"]),
            name: text(&object["metadata"]["name"]),
            namespace: object["metadata"]["namespace"].as_str().map(str::to_owned),
        }
    }

    pub fn secret(namespace: &str, name: &str) -> Self {
        Self {
            group: String::new(),
            kind: "Secret".to_owned(),
            name: name.to_owned(),
            namespace: Some(namespace.to_owned()),
        }
    }

    /// Whether this declared object is `live`, an object in the cluster. The cluster ignores a
    /// namespace that is declared for a cluster-scoped object, so a `live` with no namespace
    /// matches whatever namespace was declared.
    fn names(&self, live: &Self) -> bool {
        (&self.name, &self.kind, &self.group) == (&live.name, &live.kind, &live.group)
            && (live.namespace.is_none() || live.namespace == self.namespace)
    }
}

/// Returns what identifies the cluster that `connection` reaches. Two Accounts with the same
/// address use the same cluster.
pub fn cluster_address(connection: &Value) -> &str {
    let address = connection["server"]
        .as_str()
        .or(connection["context"].as_str());
    address.unwrap_or("(in cluster)").trim_end_matches('/')
}

/// The Kubernetes objects that a whole source declares, as its latest `apply` read them.
///
/// An object that moves between two resources changes both their records, one after the other. An
/// apply stores this list before any record, and includes resources that it does not store, as with
/// `--only`. So a worker that sees an object leave one record always finds its new owner here.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeclaredObjects {
    pub source: String,
    /// Resources with `delete: true` are left out.
    pub resources: BTreeMap<StatePath, BTreeSet<ObjectId>>,
    /// The [`cluster_address`] of each Account of `resources`.
    pub addresses: BTreeMap<AccountName, String>,
    /// Resources whose objects are unknown, because of an error in their declarations.
    pub broken: BTreeSet<StatePath>,
    /// For each of `broken` that is known to write to one namespace only, that namespace.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub namespaces_of_broken: BTreeMap<StatePath, String>,
    /// Whether a file could not be read. Such a file might declare any resource.
    pub has_unreadable_file: bool,
}

impl DeclaredObjects {
    /// Whether the resource at `path` declares `live`. `None` if an error in the source hides the
    /// answer.
    pub fn declares(&self, path: &StatePath, live: &ObjectId) -> Option<bool> {
        match self.resources.get(path) {
            Some(objects) => Some(objects.iter().any(|object| object.names(live))),
            None if self.has_unreadable_file || self.broken.contains(path) => None,
            None => Some(false),
        }
    }

    /// Whether the broken resource at `path` could declare `live`, as far as its namespace tells.
    pub fn could_reach(&self, path: &StatePath, live: &ObjectId) -> bool {
        match (self.namespaces_of_broken.get(path), &live.namespace) {
            (Some(own), Some(namespace)) => own == namespace,
            _ => true,
        }
    }

    /// Whether something that had an error in `earlier` no longer has one.
    pub fn mends(&self, earlier: &Self) -> bool {
        (earlier.has_unreadable_file && !self.has_unreadable_file)
            || !earlier.broken.is_subset(&self.broken)
    }
}
