//! The rules for the input of `aws/rds`.

use serde_json::{Value, json};
use trimtab_schemas::{StatePath, limits};

use super::Draft;
use crate::tree::external::data::{filled, is_filled};
use crate::tree::files::Read;

const STEPS: [&str; 3] = ["create", "update", "delete"];
/// How long before the Job's timeout Terraform gives up by default, so that it can save its state.
const MARGIN_MINUTES: i128 = 5;

pub(super) fn apply(draft: &mut Draft<'_>) -> Read<()> {
    draft.set_output_prefix();
    resolve(draft, &mut Vec::new())?;
    if let Some(key) = draft
        .text("kms_key_id")?
        .filter(|key| !key.starts_with("arn:"))
    {
        draft
            .inventory
            .find(draft.declaration, "kms_key_id", "kms", &key)?;
    }
    if i128::from(draft.timeout_minutes) < MARGIN_MINUTES && !draft.data.contains_key("timeouts") {
        return draft.refuse(format!(
            "reconcile_timeout_minutes must be at least {MARGIN_MINUTES}"
        ));
    }
    let minutes = format!("{}m", i128::from(draft.timeout_minutes) - MARGIN_MINUTES);
    draft.data.entry("timeouts").or_insert_with(|| {
        STEPS
            .map(|step| (step, minutes.as_str()))
            .into_iter()
            .collect()
    });
    check_timeouts(draft)
}

/// Applies the rules that must also run on a replica's source, since the replica's input includes
/// their results. `trail` holds the replicas that led here.
fn resolve(draft: &mut Draft<'_>, trail: &mut Vec<StatePath>) -> Read<()> {
    if let Some(group) = draft.parameter_group()? {
        draft.set("parameter_group", group);
    }
    let target = draft
        .data
        .get("blue_green_deployment")
        .map(|deployment| &deployment["target"]["parameter_group"]);
    if let Some(path) = target.filter(|path| is_filled(path)) {
        draft.data["blue_green_deployment"]["target"]["parameter_group"] =
            draft.values("blue_green_deployment", path)?.into();
    }
    if let Some(identifier) = draft.text("replica_source")? {
        let source = replica_source(draft, &identifier, trail)?;
        draft.set("replica_source", source);
    }
    if let (Some(mut zone), None) = (
        draft.text("availability_zone")?,
        filled(&draft.data, "region"),
    ) {
        if !zone.pop().is_some_and(char::is_alphabetic) || zone.is_empty() {
            return draft
                .refuse("availability_zone: expected a region and a letter, as in us-east-1a");
        }
        draft.set("region", zone);
    }
    Ok(())
}

fn replica_source(
    draft: &mut Draft<'_>,
    identifier: &str,
    trail: &mut Vec<StatePath>,
) -> Read<Value> {
    let own = draft.declaration;
    let source = draft
        .inventory
        .find(own, "replica_source", "rds", identifier)?;
    trail.push(own.path.clone());
    if trail.contains(&source.path) || trail.len() > limits::DEPTH {
        return draft.refuse(format!(
            "replica_source: `{identifier}` closes a cycle, or too long a chain"
        ));
    }
    // A `replica_source` that comes from defaults or overrides does not make the source a parent.
    if own.fields.get("replica_source")?.is_some() {
        draft.parents.insert(source.path.clone());
    }
    let mut other = Draft::of(
        source,
        draft.inventory,
        draft.settings,
        draft.timeout_minutes,
    )?;
    resolve(&mut other, trail)?;
    let region = other
        .text("region")?
        .map_or_else(|| source.account.text("resourcesDefaultRegion"), Ok)?;
    Ok(
        json!({"identifier": identifier, "region": region, "blue_green_deployment": other.data.get("blue_green_deployment")}),
    )
}

fn check_timeouts(draft: &Draft<'_>) -> Read<()> {
    let Some(timeouts) = filled(&draft.data, "timeouts") else {
        return Ok(());
    };
    let Value::Object(timeouts) = timeouts else {
        return draft.refuse("timeouts: expected a mapping");
    };
    for (step, value) in timeouts {
        let limit = draft.timeout_minutes;
        match value.as_str().and_then(minutes_of) {
            _ if !STEPS.contains(&step.as_str()) => {
                return draft.refuse(format!(
                    "timeouts: `{step}` is not one of {}",
                    STEPS.join(", ")
                ));
            }
            None => {
                return draft.refuse(format!(
                    "timeouts.{step}: {value} is not a time such as 2h30m"
                ));
            }
            Some(minutes) if minutes >= limit => {
                return draft.refuse(format!(
                    "timeouts.{step}: {value} is not less than the module's {limit} minutes"
                ));
            }
            Some(_) => {}
        }
    }
    Ok(())
}

fn minutes_of(text: &str) -> Option<u64> {
    let number = |digits: &str| {
        digits
            .parse::<u32>()
            .ok()
            .filter(|_| !digits.starts_with('+'))
            .map(u64::from)
    };
    let (hours, rest) = text.split_once('h').unwrap_or(("0", text));
    let minutes = match rest.trim_start() {
        "" => "0",
        rest => rest.strip_suffix('m')?,
    };
    Some(number(hours)? * 60 + number(minutes)?)
}
