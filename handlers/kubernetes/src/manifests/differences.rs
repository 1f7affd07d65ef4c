//! Describes how an object would differ from the live one. Nothing here does I/O.

use std::collections::BTreeSet;

use serde_json::{Map, Value};
use trimtab_cluster::OWNER;
use trimtab_cluster::consumers::RESTART_PENDING;
use trimtab_schemas::changes::{AttributeChange, HIDDEN};
use trimtab_sdk::mask::Masker;

use super::request;
use super::verdict::with_restart_marks;
use trimtab_cluster::hash;

/// One field that differs. An absent value is null.
pub(super) struct Difference {
    field: String,
    old: Value,
    new: Value,
    is_secret_data: bool,
}

/// Returns the fields that differ, other than those that the server or trimtab keeps up to date.
pub(super) fn between(old: &Value, new: &Value) -> Vec<Difference> {
    let [old, new] = [old, new].map(|object| {
        let mut object = hash::bare(object);
        hash::remove(
            &mut object,
            "/metadata/annotations",
            &[OWNER, RESTART_PENDING],
        );
        object
    });
    let mut found = Vec::new();
    compare("", &old, &new, new["kind"] == "Secret", &mut found);
    found
}

/// Returns how applying `declared` changes `live`, given the `result` of the server's dry run.
///
/// A dry run removes no field that a former applier owns, since only a real run takes those over. So
/// the removals are read from the manifest that the former applier left on the object.
pub(super) fn of_apply(live: &Value, declared: &Value, result: &Value) -> Vec<Difference> {
    let mut found = between(live, result);
    let former = request::inherited_fields(live).and(hash::annotation(live, hash::LAST_APPLIED));
    if let Some(former) = former.and_then(|text| text.parse::<Value>().ok()) {
        let known = BTreeSet::from_iter(found.iter().map(|difference| difference.field.clone()));
        let more = between(&former, &with_restart_marks(declared, live)).into_iter();
        found.extend(more.filter(|difference| !known.contains(&difference.field)));
    }
    found
}

/// Returns the differences in the fields that `body` sets. This is for an object that the server
/// would not apply, and for which it therefore fills in no defaults.
pub(super) fn in_declared_fields(live: &Value, body: &Value) -> Vec<Difference> {
    let mut found = between(live, body);
    found.retain(|difference| !difference.new.is_null());
    found
}

/// Returns the fields of `live` that the merge patch `patch` sets to null.
pub(super) fn removed_by(patch: &Value, live: &Value) -> Vec<Difference> {
    fn patched_part(patch: &Value, live: &Value) -> Value {
        let Some(fields) = patch.as_object() else {
            return live.clone();
        };
        fields
            .iter()
            .map(|(key, below)| (key.clone(), patched_part(below, &live[key])))
            .collect()
    }
    let mut found = Vec::new();
    compare(
        "",
        &patched_part(patch, live),
        &Value::Null,
        false,
        &mut found,
    );
    // Another tool's annotation on a Secret may hold a copy of its data.
    found
        .iter_mut()
        .for_each(|difference| difference.is_secret_data = live["kind"] == "Secret");
    found
}

fn compare(field: &str, old: &Value, new: &Value, is_secret: bool, found: &mut Vec<Difference>) {
    match (old, new) {
        _ if old == new => {}
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
            let maps = [old, new].into_iter().filter_map(Value::as_object);
            for key in BTreeSet::from_iter(maps.flat_map(Map::keys)) {
                let dot = if field.is_empty() { "" } else { "." };
                compare(
                    &format!("{field}{dot}{key}"),
                    &old[key],
                    &new[key],
                    is_secret,
                    found,
                );
            }
        }
        (Value::Array(olds), Value::Array(news)) => {
            for n in 0..olds.len().max(news.len()) {
                compare(&format!("{field}[{n}]"), &old[n], &new[n], is_secret, found);
            }
        }
        _ => found.push(Difference {
            field: field.to_owned(),
            old: old.clone(),
            new: new.clone(),
            is_secret_data: is_secret
                && (field.starts_with("data") || field.starts_with("stringData")),
        }),
    }
}

impl Difference {
    /// The difference as a plan shows it. A Secret's values are never shown, and with `hides_old`
    /// no old value is. With `hides_keys`, a removed field is not named.
    pub(super) fn shown(
        &self,
        masker: &Masker,
        hides_old: bool,
        hides_keys: bool,
    ) -> AttributeChange {
        let text = |value: &Value, is_hidden: bool| match value {
            Value::Null => None,
            _ if is_hidden || self.is_secret_data => Some(HIDDEN.to_owned()),
            _ => Some(masker.masked(&value.to_string())),
        };
        let (old, new) = (text(&self.old, hides_old), text(&self.new, false));
        let field = match self.field.split_once('.') {
            Some((top, _)) if hides_keys && new.is_none() => format!("{top}.{HIDDEN}"),
            _ => masker.masked(&self.field),
        };
        AttributeChange::new(&field, old.as_deref(), new.as_deref())
    }

    /// Whether the server's `refusal` of an apply names this field, or one that holds it, as
    /// immutable. The server writes each such field before a colon.
    pub(super) fn is_named_in(&self, refusal: &str) -> bool {
        let is_field = |name: &str| {
            let rest = self.field.strip_prefix(name);
            // The server reports a Service's `clusterIP` under the list that it copies the address to.
            (name, self.field.as_str()) == ("spec.clusterIPs[0]", "spec.clusterIP")
                || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
        };
        let words = refusal.split([' ', ',']);
        let mut named = words.filter_map(|word| word.trim_start_matches('[').strip_suffix(':'));
        named.any(|name| !name.is_empty() && is_field(name))
            && !self.is_mutable_in_stateful_set(refusal)
    }

    /// For a StatefulSet, the server names all of `spec`, and quotes the parts that may change.
    fn is_mutable_in_stateful_set(&self, refusal: &str) -> bool {
        let part = self.field.split(['.', '[']).nth(1).unwrap_or_default();
        refusal.contains("updates to statefulset spec") && refusal.contains(&format!("'{part}'"))
    }
}
