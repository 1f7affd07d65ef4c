//! Reads `$WORK/output.json`. Errors never quote it, since it may hold secrets.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::Path;

use serde_json::Value;
use trimtab_schemas::{Output, Outputs, RunError, limits};
use trimtab_sdk::mask::texts_of;

/// Returns the file's outputs, which are empty if there is no file. If the file is invalid, the
/// second value holds the texts that it marks as sensitive, because they must still be masked.
pub(super) fn read(file: &Path) -> (Result<Outputs, RunError>, Vec<String>) {
    let mut bytes = Vec::new();
    let read = match fs::metadata(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return (Ok(Outputs::new()), Vec::new());
        }
        // Opening a pipe would wait for ever.
        Ok(found) if !found.is_file() => Err(io::Error::other("it is not a regular file")),
        _ => File::open(file).and_then(|file| {
            file.take(limits::OUTPUT_BYTES as u64 + 1)
                .read_to_end(&mut bytes)
        }),
    };
    let outputs = read
        .map_err(|error| RunError::of(&error))
        .and_then(|_| parse(&bytes));
    let marked = if outputs.is_ok() {
        Vec::new()
    } else {
        marked_texts(&bytes)
    };
    (
        outputs.map_err(|error| error.within("output.json is invalid")),
        marked,
    )
}

fn marked_texts(bytes: &[u8]) -> Vec<String> {
    let entries: serde_json::Map<String, Value> = serde_json::from_slice(bytes).unwrap_or_default();
    let marked = entries
        .values()
        .filter(|entry| entry.get("sensitive").is_some_and(|flag| *flag != false));
    marked.flat_map(|entry| texts_of(&entry["value"])).collect()
}

fn parse(bytes: &[u8]) -> Result<Outputs, RunError> {
    const FORM: &str = r#"{"value": …, "sensitive": false}"#;
    if bytes.len() > limits::OUTPUT_BYTES {
        return Err(format!("it is larger than {} MiB", limits::OUTPUT_BYTES >> 20).into());
    }
    let document: Value = serde_json::from_slice(bytes).map_err(|error| error.to_string())?;
    if depth(&document) > limits::NESTING {
        return Err(format!("it is nested more than {} deep", limits::NESTING).into());
    }
    let Value::Object(entries) = document else {
        return Err(format!("it must be an object of name → {FORM}").into());
    };
    let output_of = |(name, mut entry): (String, Value)| {
        let sensitive = entry.get("sensitive").map_or(Some(false), Value::as_bool);
        match (entry.get_mut("value"), sensitive) {
            (Some(value), Some(sensitive)) => Ok((
                name,
                Output {
                    value: value.take(),
                    sensitive,
                },
            )),
            _ => Err(format!("`{}` must be {FORM}", limits::clip(&name, 60)).into()),
        }
    };
    entries.into_iter().map(output_of).collect()
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(map) => 1 + map.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terraforms_own_output_is_read() {
        let outputs =
            parse(br#"{"host": {"sensitive": false, "type": "string", "value": "db"}}"#).unwrap();
        assert_eq!(
            outputs["host"],
            Output {
                value: "db".into(),
                sensitive: false
            }
        );
    }

    #[test]
    fn a_malformed_file_is_refused_without_quoting_its_values() {
        let deep = format!(
            r#"{{"a": {{"value": {}"hunter2"{}}}}}"#,
            "[".repeat(70),
            "]".repeat(70)
        );
        for text in [
            r#"{"a": "hunter2"}"#,
            r#""hunter2""#,
            r#"{"a": {"value": 1, "sensitive": "hunter2"}}"#,
            "{hunter2",
            &deep,
        ] {
            assert!(
                !parse(text.as_bytes())
                    .unwrap_err()
                    .cause
                    .contains("hunter2"),
                "{text}"
            );
        }
    }
}
