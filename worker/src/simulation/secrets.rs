//! A secret store.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use trimtab_backends::secrets::{Entries, Fields};
use trimtab_backends::{Result, Secrets};
use trimtab_schemas::{SecretEntry, StatePath};

use super::declarations::key_field;
use super::judge::inline;
use super::process::Process;
use super::world::World;

/// Part of every secret value and sensitive output.
pub(super) const MARKER: &str = "hush-hush";
const COPIES: &str = "trimtab/inputs/";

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
        self.before_a_write().await;
        self.call(move |world| {
            if world.unread_copy(&path, &fields).is_some() {
                world.count("late copy");
                world.judge.late_copies.insert(path.clone());
            } else {
                world.judge.late_copies.remove(&path);
            }
            world.vault.insert(path, fields);
        })
        .await
    }

    async fn remove(&self, path: &str) -> Result<()> {
        let path = path.to_owned();
        self.call(move |world| {
            if world.vault.remove(&path).is_some() && path.starts_with(COPIES) {
                world.count("removed copy");
            }
        })
        .await
    }
}

impl World {
    /// If `entry` is a resource's copy of its parents' outputs, gives a parent in it whose secret it no longer reads.
    fn unread_copy<'a>(&self, entry: &str, fields: &'a Fields) -> Option<&'a str> {
        let record = self.tables.records.get(&entry.strip_prefix(COPIES)?.parse::<StatePath>().unwrap());
        let spec = record.and_then(|record| record.snapshot.as_ref()).map(|snapshot| inline(&snapshot.input));
        let mut parents = fields.keys().filter_map(|name| name.strip_suffix(" key"));
        parents.find(|parent| spec.as_ref().is_none_or(|spec| spec[key_field(parent)].is_null()))
    }

    /// The secret store has no conditional writes, so a write that lands late is not held against anyone.
    pub(super) fn has_no_copy_left_over(&self) -> std::result::Result<(), String> {
        for (entry, fields) in self.vault.iter().filter(|(entry, _)| !self.judge.late_copies.contains(*entry))
        {
            if let Some(parent) = self.unread_copy(entry, fields) {
                return Err(format!("{entry} still holds a secret of {parent}"));
            }
        }
        Ok(())
    }
}
