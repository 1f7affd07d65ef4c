//! Finds the attributes that one change of a plan alters. They still hold their secrets; `shown`
//! hides those.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

/// A list of plain values is one attribute up to this length. Terraform's sets have no order, so
/// comparing their items by position would show changes that are none.
const MOST_WHOLE_ITEMS: usize = 20;

/// One changed attribute. An absent value is null. There is no `Debug`, since a value may be secret.
pub(super) struct Attribute<'a> {
    pub(super) name: String,
    pub(super) old: &'a Value,
    /// `None` if the value is known only after the apply.
    pub(super) new: Option<&'a Value>,
    /// Whether Terraform marks any part of either value as sensitive.
    pub(super) is_sensitive: bool,
    pub(super) forces_replacement: bool,
}

/// One place in an object, in each of the documents in which a plan describes it. `unknown` and
/// `sensitive` have the shape of the values, with `true` where the word applies.
#[derive(Clone, Copy)]
pub(super) struct Sides<'a> {
    pub(super) old: &'a Value,
    pub(super) new: &'a Value,
    pub(super) unknown: &'a Value,
    pub(super) sensitive: [&'a Value; 2],
}

impl<'a> Sides<'a> {
    /// Reads the `change` of a resource or an output.
    pub(super) fn of(change: &'a Value) -> Self {
        Self {
            old: &change["before"],
            new: &change["after"],
            unknown: &change["after_unknown"],
            sensitive: [&change["before_sensitive"], &change["after_sensitive"]],
        }
    }

    pub(super) fn plain(old: &'a Value, new: &'a Value) -> Self {
        Self {
            old,
            new,
            unknown: &Value::Null,
            sensitive: [&Value::Null; 2],
        }
    }

    /// `step` is a key or an index.
    fn below(self, step: &Value) -> Self {
        let inside = |value: &'a Value| match step {
            Value::String(key) => &value[key],
            index => &value[index.as_u64().unwrap_or_default() as usize],
        };
        Self {
            old: inside(self.old),
            new: inside(self.new),
            unknown: inside(self.unknown),
            sensitive: self.sensitive.map(inside),
        }
    }

    /// The keys or indexes under which to compare the values. Empty if they are compared whole.
    fn steps(self) -> Vec<Value> {
        let values = [self.old, self.new];
        let all_are =
            |kind: fn(&Value) -> bool| values.iter().all(|value| value.is_null() || kind(value));
        if *self.unknown == true || self.sensitive.iter().any(|marks| **marks == true) {
            Vec::new()
        } else if all_are(Value::is_object) {
            let maps = [self.old, self.new, self.unknown]
                .into_iter()
                .filter_map(Value::as_object);
            let keys = BTreeSet::from_iter(maps.flat_map(Map::keys));
            keys.into_iter().map(|key| key.as_str().into()).collect()
        } else if all_are(Value::is_array) {
            let lists = || values.iter().filter_map(|value| value.as_array());
            let length = lists().map(Vec::len).max().unwrap_or(0);
            let is_flat = !lists()
                .flatten()
                .any(|item| item.is_object() || item.is_array());
            let is_whole = is_flat && length <= MOST_WHOLE_ITEMS && !has_mark(self.unknown);
            (0..if is_whole { 0 } else { length })
                .map(Value::from)
                .collect()
        } else {
            Vec::new()
        }
    }

    /// Returns the changed attributes. `replace_paths` is the plan's list of the paths that force a
    /// replacement.
    pub(super) fn changed(self, replace_paths: &Value) -> Vec<Attribute<'a>> {
        let forcing = replace_paths.as_array().into_iter().flatten();
        let forcing = Vec::from_iter(forcing.filter_map(Value::as_array));
        let mut found = Vec::new();
        self.gather(&mut Vec::new(), &forcing, &mut found);
        found
    }

    fn gather(
        self,
        path: &mut Vec<Value>,
        forcing: &[&Vec<Value>],
        found: &mut Vec<Attribute<'a>>,
    ) {
        if self.old == self.new && !has_mark(self.unknown) {
            return;
        }
        let steps = self.steps();
        if steps.is_empty() {
            found.push(Attribute {
                name: name_of(path),
                old: self.old,
                new: (!has_mark(self.unknown)).then_some(self.new),
                is_sensitive: self.sensitive.into_iter().any(has_mark),
                forces_replacement: forcing
                    .iter()
                    .any(|own| own.starts_with(path) || path.starts_with(own)),
            });
        }
        for step in steps {
            let below = self.below(&step);
            path.push(step);
            below.gather(path, forcing, found);
            path.pop();
        }
    }
}

/// Whether `marks` has `true` anywhere.
pub(super) fn has_mark(marks: &Value) -> bool {
    match marks {
        Value::Array(items) => items.iter().any(has_mark),
        Value::Object(map) => map.values().any(has_mark),
        mark => *mark == true,
    }
}

/// Spells a path as Terraform does, such as `ingress[0].tags["a b"]`.
fn name_of(path: &[Value]) -> String {
    let is_word = |key: &&str| {
        !key.is_empty() && key.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
    };
    let part = |step: &Value| match step.as_str().filter(is_word) {
        Some(key) => format!(".{key}"),
        None => format!("[{step}]"),
    };
    String::from_iter(path.iter().map(part))
        .trim_start_matches('.')
        .to_owned()
}
