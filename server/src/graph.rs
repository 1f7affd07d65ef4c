//! The route for a resource's graph: as many of its ancestors and descendants as the page can draw.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use trimtab_backends::Store;
use trimtab_backends::store::edges;
use trimtab_engine::Phase;
use trimtab_fleet::FleetError;
use trimtab_fleet::rows::PhaseName;
use trimtab_fleet::view::{Entry, Scope, View};
use trimtab_schemas::StatePath;
use utoipa::ToSchema;

use crate::app::App;
use crate::caller::Caller;
use crate::error::ApiError;
use crate::input::{PathSegments, ResourcePath};
use crate::overview::TROUBLE;

const MOST_EACH_WAY: usize = 24;
const MOST_NEIGHBOURS: usize = 8;
/// How many of a node's dependants are read, besides those that the census has.
const DEPENDANTS_READ: usize = 1000;

type Neighbours = HashMap<StatePath, Vec<StatePath>>;

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct GraphNode {
    #[schema(value_type = String)]
    path: StatePath,
    /// Null for a parent that has no record.
    phase: Option<PhaseName>,
    /// The node's parents that are in this answer.
    #[schema(value_type = Vec<String>)]
    parents: Vec<StatePath>,
    /// The number of the node's neighbours that are left out.
    more: usize,
}

/// The resource with up to 24 ancestors and 24 descendants, those in trouble first
#[utoipa::path(
    get,
    path = "/resources/{provider}/{account}/{type}/{identifier}/graph",
    operation_id = "getGraph",
    params(PathSegments),
    responses((status = 200, description = "OK", body = Vec<GraphNode>)),
)]
pub(crate) async fn graph(
    State(app): State<App>,
    caller: Caller,
    ResourcePath(path): ResourcePath,
) -> Result<Json<Vec<GraphNode>>, ApiError> {
    let census = app.fleet.whole().await?;
    let mut known = Known::default();
    known.add(&census.entries, &caller);
    // What the census did not read is read around each node that the graph would have.
    let mut explored = BTreeSet::new();
    for _ in 0..if census.rest.counts.is_empty() {
        0
    } else {
        MOST_EACH_WAY
    } {
        let nodes = Vec::from_iter(
            known
                .nodes(&path)
                .into_keys()
                .filter(|node| explored.insert(node.clone())),
        );
        if nodes.is_empty() {
            break;
        }
        known.add(&around(&*app.backends.store, nodes).await?.entries, &caller);
    }
    known
        .phases
        .get(&path)
        .ok_or_else(|| super::resource::missing(&path))?;
    let left_out = known.nodes(&path);
    let node = |(path, more): (&StatePath, &usize)| {
        let drawn = known
            .parents
            .get(path)
            .into_iter()
            .flatten()
            .filter(|parent| left_out.contains_key(*parent));
        GraphNode {
            path: path.clone(),
            phase: known.phases.get(path).copied().map(PhaseName),
            parents: drawn.cloned().collect(),
            more: *more,
        }
    };
    Ok(Json(left_out.iter().map(node).collect()))
}

/// Reads the resources at `paths`, with their parents and their first dependants.
async fn around(store: &dyn Store, paths: Vec<StatePath>) -> Result<View, FleetError> {
    let mut all = BTreeSet::from_iter(paths.iter().cloned());
    for record in store.get_many(&paths).await?.into_iter().flatten() {
        all.extend(edges::dependants(store, &record.path, None, DEPENDANTS_READ).await?);
        all.extend(record.desired.declared.parents);
    }
    View::load(store, &Scope::Paths(all)).await
}

/// What has been read of the resources that the caller sees.
#[derive(Default)]
struct Known {
    phases: HashMap<StatePath, Phase>,
    parents: Neighbours,
    dependants: Neighbours,
}

impl Known {
    fn add(&mut self, entries: &[Entry], caller: &Caller) {
        for Entry { record, status } in entries
            .iter()
            .filter(|entry| caller.sees(&entry.record.path))
        {
            if self
                .phases
                .insert(record.path.clone(), status.phase)
                .is_some()
            {
                continue;
            }
            for parent in record
                .desired
                .declared
                .parents
                .iter()
                .filter(|parent| caller.sees(parent))
            {
                self.parents
                    .entry(record.path.clone())
                    .or_default()
                    .push(parent.clone());
                self.dependants
                    .entry(parent.clone())
                    .or_default()
                    .push(record.path.clone());
            }
        }
    }

    /// Returns each node of the graph of `start`, with the number of its neighbours that did not fit.
    fn nodes(&self, start: &StatePath) -> BTreeMap<StatePath, usize> {
        let mut nodes = BTreeMap::new();
        for (path, more) in [&self.parents, &self.dependants]
            .into_iter()
            .flat_map(|way| self.walk(start, way))
        {
            *nodes.entry(path.clone()).or_default() += more;
        }
        nodes
    }

    /// Walks one way, breadth first, taking neighbours in trouble first.
    fn walk<'a>(
        &self,
        start: &'a StatePath,
        neighbours: &'a Neighbours,
    ) -> Vec<(&'a StatePath, usize)> {
        let urgency = |path: &&StatePath| {
            self.phases
                .get(*path)
                .map(|phase| (!TROUBLE.contains(phase), *phase == Phase::Ready))
        };
        let (mut taken, mut queue) = (BTreeSet::from([start]), VecDeque::from([start]));
        let next_to = |path| neighbours.get(path).into_iter().flatten();
        while let Some(path) = queue.pop_front() {
            let mut fresh = Vec::from_iter(next_to(path).filter(|other| !taken.contains(other)));
            fresh.sort_by_cached_key(urgency);
            fresh.truncate(MOST_NEIGHBOURS.min(MOST_EACH_WAY + 1 - taken.len()));
            taken.extend(&fresh);
            queue.extend(fresh);
        }
        let left_out = |path| next_to(path).filter(|other| !taken.contains(other)).count();
        taken.iter().map(|path| (*path, left_out(*path))).collect()
    }
}
