//! Finds blocks in a root's code, and gives their arguments as HCL source.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use trimtab_schemas::terraform::{Code, ToolName, files_in_order};

/// A block's arguments by name.
pub(super) type Arguments = BTreeMap<String, Argument>;

pub(super) enum Argument {
    Native(String),
    /// From a file in JSON syntax.
    Json(Value),
}

impl Argument {
    /// The argument as an expression in native syntax, in brackets.
    pub(super) fn expression(&self) -> String {
        match self {
            Self::Native(source) => format!("(\n{source}\n)"),
            Self::Json(value) => format!("({})", native(value)),
        }
    }

    /// The argument as a type constraint, which JSON syntax writes as text.
    pub(super) fn type_constraint(&self) -> Option<hcl::Expression> {
        let source = match self {
            Self::Native(source) => source,
            Self::Json(value) => value.as_str()?,
        };
        Some(hcl::edit::parser::parse_expr(source.trim()).ok()?.into())
    }
}

/// Rewrites an expression from JSON syntax, in which each text is a template.
fn native(value: &Value) -> String {
    match value {
        // Quotes inside an interpolation are not escaped in native syntax.
        Value::String(text) if text.contains("${") => format!("\"{text}\""),
        Value::Array(items) => format!("[{}]", Vec::from_iter(items.iter().map(native)).join(", ")),
        Value::Object(map) => {
            let fields = map
                .iter()
                .map(|(key, item)| format!("{} = {}", native(&key.as_str().into()), native(item)));
            format!("{{{}}}", Vec::from_iter(fields).join(", "))
        }
        plain => plain.to_string(),
    }
}

/// Returns the blocks that start with the words `heading`, by their folder and their last label. A
/// folder is empty for the root, and otherwise ends in `/`. Override files are merged in.
pub(super) fn find(
    code: &Code,
    tool: ToolName,
    heading: &[&str],
) -> BTreeMap<(String, String), Arguments> {
    let mut folders = BTreeMap::<&str, Vec<String>>::new();
    for file in code.keys() {
        let (folder, name) = file.split_at(file.rfind('/').map_or(0, |slash| slash + 1));
        folders.entry(folder).or_default().push(name.to_owned());
    }
    let mut found = BTreeMap::<_, Arguments>::new();
    for (folder, names) in &folders {
        for name in files_in_order(names, Some(tool)) {
            let bytes = BASE64_STANDARD
                .decode(&code[&format!("{folder}{name}")].base64)
                .unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes)
                .trim_start_matches('\u{feff}')
                .replace("\r\n", "\n")
                + "\n";
            let blocks = if name.ends_with(".json") {
                in_json(&text.parse().unwrap_or_default(), heading)
            } else {
                in_native(&text, heading)
            };
            for (label, arguments) in blocks {
                found
                    .entry(((*folder).to_owned(), label))
                    .or_default()
                    .extend(arguments);
            }
        }
    }
    found
}

/// A file that cannot be parsed has no blocks here. The tool reports it, if it reads that file.
fn in_native(text: &str, heading: &[&str]) -> Vec<(String, Arguments)> {
    let read = |block: hcl::edit::structure::Block| {
        let (name, labels) = block.labels.split_last()?;
        let words = [block.ident.as_str()]
            .into_iter()
            .chain(labels.iter().map(|label| label.as_str()));
        let arguments = block.body.attributes().map(|argument| {
            (
                argument.key.as_str().to_owned(),
                Argument::Native(argument.value.to_string()),
            )
        });
        words
            .eq(heading.iter().copied())
            .then(|| (name.as_str().to_owned(), arguments.collect()))
    };
    let body = hcl::edit::parser::parse_body(text).unwrap_or_default();
    body.into_blocks().filter_map(read).collect()
}

fn in_json(value: &Value, heading: &[&str]) -> Vec<(String, Arguments)> {
    /// JSON syntax has one block as an object, and several as a list of objects.
    fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
        let blocks = value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice);
        blocks
            .iter()
            .filter_map(Value::as_object)
            .flatten()
            .filter(|(name, _)| *name != "//")
    }
    let arguments = |block| {
        entries(block)
            .map(|(name, value)| (name.clone(), Argument::Json(value.clone())))
            .collect()
    };
    match heading.split_first() {
        Some((word, rest)) => entries(value)
            .filter(|(name, _)| name == word)
            .flat_map(|(_, below)| in_json(below, rest))
            .collect(),
        None => entries(value)
            .map(|(label, block)| (label.clone(), arguments(block)))
            .collect(),
    }
}
