//! Finds the resources that a plan reaches: those that it changes, and those that would run again
//! after them. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use trimtab_producer::{Change, Plan};
use trimtab_schemas::StatePath;

/// The most dependants that are listed for one change.
const MOST_DEPENDANTS: usize = 1000;

pub(crate) struct Node<'a> {
    pub(crate) path: &'a StatePath,
    pub(crate) change: Option<&'a Change<'a>>,
    /// Those that it waits for. An orphan and a resource that is being deleted have none.
    pub(crate) parents: Vec<&'a StatePath>,
    pub(crate) reads_remote_state: bool,
    /// Whether the plan counts the resource as unchanged.
    pub(crate) is_unchanged: bool,
    /// Whether it belongs to another source, and so is only named.
    pub(crate) is_foreign: bool,
}

impl Node<'_> {
    /// Whether the resource's own change starts a run.
    pub(crate) fn starts_run(&self) -> bool {
        self.change.is_some_and(Change::makes_generation)
    }
}

pub(crate) struct Reach<'a> {
    /// The plan's changes, and every resource that has parents.
    nodes: HashMap<&'a StatePath, Node<'a>>,
    dependants: HashMap<&'a StatePath, BTreeSet<&'a StatePath>>,
    /// The changes in the plan's order, and then the other resources that would run.
    pub(crate) reached: Vec<&'a StatePath>,
}

impl<'a> Reach<'a> {
    pub(crate) fn of(plan: &'a Plan<'a>) -> Self {
        let changed = plan.changes.iter().map(|change| {
            let resource = change
                .wanted
                .as_ref()
                .map(|wanted| wanted.resource)
                .filter(|resource| !resource.delete);
            Node {
                path: &change.path,
                change: Some(change),
                parents: resource
                    .iter()
                    .flat_map(|resource| &resource.parents)
                    .collect(),
                reads_remote_state: resource
                    .is_some_and(|resource| resource.module.program.reads_remote_state()),
                is_unchanged: false,
                is_foreign: false,
            }
        });
        let staying = plan.dependants.iter().map(|dependant| Node {
            path: &dependant.path,
            change: None,
            parents: dependant.parents.iter().collect(),
            reads_remote_state: dependant.reads_remote_state,
            is_unchanged: dependant.is_unchanged,
            is_foreign: dependant.is_foreign,
        });
        let nodes = HashMap::from_iter(staying.chain(changed).map(|node| (node.path, node)));
        let mut dependants = HashMap::<_, BTreeSet<_>>::new();
        for node in nodes.values() {
            for parent in &node.parents {
                dependants.entry(*parent).or_default().insert(node.path);
            }
        }
        let mut reach = Self {
            nodes,
            dependants,
            reached: plan.changes.iter().map(|change| &change.path).collect(),
        };
        let starts = Vec::from_iter(
            reach
                .reached
                .iter()
                .copied()
                .filter(|path| reach.node(path).starts_run()),
        );
        let others = reach.running_after(starts, usize::MAX);
        let others = Vec::from_iter(
            others
                .into_iter()
                .filter(|path| reach.node(path).change.is_none()),
        );
        reach.reached.extend(others);
        reach
    }

    pub(crate) fn node(&self, path: &StatePath) -> &Node<'a> {
        &self.nodes[path]
    }

    /// Returns up to `most` resources that run only because one of `starts` does, nearest first.
    fn running_after(&self, starts: Vec<&'a StatePath>, most: usize) -> Vec<&'a StatePath> {
        let (mut found, mut seen, mut queue) = (Vec::new(), HashSet::new(), VecDeque::from(starts));
        while let Some(path) = queue.pop_front() {
            for dependant in self.dependants.get(path).into_iter().flatten() {
                if found.len() == most {
                    return found;
                } else if !self.node(dependant).starts_run() && seen.insert(*dependant) {
                    found.push(*dependant);
                    queue.push_back(dependant);
                }
            }
        }
        found
    }

    /// Returns the dependants that the change of `path` runs again, and whether there are more.
    pub(crate) fn dependants_of(&self, path: &'a StatePath) -> (Vec<&'a StatePath>, bool) {
        let starts = Vec::from_iter(self.node(path).starts_run().then_some(path));
        let mut found = self.running_after(starts, MOST_DEPENDANTS + 1);
        let has_more = found.len() > MOST_DEPENDANTS;
        found.truncate(MOST_DEPENDANTS);
        (found, has_more)
    }

    /// Returns the ancestors of `path`, nearest first.
    pub(crate) fn ancestors(&self, path: &'a StatePath) -> Vec<&'a StatePath> {
        let (mut found, mut seen, mut next) = (vec![path], HashSet::new(), 0);
        while let Some(path) = found.get(next).copied() {
            let parents = self
                .nodes
                .get(path)
                .into_iter()
                .flat_map(|node| &node.parents);
            found.extend(parents.filter(|parent| seen.insert(**parent)));
            next += 1;
        }
        found.split_off(1)
    }

    /// Each parent with its dependant, among the resources that are reached.
    pub(crate) fn edges(&self) -> Vec<(&'a StatePath, &'a StatePath)> {
        let reached = HashSet::<_>::from_iter(self.reached.iter().copied());
        let edges = self.reached.iter().flat_map(|path| {
            self.node(path)
                .parents
                .iter()
                .map(|parent| (*parent, *path))
        });
        edges
            .filter(|(parent, _)| reached.contains(parent))
            .collect()
    }

    /// Groups the resources that are reached, so that each comes in a later group than its parents.
    pub(crate) fn levels(&self) -> Vec<Vec<&'a StatePath>> {
        let mut depths = HashMap::new();
        let mut levels = BTreeMap::<usize, Vec<_>>::new();
        let reached = HashSet::from_iter(self.reached.iter().copied());
        for path in &self.reached {
            levels
                .entry(self.depth(path, &reached, &mut depths))
                .or_default()
                .push(*path);
        }
        levels.into_values().collect()
    }

    fn depth(
        &self,
        path: &'a StatePath,
        reached: &HashSet<&StatePath>,
        depths: &mut HashMap<&'a StatePath, usize>,
    ) -> usize {
        if let Some(depth) = depths.get(path) {
            return *depth;
        }
        // A plan has no cycles. This entry ends the search even if it had one.
        depths.insert(path, 0);
        let parents = self
            .node(path)
            .parents
            .iter()
            .filter(|parent| reached.contains(**parent));
        let depth = parents
            .map(|parent| self.depth(parent, reached, depths) + 1)
            .max()
            .unwrap_or(0);
        depths.insert(path, depth);
        depth
    }
}
