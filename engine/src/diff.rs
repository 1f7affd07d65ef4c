//! Lists the fields in which two declarations differ, under the names that declarations use. Secret
//! values are never shown, only references to them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::Serialize;
use serde_json::{Value, json};
use trimtab_schemas::changes::{self, AttributeChange};
use trimtab_schemas::terraform::Code;
use trimtab_schemas::{Declared, Module, Pace, Program, Reference, StatePath, canonical, limits};

const CODE_FIELD: &str = "module.terraform";
const SCRIPTS_FIELD: &str = "module.scripts";
/// The most that a line shows of a value that is only added or only removed.
const SHOWN_VALUE_BYTES: usize = 200;

/// One changed field. `None` means that the field is absent, which differs from null.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct FieldChange {
    pub field: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new: Option<Value>,
    /// For a module's code, which has no `old` or `new`: what happened to each changed file.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub files: BTreeMap<String, FileChange>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FileChange {
    Added,
    Edited,
    Removed,
}

impl FieldChange {
    /// Says that a secret which the resource reads has a new value.
    pub fn of_secrets() -> Self {
        Self {
            field: "secrets".into(),
            old: Some("(hidden)".into()),
            new: Some("(changed)".into()),
            ..Self::default()
        }
    }

    /// The change of an output that the resource reads of `parent`.
    pub fn of_input(parent: &StatePath, key: &str, old: Option<Value>, new: Option<Value>) -> Self {
        Self {
            field: format!("output {key} of {parent}"),
            old,
            new,
            ..Self::default()
        }
    }

    /// The change as text: one line, or one for each file.
    pub fn lines(&self) -> Vec<String> {
        if !self.files.is_empty() {
            let line = |(name, change)| format!("~ {}: {name} is {change}", self.field);
            return self.files.iter().map(line).collect();
        }
        let text = |value: &Value| match value.as_str() {
            Some(marker @ (changes::HIDDEN | changes::UNKNOWN)) => marker.to_owned(),
            _ if self.old.is_some() && self.new.is_some() => canonical::to_string(value),
            _ => limits::clip(&canonical::to_string(value), SHOWN_VALUE_BYTES),
        };
        let [old, new] = [&self.old, &self.new].map(|value| value.as_ref().map(text));
        vec![AttributeChange::new(&self.field, old.as_deref(), new.as_deref()).to_string()]
    }
}

/// A declaration with its spec loaded.
pub struct Side<'a> {
    pub declared: &'a Declared,
    pub spec: Value,
    pub is_orphaned: bool,
}

/// Lists the spec of a new resource as added fields.
pub fn of_new(mut spec: Value) -> Vec<FieldChange> {
    let mut fields = Vec::new();
    hide_literal_data([&mut spec]);
    compare("spec", Some(&json!({})), Some(&spec), &mut fields);
    fields
}

/// Lists the fields that differ. A change of Terraform code has no `files` until [`name_files`]
/// adds them.
pub fn between(mut old: Side<'_>, mut new: Side<'_>) -> Vec<FieldChange> {
    hide_literal_data([&mut old.spec, &mut new.spec]);
    let (before, after) = (old.declared, new.declared);
    let mut fields = Vec::new();
    compare("", Some(&outline(old)), Some(&outline(new)), &mut fields);
    let version = |module: &'_ Module| Some(module.program.terraform()?.code_version()?.to_owned());
    if version(&before.module) != version(&after.module) {
        fields.push(FieldChange {
            field: CODE_FIELD.into(),
            ..FieldChange::default()
        });
    }
    if let (Some(old), Some(new)) = (&before.module.scripts, &after.module.scripts)
        && old != new
    {
        fields.push(FieldChange {
            field: SCRIPTS_FIELD.into(),
            files: changed_files(old, new),
            ..FieldChange::default()
        });
    }
    if matches!((&before.secrets_digest, &after.secrets_digest), (Some(old), Some(new)) if old != new)
    {
        fields.push(FieldChange::of_secrets());
    }
    fields
}

pub fn changes_code(fields: &[FieldChange]) -> bool {
    fields.iter().any(|change| change.field == CODE_FIELD)
}

/// Adds the changed files to the change of Terraform code among `fields`.
pub fn name_files(fields: &mut [FieldChange], old: &Code, new: &Code) {
    if let Some(change) = fields.iter_mut().find(|change| change.field == CODE_FIELD) {
        change.files = changed_files(old, new);
    }
}

fn changed_files<T: PartialEq>(
    old: &BTreeMap<String, T>,
    new: &BTreeMap<String, T>,
) -> BTreeMap<String, FileChange> {
    let change = |name: &String| match (old.get(name), new.get(name)) {
        (None, _) => Some(FileChange::Added),
        (_, None) => Some(FileChange::Removed),
        (old, new) => (old != new).then_some(FileChange::Edited),
    };
    let names = old.keys().chain(new.keys());
    names
        .filter_map(|name| Some((name.clone(), change(name)?)))
        .collect()
}

/// Returns the literal values of the Secret manifests in `spec`.
pub fn literal_secret_data(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    let objects = spec.get_mut("objects").and_then(Value::as_object_mut);
    let fields = objects
        .into_iter()
        .flat_map(|objects| objects.values_mut())
        .filter(|object| object["kind"] == "Secret")
        .filter_map(Value::as_object_mut)
        .flatten();
    fields
        .filter(|(name, _)| ["data", "stringData"].contains(&name.as_str()))
        .filter_map(|(_, data)| data.as_object_mut())
        .flat_map(|data| data.values_mut())
        .filter(|value| !value.is_object())
}

/// Replaces each literal value of a Secret manifest by a number. Equal values get equal numbers, so
/// a diff shows that a value changed without revealing it.
fn hide_literal_data<const N: usize>(specs: [&mut Value; N]) {
    let mut numbers = HashMap::new();
    for value in specs.into_iter().flat_map(literal_secret_data) {
        let next = numbers.len() + 1;
        let number = numbers.entry(value.to_string()).or_insert(next);
        *value = format!("(hidden value {number})").into();
    }
}

fn outline(side: Side<'_>) -> Value {
    let (declared, policy) = (side.declared, &side.declared.policy);
    let mut module = match &declared.module.program {
        Program::Command { argv, dir } => json!({"command": argv, "folder": dir}),
        Program::Image { image, version } => json!({"image": image, "version": version}),
        Program::Terraform(terraform) => json!({
            "backend": terraform.backend,
            "state": terraform.state.to_string(),
            "tool": terraform.tool,
            "var_files": terraform.var_files,
            "image": terraform.image,
        }),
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
        "spec": side.spec,
        "moved_from": declared.moved_from,
        "provision": declared.provision,
        "delivery": declared.delivery,
        "depends_on": declared.parents,
        "delete": declared.delete,
        "guard": declared.guard,
        "max_concurrent_runs": declared.cap,
        "orphaned": side.is_orphaned,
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
            ..FieldChange::default()
        });
    }
}
