//! Reads a plan as `show -json` prints it. A plan holds secrets, so the descriptions made here hold
//! names and no values. `shown` adds the values that may be seen.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use trimtab_schemas::Invalid;
use trimtab_schemas::changes::ObjectAction;

use super::attributes::{Attribute, Sides};

const MOST_LINES: usize = 30;
const LINE_BYTES: usize = 200;
const FORGOTTEN: &str = "the old one is forgotten, not deleted";

#[derive(Deserialize)]
pub(super) struct Plan {
    #[serde(default)]
    pub(super) resource_changes: Vec<Entry>,
    #[serde(default)]
    pub(super) output_changes: Map<String, Value>,
    #[serde(default)]
    pub(super) planned_values: Value,
    #[serde(default)]
    prior_state: Value,
    #[serde(default)]
    variables: Map<String, Value>,
    #[serde(default)]
    configuration: Value,
}

/// One of a plan's `resource_changes`.
#[derive(Deserialize)]
pub(super) struct Entry {
    pub(super) address: String,
    pub(super) previous_address: Option<String>,
    action_reason: Option<String>,
    #[serde(rename = "type")]
    pub(super) kind: String,
    pub(super) name: String,
    /// Terraform's mode for the resource. An `ephemeral` resource is opened in every plan, and
    /// changes nothing.
    #[serde(default)]
    mode: String,
    pub(super) change: Value,
    /// Whether AWS has already accepted this update, and will make it in the maintenance window.
    #[serde(skip)]
    pub(super) is_pending: bool,
}

impl Entry {
    pub(super) fn does(&self, action: &str) -> bool {
        self.change["actions"]
            .as_array()
            .is_some_and(|actions| actions.iter().any(|own| own == action))
    }

    /// Whether a new object takes the old one's place. The old one is deleted, or else forgotten
    /// and left standing.
    fn is_replacement(&self) -> bool {
        self.does("create") && (self.does("delete") || self.does("forget"))
    }

    pub(super) fn is_destructive(&self) -> bool {
        self.does("delete") || self.is_replacement()
    }

    /// Whether this entry is a real change, to be listed and applied.
    pub(super) fn counts(&self) -> bool {
        self.previous_address.is_some()
            || self.change.get("importing").is_some()
            || !(self.does("no-op") || self.is_pending || self.mode == "ephemeral")
    }

    /// Returns the names of the fields that change. That includes a field that `after` lacks, whose
    /// value is not known until the apply.
    pub(super) fn changed_fields(&self) -> Vec<&str> {
        let (before, after) = (&self.change["before"], &self.change["after"]);
        let keys = [before, after]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(Map::keys)
            .map(String::as_str);
        Vec::from_iter(std::collections::BTreeSet::from_iter(
            keys.filter(|key| before.get(key) != after.get(key)),
        ))
    }

    /// Returns the changed attributes, with their secrets.
    pub(super) fn attributes(&self) -> Vec<Attribute<'_>> {
        Sides::of(&self.change).changed(&self.change["replace_paths"])
    }

    pub(super) fn action(&self) -> ObjectAction {
        use ObjectAction::{Create, Delete, Forget, Import, Move, Read, Replace, Update};
        let named = [Delete, Create, Update, Read, Forget]
            .into_iter()
            .find(|action| self.does(action.as_str()));
        match named {
            _ if self.is_replacement() => Replace,
            Some(action) => action,
            None if self.previous_address.is_some() => Move,
            None => Import,
        }
    }

    pub(super) fn verb(&self) -> &'static str {
        self.action().as_str()
    }

    /// Returns what the action and the attributes do not tell, such as a former address.
    pub(super) fn note(&self) -> Option<String> {
        let reason = match self.action_reason.as_deref() {
            Some("replace_because_tainted") => Some("it is tainted"),
            Some("replace_by_triggers") => Some("forced by `replace_triggered_by`"),
            _ => None,
        };
        let left = (self.is_replacement() && self.does("forget")).then_some(FORGOTTEN);
        let imported = self
            .change
            .get("importing")
            .filter(|_| self.action() != ObjectAction::Import);
        let fixed = [reason, left, imported.map(|_| "imported first")]
            .into_iter()
            .flatten()
            .map(str::to_owned);
        let moved = self.previous_address.iter().map(|old| format!("was {old}"));
        Some(Vec::from_iter(moved.chain(fixed)).join("; ")).filter(|note| !note.is_empty())
    }

    fn line(&self) -> String {
        let moved = self
            .previous_address
            .as_ref()
            .map(|old| format!(" (was {old})"))
            .unwrap_or_default();
        let fields = if self.does("update") {
            format!(": {}", self.changed_fields().join(", "))
        } else {
            String::new()
        };
        let left = if self.is_replacement() && self.does("forget") {
            format!(" ({FORGOTTEN})")
        } else {
            String::new()
        };
        format!("{} {}{moved}{fields}{left}", self.verb(), self.address)
    }
}

impl Plan {
    pub(super) fn parse(json: &[u8]) -> Result<Self, Invalid> {
        let document: Value = serde_json::from_slice(json).map_err(|_| "the plan is not JSON")?;
        // Later minor versions only add to the format.
        let minor = document["format_version"]
            .as_str()
            .and_then(|text| text.strip_prefix("1.")?.parse::<u32>().ok());
        if minor < Some(2) {
            return Err(format!(
                "the plan has format {}, and trimtab reads only 1.2 or a later 1.x",
                document["format_version"]
            )
            .into());
        }
        Self::deserialize(document).map_err(|_| {
            "the plan cannot be read: a change in it lacks a required field"
                .to_owned()
                .into()
        })
    }

    pub(super) fn declared_outputs(&self) -> impl Iterator<Item = &String> {
        let outputs = self.configuration["root_module"]["outputs"].as_object();
        outputs.into_iter().flat_map(Map::keys)
    }

    /// Adds a null for each declared output that `outputs` lacks. The state leaves out an output
    /// that is null, but a dependant may read it.
    pub(super) fn with_null_outputs(&self, outputs: Value) -> Value {
        let Value::Object(mut outputs) = outputs else {
            return outputs;
        };
        for name in self.declared_outputs() {
            outputs.entry(name).or_insert(json!({"value": null}));
        }
        outputs.into()
    }

    /// Returns the entries that create an object, including replacements.
    pub(super) fn created(&self) -> impl Iterator<Item = &Entry> {
        self.resource_changes
            .iter()
            .filter(|entry| entry.does("create"))
    }

    /// Whether the code has read the local state in `file`, or will read it during the apply.
    pub(super) fn reads_state_file(&self, file: &str) -> bool {
        fn names(value: &Value, file: &str) -> bool {
            match value {
                Value::Array(items) => items.iter().any(|item| names(item, file)),
                Value::Object(map) => map.values().any(|item| names(item, file)),
                text => text == file,
            }
        }
        names(&self.prior_state, file)
            || self
                .resource_changes
                .iter()
                .any(|entry| names(&entry.change, file))
    }

    /// Returns the values of the root's variables that are declared as sensitive.
    pub(super) fn sensitive_variables(&self) -> impl Iterator<Item = &Value> {
        let declared = &self.configuration["root_module"]["variables"];
        let marked = self
            .variables
            .iter()
            .filter(|(name, _)| declared[name]["sensitive"] == true);
        marked.map(|(_, variable)| &variable["value"])
    }

    /// Returns each output, present or former. Its old value is that in `current`, the state's
    /// outputs, because the plan's own `before` is not reliable.
    pub(super) fn output_sides<'a>(
        &'a self,
        current: &'a Value,
    ) -> impl Iterator<Item = (&'a String, Sides<'a>)> {
        let former = self.prior_state["values"]["outputs"]
            .as_object()
            .into_iter()
            .flat_map(Map::keys);
        let former = former.filter(|name| !self.output_changes.contains_key(*name));
        self.output_changes.keys().chain(former).map(|name| {
            let planned = Sides::of(self.output_changes.get(name).unwrap_or(&Value::Null));
            let sides = Sides {
                old: &current[name]["value"],
                sensitive: [&current[name]["sensitive"], planned.sensitive[1]],
                ..planned
            };
            (name, sides)
        })
    }

    pub(super) fn changed_outputs<'a>(
        &'a self,
        current: &'a Value,
    ) -> impl Iterator<Item = (&'a String, Sides<'a>)> {
        self.output_sides(current).filter(|(name, sides)| {
            let is_idle = self
                .output_changes
                .get(*name)
                .is_some_and(|change| change["actions"][0] == "no-op");
            !is_idle || sides.old != sides.new
        })
    }

    pub(super) fn changes(&self, outputs: &Value) -> Changes {
        let mut entries: Vec<&Entry> = self
            .resource_changes
            .iter()
            .filter(|entry| entry.counts())
            .collect();
        // List destructive changes first, so that a summary that is cut short keeps them.
        entries.sort_by_key(|entry| !entry.is_destructive());
        let of_outputs = self
            .changed_outputs(outputs)
            .map(|(name, _)| ("output", format!("output {name}")));
        Changes {
            lines: entries
                .iter()
                .map(|entry| (entry.verb(), entry.line()))
                .chain(of_outputs)
                .collect(),
        }
    }
}

pub(super) struct Changes {
    /// A verb and a line of description for each change.
    pub(super) lines: Vec<(&'static str, String)>,
}

impl Changes {
    /// Counts the changes by verb, as in `1 to replace, 2 to update`.
    pub(super) fn totals(&self) -> String {
        let verbs = [
            "delete", "replace", "create", "update", "move", "import", "forget", "read", "output",
        ];
        let counts = verbs.map(|verb| {
            (
                verb,
                self.lines.iter().filter(|(own, _)| *own == verb).count(),
            )
        });
        let words = |(verb, count)| {
            if verb == "output" {
                format!("{count} in outputs")
            } else {
                format!("{count} to {verb}")
            }
        };
        Vec::from_iter(
            counts
                .into_iter()
                .filter(|(_, count)| *count > 0)
                .map(words),
        )
        .join(", ")
    }

    /// Returns a list of the changes that is short enough for the record. A long line is left out
    /// instead of being cut, since masking could not recognise half a secret.
    pub(super) fn summary(&self) -> Vec<String> {
        let shown = |(verb, line): &(&str, String)| {
            if line.len() <= LINE_BYTES {
                line.clone()
            } else {
                format!("{verb} (see the log)")
            }
        };
        let more = self
            .lines
            .len()
            .checked_sub(MOST_LINES)
            .filter(|more| *more > 0)
            .map(|more| format!("and {more} more; see the log"));
        self.lines
            .iter()
            .take(MOST_LINES)
            .map(shown)
            .chain(more)
            .collect()
    }
}
