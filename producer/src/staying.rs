//! Checks changes against the records that an apply leaves as they are: orphans, broken or unchosen
//! resources, and those of other sources. Their stored parents may forbid a deletion or close a cycle.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use trimtab_schemas::{Record, StatePath};

use crate::graph::{self, Parents};
use crate::{Resource, Source};

pub(crate) struct Refusal<'a> {
    pub(crate) resource: &'a Resource,
    pub(crate) cause: String,
    /// Whether this is a deletion that waits for another source. It then holds back neither the
    /// deletion of its own dependants nor a later wave, since that source may be waiting for those.
    pub(crate) is_deferred: bool,
}

/// Returns the refusals among `chosen`. `deferred` has the deletions that were deferred earlier.
pub(crate) fn refusals<'a>(
    source: &Source,
    chosen: &[&'a Resource],
    stored: &BTreeMap<StatePath, Record>,
    deferred: &BTreeSet<StatePath>,
) -> Vec<Refusal<'a>> {
    let mut refusals = Vec::new();
    if stored.is_empty() {
        return refusals;
    }
    let chosen: HashMap<&StatePath, &Resource> = chosen
        .iter()
        .map(|resource| (&resource.path, *resource))
        .collect();
    let staying = stored
        .values()
        .filter(|record| !chosen.contains_key(&record.path) && !record.desired.declared.delete);
    let mut parents: Parents<'_> = staying
        .map(|record| (&record.path, &record.desired.declared.parents))
        .collect();
    if parents.values().all(|own| own.is_empty()) {
        return refusals;
    }
    let other_owner = |path: &StatePath| {
        Some(&stored.get(path)?.desired.declared.source).filter(|owner| **owner != source.name)
    };
    let is_newly_deleted = |resource: &&Resource| {
        resource.delete
            && stored
                .get(&resource.path)
                .is_some_and(|record| !record.desired.declared.delete)
    };
    for (path, own) in &parents {
        let declared = own.iter().filter_map(|parent| chosen.get(parent).copied());
        for parent in declared.filter(is_newly_deleted) {
            let advice = match other_owner(path) {
                Some(owner) => format!(
                    "have source `{owner}` delete that dependant or drop the dependency, and then apply this source again"
                ),
                None if deferred.contains(*path) => {
                    "that dependant's deletion waits for another source".to_owned()
                }
                None => "delete or forget that dependant first".to_owned(),
            };
            refusals.push(Refusal {
                resource: parent,
                cause: format!(
                    "{} cannot be deleted: {path}, as stored, still depends on it; {advice}",
                    parent.path
                ),
                is_deferred: other_owner(path).is_some() || deferred.contains(*path),
            });
        }
    }
    parents.extend(
        chosen
            .values()
            .filter(|resource| !resource.delete)
            .map(|resource| (&resource.path, &resource.parents)),
    );
    for cycle in graph::cycles(&parents) {
        let members = cycle.members.iter().filter_map(|path| chosen.get(path));
        refusals.extend(members.map(|resource| Refusal {
            resource,
            cause: format!(
                "with what is stored, this makes a {}; to reverse a dependency, first apply its removal alone",
                cycle.cause
            ),
            is_deferred: false,
        }));
    }
    refusals
}
