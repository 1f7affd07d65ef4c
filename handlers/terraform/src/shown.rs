//! Turns a plan into the changes that people review, with every secret value hidden. Nothing here
//! does I/O.

use std::collections::HashSet;

use serde_json::Value;
use trimtab_schemas::changes::{
    AttributeChange, HIDDEN, ObjectAction, ObjectChange, PlanChanges, UNKNOWN,
};
use trimtab_sdk::mask::{Masker, maskable_value, texts_of};

use super::attributes::{Attribute, Sides};
use super::plan::Plan;
use super::secrets_in_state::texts_and_keys;

/// The shortest of Terraform's sensitive values that is searched for inside other values. Providers
/// also mark words such as `prod`, which would hide half the plan.
const SHORTEST_CONTAINED: usize = 8;

/// Decides which values of one plan are hidden.
pub(super) struct Hider {
    /// Finds the resource's secrets, present and former, and its sensitive outputs.
    secrets: Masker,
    /// Finds what Terraform marks as sensitive, wherever a provider has copied it without the mark.
    copies: Masker,
    /// The texts of both kinds, including those that are too short to be searched for.
    whole: HashSet<String>,
    hides_all_old: bool,
}

impl Hider {
    /// `outputs` are the state's, as `output -json` prints them.
    pub(super) fn new(
        plan: &Plan,
        outputs: &Value,
        secrets: &[String],
        hides_all_old: bool,
    ) -> Self {
        let of_outputs = plan
            .output_sides(outputs)
            .flat_map(|(_, sides)| marked_texts(sides));
        let all = secrets.iter().cloned().chain(of_outputs);
        let mut hider = Self {
            secrets: Masker::new(&Vec::from_iter(
                all.filter_map(|text| maskable_value(&text)),
            )),
            copies: Masker::new(&[]),
            whole: secrets.iter().cloned().collect(),
            hides_all_old,
        };
        // A value that gives way to a secret is probably an older secret, even if no run has seen it.
        let mut marked = plan
            .sensitive_variables()
            .flat_map(texts_of)
            .collect::<Vec<_>>();
        for entry in &plan.resource_changes {
            marked.extend(marked_texts(Sides::of(&entry.change)));
            let mut replaced = entry.attributes();
            replaced.retain(|attribute| attribute.new.is_some_and(|new| hider.is_secret(new)));
            marked.extend(
                replaced
                    .iter()
                    .flat_map(|attribute| texts_of(attribute.old)),
            );
        }
        hider
            .whole
            .extend(marked.iter().filter_map(|text| maskable_value(text)));
        marked.retain(|text| text.len() >= SHORTEST_CONTAINED);
        hider.copies = Masker::new(&marked);
        hider
    }

    /// Masks the secrets in an address, or in a message that quotes one.
    pub(super) fn masked(&self, text: &str) -> String {
        self.secrets.masked(text)
    }

    fn is_secret(&self, value: &Value) -> bool {
        let is_found = |text: &String| self.secrets.finds_any(text) || self.copies.finds_any(text);
        texts_of(value).iter().any(|text| self.whole.contains(text))
            || texts_and_keys(value).iter().any(is_found)
    }

    /// Returns the attribute as it is shown. A text that holds a JSON object, such as a policy, is
    /// shown as the fields that differ in it.
    fn shown(&self, attribute: &Attribute<'_>) -> Vec<AttributeChange> {
        let hides_new =
            attribute.is_sensitive || attribute.new.is_some_and(|new| self.is_secret(new));
        let hides_old = hides_new || self.hides_all_old || self.is_secret(attribute.old);
        let name = if attribute.name.is_empty() {
            "value"
        } else {
            &attribute.name
        };
        let name = self.copies.masked(&self.masked(name));
        let change = |name: &str, old: &Value, new: Option<&Value>| {
            let text = |value: &Value, is_hidden| match value {
                Value::Null => None,
                _ if is_hidden => Some(HIDDEN.to_owned()),
                _ => Some(value.to_string()),
            };
            let new = new.map_or(Some(UNKNOWN.to_owned()), |new| text(new, hides_new));
            AttributeChange {
                forces_replacement: attribute.forces_replacement,
                ..AttributeChange::new(name, text(old, hides_old).as_deref(), new.as_deref())
            }
        };
        let document = |value: &Value| value.as_str()?.parse().ok().filter(Value::is_object);
        if let (false, Some(old), Some(new)) = (
            hides_old,
            document(attribute.old),
            attribute.new.and_then(document),
        ) && old != new
        {
            let fields = Sides::plain(&old, &new).changed(&Value::Null);
            let inside = |field: &Attribute<'_>| {
                change(
                    &format!("{name} (JSON) {}", field.name),
                    field.old,
                    field.new,
                )
            };
            return fields.iter().map(inside).collect();
        }
        vec![change(&name, attribute.old, attribute.new)]
    }

    fn object(
        &self,
        action: ObjectAction,
        address: &str,
        attributes: &[Attribute<'_>],
    ) -> ObjectChange {
        let shown = attributes
            .iter()
            .flat_map(|attribute| self.shown(attribute));
        ObjectChange::new(action, &self.masked(address), shown.collect())
    }

    pub(super) fn changes(&self, plan: &Plan, outputs: &Value) -> PlanChanges {
        let entries = plan.resource_changes.iter().filter(|entry| entry.counts());
        let resources = entries.map(|entry| {
            let mut attributes = entry.attributes();
            // A new object has dozens of computed attributes, and a deferred read changes nothing.
            attributes.retain(|attribute| {
                let is_computed = attribute.old.is_null() && attribute.new.is_none();
                attribute.forces_replacement
                    || !(entry.does("read") || (is_computed && entry.does("create")))
            });
            ObjectChange {
                note: entry.note().map(|note| self.masked(&note)),
                ..self.object(entry.action(), &entry.address, &attributes)
            }
        });
        let outputs = plan.changed_outputs(outputs);
        let outputs = outputs.map(|(name, sides)| {
            self.object(ObjectAction::Output, name, &sides.changed(&Value::Null))
        });
        PlanChanges::bounded(resources.chain(outputs).collect())
    }
}

/// Returns the texts, old and new, that Terraform marks as sensitive.
fn marked_texts(sides: Sides<'_>) -> Vec<String> {
    fn under(value: &Value, marks: &Value) -> Vec<String> {
        match marks {
            Value::Bool(true) => texts_of(value),
            Value::Array(items) => (0..)
                .zip(items)
                .flat_map(|(index, marks): (usize, _)| under(&value[index], marks))
                .collect(),
            Value::Object(map) => map
                .iter()
                .flat_map(|(key, marks)| under(&value[key], marks))
                .collect(),
            _ => Vec::new(),
        }
    }
    [
        under(sides.old, sides.sensitive[0]),
        under(sides.new, sides.sensitive[1]),
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::guard::tests::vector;

    fn lines(plan: &Plan, secrets: &[&str], hides_all_old: bool) -> Vec<String> {
        let secrets = Vec::from_iter(secrets.iter().map(ToString::to_string));
        let hider = Hider::new(plan, &Value::Null, &secrets, hides_all_old);
        hider.changes(plan, &Value::Null).lines().collect()
    }

    fn update(mut change: Value) -> Plan {
        change["actions"] = json!(["update"]);
        let entry = json!({"address": "t.a", "type": "t", "name": "a", "change": change});
        let plan = json!({"format_version": "1.2", "resource_changes": [entry]});
        Plan::parse(plan.to_string().as_bytes()).unwrap()
    }

    #[test]
    fn a_database_that_is_replaced_shows_what_forces_that_first_and_no_password() {
        let lines = lines(&vector("tofu-aws-replace-db"), &[], false);
        assert!(
            lines[0].starts_with("replace aws_db_instance.db"),
            "{lines:#?}"
        );
        assert!(
            lines[1].ends_with("# forces replacement") && lines[1].contains('→'),
            "{lines:#?}"
        );
        assert!(!lines.concat().contains("dummy-password"));
    }

    #[test]
    fn a_secret_is_hidden_with_the_value_that_it_replaces_and_the_copies_of_both() {
        let plan = update(json!({
            "before": {"url": "u:unseen-one@h", "copy": "is u:unseen-one@h", "key": "marked-old", "echo": "marked-old", "size": 1, "map": {}},
            "after": {"url": "u:hunter2@h", "key": "marked-new", "size": 2, "map": {"hunter2": true}},
            "after_unknown": {"copy": true, "echo": true},
            "before_sensitive": {"key": true},
        }));
        assert_eq!(
            lines(&plan, &["hunter2"], false)[1..],
            [
                "  ~ copy: (hidden) → (known after apply)",
                "  ~ echo: (hidden) → (known after apply)",
                "  ~ key: (hidden) → (hidden)",
                "  + map.***: true",
                "  ~ size: 1 → 2",
                "  ~ url: (hidden) → (hidden)",
            ]
        );
        assert_eq!(
            lines(&plan, &["hunter2"], true)[5],
            "  ~ size: (hidden) → 2"
        );
    }

    #[test]
    fn a_policy_shows_the_fields_that_differ_unless_it_holds_a_secret() {
        let policy = |action: &str| json!({"policy": json!({"Id": "hunter2", "Statement": [{"Action": [action]}]}).to_string()});
        let plan = update(json!({"before": policy("s3:Get"), "after": policy("s3:*")}));
        assert_eq!(
            lines(&plan, &[], false)[1],
            r#"  ~ policy (JSON) Statement[0].Action: ["s3:Get"] → ["s3:*"]"#
        );
        assert_eq!(
            lines(&plan, &["hunter2"], false)[1],
            "  ~ policy: (hidden) → (hidden)"
        );
    }
}
