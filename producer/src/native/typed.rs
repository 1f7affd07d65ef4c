//! Reads a document as its declaration type, listing every error with its line.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use crate::problem::suggestion;
use crate::yaml::Node;
use crate::{Location, Problem};

const MOST_ERRORS: usize = 50;

/// serde stops at the first error, so the field at fault is taken out and the rest is read again.
/// A result beside errors is only good for finding more errors.
pub(super) fn read<T: DeserializeOwned>(
    node: &Node,
    file: &Location,
    errors: &mut Vec<Problem>,
) -> Option<T> {
    let mut value = node.to_value();
    remove(&mut value, &["kind"]);
    let mut removed: Vec<String> = Vec::new();
    for _ in 0..MOST_ERRORS {
        let error = match serde_path_to_error::deserialize(&value) {
            Ok(declaration) => return Some(declaration),
            Err(error) => error,
        };
        let cause = error.inner().to_string();
        if removed.iter().any(|field| cause == format!("missing field `{field}`")) {
            return None;
        }
        let (line, keys) = follow(node, error.path());
        let message = match unknown_field(&cause) {
            Some(message) => message,
            None if keys.is_empty() => cause,
            None => format!("{}: {}", error.path(), in_yaml_words(&cause)),
        };
        errors.push(file.at(line).problem(message));
        if !remove(&mut value, &keys) {
            return None;
        }
        removed.push(keys.join("."));
    }
    None
}

/// The line that `path` leads to, and its keys up to the first list.
fn follow<'a>(mut node: &Node, path: &'a serde_path_to_error::Path) -> (u32, Vec<&'a str>) {
    for segment in path {
        let child = match segment {
            Segment::Map { key } => node.get(key),
            Segment::Seq { index } => node.items().get(*index),
            _ => None,
        };
        node = child.unwrap_or(node);
    }
    let key_of =
        |segment: &'a Segment| if let Segment::Map { key } = segment { Some(key.as_str()) } else { None };
    (node.line, path.iter().map_while(key_of).collect())
}

fn remove(value: &mut Value, keys: &[&str]) -> bool {
    let Some((last, above)) = keys.split_last() else { return false };
    let parent = above.iter().try_fold(value, |value, key| value.get_mut(key));
    parent.and_then(Value::as_object_mut).is_some_and(|map| map.remove(*last).is_some())
}

/// Rewords serde's ``unknown field `x`, expected one of `a`, `b` `` to name the nearest.
fn unknown_field(cause: &str) -> Option<String> {
    let (found, expected) = cause.strip_prefix("unknown field `")?.rsplit_once("`, expected ")?;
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
