//! Makes sure that all the outputs which a run reads of a parent come from one run of that parent.
//!
//! A snapshot holds only plain outputs, and a parent's sensitive outputs are removed when its next
//! run succeeds. Mixing the snapshot's outputs with the latest sensitive ones could give a module
//! an old certificate with a new key. So if a run reads a sensitive output of a parent, that
//! parent's plain outputs are read again too.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use trimtab_backends::Store;
use trimtab_backends::secrets::Entries;
use trimtab_backends::store::{contents, records};
use trimtab_effects::snapshot_input::Wanted;
use trimtab_engine::Known;
use trimtab_schemas::{Output, Outputs, Record, RunError, SecretEntry, StatePath, Success};

use crate::error::Result;

/// The latest success of the parent that a spec calls `path`. A spec that was stored before a move
/// has the former path.
pub(super) fn success_of<'a>(parents: &'a Known, path: &StatePath) -> Option<&'a Success> {
    let moved = || {
        parents
            .values()
            .flatten()
            .find(|parent| parent.former_paths.contains(path))
    };
    parents
        .get(path)
        .map_or_else(moved, Option::as_ref)?
        .observed
        .success
        .as_ref()
}

/// For each parent's latest success: the wanted outputs, and the secret store's entry that holds
/// the sensitive values.
pub(super) struct Latest(BTreeMap<StatePath, (Outputs, Option<SecretEntry>)>);

impl Latest {
    pub(super) async fn read(store: &dyn Store, record: &Record, wanted: &Wanted) -> Result<Self> {
        let mut found = BTreeMap::new();
        if wanted.is_empty() {
            return Ok(Self(found));
        }
        let linked =
            BTreeSet::from_iter(record.links.keys().chain(&record.desired.declared.parents));
        let has_moved = wanted.keys().any(|path| !linked.contains(path));
        let paths = linked
            .into_iter()
            .filter(|path| has_moved || wanted.contains_key(*path));
        let mut parents = records::get_each(store, &Vec::from_iter(paths.cloned())).await?;
        let source = &record.desired.declared.source;
        parents.retain(|_, parent| {
            parent
                .as_ref()
                .is_some_and(|parent| parent.desired.declared.is_readable_by(source))
        });
        for (path, keys) in wanted {
            if let Some(success) = success_of(&parents, path) {
                let mut outputs: Outputs = contents::load(store, &success.outputs).await?;
                outputs.retain(|key, _| keys.contains(key));
                found.insert(
                    path.clone(),
                    (
                        outputs,
                        success.sensitive_outputs.as_ref().map(SecretEntry::latest),
                    ),
                );
            }
        }
        Ok(Self(found))
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = SecretEntry> {
        self.0.values().filter_map(|(_, entry)| entry.clone())
    }

    /// The outputs `keys` of `parent`, with their sensitive values filled in from `entries`.
    pub(super) fn outputs(
        &self,
        parent: &StatePath,
        keys: &BTreeSet<String>,
        entries: &Entries,
    ) -> Result<Outputs, RunError> {
        let (outputs, entry) = self.0.get(parent).ok_or_else(|| {
            format!("{parent} has no outputs any more, or its source no longer shares them")
        })?;
        let output_of = |key: &String| {
            let output = outputs
                .get(key)
                .ok_or_else(|| format!("{parent} no longer has an output `{key}`"))?;
            let Some(entry) = entry.as_ref().filter(|_| output.sensitive) else {
                return Ok((key.clone(), output.clone()));
            };
            let value = entries.fields(entry).and_then(|fields| fields.get(key));
            let value = value.ok_or_else(|| {
                format!(
                    "sensitive output `{key}` of {parent} {}",
                    entries.absence(entry)
                )
            })?;
            Ok((
                key.clone(),
                Output {
                    value: value.clone(),
                    sensitive: true,
                },
            ))
        };
        keys.iter().map(output_of).collect()
    }
}

/// Chooses between a parent's `latest` outputs and those that were `applied`. Only a Destroy, or a
/// later step of a run, has `applied` outputs.
///
/// Such a run takes the latest outputs if only sensitive values have changed, as when a password
/// was rotated. If plain values have changed too, it keeps the applied outputs, because the latest
/// may describe something else, such as another server.
pub(super) fn choose(
    latest: Result<Outputs, RunError>,
    applied: Option<Outputs>,
    in_snapshot: Option<&BTreeMap<String, Value>>,
) -> Result<Outputs, RunError> {
    let Some(applied) = applied else {
        return latest;
    };
    let Ok(latest) = latest else {
        return Ok(applied);
    };
    let is_latest =
        |key: &String, value: &Value| latest.get(key).is_some_and(|output| output.value == *value);
    let matches_applied = applied
        .iter()
        .all(|(key, output)| output.sensitive || is_latest(key, &output.value));
    let matches_snapshot =
        in_snapshot.is_some_and(|plain| plain.iter().all(|(key, value)| is_latest(key, value)));
    Ok(if matches_applied || matches_snapshot {
        latest
    } else {
        applied
    })
}
