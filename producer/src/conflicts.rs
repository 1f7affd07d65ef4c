//! Finds declarations that are each valid, but cannot all be carried out.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use trimtab_schemas::job::outputs_secret_name;
use trimtab_schemas::{Program, StatePath};

use crate::{Problem, Resource};

/// A clash between valid declarations. `render` still shows the resources in `paths`, but `apply`
/// leaves them out.
#[derive(Debug)]
pub struct Conflict {
    pub paths: Vec<StatePath>,
    pub problem: Problem,
    /// The resources' stored records may resolve the conflict, so `plan` checks again with them.
    pub(crate) depends_on_records: bool,
}

pub(crate) fn find(resources: &[Resource]) -> Vec<Conflict> {
    let deleted: HashMap<&StatePath, &Resource> = resources
        .iter()
        .filter(|resource| resource.delete)
        .map(|resource| (&resource.path, resource))
        .collect();
    let mut claims: HashMap<String, &Resource> = HashMap::new();
    let mut conflicts = crate::terraform::conflicts(resources);
    for resource in resources.iter().filter(|resource| !resource.delete) {
        let path = &resource.path;
        conflicts.extend(
            resource
                .parents
                .iter()
                .filter_map(|parent| deleted.get(parent))
                .map(|parent| Conflict {
                    paths: vec![parent.path.clone()],
                    depends_on_records: false,
                    problem: parent.location.problem(format!(
                        "{} cannot be deleted: {path} still depends on it",
                        parent.path
                    )),
                }),
        );
        // Two Jobs' outputs Secrets can have the same name, because the name joins a path's
        // segments with `-`, which a segment may hold too.
        let is_job = matches!(resource.module.program, Program::Image { .. })
            || matches!(&resource.module.program, Program::Terraform(terraform) if terraform.image.is_some());
        let outputs = is_job.then(|| format!("the outputs Secret {}", outputs_secret_name(path)));
        let former_record = resource
            .moved_from
            .as_ref()
            .map(|former| format!("`moved_from: {former}`"));
        for claim in resource
            .claims
            .iter()
            .cloned()
            .chain(outputs)
            .chain(former_record)
        {
            match claims.entry(claim) {
                Entry::Occupied(first) => {
                    let (claim, other) = (first.key(), first.get());
                    let problem = resource.location.problem(format!(
                        "{path} and {} ({}) both write {claim}",
                        other.path, other.location
                    ));
                    conflicts.push(Conflict {
                        paths: vec![other.path.clone(), path.clone()],
                        problem,
                        depends_on_records: false,
                    });
                }
                Entry::Vacant(entry) => drop(entry.insert(resource)),
            }
        }
    }
    conflicts
}
