//! Lists the fields that a change alters, under the names that declarations use.

use std::collections::BTreeSet;

use serde::Serialize;
use serde_json::{Value, json};
use trimtab_backends::store::contents;
use trimtab_backends::{Result, Store};
use trimtab_schemas::{Declared, Pace, Program, Reference, canonical};

use crate::{Change, ChangeKind};

/// One changed field. `None` means that the field is absent, which differs from null.
#[derive(Debug, PartialEq, Serialize)]
pub struct FieldChange {
    pub field: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new: Option<Value>,
}

/// The fields that `change` alters. Secret values are never shown, only references to them.
pub async fn changed_fields(change: &Change<'_>, store: &dyn Store) -> Result<Vec<FieldChange>> {
    let mut fields = Vec::new();
    let Some((resource, new)) = change
        .wanted
        .as_ref()
        .filter(|_| change.kind != ChangeKind::Delete)
    else {
        return Ok(fields);
    };
    // A Secret manifest's literal values are replaced by numbers. Equal values get equal numbers,
    // so the diff shows that a value changed without revealing it.
    let seen = parking_lot::Mutex::new(Vec::new());
    let hide = |mut spec: Value| {
        crate::secret_needs::hide_literal_data(&mut spec, |value| {
            let mut seen = seen.lock();
            seen.push(value.clone());
            format!(
                "(hidden value {})",
                seen.iter().position(|other| other == value).unwrap_or(0) + 1
            )
            .into()
        });
        spec
    };
    let spec = hide(resource.data.parse().unwrap_or_default());
    let Some(stored) = change.stored.as_ref().map(|record| &record.desired) else {
        compare("spec", Some(&json!({})), Some(&spec), &mut fields);
        return Ok(fields);
    };
    let old = &stored.declared;
    let old_spec = hide(contents::load(store, &old.input).await?);
    compare(
        "",
        Some(&outline(old, old_spec, stored.orphaned)),
        Some(&outline(new, spec, false)),
        &mut fields,
    );
    if old
        .secrets_digest
        .as_ref()
        .zip(new.secrets_digest.as_ref())
        .is_some_and(|(old, new)| old != new)
    {
        fields.push(FieldChange {
            field: "secrets".into(),
            old: Some("(hidden)".into()),
            new: Some("(changed)".into()),
        });
    }
    Ok(fields)
}

fn outline(declared: &Declared, spec: Value, orphaned: bool) -> Value {
    let policy = &declared.policy;
    let mut module = match &declared.module.program {
        Program::Command { argv, dir } => {
            json!({"command": argv, "folder": dir, "scripts": declared.module.scripts})
        }
        Program::Image { image, version } => json!({"image": image, "version": version}),
        Program::Terraform(terraform) => {
            json!({
                "terraform": terraform.code_version(),
                "backend": terraform.backend,
                "state": terraform.state.to_string(),
                "tool": terraform.tool,
                "var_files": terraform.var_files,
                "image": terraform.image,
            })
        }
        Program::Builtin { connection } => json!({"connection": connection}),
    };
    module["job"] = json!(declared.module.job);
    module["tree"] = json!(declared.module.tree);
    module["env"] = json!(declared.module.env);
    module["timeout"] = json!(policy.timeout);
    module["drift_interval"] = policy
        .drift_interval
        .map_or(json!("never"), |interval| json!(interval));
    module["retry"] = json!(policy.retry);
    module["rollout"] = json!(declared.pace.map(|pace| Pace {
        wave: pace.wave + 1,
        ..pace
    }));
    json!({
        "spec": spec,
        "moved_from": declared.moved_from,
        "provision": declared.provision,
        "delivery": declared.delivery,
        "depends_on": declared.parents,
        "delete": declared.delete,
        "guard": declared.guard,
        "max_concurrent_runs": declared.cap,
        "orphaned": orphaned,
        "module": module,
    })
}

fn compare(field: &str, old: Option<&Value>, new: Option<&Value>, out: &mut Vec<FieldChange>) {
    let [old_map, new_map] = [old, new].map(|side| {
        side?
            .as_object()
            .filter(|map| Reference::read(map).is_none())
    });
    if let (Some(old), Some(new)) = (old_map, new_map) {
        for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let below = if field.is_empty() {
                key.clone()
            } else {
                format!("{field}.{key}")
            };
            compare(&below, old.get(key), new.get(key), out);
        }
    } else if old.map(canonical::to_string) != new.map(canonical::to_string) {
        out.push(FieldChange {
            field: field.to_owned(),
            old: old.cloned(),
            new: new.cloned(),
        });
    }
}
