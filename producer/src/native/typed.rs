//! Reads a document as its declaration type, with a line for each error.

use std::path::Path;

use serde::de::DeserializeOwned;
use trimtab_schemas::{Fault, typed};

use crate::yaml::{self, Body, Dialect, Node};
use crate::{Location, Problem, text};

pub(super) fn read<T: DeserializeOwned>(
    node: &Node,
    file: &Location,
    errors: &mut Vec<Problem>,
) -> Option<T> {
    let misread_numbers = node.all_unusable();
    if !misread_numbers.is_empty() {
        errors.extend(
            misread_numbers
                .into_iter()
                .map(|(line, cause)| file.at(line).problem(cause)),
        );
        return None;
    }
    let mut value = node.to_value();
    value.as_object_mut()?.remove("kind");
    let mut faults = Vec::new();
    let declaration = typed::read(value, &mut faults);
    errors.extend(locate(faults, node, file));
    declaration
}

/// Reads a file that holds one YAML or JSON mapping, by the same rules as a declaration.
pub fn read_document<T: DeserializeOwned>(file: &Path) -> Result<T, Vec<Problem>> {
    let (whole, mut errors) = (Location::whole(file), Vec::new());
    let text = text::read(file).map_err(|cause| vec![whole.problem(cause)])?;
    let located = |error: yaml::SyntaxError| {
        vec![
            Location {
                line: error.line,
                ..whole.clone()
            }
            .problem(error.cause),
        ]
    };
    match &yaml::parse(&text, Dialect::Native.or_json(file)).map_err(located)?[..] {
        [node] if matches!(node.body, Body::Map(_)) => read(node, &whole, &mut errors)
            .filter(|_| errors.is_empty())
            .ok_or(errors),
        _ => Err(vec![whole.problem("expected one mapping")]),
    }
}

/// Like [`locate`], where `node` is the value of `field`. Each message starts with that field's
/// name.
pub(super) fn locate_under(
    field: &str,
    mut faults: Vec<Fault>,
    node: &Node,
    file: &Location,
) -> Vec<Problem> {
    faults
        .iter_mut()
        .for_each(|fault| fault.cause = format!("{field}: {}", fault.cause));
    locate(faults, node, file)
}

/// Turns faults into problems with line numbers. Each fault's field path starts at `node`.
pub(super) fn locate(faults: Vec<Fault>, node: &Node, file: &Location) -> Vec<Problem> {
    fn below<'a>(node: &'a Node, step: &str) -> &'a Node {
        node.get(step)
            .or_else(|| node.items().get(step.parse::<usize>().ok()?))
            .unwrap_or(node)
    }
    let line_of = |fault: &Fault| {
        fault
            .field
            .iter()
            .fold(node, |node, step| below(node, step))
            .line
    };
    faults
        .iter()
        .map(|fault| file.at(line_of(fault)).problem(&fault.cause))
        .collect()
}
