//! Checks the parents that a source's resources have in other sources.

use std::collections::BTreeMap;

use trimtab_schemas::{Record, StatePath};

use crate::{Resource, Source};

/// Returns each resource that may not depend on one of its parents, with the cause.
pub(crate) fn refusals<'a>(
    source: &Source,
    chosen: &[&'a Resource],
    stored: &BTreeMap<StatePath, Record>,
) -> Vec<(&'a Resource, String)> {
    if source.reads_from.is_empty() {
        return Vec::new();
    }
    let own = source.declared_paths();
    let refusal = |resource: &&'a Resource| {
        let mut others = resource
            .parents
            .iter()
            .filter(|parent| !resource.delete && !own.contains(parent));
        let (parent, obstacle) =
            others.find_map(|parent| Some((parent, obstacle(source, parent, stored)?)))?;
        Some((
            *resource,
            format!("{} depends on {parent}, which {obstacle}", resource.path),
        ))
    };
    chosen.iter().filter_map(refusal).collect()
}

fn obstacle(
    source: &Source,
    parent: &StatePath,
    stored: &BTreeMap<StatePath, Record>,
) -> Option<String> {
    let Some(record) = stored.get(parent) else {
        let moved = stored
            .values()
            .find(|record| record.former_paths.contains(parent));
        return Some(moved.map_or_else(
            || "this source does not declare, and no other has applied".to_owned(),
            |record| format!("has moved to {}", record.path),
        ));
    };
    let (declared, own) = (&record.desired.declared, &source.name);
    let owner = &declared.source;
    if owner == own {
        Some("this source no longer declares".to_owned())
    } else if !source.reads_from.contains(owner) {
        Some(format!(
            "belongs to source `{owner}`; add that to the Source's `reads_from`"
        ))
    } else if !declared.is_readable_by(own) {
        Some(format!(
            "source `{owner}` does not let `{own}` read; that Source needs `readable_by: {{{own}: [{parent}]}}`"
        ))
    } else {
        declared
            .delete
            .then(|| format!("source `{owner}` is deleting"))
    }
}

/// Returns a warning if an apply of `resource` leaves its `dependant` in another source unable to run.
pub(crate) fn warning(
    resource: &Resource,
    dependant: &Record,
    may_read: bool,
    is_moved: bool,
) -> Option<String> {
    let (path, other, owner) = (
        &resource.path,
        &dependant.path,
        &dependant.desired.declared.source,
    );
    if !may_read {
        Some(format!(
            "{other} of source `{owner}` depends on {path}, and is blocked unless `readable_by` lets it"
        ))
    } else {
        is_moved.then(|| format!("{other} of source `{owner}` depends on the former path of {path}; that source must now name the new one"))
    }
}
