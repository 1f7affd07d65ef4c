//! A secret store.

use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;
use trimtab_backends::secrets::{Entries, Fields};
use trimtab_backends::{Result, Secrets};
use trimtab_schemas::{Id, SecretEntry, StatePath};

use super::declarations::key_field;
use super::judge::inline;
use super::lasting::Call;
use super::process::Process;
use super::world::World;

/// Part of every secret value and sensitive output.
pub(super) const MARKER: &str = "hush-hush";
pub(super) const OUTPUTS: &str = "trimtab/outputs/";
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
            let of_outputs = owner_of_outputs(&path);
            world.permit(
                Call::WriteOutputs,
                of_outputs.as_ref().map(|(owner, _)| owner.clone()),
            )?;
            let has_ended = |(owner, run): (StatePath, Id)| {
                world
                    .tables
                    .records
                    .get(&owner)
                    .and_then(|record| record.run.as_ref())
                    .is_none_or(|own| own.id != run)
            };
            if of_outputs.is_some_and(has_ended) || world.unread_copy(&path, &fields).is_some() {
                world.count("late secret");
                world.judge.excused_secrets.insert(path.clone());
            } else {
                world.judge.excused_secrets.remove(&path);
            }
            world.vault.insert(path, fields);
            Ok(())
        })
        .await?
    }

    async fn remove(&self, path: &str) -> Result<()> {
        let path = path.to_owned();
        self.call(move |world| {
            world.permit(
                Call::RemoveOutputs,
                owner_of_outputs(&path).map(|(owner, _)| owner),
            )?;
            if world.vault.remove(&path).is_some() && path.starts_with(COPIES) {
                world.count("removed copy");
            }
            Ok(())
        })
        .await?
    }
}

/// The resource and the run, if `entry` holds a run's sensitive outputs.
fn owner_of_outputs(entry: &str) -> Option<(StatePath, Id)> {
    let (path, run) = entry.strip_prefix(OUTPUTS)?.rsplit_once('/')?;
    Some((path.parse().unwrap(), run.parse().unwrap()))
}

impl World {
    /// If `entry` is a resource's copy of its parents' outputs, gives a parent in it whose secret it no longer reads.
    fn unread_copy<'a>(&self, entry: &str, fields: &'a Fields) -> Option<&'a str> {
        let record = self
            .tables
            .records
            .get(&entry.strip_prefix(COPIES)?.parse::<StatePath>().unwrap());
        let snapshots = record.into_iter().flat_map(|record| {
            record
                .snapshot
                .iter()
                .chain(&record.snapshot_before_run)
                .chain(record.spare_snapshot.as_deref())
        });
        let specs = Vec::from_iter(snapshots.map(|snapshot| inline(&snapshot.input)));
        let mut parents = fields.keys().filter_map(|name| name.strip_suffix(" key"));
        parents.find(|parent| specs.iter().all(|spec| spec[key_field(parent)].is_null()))
    }

    pub(super) fn has_no_copy_left_over(&self) -> std::result::Result<(), String> {
        for (entry, fields) in self
            .vault
            .iter()
            .filter(|(entry, _)| !self.judge.excused_secrets.contains(*entry))
        {
            if let Some(parent) = self.unread_copy(entry, fields) {
                return Err(format!("{entry} still holds a secret of {parent}"));
            }
        }
        Ok(())
    }
}
