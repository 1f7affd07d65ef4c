//! What a plan would do to each object, with old and new values, as people review it.
//!
//! Whoever builds these types must hide secrets first, since they are stored and shown as they are.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::compact::is_default;
use crate::limits;

/// Stands in the place of a value that is or may be secret.
pub const HIDDEN: &str = "(hidden)";
/// Stands in the place of a value that only an apply can tell.
pub const UNKNOWN: &str = "(known after apply)";

/// The most that is kept of one address, name or value.
const TEXT_BYTES: usize = 1000;
/// How much of two long values is kept before their first difference.
const CONTEXT_BYTES: usize = 60;
/// Roughly what the JSON of one object or attribute takes, besides its texts.
const OVERHEAD_BYTES: usize = 40;

/// What happens to an object, in the order in which plans list their objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ObjectAction {
    Delete,
    Replace,
    Create,
    Update,
    Move,
    Import,
    Forget,
    Read,
    /// The "object" is one of the resource's outputs.
    Output,
}

impl ObjectAction {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Delete => "delete",
            Self::Replace => "replace",
            Self::Create => "create",
            Self::Update => "update",
            Self::Move => "move",
            Self::Import => "import",
            Self::Forget => "forget",
            Self::Read => "read",
            Self::Output => "output",
        }
    }

    pub fn is_destructive(self) -> bool {
        matches!(self, Self::Delete | Self::Replace)
    }
}

/// One changed attribute. A value is JSON text, [`HIDDEN`] or [`UNKNOWN`], and `None` if it is
/// absent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttributeChange {
    pub name: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub old: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub new: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub forces_replacement: bool,
}

impl AttributeChange {
    /// Long values are cut to the part that starts just before their first difference.
    pub fn new(name: &str, old: Option<&str>, new: Option<&str>) -> Self {
        let start = match old.zip(new) {
            Some((old, new)) if old.len().max(new.len()) > TEXT_BYTES => {
                let same = old.bytes().zip(new.bytes()).take_while(|(a, b)| a == b);
                old.floor_char_boundary(same.count().saturating_sub(CONTEXT_BYTES))
            }
            _ => 0,
        };
        let mark = if start > 0 { "…" } else { "" };
        let cut = |text: &str| mark.to_owned() + &limits::clip(&text[start..], TEXT_BYTES);
        Self {
            name: limits::clip(name, TEXT_BYTES),
            old: old.map(cut),
            new: new.map(cut),
            forces_replacement: false,
        }
    }

    fn bytes(&self) -> usize {
        let values = self.old.iter().chain(&self.new).map(String::len);
        OVERHEAD_BYTES + self.name.len() + values.sum::<usize>()
    }
}

/// A line such as `~ size: 1 → 2`.
impl fmt::Display for AttributeChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.old, &self.new) {
            (Some(old), Some(new)) => write!(f, "~ {}: {old} → {new}", self.name),
            (Some(old), None) => write!(f, "- {}: {old}", self.name),
            (None, Some(new)) => write!(f, "+ {}: {new}", self.name),
            (None, None) => write!(f, "~ {}", self.name),
        }?;
        if self.forces_replacement {
            f.write_str("  # forces replacement")?;
        }
        Ok(())
    }
}

/// What happens to one object: a Terraform resource or output, or a Kubernetes object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectChange {
    pub action: ObjectAction,
    pub address: String,
    /// What a reviewer should also know, such as the former address or why the object is replaced.
    #[serde(default, skip_serializing_if = "is_default")]
    pub note: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub attributes: Vec<AttributeChange>,
    /// How many changed attributes were cut from `attributes`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attributes_left_out: usize,
}

impl ObjectChange {
    pub fn new(action: ObjectAction, address: &str, attributes: Vec<AttributeChange>) -> Self {
        Self {
            action,
            address: limits::clip(address, TEXT_BYTES),
            note: None,
            attributes,
            attributes_left_out: 0,
        }
    }

    /// A line such as `replace aws_vpc.main`.
    pub fn headline(&self) -> String {
        let note = self.note.as_ref().map(|note| format!(" ({note})"));
        let (action, note) = (self.action.as_str(), note.unwrap_or_default());
        format!("{action} {}{note}", self.address)
    }

    /// A line for each attribute, and one for those that were cut.
    pub fn attribute_lines(&self) -> impl Iterator<Item = String> {
        let cut = (self.attributes_left_out > 0).then(|| {
            format!(
                "… attributes cut from this plan: {}",
                self.attributes_left_out
            )
        });
        self.attributes.iter().map(ToString::to_string).chain(cut)
    }
}

/// A plan's changes, destructive ones first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanChanges {
    pub objects: Vec<ObjectChange>,
    /// How many changes were cut from `objects`. None of those is destructive.
    #[serde(default, skip_serializing_if = "is_default")]
    pub objects_left_out: usize,
}

impl PlanChanges {
    /// Sorts `objects`, and cuts them to [`limits::PLAN_BYTES`]. Every destructive object is kept,
    /// beyond that limit if need be. The room goes first to the attributes that force a
    /// replacement, then to the other objects, and last to the other attributes.
    pub fn bounded(mut objects: Vec<ObjectChange>) -> Self {
        let mut room = limits::PLAN_BYTES;
        let mut fits = |bytes: usize| {
            let left = room.checked_sub(bytes);
            room = left.unwrap_or(0);
            left.is_some()
        };
        objects.sort_by_key(|object| object.action);
        let mut lesser = Vec::new();
        for object in &mut objects {
            let all = std::mem::take(&mut object.attributes);
            object.attributes_left_out = all.len();
            let (mut forcing, rest): (Vec<_>, Vec<_>) = all
                .into_iter()
                .partition(|attribute| attribute.forces_replacement);
            forcing.retain(|attribute| fits(attribute.bytes()));
            object.attributes = forcing;
            lesser.push(rest);
        }
        let count = objects.len();
        // Once one object does not fit, no later one does. So `lesser` stays in step.
        objects.retain(|object| {
            object.action.is_destructive() || fits(OVERHEAD_BYTES + object.headline().len())
        });
        for (object, rest) in objects.iter_mut().zip(lesser) {
            let kept = rest.into_iter().filter(|attribute| fits(attribute.bytes()));
            object.attributes.extend(kept);
            object.attributes_left_out -= object.attributes.len();
        }
        Self {
            objects_left_out: count - objects.len(),
            objects,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.objects_left_out == 0
    }

    pub fn destructive(&self) -> impl Iterator<Item = &ObjectChange> {
        let objects = self.objects.iter();
        objects.filter(|object| object.action.is_destructive())
    }

    /// Says that changes were cut from the plan, if any were.
    pub fn cut_notice(&self) -> Option<String> {
        (self.objects_left_out > 0).then(|| {
            format!(
                "… changes cut from this plan, none of them destructive: {}",
                self.objects_left_out
            )
        })
    }

    /// The whole plan as lines of text, with each object's attributes indented below it.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let objects = self.objects.iter().flat_map(|object| {
            let attributes = object.attribute_lines().map(|line| format!("  {line}"));
            [object.headline()].into_iter().chain(attributes)
        });
        objects.chain(self.cut_notice())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_plan_says_so_and_keeps_every_destructive_object_and_what_forces_it() {
        let object = |action, number: usize| {
            let long = AttributeChange::new("text", None, Some(&"x".repeat(900)));
            let key = AttributeChange {
                forces_replacement: action == ObjectAction::Replace,
                ..AttributeChange::new("key", Some("1"), Some("2"))
            };
            ObjectChange::new(action, &format!("thing.a[{number}]"), vec![long, key])
        };
        let creates = (0..10_000).map(|number| object(ObjectAction::Create, number));
        let replaces = (0..3000).map(|number| object(ObjectAction::Replace, number));
        let plan = PlanChanges::bounded(creates.chain(replaces).collect());

        assert_eq!(plan.objects.len() + plan.objects_left_out, 13_000);
        for object in &plan.objects[..3000] {
            assert_eq!(
                Vec::from_iter(object.attribute_lines()),
                [
                    "~ key: 1 → 2  # forces replacement",
                    "… attributes cut from this plan: 1"
                ]
            );
        }
        assert!(
            plan.lines()
                .last()
                .unwrap()
                .contains("none of them destructive")
        );
        assert!(plan.lines().map(|line| line.len()).sum::<usize>() < 2 * limits::PLAN_BYTES);
    }

    #[test]
    fn long_values_are_cut_to_where_they_differ() {
        let [old, new] = ["old", "new"].map(|word| format!("{0}{word}{0}", "é".repeat(5000)));
        let change = AttributeChange::new("text", Some(&old), Some(&new)).to_string();
        assert!(change.contains("éoldé") && change.contains("énewé") && change.len() < 2100);
    }
}
