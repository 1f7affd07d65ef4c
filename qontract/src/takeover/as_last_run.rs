//! Rebuilds from a row the declaration that its resource last ran with, so that `plan` shows only
//! what has changed since.

use serde_json::{Map, Value};
use trimtab_backends::secrets::Entries;
use trimtab_producer::Resource;
use trimtab_schemas::{
    Content, Declared, Invalid, Program, QontractRow, Reference, Resources, Snapshot, canonical,
    limits,
};

/// A placeholder for a digest whose value is not known, except that it differs from the present
/// one.
const UNKNOWN_DIGEST: &str = "adopted";

pub(super) struct LastRun {
    pub(super) declared: Declared,
    pub(super) snapshot: Snapshot,
    /// The `data` of the row's input as text, with references in place of secret values.
    pub(super) data: String,
}

/// Changes `declared`, which is what the tree says now, into what `row` last ran with. Errors never
/// quote the row's input, which holds secrets.
pub(super) fn restate(
    row: &QontractRow,
    resource: &Resource,
    mut declared: Declared,
    entries: &Entries,
) -> Result<LastRun, Invalid> {
    let mut input: Map<String, Value> =
        serde_json::from_str(&row.input).map_err(|_| "its input is not a JSON object")?;
    let (Some(mut data @ Value::Object(_)), Some(Value::Object(mut provision))) =
        (input.remove("data"), input.remove("provision"))
    else {
        return Err("its input lacks `data` or `provision`".into());
    };
    for name in [
        "provision_provider",
        "provisioner",
        "provider",
        "identifier",
    ] {
        provision.remove(name);
    }
    if canonical::to_string(&provision.clone().into()).len() > limits::MODULE_BYTES {
        return Err("its input's `provision` is too large".into());
    }
    let hash = canonical::sha256_hex(canonical::to_string(&data).as_bytes());
    let wanted: Value = resource.data.parse().unwrap_or_default();
    if drop_former_users(&mut data, &wanted) | replace_secrets(&mut data, &wanted, entries) {
        declared.secrets_digest = Some(UNKNOWN_DIGEST.to_owned());
    }
    let data = canonical::to_string(&data);
    declared.input = Content::of(&data);
    declared.provision = only_keys_of(&provision, &declared.provision);

    let mut module = declared.module.clone();
    if !row.image.is_empty() {
        module.program = Program::Image {
            image: row.image.clone(),
            version: row.version.clone(),
        };
    }
    if row.resources != Resources::default() {
        module.job.resources = row.resources.clone();
    }
    if module.program != declared.module.program
        && let Some(overrides) = declared
            .module
            .tree
            .as_mut()
            .and_then(|tree| tree.overrides.as_mut())
    {
        UNKNOWN_DIGEST.clone_into(overrides);
    }
    // A row that the first release's `release` wrote holds references and not secret values, so a hash of its input
    // would be wrong. Use the hash that the row stores.
    let adopted_hash = Some(if row.input.contains("\"$secret\"") {
        row.resource_hash.clone()
    } else {
        hash
    });
    let snapshot = Snapshot {
        failed_with: None,
        input: declared.input.clone(),
        parent_outputs: Content::of("{}"),
        provision,
        adopted_hash,
        module,
    };
    Ok(LastRun {
        declared,
        snapshot,
        data,
    })
}

/// Replaces each value in `stored` with the `$secret` reference that `wanted` has at the same
/// place. Returns whether any of those secrets now has another value than the stored one.
fn replace_secrets(stored: &mut Value, wanted: &Value, entries: &Entries) -> bool {
    let Value::Object(fields) = wanted else {
        return false;
    };
    if let Some(Ok(Reference::Secret(secret))) = Reference::read(fields) {
        let old = std::mem::replace(stored, wanted.clone());
        return old != *wanted && entries.get(&secret).is_some_and(|value| *value != old);
    }
    let changes = fields
        .iter()
        .filter_map(|(key, wanted)| Some(replace_secrets(stored.get_mut(key)?, wanted, entries)));
    changes.fold(false, |any, changed| any | changed)
}

/// Removes from `stored` the Kafka users that are no longer declared, since no reference can stand
/// for their passwords. Returns whether it removed any.
fn drop_former_users(stored: &mut Value, wanted: &Value) -> bool {
    let (Some(Value::Object(users)), Some(declared)) =
        (stored.get_mut("scram_users"), wanted.get("scram_users"))
    else {
        return false;
    };
    let before = users.len();
    users.retain(|name, _| declared.get(name).is_some());
    users.len() < before
}

/// Returns `stored` with only the keys that `wanted` has too. Older versions of qontract-reconcile
/// wrote more keys, and losing those must not count as a change.
fn only_keys_of(stored: &Map<String, Value>, wanted: &Map<String, Value>) -> Map<String, Value> {
    let kept = |(key, wanted): (&String, &Value)| match (stored.get(key)?, wanted) {
        (Value::Object(stored), Value::Object(wanted)) => {
            Some((key.clone(), only_keys_of(stored, wanted).into()))
        }
        (stored, _) => Some((key.clone(), stored.clone())),
    };
    wanted.iter().filter_map(kept).collect()
}
