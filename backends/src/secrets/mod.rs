//! Secret stores: entries by path, each a map of fields.

mod digest_key;
mod file;
mod vault;

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use serde_json::{Map, Value};
use trimtab_schemas::{RunError, SecretEntry, SecretRef};

pub use self::digest_key::{DigestKey, KEYS_FOLDER};
pub(crate) use self::file::FileSecrets;
pub(crate) use self::vault::VaultSecrets;
pub use self::vault::VaultSettings;
use crate::Result;

pub type Fields = Map<String, Value>;

/// The entries that a read found. This type has no `Debug`, so that it cannot be logged by
/// accident.
#[derive(Default)]
pub struct Entries {
    store: String,
    found: BTreeMap<SecretEntry, Fields>,
    /// The entries that a policy forbade reading. They do not fail the whole read, so that work
    /// which needs only the other entries can go on.
    forbidden: BTreeSet<SecretEntry>,
}

static_assertions::assert_not_impl_any!(Entries: std::fmt::Debug);

impl Entries {
    pub fn new(store: &str, found: BTreeMap<SecretEntry, Fields>) -> Self {
        Self {
            store: store.to_owned(),
            found,
            forbidden: BTreeSet::new(),
        }
    }

    fn of(store: &str) -> Self {
        Self::new(store, BTreeMap::new())
    }

    pub fn fields(&self, entry: &SecretEntry) -> Option<&Fields> {
        self.found.get(entry)
    }

    pub fn get(&self, secret: &SecretRef) -> Option<&Value> {
        self.fields(&secret.entry())?.get(&secret.field)
    }

    /// Whether the secret store's policy forbade reading the entry. Such an entry may still exist.
    pub fn is_forbidden(&self, entry: &SecretEntry) -> bool {
        self.forbidden.contains(entry)
    }

    /// Why an entry or its field was not found, as in `is not in vault://team`.
    pub fn absence(&self, entry: &SecretEntry) -> String {
        let verb = if self.is_forbidden(entry) {
            "may not be read from"
        } else {
            "is not in"
        };
        format!("{verb} {}", self.store)
    }

    pub fn require(&self, secret: &SecretRef) -> Result<&Value, RunError> {
        self.get(secret)
            .ok_or_else(|| format!("{secret} {}", self.absence(&secret.entry())).into())
    }
}

#[async_trait]
pub trait Secrets: Send + Sync {
    fn name(&self) -> &str;

    /// Reads `entries`. A secret store without versions returns the latest, whichever version is
    /// asked for.
    async fn read(&self, entries: BTreeSet<SecretEntry>) -> Result<Entries>;

    /// Replaces the whole entry.
    async fn write(&self, path: &str, fields: Fields) -> Result<()>;

    /// Removes the entry. Succeeds if it does not exist.
    async fn remove(&self, path: &str) -> Result<()>;

    /// Keeps the login valid for as long as the returned future is polled.
    async fn keep_alive(&self) {}

    async fn read_latest(&self, path: &str) -> Result<Option<Fields>> {
        let entry = SecretEntry::latest(path);
        Ok(self
            .read([entry.clone()].into())
            .await?
            .found
            .remove(&entry))
    }
}
