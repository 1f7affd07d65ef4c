//! Reads a document as its declaration type, with a line for each error.

use serde::de::DeserializeOwned;
use trimtab_schemas::{Fault, typed};

use crate::yaml::Node;
use crate::{Location, Problem};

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
