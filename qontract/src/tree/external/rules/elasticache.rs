//! The rules for the input of `aws/elasticache`.

use serde_json::Value;

use super::Draft;
use crate::tree::external::data::{filled, is_filled};
use crate::tree::files::Read;

pub(super) fn apply(draft: &mut Draft<'_>) -> Read<()> {
    draft.set_output_prefix();
    draft
        .data
        .entry("replication_group_id")
        .or_insert(draft.declaration.identifier().into());
    let labels = draft
        .declaration
        .namespace
        .need("environment")?
        .get("labels")?;
    let environment = labels
        .map(|labels| labels.get("type"))
        .transpose()?
        .flatten();
    draft.set(
        "environment",
        environment.map_or(Ok("production".into()), |label| label.as_value())?,
    );
    match draft.data.remove("cluster_mode").filter(is_filled) {
        Some(Value::Object(entries)) => draft.data.extend(entries),
        Some(_) => return draft.refuse("cluster_mode: expected a mapping"),
        None => {}
    }

    let Some(mut group) = draft.parameter_group()? else {
        return Ok(());
    };
    let spelled = |value: &Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned)
    };
    let suffix = filled(&group, "name").map_or("pg".to_owned(), spelled);
    let name = format!("{}-{suffix}", spelled(&draft.data["replication_group_id"]));
    if let Some(other) = filled(&draft.data, "parameter_group_name").filter(|other| **other != name)
    {
        return draft.refuse(format!(
            "parameter_group_name is {other}, but its parameter_group is named \"{name}\""
        ));
    }
    group.insert("name".to_owned(), name.as_str().into());
    draft.set("parameter_group", group);
    draft.set("parameter_group_name", name);
    Ok(())
}
