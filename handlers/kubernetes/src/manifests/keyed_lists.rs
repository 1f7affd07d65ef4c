//! Finds the list items that someone has put in the place of declared ones. Nothing here does I/O.
//!
//! The server merges some lists by a key, such as a Service's ports by their number. If someone
//! edits that key, the server sees trimtab's item removed and the editor's item added. Applying
//! again would only add trimtab's item beside the editor's. So trimtab first makes itself the field
//! manager of the editor's item. The next apply then removes that item, as it removes every field
//! that trimtab manages and does not declare.

use serde_json::{Map, Value, json};
use trimtab_cluster::objects::{MANAGER, each};

/// Returns the object's `managedFields` with such items given to trimtab, or `None` if there are no
/// such items.
pub(super) fn reclaimed(declared: &Value, live: &Value) -> Option<Value> {
    let mut entries = Vec::from_iter(each(&live["metadata"]["managedFields"]).cloned());
    let ours = entries
        .iter()
        .position(|entry| entry["manager"] == MANAGER && entry["operation"] == "Apply")?;
    let mut taken = json!({});
    for (_, entry) in entries
        .iter_mut()
        .enumerate()
        .filter(|(place, _)| *place != ours)
    {
        if let Some(fields) = take_substitutes(&mut entry["fieldsV1"], declared, live) {
            super::request::union(&mut taken, &fields);
        }
    }
    super::request::union(&mut entries[ours]["fieldsV1"], &taken);
    (taken != json!({})).then(|| entries.into())
}

/// Whether `item` matches the merge key `key`. A declared item may leave part of its key to a
/// default, such as a port's protocol.
fn has_key(item: &Value, key: &Map<String, Value>) -> bool {
    key.keys().any(|name| !item[name].is_null())
        && key
            .iter()
            .all(|(name, value)| item[name].is_null() || item[name] == *value)
}

/// Whether the live `item`, which is not declared, has taken the place of a declared item that is
/// missing.
fn is_substitute(item: &Value, key: &Map<String, Value>, declared: &Value, live: &Value) -> bool {
    let is_missing = |own: &&Value| {
        !each(live).any(|found| {
            key.keys()
                .all(|name| own[name].is_null() || own[name] == found[name])
        })
    };
    let has_same_length = each(declared).count() == each(live).count();
    each(declared)
        .filter(is_missing)
        .any(|own| own["name"] == item["name"] || has_same_length)
}

/// Removes from one manager's `fields` the items that replace declared ones, and returns those
/// items in the same `fieldsV1` form.
fn take_substitutes(fields: &mut Value, declared: &Value, live: &Value) -> Option<Value> {
    let mut taken = Map::new();
    fields.as_object_mut()?.retain(|name, below| {
        let key = name
            .strip_prefix("k:")
            .and_then(|key| serde_json::from_str::<Map<String, Value>>(key).ok());
        let (own, found) = match (name.strip_prefix("f:"), &key) {
            (Some(field), _) => (declared.get(field), live.get(field)),
            (None, Some(key)) => (
                each(declared).find(|item| has_key(item, key)),
                each(live).find(|item| has_key(item, key)),
            ),
            (None, None) => return true,
        };
        match (own, found, &key) {
            (Some(own), Some(found), _) => {
                let Some(fields) = take_substitutes(below, own, found) else {
                    return true;
                };
                taken.insert(name.clone(), fields);
                // Drop an entry that is now empty: it would say that the manager owns the whole
                // field.
                *below != json!({})
            }
            (None, Some(item), Some(key)) if is_substitute(item, key, declared, live) => {
                taken.insert(name.clone(), below.take());
                false
            }
            _ => true,
        }
    });
    (!taken.is_empty()).then(|| taken.into())
}
