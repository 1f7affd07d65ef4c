//! The parts of a dry run that join it to the other dry runs of a preview.
//!
//! `variables` and `remote_state` bring in what the ancestors would output, and [`foresee`] passes on
//! what this resource would. `blocks` reads the little of the code that this needs.

mod blocks;
mod remote_state;
mod variables;

use serde_json::Value;
use trimtab_schemas::Output;
use trimtab_sdk::Foresight;

pub(super) use self::remote_state::Untyped;
use super::attributes::{Sides, has_mark};
use super::plan::Plan;

/// Notes the outputs that applying `plan` would leave. `current` holds the state's outputs.
pub(super) fn foresee(plan: &Plan, current: &Value, foresight: &mut Foresight) {
    let staying = plan
        .output_changes
        .iter()
        .filter(|(_, change)| change["actions"][0] != "delete");
    let outputs = foresight.outputs.insert(Default::default());
    for (name, change) in staying {
        let Sides {
            new,
            unknown,
            sensitive,
            ..
        } = Sides::of(change);
        outputs.insert(
            name.clone(),
            Output {
                value: new.clone(),
                sensitive: has_mark(sensitive[1]),
            },
        );
        if has_mark(unknown) {
            foresight.unknown.insert(name.clone(), unknown.clone());
        } else if let Some(kind) = plan.planned_values["outputs"][name].get("type") {
            foresight.types.insert(name.clone(), kind.clone());
        }
    }
    for name in plan.declared_outputs() {
        outputs.entry(name.clone()).or_insert(Output {
            value: Value::Null,
            sensitive: false,
        });
    }
    let present = serde::Deserialize::deserialize(current).unwrap_or_default();
    foresight.present_secrets = trimtab_sdk::mask::maskable_outputs(&present);
    foresight.changes_outputs = plan.changed_outputs(current).next().is_some();
}
