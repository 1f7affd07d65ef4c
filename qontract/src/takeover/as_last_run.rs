//! Restates a row as the declaration that it was last run with, so that `plan` shows just what has
//! changed since.

use serde_json::{Map, Value};
use trimtab_backends::secrets::Entries;
use trimtab_producer::Resource;
use trimtab_schemas::{
    Content, Declared, Invalid, Program, QontractRow, Reference, Resources, Snapshot, canonical,
    limits,
};

/// Stands for a digest that is not known, but is not the present one.
const OTHER: &str = "adopted";

pub(super) struct LastRun {
    pub(super) declared: Declared,
    pub(super) snapshot: Snapshot,
    /// The text of their `input`, with references in place of secrets.
    pub(super) data: String,
}

/// `declared` is what the tree says now. Errors never quote the row's input.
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
        declared.secrets_digest = Some(OTHER.to_owned());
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
        OTHER.clone_into(overrides);
    }
    // A row that was released holds references already, and its own hash is the only true one.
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

/// Puts in `stored` each reference that `wanted` has at the same place. True if a value has changed.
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

/// No reference can stand for the password of a Kafka user that is no longer declared. True if one went.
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

/// Older versions wrote keys that are no longer written, and their going is no change.
fn only_keys_of(stored: &Map<String, Value>, wanted: &Map<String, Value>) -> Map<String, Value> {
    let kept = |(key, wanted): (&String, &Value)| match (stored.get(key)?, wanted) {
        (Value::Object(stored), Value::Object(wanted)) => {
            Some((key.clone(), only_keys_of(stored, wanted).into()))
        }
        (stored, _) => Some((key.clone(), stored.clone())),
    };
    wanted.iter().filter_map(kept).collect()
}
