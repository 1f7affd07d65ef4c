//! Checks the dependency graph for missing parents, cycles and overlong chains.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use trimtab_schemas::typed::suggestion;
use trimtab_schemas::{StatePath, limits};

use crate::{Problem, Resource};

/// How many errors get a "did you mean" hint. Finding a hint reads every path.
const MOST_SUGGESTIONS: usize = 20;

pub(crate) type Parents<'a> = BTreeMap<&'a StatePath, &'a BTreeSet<StatePath>>;

/// The graph's strongly connected components, parents first. A component is a cycle if it has
/// several paths, or one that depends on itself.
fn groups<'a>(parents: &Parents<'a>) -> Vec<Vec<&'a StatePath>> {
    let mut graph = DiGraph::<&StatePath, ()>::new();
    let nodes: HashMap<_, _> = parents
        .keys()
        .map(|path| (*path, graph.add_node(path)))
        .collect();
    for (path, own) in parents {
        for parent in own.iter().filter_map(|parent| nodes.get(parent)) {
            graph.add_edge(nodes[path], *parent, ());
        }
    }
    kosaraju_scc(&graph)
        .into_iter()
        .map(|group| group.into_iter().map(|node| graph[node]).collect())
        .collect()
}

pub(crate) struct Cycle<'a> {
    pub(crate) members: BTreeSet<&'a StatePath>,
    pub(crate) cause: String,
}

pub(crate) fn cycles<'a>(parents: &Parents<'a>) -> Vec<Cycle<'a>> {
    let is_cycle = |group: &Vec<&StatePath>| {
        group.len() > 1 || group.iter().any(|path| parents[path].contains(*path))
    };
    let describe = |group: Vec<&'a StatePath>| {
        let members: BTreeSet<_> = group.into_iter().collect();
        let next = |path: &&StatePath| parents[path].iter().find(|parent| members.contains(parent));
        let mut seen = BTreeSet::new();
        let mut walk = Vec::new();
        for path in std::iter::successors(members.first().copied(), next) {
            walk.push(path.as_str());
            if !seen.insert(path) {
                break;
            }
        }
        Cycle {
            cause: format!("dependency cycle: {}", walk.join(" → ")),
            members,
        }
    };
    groups(parents)
        .into_iter()
        .filter(is_cycle)
        .map(describe)
        .collect()
}

/// Takes resources in the order of their paths, and returns the valid ones, parents first. A resource with a missing parent, in a cycle or at
/// the end of too long a chain goes into `left_out`, and so do its dependants. With `reads_others`,
/// a missing parent may be another source's, which only a plan can tell.
pub(crate) fn check(
    mut resources: Vec<Resource>,
    reads_others: bool,
    left_out: &mut BTreeSet<StatePath>,
    errors: &mut Vec<Problem>,
) -> Vec<Resource> {
    let find = |path: &StatePath| {
        let place = resources
            .binary_search_by_key(&path, |resource| &resource.path)
            .ok()?;
        Some(&resources[place])
    };
    let mut broken = BTreeSet::new();
    let mut refuse = |resource: &Resource, cause: String| {
        broken.insert(resource.path.clone());
        errors.push(resource.location.problem(cause));
    };
    let mut suggestions = 0..MOST_SUGGESTIONS;
    for resource in resources.iter().filter(|resource| !resource.delete) {
        let path = &resource.path;
        for parent in resource
            .parents
            .iter()
            .filter(|parent| !left_out.contains(*parent))
        {
            if !reads_others && find(parent).is_none() {
                let others = resources
                    .iter()
                    .map(|other| &other.path)
                    .filter(|other| *other != path)
                    .map(StatePath::as_str);
                let hint = suggestions
                    .next()
                    .and_then(|_| suggestion(parent.as_str(), others))
                    .unwrap_or_else(|| {
                        "; if another source does, name that in the Source's `reads_from`"
                            .to_owned()
                    });
                refuse(
                    resource,
                    format!("{path} depends on {parent}, which this source does not declare{hint}"),
                );
            }
        }
    }
    // A resource with no parent and no dependant needs no place in the graph.
    let dependants = resources
        .iter()
        .filter(|resource| !resource.parents.is_empty());
    let named = dependants
        .clone()
        .flat_map(|resource| &resource.parents)
        .filter_map(find);
    let parents: Parents<'_> = dependants
        .chain(named)
        .map(|resource| (&resource.path, &resource.parents))
        .collect();
    for cycle in cycles(&parents) {
        // The other members depend on the first, and are left out with it below.
        if let Some(first) = cycle.members.first().copied().and_then(find) {
            refuse(first, cycle.cause);
        }
    }
    left_out.append(&mut broken);

    let mut depths: HashMap<StatePath, usize> = HashMap::new();
    for group in groups(&parents) {
        let is_sound = |path: &&StatePath| {
            !left_out.contains(*path) && parents[path].iter().all(|p| !left_out.contains(p))
        };
        let ([path], true) = (&group[..], group.iter().all(is_sound)) else {
            left_out.extend(group.into_iter().cloned());
            continue;
        };
        let depth = 1 + parents[path]
            .iter()
            .filter_map(|parent| depths.get(parent))
            .max()
            .unwrap_or(&0);
        if depth > limits::DEPTH {
            let cause = format!(
                "{path} ends a chain of more than {} dependent resources",
                limits::DEPTH
            );
            errors.extend(find(path).map(|resource| resource.location.problem(cause)));
            left_out.insert((*path).clone());
        } else {
            depths.insert((*path).clone(), depth);
        }
    }
    resources.retain(|resource| !left_out.contains(&resource.path));
    resources.sort_by_cached_key(|resource| depths.get(&resource.path).copied().unwrap_or(1));
    resources
}
