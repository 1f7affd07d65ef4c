//! What a resource needs of the secret store.

pub mod digest;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, LazyLock};

use serde_json::Value;
use trimtab_backends::secrets::Entries;
use trimtab_schemas::{Reference, SecretEntry, SecretRef, canonical, resolve_references};

#[derive(Clone, Debug, Default)]
pub struct SecretNeeds {
    /// The secrets that must exist at `apply`. A new value of any of them makes a new generation.
    pub present: BTreeSet<SecretRef>,
    /// The secrets that a parent's run writes, which need not exist before that run.
    pub late: BTreeSet<SecretRef>,
    pub not_empty: BTreeSet<SecretRef>,
    /// Entries that may have no field besides those in `present`.
    pub exact: BTreeSet<SecretEntry>,
    /// Like `present`, for entries of which every field is read.
    pub whole: BTreeSet<SecretEntry>,
    /// Secrets that may be missing. A new value of any of them makes a new generation.
    pub optional: BTreeSet<SecretRef>,
    /// Fields that must have these values, if they exist. A token's entry names its server in this
    /// way, so that an edit of a cluster's file cannot send the token elsewhere.
    pub expected: BTreeMap<SecretRef, String>,
}

impl SecretNeeds {
    pub fn entries(&self) -> impl Iterator<Item = SecretEntry> {
        let fields = self
            .present
            .iter()
            .chain(&self.late)
            .chain(&self.optional)
            .chain(self.expected.keys());
        fields
            .map(SecretRef::entry)
            .chain(self.whole.iter().cloned())
    }

    /// Returns the needs for a resource to keep. All resources that have none share one value.
    pub fn of(present: BTreeSet<SecretRef>) -> Arc<Self> {
        static NONE: LazyLock<Arc<SecretNeeds>> = LazyLock::new(Arc::default);
        match present.is_empty() {
            true => NONE.clone(),
            false => Arc::new(Self {
                present,
                ..Self::default()
            }),
        }
    }

    /// Describes each unmet need, as text to put after the resource's path. The `late` secrets are
    /// checked only if `with_late` is set.
    pub fn faults(&self, entries: &Entries, with_late: bool) -> Vec<String> {
        let fault = |secret: &SecretRef| match entries.get(secret) {
            None => Some(format!(
                "needs {secret}, which {}",
                entries.absence(&secret.entry())
            )),
            Some(value) if self.not_empty.contains(secret) && (value.is_null() || *value == "") => {
                Some(format!("needs {secret}, which is empty"))
            }
            Some(_) => None,
        };
        let extra = |entry: &SecretEntry| {
            let field = entries
                .fields(entry)?
                .keys()
                .find(|field| !self.present.contains(&entry.field(field)))?;
            Some(format!(
                "reads secret `{}`, which must not have the field `{field}`",
                entry.path
            ))
        };
        let lacking = self
            .whole
            .iter()
            .filter(|entry| entries.fields(entry).is_none());
        let lacking = lacking.map(|entry| {
            format!(
                "needs secret `{}`, which {}",
                entry.path,
                entries.absence(entry)
            )
        });
        let is_unexpected = |(secret, wanted): &(&SecretRef, &String)| {
            entries.get(secret).is_some_and(|value| value != *wanted)
        };
        let unexpected = self.expected.iter().filter(is_unexpected);
        let unexpected = unexpected
            .map(|(secret, wanted)| format!("would use {wanted}, but {secret} names another"));
        let wanted = self
            .present
            .iter()
            .chain(self.late.iter().filter(|_| with_late));
        wanted
            .filter_map(fault)
            .chain(self.exact.iter().filter_map(extra))
            .chain(lacking)
            .chain(unexpected)
            .collect()
    }
}

/// The canonical text of `data`, with the values of its secrets.
pub fn revealed(data: &Value, entries: &Entries) -> String {
    let secret_of = |reference: &Reference| match reference {
        Reference::Secret(secret) => entries.get(secret).cloned(),
        Reference::Output(_) => None,
    };
    canonical::to_string(&resolve_references(data, &secret_of))
}
