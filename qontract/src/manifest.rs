//! Turns the text of a resource file into the object that qontract-reconcile would apply.

use serde_json::Value;
use trimtab_cluster::objects::each;
use trimtab_producer::yaml::{self, Dialect, SyntaxError};

/// Parses one object. `rules_link` is the address of the file, for a PrometheusRule's annotations.
pub(crate) fn parse(text: &str, rules_link: Option<&str>) -> Result<Value, SyntaxError> {
    let refuse = |line, cause: &str| {
        Err(SyntaxError {
            line,
            cause: cause.to_owned(),
        })
    };
    let documents = yaml::parse(text, Dialect::Tree)?;
    let node = match &documents[..] {
        [node] => node,
        [] => return refuse(None, "it holds no object"),
        [_, second, ..] => {
            return refuse(
                Some(second.line),
                "a resource file must hold only one object",
            );
        }
    };
    if let Some((line, cause)) = node.unusable() {
        return refuse(Some(line), cause);
    }
    let mut object = node.to_value();
    if !is_identified(&object) {
        return refuse(
            Some(node.line),
            "an object needs apiVersion, kind and metadata.name, as text",
        );
    }
    object
        .as_object_mut()
        .map(|fields| fields.remove("$schema"));
    if object["kind"] == "PrometheusRule" {
        for annotations in rule_annotations(&mut object) {
            let Some(link) = rules_link else {
                return refuse(
                    None,
                    "its rules get a link to this file, which needs `repoUrl` in app-interface's settings",
                );
            };
            annotations.insert("html_url".to_owned(), link.into());
        }
    }
    Ok(object)
}

fn is_identified(object: &Value) -> bool {
    [
        &object["apiVersion"],
        &object["kind"],
        &object["metadata"]["name"],
    ]
    .iter()
    .all(|field| field.is_string())
}

/// The annotations of each rule that has any.
fn rule_annotations(object: &mut Value) -> Vec<&mut serde_json::Map<String, Value>> {
    fn items<'a>(
        value: &'a mut Value,
        pointer: &str,
    ) -> impl Iterator<Item = &'a mut Value> + use<'a> {
        value
            .pointer_mut(pointer)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
    }
    let rules = items(object, "/spec/groups").flat_map(|group| items(group, "/rules"));
    let annotations = rules.filter_map(|rule| rule.get_mut("annotations")?.as_object_mut());
    annotations
        .filter(|annotations| !annotations.is_empty())
        .collect()
}

/// The kind and name of `object`, with nothing else.
pub(crate) fn outline(object: &Value) -> Value {
    let mut outline = serde_json::json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": {"name": object["metadata"]["name"]}});
    if let Some(namespace) = object["metadata"].get("namespace") {
        outline["metadata"]["namespace"] = namespace.clone();
    }
    outline
}

/// Every text and number in `value`, with the keys of its mappings.
pub(crate) fn leaves(value: &Value) -> Vec<String> {
    match value {
        Value::Object(map) => map
            .keys()
            .cloned()
            .chain(map.values().flat_map(leaves))
            .collect(),
        Value::Array(_) => each(value).flat_map(leaves).collect(),
        plain => trimtab_sdk::mask::texts_of(plain),
    }
}
