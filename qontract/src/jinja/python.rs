//! Values as Python reads and prints them. What a template prints is part of an object's hash.

use minijinja::Value;
use minijinja::value::{Serde, ValueKind};
use trimtab_producer::yaml::{self, Body, Dialect, Node};
use trimtab_schemas::canonical;

/// Converts parsed data, keeping the order of each mapping's keys.
fn of_node(node: &Node) -> Result<Value, String> {
    Ok(match &node.body {
        Body::Scalar(value) => of_json(value),
        Body::List(items) => items
            .iter()
            .map(of_node)
            .collect::<Result<Vec<_>, _>>()?
            .into(),
        Body::Map(entries) => {
            let pair = |(key, node): &(String, Node)| Ok((key.clone(), of_node(node)?));
            Value::from_pairs(
                entries
                    .iter()
                    .map(pair)
                    .collect::<Result<Vec<_>, String>>()?,
            )
        }
        Body::Unusable(cause) => return Err(cause.clone()),
    })
}

pub(crate) fn of_json(value: &serde_json::Value) -> Value {
    use serde_json::Value::{Array, Number, Object};
    match value {
        Number(number) => number
            .as_i128()
            .map_or_else(|| number.as_f64().unwrap_or_default().into(), Value::from),
        Array(items) => Vec::from_iter(items.iter().map(of_json)).into(),
        Object(map) => {
            Value::from_pairs(map.iter().map(|(key, item)| (key.clone(), of_json(item))))
        }
        other => Serde(other).into(),
    }
}

fn parse(text: &str, dialect: Dialect) -> Result<Value, String> {
    match &yaml::parse(text, dialect).map_err(|error| error.cause)?[..] {
        [] => Ok(Value::from(())),
        [node] => of_node(node),
        _ => Err("it holds more than one document".to_owned()),
    }
}

pub(crate) fn from_json(text: &str) -> Result<Value, String> {
    text.parse::<serde_json::Value>()
        .map_err(|error| error.to_string())?;
    parse(text, Dialect::Json)
}

pub(super) fn from_yaml(text: &str) -> Result<Value, String> {
    parse(text, Dialect::Manifest)
}

/// Python's `str`.
pub(crate) fn text(value: &Value) -> String {
    match value.kind() {
        ValueKind::Seq | ValueKind::Map | ValueKind::Number => repr(value),
        _ => value.to_string(),
    }
}

fn repr(value: &Value) -> String {
    let items = || value.try_iter().into_iter().flatten();
    let joined = |parts: Vec<String>| parts.join(", ");
    match value.kind() {
        ValueKind::String => quoted(value.as_str().unwrap_or_default()),
        ValueKind::Seq if value.is_tuple() => {
            let comma = if value.len() == Some(1) { "," } else { "" };
            format!(
                "({}{comma})",
                joined(items().map(|item| repr(&item)).collect())
            )
        }
        ValueKind::Seq => format!("[{}]", joined(items().map(|item| repr(&item)).collect())),
        ValueKind::Map => {
            let entry = |key: Value| {
                format!(
                    "{}: {}",
                    repr(&key),
                    repr(&value.get_item(&key).unwrap_or_default())
                )
            };
            format!("{{{}}}", joined(items().map(entry).collect()))
        }
        ValueKind::Number if !value.is_integer() => canonical::to_string(&serde_json::json!(value)),
        _ => value.to_string(),
    }
}

fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') {
        '"'
    } else {
        '\''
    };
    let escaped = |letter: char| match letter {
        '\\' | '\n' | '\r' | '\t' => letter.escape_default().to_string(),
        _ if letter == quote => format!("\\{letter}"),
        _ if letter.is_control() => format!("\\x{:02x}", u32::from(letter)),
        _ => letter.to_string(),
    };
    format!(
        "{quote}{}{quote}",
        String::from_iter(text.chars().map(escaped))
    )
}

/// Python's `textwrap.dedent`: removes the indentation that all lines with text share.
pub(super) fn dedent(text: &str) -> String {
    let is_blank = |line: &&str| line.trim().is_empty();
    let indents = text
        .split('\n')
        .filter(|line| !is_blank(line))
        .map(|line| &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]);
    let shared = indents.reduce(|all, own| {
        &all[..all
            .bytes()
            .zip(own.bytes())
            .take_while(|(a, b)| a == b)
            .count()]
    });
    let lines = text.split('\n').map(|line| {
        if is_blank(&line) {
            ""
        } else {
            &line[shared.map_or(0, str::len)..]
        }
    });
    Vec::from_iter(lines).join("\n")
}

/// Jinja2's `tojson`: Python's JSON with sorted keys, made safe for HTML.
pub(super) fn to_json(value: &serde_json::Value, indent: Option<usize>) -> String {
    let text = match indent {
        Some(width) => indented(value, &" ".repeat(width.min(64)), "\n"),
        None => canonical::to_string(value),
    };
    text.replace('<', "\\u003c")
        .replace('>', "\\u003e")
        .replace('&', "\\u0026")
        .replace('\'', "\\u0027")
}

fn indented(value: &serde_json::Value, step: &str, line_start: &str) -> String {
    let inner = format!("{line_start}{step}");
    let (brackets, parts) = match value {
        serde_json::Value::Array(items) if !items.is_empty() => (
            ["[", "]"],
            Vec::from_iter(items.iter().map(|item| indented(item, step, &inner))),
        ),
        serde_json::Value::Object(map) if !map.is_empty() => {
            let entry = |(key, item): (&String, _)| {
                format!(
                    "{}: {}",
                    canonical::to_string(&key.as_str().into()),
                    indented(item, step, &inner)
                )
            };
            (["{", "}"], map.iter().map(entry).collect())
        }
        plain => return canonical::to_string(plain),
    };
    format!(
        "{}{inner}{}{line_start}{}",
        brackets[0],
        parts.join(&format!(",{inner}")),
        brackets[1]
    )
}
