//! Secret stores: entries by path, each a map of fields.

mod file;

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use serde_json::{Map, Value};
use trimtab_schemas::SecretRef;

pub(crate) use self::file::FileSecrets;
use crate::Result;

pub type Fields = Map<String, Value>;

/// The entries that a read found. It has no `Debug`, so that it cannot be logged by accident.
#[derive(Default)]
pub struct Entries(pub BTreeMap<String, Fields>);

impl Entries {
    pub fn get(&self, secret: &SecretRef) -> Option<&Value> {
        self.0.get(&secret.path)?.get(&secret.field)
    }
}

#[async_trait]
pub trait Secrets: Send + Sync {
    fn name(&self) -> &str;

    /// A path with no entry is left out of the result.
    async fn read(&self, paths: BTreeSet<String>) -> Result<Entries>;

    /// Replaces the whole entry.
    async fn write(&self, path: &str, fields: Fields) -> Result<()>;

    /// Removing an entry that is not there succeeds.
    async fn remove(&self, path: &str) -> Result<()>;
}
