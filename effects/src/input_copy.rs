//! Keeps a copy, in the secret store, of the parents' sensitive outputs that a resource last read.
//! A Destroy needs the copy if a parent has stopped returning those outputs.
//!
//! In the copy, the field `PARENT KEY` holds one sensitive value. The field `PARENT` holds the
//! plain outputs that were read along with it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use trimtab_backends::secrets::Fields;
use trimtab_backends::store::records;
use trimtab_backends::{Backends, Result};
use trimtab_schemas::{InputCopy, Output, Outputs, Record, SecretEntry, StatePath};

use crate::snapshot_input::{Input, ParentOutputs, reads_sensitive_outputs};

pub fn entry(path: &StatePath) -> SecretEntry {
    SecretEntry::latest(format!("trimtab/inputs/{path}"))
}

/// Returns the outputs `keys` of `parent`, if the copy has them all. A copy of format 1 holds no
/// plain outputs, so those are taken from `in_snapshot`.
pub fn read(
    copy: &Fields,
    parent: &StatePath,
    keys: &BTreeSet<String>,
    in_snapshot: &ParentOutputs,
) -> Option<Outputs> {
    let plain = |key: &String| match copy.get(parent.as_str()) {
        Some(plain) => plain.get(key),
        None => in_snapshot.get(parent)?.get(key),
    };
    let output_of = |key: &String| {
        let hidden = copy.get(&format!("{parent} {key}"));
        let value = hidden.or_else(|| plain(key))?.clone();
        Some((
            key.clone(),
            Output {
                value,
                sensitive: hidden.is_some(),
            },
        ))
    };
    keys.iter().map(output_of).collect()
}

/// Makes the copy hold `outputs`, unless the `stored` one already does.
pub async fn write(
    backends: &Backends,
    path: &StatePath,
    stored: Option<&Fields>,
    outputs: &BTreeMap<StatePath, Outputs>,
) -> Result<()> {
    let (mut fields, entry) = (Fields::new(), entry(path));
    for (parent, outputs) in outputs {
        let (hidden, plain): (Vec<_>, Vec<_>) =
            outputs.iter().partition(|(_, output)| output.sensitive);
        fields.extend(
            hidden
                .into_iter()
                .map(|(key, output)| (format!("{parent} {key}"), output.value.clone())),
        );
        let plain = plain
            .into_iter()
            .map(|(key, output)| (key.clone(), output.value.clone()));
        fields.insert(parent.to_string(), Value::Object(plain.collect()));
    }
    if stored == Some(&fields) {
        return Ok(());
    }
    // If a field is going away, remove the whole entry first. A versioned secret store would
    // otherwise keep the field's value in earlier versions.
    if stored.is_some_and(|stored| stored.keys().any(|name| !fields.contains_key(name))) {
        backends.secrets.remove(&entry.path).await?;
    }
    backends.secrets.write(&entry.path, fields).await?;
    // A slow worker's write may land after the run has ended and housekeeping has removed the copy.
    // So read the record again, and remove the copy if it is no longer used.
    match records::get(&*backends.store, path).await? {
        Some(record) if is_used(backends, &record).await? => Ok(()),
        _ => Ok(backends.secrets.remove(&entry.path).await?),
    }
}

/// Removes the copy unless one of the record's snapshots still reads sensitive outputs. Returns
/// whether the copy is gone.
pub async fn remove_if_unused(backends: &Backends, record: &Record) -> Result<bool> {
    if is_used(backends, record).await? {
        return Ok(false);
    }
    // If no copy was ever made, the worker may lack permission to remove one, so check first.
    let entry = entry(&record.path);
    if record.observed.input_copy == InputCopy::Present
        || backends.secrets.read_latest(&entry.path).await?.is_some()
    {
        backends.secrets.remove(&entry.path).await?;
    }
    Ok(true)
}

/// Moves the copy to the resource's new path. This is safe to repeat.
pub async fn carry(backends: &Backends, from: &StatePath, to: &StatePath) -> Result<()> {
    let (secrets, from, to) = (&backends.secrets, entry(from).path, entry(to).path);
    if let Some(fields) = secrets.read_latest(&from).await? {
        // Keep a newer copy, which a run may have written while earlier tries at this move failed.
        if secrets.read_latest(&to).await?.is_none() {
            secrets.write(&to, fields).await?;
        }
        secrets.remove(&from).await?;
    }
    Ok(())
}

async fn is_used(backends: &Backends, record: &Record) -> Result<bool> {
    for snapshot in record
        .snapshot
        .iter()
        .chain(&record.snapshot_before_run)
        .chain(record.spare_snapshot.as_deref())
    {
        let Input { spec, plain, .. } = Input::of(&*backends.store, snapshot).await?;
        if reads_sensitive_outputs(&spec, &plain) {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use trimtab_backends::{IfMissing, QueueAddress, SecretsAddress, StoreAddress, SystemClock};

    use super::*;

    #[tokio::test]
    async fn a_copy_that_is_written_after_its_record_has_gone_is_removed_again() {
        let dir = tempfile::tempdir().unwrap();
        let (home, create) = (dir.path(), IfMissing::Create);
        let backends = Backends {
            store: StoreAddress::parse("sqlite://db", home)
                .unwrap()
                .open(create)
                .await
                .unwrap(),
            queue: QueueAddress::parse("sqlite://db", home)
                .unwrap()
                .open(create)
                .await
                .unwrap(),
            secrets: SecretsAddress::parse("file://secrets", home)
                .unwrap()
                .open(&Default::default())
                .unwrap(),
            clock: Arc::new(SystemClock),
        };
        let [parent, path] =
            ["a/b/c/parent", "a/b/c/gone"].map(|path| path.parse::<StatePath>().unwrap());
        let outputs = Outputs::from([(
            "key".to_owned(),
            Output {
                value: "private".into(),
                sensitive: true,
            },
        )]);
        write(&backends, &path, None, &[(parent, outputs)].into())
            .await
            .unwrap();
        assert_eq!(
            backends
                .secrets
                .read_latest(&entry(&path).path)
                .await
                .unwrap(),
            None
        );
    }
}
