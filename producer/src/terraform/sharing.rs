//! Finds resources that would share one Terraform state. Each would destroy what the other made.

use std::collections::{BTreeMap, HashMap};

use trimtab_schemas::terraform::{Memory, StateLocation};
use trimtab_schemas::{Record, StatePath};

use crate::{Conflict, Resource};

/// The conflicts over Terraform states, assuming that no resource has a record yet. `plan` checks
/// again with the records.
pub(crate) fn conflicts(resources: &[Resource]) -> Vec<Conflict> {
    let live = resources.iter().filter(|resource| !resource.delete);
    let faults = live
        .clone()
        .filter_map(|resource| Some((resource, resource.state_fault.clone()?)));
    let sound = live.filter(|resource| resource.state_fault.is_none());
    let wanted = Vec::from_iter(
        sound.filter_map(|resource| Some((resource, &resource.module.program.terraform()?.state))),
    );
    let conflict = |(resource, cause): (&Resource, String)| Conflict {
        paths: vec![resource.path.clone()],
        problem: resource
            .location
            .problem(format!("{}: {cause}", resource.path)),
        depends_on_records: true,
    };
    faults
        .chain(shared_states(&wanted, &BTreeMap::new()))
        .map(conflict)
        .collect()
}

/// The resources among `wanted` whose state another resource has or wants, each with the cause.
pub(crate) fn shared_states<'a>(
    wanted: &[(&'a Resource, &StateLocation)],
    stored: &BTreeMap<StatePath, Record>,
) -> Vec<(&'a Resource, String)> {
    if wanted.is_empty() {
        return Vec::new();
    }
    let mut holders: HashMap<String, &StatePath> = HashMap::new();
    for record in stored.values() {
        let Some(terraform) = record.desired.declared.module.program.terraform() else {
            continue;
        };
        // The state's last seen location and its declared one both count. They differ until a run
        // has carried the state over.
        let last_seen = Memory::of(record).and_then(|memory| memory.lineage.and(memory.location));
        holders.extend(
            last_seen
                .iter()
                .chain([&terraform.state])
                .map(|state| (state.address(), &record.path)),
        );
    }
    let mut askers: HashMap<String, Vec<&StatePath>> = HashMap::new();
    wanted.iter().for_each(|(resource, state)| {
        askers
            .entry(state.address())
            .or_default()
            .push(&resource.path)
    });

    let refusal = |&(resource, state): &(&'a Resource, &StateLocation)| {
        let address = state.address();
        let cause = match holders.get(&address) {
            Some(holder) if **holder == resource.path => return None,
            Some(holder) => format!(
                "its Terraform state would be in {state}, where that of {holder} is. Give it a state of its own or, if it is that resource renamed, add `moved_from: {holder}`"
            ),
            None => format!(
                "it would share one Terraform state with {}, in {state}. Give each a folder of its own, or put `{{path}}` in a setting of the Module's `backend`",
                askers
                    .get(&address)?
                    .iter()
                    .find(|other| ***other != resource.path)?
            ),
        };
        Some((resource, cause))
    };
    wanted.iter().filter_map(refusal).collect()
}
