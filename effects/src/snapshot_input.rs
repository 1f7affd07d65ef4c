//! A run's input as its record's snapshot keeps it, and which of its parents' outputs it reads.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use trimtab_backends::store::contents;
use trimtab_backends::{Result, Store};
use trimtab_schemas::{OutputRef, Provision, Reference, StatePath, references_in};

/// Parent → name → value.
pub type ParentOutputs = BTreeMap<StatePath, BTreeMap<String, Value>>;

/// For each parent, the names of all its outputs that a spec reads.
pub type Wanted = BTreeMap<StatePath, BTreeSet<String>>;

/// A run's whole input, except its secret values.
pub struct Input {
    pub spec: Value,
    /// The parents' outputs that `spec` reads and that are not sensitive.
    pub plain: ParentOutputs,
    pub provision: Provision,
}

impl Input {
    pub async fn of(store: &dyn Store, snapshot: &trimtab_schemas::Snapshot) -> Result<Self> {
        Ok(Self {
            spec: contents::load(store, &snapshot.input).await?,
            plain: contents::load(store, &snapshot.parent_outputs).await?,
            provision: snapshot.provision.clone(),
        })
    }
}

pub fn output_references(spec: &Value) -> BTreeSet<OutputRef> {
    let output_of = |reference| {
        if let Reference::Output(output) = reference {
            Some(output)
        } else {
            None
        }
    };
    references_in(spec)
        .into_iter()
        .filter_map(output_of)
        .collect()
}

/// Returns each parent from which `spec` reads an output that is not in `plain`, and so is
/// sensitive.
pub fn with_sensitive_outputs(spec: &Value, plain: &ParentOutputs) -> Wanted {
    let mut wanted = Wanted::new();
    for OutputRef { path, key } in output_references(spec) {
        wanted.entry(path).or_default().insert(key);
    }
    wanted.retain(|path, keys| {
        !plain
            .get(path)
            .is_some_and(|plain| keys.iter().all(|key| plain.contains_key(key)))
    });
    wanted
}

/// Whether `spec` reads any output besides the `plain` ones.
pub fn reads_sensitive_outputs(spec: &Value, plain: &ParentOutputs) -> bool {
    !with_sensitive_outputs(spec, plain).is_empty()
}
