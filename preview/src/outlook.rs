//! What a resource would output after the change, as far as its dry run can tell. Nothing here does
//! I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use trimtab_schemas::terraform::{Memory, StateLocation};
use trimtab_schemas::{Output, Outputs, Record};
use trimtab_sdk::{Foresight, PlannedState, mask};

use crate::stand_in::{StandIns, Unknown};

/// How far a plan can be trusted, from the most to the least.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trust {
    #[default]
    Exact,
    /// It rests on a value that may turn out otherwise, but a change of that value would show.
    Forecast,
    /// It was made with a present value in the place of a new one. So even its unchanged outputs may
    /// change.
    Blind,
}

#[derive(Debug, Default)]
pub(crate) struct Outlook {
    /// The planned outputs, with stand-ins for what is unknown.
    pub(crate) outputs: Outputs,
    /// Whether `outputs` is all that the resource would have. If not, any other output is unknown.
    pub(crate) is_complete: bool,
    /// The outputs that hold a stand-in.
    pub(crate) unknown: BTreeSet<String>,
    pub(crate) stand_ins: StandIns,
    /// Whether any output would or might change, so that the dependants need dry runs too.
    pub(crate) alters_outputs: bool,
    /// Whether the plan changes nothing at all.
    pub(crate) is_idle: bool,
    /// How far the plan that made `outputs` can be trusted.
    pub(crate) trust: Trust,
    /// Whether that plan rested on a value that was invented.
    pub(crate) rests_on_invention: bool,
    /// The resource's Terraform state, if the outputs in it would change.
    pub(crate) state: Option<PlannedState>,
    /// The texts of that state's sensitive outputs, present and planned. `terraform_remote_state`
    /// drops their marks, and the store knows nothing of a state that is being taken over.
    pub(crate) state_secrets: Vec<String>,
}

impl Outlook {
    /// For a resource whose dry run told nothing. `will_run` is false if its real run would fail.
    pub(crate) fn unseen(will_run: bool) -> Self {
        Self {
            alters_outputs: will_run,
            ..Self::default()
        }
    }

    /// For a module whose dry run wrote `outputs`. Any of its `present` outputs that it left out is
    /// unknown.
    pub(crate) fn of_module(outputs: Outputs, present: &Outputs) -> Self {
        Self {
            alters_outputs: outputs != *present,
            outputs,
            ..Self::default()
        }
    }

    /// For a Terraform plan that would leave `outputs`.
    pub(crate) fn of_plan(
        record: &Record,
        mut outputs: Outputs,
        foresight: Foresight,
        present: &Outputs,
    ) -> Self {
        let mut stand_ins = StandIns::default();
        for (name, Output { value, sensitive }) in &mut outputs {
            if let Some(marks) = foresight.unknown.get(name) {
                let old = present.get(name);
                *sensitive |= old.is_some_and(|old| old.sensitive);
                *value = stand_ins.fill(&Unknown {
                    resource: &record.path,
                    name,
                    is_sensitive: *sensitive,
                    known: value,
                    marks,
                    present: old.map_or(&Value::Null, |old| &old.value),
                });
            }
        }
        let state = foresight
            .changes_outputs
            .then(|| planned_state(record, &outputs, foresight.types));
        Self {
            alters_outputs: foresight.changes_outputs || outputs != *present,
            unknown: foresight.unknown.into_keys().collect(),
            is_complete: true,
            state_secrets: [foresight.present_secrets, mask::maskable_outputs(&outputs)].concat(),
            outputs,
            stand_ins,
            state,
            ..Self::default()
        }
    }
}

fn planned_state(
    record: &Record,
    outputs: &Outputs,
    types: BTreeMap<String, Value>,
) -> PlannedState {
    let terraform = record.desired.declared.module.program.terraform();
    let declared = terraform.map(|terraform| terraform.state.clone());
    let last_seen = Memory::of(record).and_then(|memory| memory.location);
    let mut locations = Vec::<StateLocation>::from_iter(declared.into_iter().chain(last_seen));
    locations.dedup();
    PlannedState {
        path: record.path.clone(),
        locations,
        outputs: outputs.clone(),
        types,
    }
}
