//! Reads a plan as `show -json` prints it. A plan holds secrets, so the descriptions made here hold
//! names and no values.

use serde::Deserialize;
use serde_json::{Map, Value, json};
use trimtab_schemas::Invalid;

const MOST_LINES: usize = 30;
const LINE_BYTES: usize = 200;

#[derive(Deserialize)]
pub(super) struct Plan {
    #[serde(default)]
    pub(super) resource_changes: Vec<Entry>,
    #[serde(default)]
    output_changes: Map<String, Value>,
    #[serde(default)]
    prior_state: Value,
    #[serde(default)]
    configuration: Value,
}

/// One of a plan's `resource_changes`.
#[derive(Deserialize)]
pub(super) struct Entry {
    pub(super) address: String,
    previous_address: Option<String>,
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

    pub(super) fn verb(&self) -> &'static str {
        let known = ["delete", "create", "update", "read", "forget"]
            .into_iter()
            .find(|action| self.does(action));
        match known {
            _ if self.is_replacement() => "replace",
            Some(verb) => verb,
            None if self.previous_address.is_some() => "move",
            None => "import",
        }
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
        let is_left = self.is_replacement() && self.does("forget");
        let left = if is_left {
            " (the old one is forgotten, not deleted)"
        } else {
            ""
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

    /// Adds a null for each declared output that `outputs` lacks. The state leaves out an output
    /// that is null, but a dependant may read it.
    pub(super) fn with_null_outputs(&self, outputs: Value) -> Value {
        let Value::Object(mut outputs) = outputs else {
            return outputs;
        };
        for name in self.configuration["root_module"]["outputs"]
            .as_object()
            .into_iter()
            .flat_map(Map::keys)
        {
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

    /// Returns the names of the outputs that change. They are compared with `current`, the state's
    /// outputs, because the plan's own `before` is not reliable.
    fn changed_outputs<'a>(&'a self, current: &'a Value) -> impl Iterator<Item = &'a String> {
        let is_changed = |(name, change): &(&String, &Value)| {
            change["actions"][0] != "no-op" || change["after"] != current[name]["value"]
        };
        let former = self.prior_state["values"]["outputs"]
            .as_object()
            .into_iter()
            .flat_map(Map::keys);
        self.output_changes
            .iter()
            .filter(is_changed)
            .map(|(name, _)| name)
            .chain(former.filter(|name| !self.output_changes.contains_key(*name)))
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
            .map(|name| ("output", format!("output {name}")));
        Changes {
            lines: entries
                .iter()
                .map(|entry| (entry.verb(), entry.line()))
                .chain(of_outputs)
                .collect(),
            whole: json!([
                Vec::from_iter(entries.iter().map(|entry| json!([
                    entry.address,
                    entry.previous_address,
                    entry.change
                ]))),
                self.output_changes
            ]),
        }
    }
}

pub(super) struct Changes {
    /// A verb and a line of description for each change.
    pub(super) lines: Vec<(&'static str, String)>,
    /// The changes with their values, which may be secret. They are hashed into the plan's id.
    pub(super) whole: Value,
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
