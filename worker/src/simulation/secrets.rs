//! A secret store.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use trimtab_backends::secrets::{Entries, Fields};
use trimtab_backends::{Result, Secrets};
use trimtab_schemas::SecretEntry;

use super::process::Process;

/// Part of every secret value and sensitive output.
pub(super) const MARKER: &str = "hush-hush";

pub(super) type Vault = BTreeMap<String, Fields>;

#[async_trait]
impl Secrets for Process {
    fn name(&self) -> &str {
        "the simulated secret store"
    }

    async fn read(&self, entries: BTreeSet<SecretEntry>) -> Result<Entries> {
        self.call(move |world| {
            let found = entries
                .into_iter()
                .filter_map(|entry| Some((entry.clone(), world.vault.get(&entry.path)?.clone())));
            Entries::new("the simulated secret store", found.collect())
        })
        .await
    }

    async fn write(&self, path: &str, fields: Fields) -> Result<()> {
        let path = path.to_owned();
        self.call(move |world| drop(world.vault.insert(path, fields))).await
    }

    async fn remove(&self, path: &str) -> Result<()> {
        let path = path.to_owned();
        self.call(move |world| drop(world.vault.remove(&path))).await
    }
}
