//! The JSON of a plan's changes and of a declaration's, for `why`, `plan` and the held plans.

use serde::Serialize;
use trimtab_engine::diff::FieldChange;
use trimtab_schemas::changes::{AttributeChange, ObjectChange, PlanChanges};
use utoipa::ToSchema;

use crate::review::Review;

/// A plan with its values, and the edits that led to it.
#[derive(Debug, Serialize, ToSchema)]
pub struct ReviewRow<'a> {
    /// The plan that is held or was only reported.
    changes: Option<ChangesRow<'a>>,
    /// What differs from the last successful Apply: fields of the declaration, files of the code, and
    /// outputs of parents.
    since_applied: Vec<FieldRow<'a>>,
}

/// What a plan does to each object, destructive changes first.
#[derive(Debug, Serialize, ToSchema)]
pub struct ChangesRow<'a> {
    objects: Vec<ObjectRow<'a>>,
    /// How many changes were cut from a very large plan. None of them is destructive.
    objects_left_out: usize,
}

#[derive(Debug, Serialize, ToSchema)]
struct ObjectRow<'a> {
    #[schema(examples(
        "delete", "replace", "create", "update", "move", "import", "forget", "read", "output"
    ))]
    action: &'a str,
    address: &'a str,
    destructive: bool,
    note: Option<&'a str>,
    attributes: Vec<AttributeRow<'a>>,
    attributes_left_out: usize,
}

/// One changed attribute. A value is JSON text, `(hidden)` or `(known after apply)`, and null if it
/// is absent.
#[derive(Debug, Serialize, ToSchema)]
struct AttributeRow<'a> {
    name: &'a str,
    old: Option<&'a str>,
    new: Option<&'a str>,
    forces_replacement: bool,
}

/// One changed field, with the same `field`, `old`, `new` and `files` as in `trimtab plan`.
#[derive(Debug, Serialize, ToSchema)]
struct FieldRow<'a> {
    #[serde(flatten)]
    #[schema(value_type = Object)]
    change: &'a FieldChange,
    /// The change as text.
    lines: Vec<String>,
}

impl<'a> From<&'a Review> for ReviewRow<'a> {
    fn from(review: &'a Review) -> Self {
        let field = |change: &'a FieldChange| FieldRow {
            change,
            lines: change.lines(),
        };
        Self {
            changes: review.changes.as_ref().map(ChangesRow::from),
            since_applied: review.since_applied.iter().map(field).collect(),
        }
    }
}

impl<'a> From<&'a PlanChanges> for ChangesRow<'a> {
    fn from(changes: &'a PlanChanges) -> Self {
        let attribute = |attribute: &'a AttributeChange| AttributeRow {
            name: &attribute.name,
            old: attribute.old.as_deref(),
            new: attribute.new.as_deref(),
            forces_replacement: attribute.forces_replacement,
        };
        let object = |object: &'a ObjectChange| ObjectRow {
            action: object.action.as_str(),
            address: &object.address,
            destructive: object.action.is_destructive(),
            note: object.note.as_deref(),
            attributes: object.attributes.iter().map(attribute).collect(),
            attributes_left_out: object.attributes_left_out,
        };
        Self {
            objects: changes.objects.iter().map(object).collect(),
            objects_left_out: changes.objects_left_out,
        }
    }
}
