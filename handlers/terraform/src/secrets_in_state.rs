//! Remembers which values in a state hold a secret, so that a later plan hides them too.
//!
//! After a rotation, or once a reference is removed, the run no longer knows the old secret. But the
//! state still has it, and the plan shows it as an old value. So each run notes a keyed digest (a
//! *mark*) of every value in the state that holds a secret. A mark is kept for as long as its value
//! is in the state.

use std::collections::BTreeSet;

use serde_json::Value;
use trimtab_schemas::canonical;
use trimtab_schemas::terraform::{MarkExtent, SecretsInState};
use trimtab_sdk::mask::{Masker, maskable_value};

use super::state::State;

const MARK_DIGITS: usize = 8;
/// The record's memory must stay small enough to be inline.
const MOST_MARKS: usize = 200;

fn mark(key: &str, text: &str) -> String {
    canonical::sha256_hex(format!("{key}\0{text}").as_bytes())[..MARK_DIGITS].to_owned()
}

/// Returns every text and number in `value`, with the keys of its maps.
pub(super) fn texts_and_keys(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(texts_and_keys).collect(),
        Value::Object(map) => map
            .keys()
            .cloned()
            .chain(map.values().flat_map(texts_and_keys))
            .collect(),
        plain => trimtab_sdk::mask::texts_of(plain),
    }
}

fn values_of(state: &State) -> BTreeSet<String> {
    let instances = state
        .resources
        .iter()
        .filter_map(|resource| resource["instances"].as_array());
    let parts = instances
        .flatten()
        .flat_map(|instance| [&instance["attributes"], &instance["index_key"]]);
    parts
        .chain([&state.outputs])
        .flat_map(texts_and_keys)
        .collect()
}

/// Returns the values in `state` that have a mark. If `key` is not the one that made the marks, they
/// are of no use, and `noted` becomes partial.
pub(super) fn marked_values(
    noted: &mut SecretsInState,
    key: Option<&str>,
    state: &State,
) -> Vec<String> {
    if noted.marks.is_empty() {
        return Vec::new();
    }
    let Some(key) = key.filter(|key| mark(key, "") == noted.key_check) else {
        noted.extent = MarkExtent::Partial;
        return Vec::new();
    };
    let marks = BTreeSet::from_iter(noted.marks.as_bytes().chunks(MARK_DIGITS));
    let values = values_of(state).into_iter();
    values
        .filter(|text| marks.contains(mark(key, text).as_bytes()))
        .collect()
}

/// Marks each value in `state` that holds one of `secrets`, in place of the marks that `noted` had.
/// `secrets` must therefore include the [`marked_values`].
pub(super) fn mark_values(
    noted: &mut SecretsInState,
    key: Option<&str>,
    state: &State,
    secrets: &[String],
) {
    let Some(key) = key else { return };
    let long = Vec::from_iter(secrets.iter().filter_map(|secret| maskable_value(secret)));
    let masker = Masker::new(&long);
    let mut holders = values_of(state);
    holders.retain(|text| secrets.contains(text) || masker.finds_any(text));
    if holders.len() > MOST_MARKS {
        noted.extent = MarkExtent::Partial;
    }
    noted.marks = holders
        .iter()
        .take(MOST_MARKS)
        .map(|text| mark(key, text))
        .collect();
    noted.key_check = mark(key, "");
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state(values: Value) -> State {
        let resource = json!({"instances": [{"attributes": {"values": values}}]});
        State::parse(json!({"resources": [resource]}).to_string().into())
    }

    #[test]
    fn a_value_is_recognised_without_its_secret_but_only_with_the_key() {
        let state = state(json!([
            "db://u:hunter2@h",
            "aHVudGVyMg==",
            12,
            5123,
            "plain"
        ]));
        let mut noted = SecretsInState {
            extent: MarkExtent::All,
            ..SecretsInState::default()
        };
        mark_values(
            &mut noted,
            Some("key"),
            &state,
            &["hunter2".into(), "12".into()],
        );
        assert_eq!(
            marked_values(&mut noted, Some("key"), &state),
            ["12", "aHVudGVyMg==", "db://u:hunter2@h"]
        );
        assert_eq!(noted.extent, MarkExtent::All);
        assert!(marked_values(&mut noted, Some("another"), &state).is_empty());
        assert_eq!(noted.extent, MarkExtent::Partial);
    }

    #[test]
    fn too_many_values_leave_the_marks_partial() {
        let state = state(
            (0..=MOST_MARKS)
                .map(|number| format!("hunter2-{number}"))
                .collect(),
        );
        let mut noted = SecretsInState::default();
        mark_values(&mut noted, Some("key"), &state, &["hunter2".into()]);
        assert_eq!(
            (noted.extent, noted.marks.len()),
            (MarkExtent::Partial, MOST_MARKS * MARK_DIGITS)
        );
    }
}
