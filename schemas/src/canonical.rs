//! The one way JSON is written for hashing, byte for byte as qontract-reconcile writes it.

use std::fmt::Write;

use serde_json::{Number, Value};
use sha2::{Digest, Sha256};

/// Writes `value` as one line of ASCII, with keys sorted by code point.
pub fn to_string(value: &Value) -> String {
    let mut out = String::new();
    write_value(&mut out, value);
    out
}

pub fn sha256_hex(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn write_value(out: &mut String, value: &Value) {
    match value {
        Value::Null => out.push_str("null"),
        Value::Bool(flag) => out.push_str(if *flag { "true" } else { "false" }),
        Value::Number(number) => write_number(out, number),
        Value::String(text) => write_string(out, text),
        Value::Array(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { ", " });
                write_value(out, item);
            }
            out.push(']');
        }
        Value::Object(map) => {
            // Sort here, because any crate in the build can switch serde_json's maps to insertion
            // order.
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_unstable_by_key(|(key, _)| *key);
            out.push('{');
            for (index, (key, item)) in entries.into_iter().enumerate() {
                out.push_str(if index == 0 { "" } else { ", " });
                write_string(out, key);
                out.push_str(": ");
                write_value(out, item);
            }
            out.push('}');
        }
    }
}

fn write_string(out: &mut String, text: &str) {
    out.push('"');
    for c in text.chars() {
        match c {
            '"' => out.push_str("\\\""),
            '\\' => out.push_str("\\\\"),
            '\u{8}' => out.push_str("\\b"),
            '\u{c}' => out.push_str("\\f"),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            ' '..='~' => out.push(c),
            _ => {
                for unit in c.encode_utf16(&mut [0; 2]) {
                    let _ = write!(out, "\\u{unit:04x}");
                }
            }
        }
    }
    out.push('"');
}

fn write_number(out: &mut String, number: &Number) {
    let literal = number.as_str();
    let float = number
        .as_f64()
        .filter(|_| literal.contains(['.', 'e', 'E']));
    let Some(float) = float else {
        return out.push_str(if literal == "-0" { "0" } else { literal });
    };
    // `Debug` prints the shortest digits that read back equal, and uses no exponent from 1e-4 to
    // below 1e16.
    let shortest = format!("{float:?}");
    let Some((digits, exponent)) = shortest.split_once('e') else {
        return out.push_str(&shortest);
    };
    let (sign, magnitude) = exponent
        .strip_prefix('-')
        .map_or(('+', exponent), |rest| ('-', rest));
    let _ = write!(out, "{digits}e{sign}{magnitude:0>2}");
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_hash_vector_is_reproduced() {
        let vectors: Vec<Value> = include_str!("../../tests/vectors/hash.jsonl")
            .lines()
            .map(|line| line.parse().unwrap())
            .collect();
        assert!(vectors.len() > 30);
        for vector in vectors {
            let written = to_string(&vector["data_json"].as_str().unwrap().parse().unwrap());
            assert_eq!(written, vector["canonical"], "{}", vector["name"]);
            assert_eq!(sha256_hex(written.as_bytes()), vector["sha256"]);
        }
    }
}
