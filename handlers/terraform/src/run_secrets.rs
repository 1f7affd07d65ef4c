//! What the worker reads so that the driver can hide every secret in a plan.

use std::collections::BTreeSet;

use serde_json::Value;
use trimtab_backends::secrets::DigestKey;
use trimtab_backends::store::records;
use trimtab_backends::{Backends, Result, Store};
use trimtab_effects::snapshot_input::{Input, reads_sensitive_outputs};
use trimtab_schemas::terraform::{MarkExtent, Memory, Terraform};
use trimtab_schemas::{Record, Reference, references_in};
use trimtab_sdk::mask;

/// Returns the record's memory, in which the extent of the marks is no longer `Unchecked`: an Apply
/// that made no marks has left secrets behind only if it had any.
pub(super) async fn checked_memory(store: &dyn Store, record: &Record) -> Result<Memory> {
    let stored = Memory::of(record);
    let is_unchecked = stored
        .as_ref()
        .is_some_and(|memory| memory.secrets_in_state.extent == MarkExtent::Unchecked);
    let mut memory = stored.unwrap_or_default();
    if memory.secrets_in_state.extent == MarkExtent::Unchecked {
        let is_partial = is_unchecked && had_secrets(store, record).await?;
        memory.secrets_in_state.extent = if is_partial {
            MarkExtent::Partial
        } else {
            MarkExtent::All
        };
    }
    Ok(memory)
}

async fn had_secrets(store: &dyn Store, record: &Record) -> Result<bool> {
    let names_secret = |spec: &Value| {
        references_in(spec)
            .into_iter()
            .any(|reference| matches!(reference, Reference::Secret(_)))
    };
    let snapshots = record.snapshot.iter().chain(&record.snapshot_before_run);
    for snapshot in snapshots.chain(record.spare_snapshot.as_deref()) {
        let Input { spec, plain, .. } = Input::of(store, snapshot).await?;
        if !snapshot.module.secrets().is_empty()
            || snapshot.module.program.reads_remote_state()
            || names_secret(&spec)
            || reads_sensitive_outputs(&spec, &plain)
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns the sensitive outputs that the code could read from its ancestors' states.
/// `terraform_remote_state` drops their marks, so a plan would show them.
pub(super) async fn of_ancestors(
    backends: &Backends,
    record: &Record,
    settings: &Terraform,
) -> Result<Vec<String>> {
    let (store, mut texts, mut seen) = (&*backends.store, Vec::new(), BTreeSet::new());
    let mut level = Vec::from_iter(record.desired.declared.parents.iter().cloned());
    while settings.reads_remote_state && !level.is_empty() {
        let ancestors = records::get_each(store, &std::mem::take(&mut level)).await?;
        for ancestor in ancestors.into_values().flatten() {
            let declared = ancestor.desired.declared;
            let name = ancestor
                .observed
                .success
                .and_then(|success| success.sensitive_outputs);
            if let Some(name) = name.filter(|_| declared.module.program.terraform().is_some()) {
                let entry = backends.secrets.read_latest(&name).await?;
                let values = entry
                    .iter()
                    .flat_map(|fields| fields.values())
                    .flat_map(mask::texts_of);
                texts.extend(values.filter_map(|text| mask::maskable_value(&text)));
            }
            level.extend(
                declared
                    .parents
                    .into_iter()
                    .filter(|parent| seen.insert(parent.clone())),
            );
        }
    }
    Ok(texts)
}

/// Returns the key for digests of secrets. It is created if `stores_digests`, and otherwise read only
/// if there are marks to recognise.
pub(super) async fn key(
    backends: &Backends,
    memory: &Memory,
    stores_digests: bool,
) -> Result<Option<DigestKey>> {
    let Backends {
        store,
        secrets,
        clock,
        ..
    } = backends;
    if stores_digests {
        DigestKey::obtain(&**store, &**secrets, &**clock)
            .await
            .map(Some)
    } else if memory.secrets_in_state.marks.is_empty() {
        Ok(None)
    } else {
        DigestKey::current(&**store, &**secrets).await
    }
}
