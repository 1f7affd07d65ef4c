//! Caches each resource's parents, so that a deep graph is read in one batch instead of one level
//! at a time.
//!
//! The cache only chooses which records to read. A stale entry costs an extra read, and the engine
//! asks next for any ancestor that was missed.

use std::collections::{BTreeSet, HashMap};

use parking_lot::{Mutex, MutexGuard};
use trimtab_engine::Known;
use trimtab_schemas::StatePath;

const MOST_EDGES: usize = 20_000;

#[derive(Default)]
struct Edges {
    parents: HashMap<StatePath, BTreeSet<StatePath>>,
    count: usize,
}

#[derive(Default)]
pub(crate) struct Lineage(Mutex<Edges>);

impl Lineage {
    fn edges(&self) -> MutexGuard<'_, Edges> {
        self.0.lock()
    }

    pub(crate) fn learn(&self, path: &StatePath, parents: &BTreeSet<StatePath>) {
        let mut edges = self.edges();
        edges.count -= edges.parents.remove(path).map_or(0, |former| former.len());
        if edges.count + parents.len() > MOST_EDGES {
            *edges = Edges::default();
        }
        if !parents.is_empty() {
            edges.count += parents.len();
            edges.parents.insert(path.clone(), parents.clone());
        }
    }

    /// Returns `paths` and the ancestors that they had when last read. The search stops at records
    /// that are already `known`, and leaves them out.
    pub(crate) fn with_ancestors(
        &self,
        mut paths: Vec<StatePath>,
        known: &Known,
    ) -> Vec<StatePath> {
        let (edges, mut found) = (self.edges(), BTreeSet::new());
        while let Some(path) = paths.pop() {
            if !known.contains_key(&path) && !found.contains(&path) {
                paths.extend(edges.parents.get(&path).into_iter().flatten().cloned());
                found.insert(path);
            }
        }
        Vec::from_iter(found)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn path(number: usize) -> StatePath {
        format!("t/a/k/{number}").parse().unwrap()
    }

    #[test]
    fn the_latest_parents_are_followed_once_each_and_up_to_what_is_known() {
        let lineage = Lineage::default();
        for (child, parent) in [(1, 9), (1, 2), (2, 3), (3, 1)] {
            lineage.learn(&path(child), &[path(parent)].into());
        }
        assert_eq!(
            lineage.with_ancestors(vec![path(1)], &Known::new()),
            [1, 2, 3].map(path)
        );
        assert_eq!(
            lineage.with_ancestors(vec![path(1)], &[(path(3), None)].into()),
            [1, 2].map(path)
        );
    }

    #[test]
    fn it_starts_afresh_when_it_is_full() {
        let lineage = Lineage::default();
        (0..=MOST_EDGES).for_each(|child| lineage.learn(&path(child), &[path(child + 1)].into()));
        assert_eq!(
            lineage.with_ancestors(vec![path(0)], &Known::new()),
            [path(0)]
        );
    }
}
