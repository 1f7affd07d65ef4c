//! Finds the list items that someone has put in the place of declared ones. Nothing here does I/O.
//!
//! The server merges some lists by a key, as a Service's ports by their number. To it, an edit of that key removes our
//! item and adds the editor's, and applying again would only add ours beside it. So the editor's item is first made
//! ours. The next apply then removes it, as it does all that is ours and not declared.

use serde_json::{Map, Value, json};
use trimtab_cluster::objects::{MANAGER, each};

/// The object's `managedFields` with such items given to trimtab, or `None` if it has none.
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
        if let Some(fields) = take_stand_ins(&mut entry["fieldsV1"], declared, live) {
            super::request::union(&mut taken, &fields);
        }
    }
    super::request::union(&mut entries[ours]["fieldsV1"], &taken);
    (taken != json!({})).then(|| entries.into())
}

/// A declared item may leave part of its key to a default, as a port does its protocol.
fn has_key(item: &Value, key: &Map<String, Value>) -> bool {
    key.keys().any(|name| !item[name].is_null())
        && key
            .iter()
            .all(|(name, value)| item[name].is_null() || item[name] == *value)
}

/// Whether the live `item`, which is not declared, stands where a declared one has gone missing.
fn is_stand_in(item: &Value, key: &Map<String, Value>, declared: &Value, live: &Value) -> bool {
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

/// Takes them out of one manager's `fields`, and returns them in the same form.
fn take_stand_ins(fields: &mut Value, declared: &Value, live: &Value) -> Option<Value> {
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
                let Some(fields) = take_stand_ins(below, own, found) else {
                    return true;
                };
                taken.insert(name.clone(), fields);
                // An empty set would say that the manager owns the whole of it.
                *below != json!({})
            }
            (None, Some(item), Some(key)) if is_stand_in(item, key, declared, live) => {
                taken.insert(name.clone(), below.take());
                false
            }
            _ => true,
        }
    });
    (!taken.is_empty()).then(|| taken.into())
}
