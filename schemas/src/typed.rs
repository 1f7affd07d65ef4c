//! Reads a value as a type, listing every error and not only the first.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::Fault;

const MOST_ERRORS: usize = 50;
/// The most typing mistakes in a name for which a suggestion is still made.
const MOST_TYPOS: usize = 3;

/// Reads `value` as a `T`, and adds every error to `faults`.
///
/// serde stops at the first error, so the faulty field is taken out and the rest is read again. If
/// any fault was added, the returned value is incomplete: use it only to look for more faults.
pub fn read<T: DeserializeOwned>(mut value: Value, faults: &mut Vec<Fault>) -> Option<T> {
    let mut removed: Vec<String> = Vec::new();
    for _ in 0..MOST_ERRORS {
        let error = match serde_path_to_error::deserialize(&value) {
            Ok(read) => return Some(read),
            Err(error) => error,
        };
        let cause = error.inner().to_string();
        if removed
            .iter()
            .any(|field| cause == format!("missing field `{field}`"))
        {
            return None;
        }
        let key_of = |segment: &Segment| {
            if let Segment::Map { key } = segment {
                Some(key.clone())
            } else {
                None
            }
        };
        let keys: Vec<String> = error.path().iter().map_while(key_of).collect();
        let cause = match unknown_field(&cause) {
            Some(cause) => cause,
            None if keys.is_empty() => in_yaml_words(&cause),
            None => format!("{}: {}", error.path(), in_yaml_words(&cause)),
        };
        let step_of = |segment: &Segment| {
            key_of(segment).unwrap_or_else(|| segment.to_string().replace(['[', ']'], ""))
        };
        faults.push(Fault {
            field: error.path().iter().map(step_of).collect(),
            cause,
        });
        if !remove(&mut value, &keys) {
            return None;
        }
        removed.push(keys.join("."));
    }
    None
}

/// Reads `value` as a `T`, or returns all its faults.
pub fn strict<T: DeserializeOwned>(value: &Value) -> Result<T, Vec<Fault>> {
    let mut faults = Vec::new();
    read(value.clone(), &mut faults)
        .filter(|_| faults.is_empty())
        .ok_or(faults)
}

/// Returns ``; did you mean `x`?`` for the name in `known` that is nearest to `found`, if it is
/// near enough to be a typing mistake.
pub fn suggestion<'a>(found: &str, known: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let found = found.to_lowercase();
    // Measuring the distance takes time for each pair of letters, so skip the names that `found` is
    // too long to be near.
    let known = known
        .into_iter()
        .filter(|name| found.chars().nth(name.len() + MOST_TYPOS).is_none());
    let scored = known.map(|name| {
        (
            strsim::damerau_levenshtein(&found, &name.to_lowercase()),
            name,
        )
    });
    let (distance, name) = scored.min()?;
    (distance <= (found.len() / 3).clamp(1, MOST_TYPOS))
        .then(|| format!("; did you mean `{name}`?"))
}

fn remove(value: &mut Value, keys: &[String]) -> bool {
    let Some((last, above)) = keys.split_last() else {
        return false;
    };
    let parent = above
        .iter()
        .try_fold(value, |value, key| value.get_mut(key));
    parent
        .and_then(Value::as_object_mut)
        .is_some_and(|map| map.remove(last).is_some())
}

/// Rewords serde's ``unknown field `x`, expected one of `a`, `b` `` to suggest the nearest field.
fn unknown_field(cause: &str) -> Option<String> {
    let (found, expected) = cause
        .strip_prefix("unknown field `")?
        .rsplit_once("`, expected ")?;
    let known: Vec<&str> = expected.split('`').skip(1).step_by(2).collect();
    let hint = suggestion(found, known.iter().copied())
        .unwrap_or_else(|| format!("; the fields are {}", known.join(", ")));
    Some(format!("unknown field `{found}`{hint}"))
}

fn in_yaml_words(cause: &str) -> String {
    [
        ("expected a sequence", "expected a list, as in [a, b]"),
        ("expected a map", "expected a mapping"),
        ("expected a string", "expected text (quote it)"),
        ("expected a boolean", "expected true or false"),
        ("expected u32", "expected a whole number"),
        ("expected a nonzero u32", "expected a whole number from 1"),
        ("invalid number", "expected a whole number from 1"),
    ]
    .iter()
    .find_map(|(serde, plain)| Some(format!("{}{plain}", cause.strip_suffix(serde)?)))
    .unwrap_or_else(|| cause.to_owned())
}
