//! Keeps a dependant's edge rows in step with its parents.
//!
//! An edge is a row in the store through which a parent finds a dependant. The dependant lists its
//! edges in `Record::links`.

use trimtab_schemas::{Link, Record, StatePath, limits};

/// The most edges that one commit changes. A transaction holds 100 writes, and this leaves room for
/// the record, its history and its rows in the index.
const EDGES_PER_COMMIT: usize = 80;

/// The parents whose edges one commit adds and removes.
#[derive(Debug, Default)]
pub(crate) struct EdgeChanges {
    pub(crate) added: Vec<StatePath>,
    pub(crate) removed: Vec<StatePath>,
}

impl EdgeChanges {
    pub(crate) fn is_empty(&self) -> bool {
        self.added.is_empty() && self.removed.is_empty()
    }
}

/// Brings `record.links` closer to the declared parents, by at most one commit's worth of edges,
/// and returns the edges to write. A parent that loses its edge is woken through the outbox, since
/// its Destroy may be waiting for that.
pub(crate) fn sync(record: &mut Record) -> EdgeChanges {
    let declared = &record.desired.declared;
    let is_declared = |parent| !declared.delete && declared.parents.contains(parent);
    // An edge that a run has used normally stays until an Apply succeeds without it. Past twice the
    // limit on parents such edges go too, or failing generations that keep naming new parents would
    // grow the record without bound.
    let keep_used = limits::fit_as_parents(record.links.keys(), 2);
    let removed: Vec<StatePath> = (record.links.iter())
        .filter(|(parent, link)| !(is_declared(*parent) || (keep_used && **link == Link::Used)))
        .map(|(parent, _)| parent.clone())
        .take(EDGES_PER_COMMIT)
        .collect();
    let added: Vec<StatePath> = (declared.parents.iter())
        .filter(|parent| !declared.delete && !record.links.contains_key(*parent))
        .take(EDGES_PER_COMMIT - removed.len())
        .cloned()
        .collect();

    for parent in &removed {
        record.links.remove(parent);
        record.outbox.parents.insert(parent.clone());
    }
    record
        .links
        .extend(added.iter().map(|parent| (parent.clone(), Link::Declared)));
    EdgeChanges { added, removed }
}
