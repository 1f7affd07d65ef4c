//! Has `terraform_remote_state` read an ancestor's planned outputs instead of its state.
//!
//! The planned outputs are written to state files in the scratch folder. An override file then
//! wraps the arguments of each data source: if they name an ancestor's state, the data source reads
//! that file, and otherwise what it always read. The tool does this comparison itself, so the
//! arguments may be any expressions.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use trimtab_schemas::terraform::{ADDRESS_SETTINGS, REMOTE_STATE, StateLocation};
use trimtab_sdk::{Foresight, PlannedState};

use super::blocks::{self, Argument, Arguments};
use crate::context::Driver;
use crate::plan::Plan;
use crate::secrets_in_state::texts_and_keys;
use crate::tool::Tool;

/// What a data source gets from a state that has a stand-in of unknown type.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Untyped {
    /// The stand-in, which is a text.
    AsText,
    /// Nothing: the read is put off until the apply. All its outputs are then unknown, and so fit
    /// any type, but the code cannot count or iterate over them.
    Unread,
}

/// The settings that are compared. A reader may leave out `hostname`, which has a default.
fn compared_settings() -> Vec<&'static str> {
    Vec::from_iter(
        ADDRESS_SETTINGS
            .into_iter()
            .filter(|name| *name != "hostname"),
    )
}

/// Returns each `[backend, settings, workspace]` with which a data source may name the state that
/// `block` puts in `workspace`.
fn names_of(block: &Value, workspace: Option<&str>) -> Vec<Value> {
    let Some((kind, settings)) = block.as_object().and_then(|block| block.iter().next()) else {
        return Vec::new();
    };
    let kind = if kind == "cloud" { "remote" } else { kind };
    let compared = compared_settings()
        .into_iter()
        .filter_map(|name| Some((name.to_owned(), settings.get(name)?.clone())));
    let compared = Value::from(Map::from_iter(compared));
    let mut names = vec![json!([kind, compared, workspace.unwrap_or("default")])];
    // Code often reads a workspace's state in S3 by its whole key.
    if let ("s3", Some(workspace), Some(key)) = (kind, workspace, settings["key"].as_str()) {
        let prefix = settings["workspace_key_prefix"].as_str().unwrap_or("env:");
        let mut whole = compared;
        whole["key"] = format!("{prefix}/{workspace}/{key}").into();
        names.push(json!([kind, whole, "default"]));
    }
    names
}

/// Returns the type of `value` as a state file writes it.
fn type_of(value: &Value) -> Value {
    match value {
        Value::Null | Value::String(_) => "string".into(),
        Value::Bool(_) => "bool".into(),
        Value::Number(_) => "number".into(),
        Value::Array(items) => json!(["tuple", Vec::from_iter(items.iter().map(type_of))]),
        Value::Object(map) => json!([
            "object",
            Map::from_iter(map.iter().map(|(key, item)| (key.clone(), type_of(item))))
        ]),
    }
}

fn state_file(state: &PlannedState) -> Value {
    // A real state has no null outputs, so a data source's `defaults` apply to them.
    let outputs = state
        .outputs
        .iter()
        .filter(|(_, output)| !output.value.is_null());
    let outputs = outputs.map(|(name, output)| {
        let kind = state
            .types
            .get(name)
            .cloned()
            .unwrap_or_else(|| type_of(&output.value));
        (
            name.clone(),
            json!({"value": output.value, "type": kind, "sensitive": output.sensitive}),
        )
    });
    json!({"version": 4, "serial": 1, "lineage": "planned", "outputs": Map::from_iter(outputs), "resources": []})
}

/// Returns an expression for `value` in which no text can be taken for code.
fn literal(value: &Value) -> String {
    format!(
        "jsondecode(base64decode(\"{}\"))",
        BASE64_STANDARD.encode(value.to_string())
    )
}

/// Returns the block that overrides the data source `name`. `redirects` pairs each name of a planned
/// state with the expression for its file's path.
fn override_block(name: &str, arguments: &Arguments, redirects: &[(Value, String)]) -> String {
    let own = |name: &str, default: &str| {
        arguments
            .get(name)
            .map_or(default.to_owned(), Argument::expression)
    };
    let (backend, config, workspace) = (
        own("backend", "null"),
        own("config", "{}"),
        own("workspace", "null"),
    );
    let settings = format!(
        "{{for trimtab_name, trimtab_value in {config} : trimtab_name => trimtab_value if contains({}, trimtab_name) && trimtab_value != null}}",
        json!(compared_settings())
    );
    let named = format!("jsonencode([{backend}, {settings}, coalesce({workspace}, \"default\")])");
    let known = String::from_iter(
        redirects
            .iter()
            .map(|(name, _)| format!("jsonencode({}), ", literal(name))),
    );
    let chosen = format!("index([{known}{named}], {named})");
    let count = redirects.len();
    let files = String::from_iter(
        redirects
            .iter()
            .map(|(_, path)| format!("{{path = {path}}}, ")),
    );
    format!(
        "data \"{REMOTE_STATE}\" {} {{\n  backend = ({chosen} < {count} ? \"local\" : {backend})\n  workspace = ({chosen} < {count} ? null : {workspace})\n  config = [{files}{config}][{chosen}]\n}}\n",
        json!(name)
    )
}

impl Driver {
    fn planned_state_file(&self, number: usize) -> String {
        let file = self.work.join(format!("planned-{number}.tfstate"));
        file.to_string_lossy().into_owned()
    }

    fn has_untyped(&self, state: &PlannedState) -> bool {
        let mut texts = state
            .outputs
            .values()
            .flat_map(|output| texts_and_keys(&output.value));
        texts.any(|text| self.order.upstream.untyped.contains(&text))
    }

    pub(crate) fn reads_untyped_state(&self) -> bool {
        self.order
            .upstream
            .states
            .iter()
            .any(|state| self.has_untyped(state))
    }

    /// Writes the planned states, and an override file in each folder that has a data source.
    pub(crate) fn redirect_remote_states(
        &self,
        tool: &Tool,
        untyped: Untyped,
    ) -> std::io::Result<()> {
        let states = &self.order.upstream.states;
        let Some(code) = self.order.code.as_ref().filter(|_| !states.is_empty()) else {
            return Ok(());
        };
        let mut redirects = Vec::new();
        for (number, state) in states.iter().enumerate() {
            let file = self.planned_state_file(number);
            std::fs::write(&file, state_file(state).to_string())?;
            let path = if untyped == Untyped::Unread && self.has_untyped(state) {
                "timestamp()".to_owned()
            } else {
                literal(&file.into())
            };
            let names = |location: &StateLocation| {
                names_of(
                    &self.backend_block(location).unwrap_or_default(),
                    location.workspace.as_deref(),
                )
            };
            redirects.extend(
                state
                    .locations
                    .iter()
                    .flat_map(names)
                    .map(|name| (name, path.clone())),
            );
        }
        let mut files = std::collections::BTreeMap::<String, String>::new();
        for ((folder, name), arguments) in blocks::find(code, tool.name, &["data", REMOTE_STATE]) {
            *files.entry(folder).or_default() += &override_block(&name, &arguments, &redirects);
        }
        let name = self.name_sorting_last("-preview_override.tf");
        files.iter().try_for_each(|(folder, text)| {
            self.write(&format!("{folder}{name}"), text.as_bytes(), 0o600)
        })
    }

    /// Notes which planned states the code reads. Without a `plan`, it may have read any of them.
    pub(crate) fn note_states_read(
        &self,
        plan: Option<&Plan>,
        untyped: Untyped,
        foresight: &mut Foresight,
    ) {
        let is_read = |(number, state): &(usize, &PlannedState)| {
            (untyped == Untyped::Unread && self.has_untyped(state))
                || plan.is_none_or(|plan| plan.reads_state_file(&self.planned_state_file(*number)))
        };
        let read = self
            .order
            .upstream
            .states
            .iter()
            .enumerate()
            .filter(is_read);
        foresight.states_read = read.map(|(_, state)| state.path.clone()).collect();
    }
}
