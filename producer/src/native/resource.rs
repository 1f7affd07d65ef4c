//! Checks a Resource declaration by itself, before it is joined to its Module and its parents.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::Value;
use trimtab_schemas::declaration::ResourceDeclaration;
use trimtab_schemas::typed::suggestion;
use trimtab_schemas::{Reference, SecretRef, StatePath, canonical, limits};
use trimtab_sdk::BuiltinType;

use super::owned::{self, Manifest};
use crate::yaml::{Body, Node};
use crate::{Location, Problem};

/// A Resource that has passed its own checks, and has no Module yet.
pub(super) struct Draft {
    pub(super) data: String,
    pub(super) moved_from: Option<StatePath>,
    pub(super) parents: BTreeSet<StatePath>,
    pub(super) secrets: BTreeSet<SecretRef>,
    /// The spec with its line numbers. It is kept only for built-in types and Terraform, whose
    /// checks come later.
    pub(super) spec: Option<Node>,
    pub(super) reviewer: Option<Arc<dyn BuiltinType>>,
    pub(super) manifests: Vec<Manifest>,
    pub(super) deletion_approvals: Vec<trimtab_schemas::terraform::DeletionApproval>,
    pub(super) claims: Vec<String>,
    pub(super) delete: bool,
}

pub(super) fn check(
    declaration: ResourceDeclaration,
    manifests: Option<Vec<Manifest>>,
    node: &Node,
    file: &Location,
    errors: &mut Vec<Problem>,
) -> Draft {
    let spec = declaration.spec.unwrap_or_default();
    let spec = if let Some(manifests) = &manifests {
        owned::inlined(spec, manifests)
    } else {
        spec
    };
    let mut draft = Draft {
        moved_from: declaration.moved_from,
        data: canonical::to_string(&Value::Object(spec)),
        parents: declaration.depends_on.into_iter().flatten().collect(),
        secrets: BTreeSet::new(),
        spec: None,
        manifests: Vec::new(),
        claims: Vec::new(),
        deletion_approvals: declaration.deletion_approvals.unwrap_or_default(),
        reviewer: None,
        delete: declaration.delete,
    };
    draft.data.shrink_to_fit();
    if let Some(spec) = node.get("spec") {
        collect_references(spec, file, &mut draft, errors);
    }
    for manifest in manifests.into_iter().flatten() {
        collect_references(&manifest.node, &manifest.file, &mut draft, errors);
        draft.manifests.push(manifest);
    }
    if draft.data.len() > limits::SPEC_BYTES {
        errors.push(file.at(node.line_of("spec")).problem(format!(
            "a spec is limited to {} MiB",
            limits::SPEC_BYTES >> 20
        )));
    }
    draft
}

fn collect_references(node: &Node, file: &Location, draft: &mut Draft, errors: &mut Vec<Problem>) {
    const MARKERS: [&str; 2] = ["$output", "$secret"];
    match &node.body {
        Body::Scalar(_) | Body::Unusable(_) => {}
        Body::List(items) => items
            .iter()
            .for_each(|item| collect_references(item, file, draft, errors)),
        Body::Map(_) if MARKERS.iter().any(|marker| node.get(marker).is_some()) => {
            match node.to_value().as_object().and_then(Reference::read) {
                Some(Ok(Reference::Output(output))) => drop(draft.parents.insert(output.path)),
                Some(Ok(Reference::Secret(secret))) => drop(draft.secrets.insert(secret)),
                Some(Err(error)) => errors.push(file.at(node.line).problem(error)),
                None => {}
            }
        }
        Body::Map(entries) => {
            // Other `$` keys are data, but one that is nearly a reference would reach the module
            // unresolved.
            let has_reference_shape =
                entries.len() == 2 && node.get("key").or(node.get("field")).is_some();
            for (key, value) in entries {
                if MARKERS.iter().any(|marker| {
                    key.strip_prefix(marker)
                        .is_some_and(|rest| rest.starts_with(':'))
                }) {
                    errors.push(file.at(value.line).problem(format!(
                        "`{key}` is not a reference; put a space after the colon"
                    )));
                } else if let Some(hint) = (has_reference_shape && key.starts_with('$'))
                    .then(|| suggestion(key, MARKERS))
                    .flatten()
                {
                    errors.push(
                        file.at(value.line)
                            .problem(format!("`{key}` is not a reference{hint}")),
                    );
                }
                collect_references(value, file, draft, errors);
            }
        }
    }
}
