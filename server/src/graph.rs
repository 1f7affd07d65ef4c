//! The route for a resource's graph: as many of its ancestors and descendants as the page can draw.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use trimtab_engine::Phase;
use trimtab_fleet::rows::PhaseName;
use trimtab_fleet::view::View;
use trimtab_schemas::StatePath;
use utoipa::ToSchema;

use crate::app::App;
use crate::caller::Caller;
use crate::error::ApiError;
use crate::input::{PathSegments, ResourcePath};
use crate::overview::TROUBLE;

const MOST_EACH_WAY: usize = 24;
const MOST_NEIGHBOURS: usize = 8;

type Neighbours<'a> = HashMap<&'a StatePath, Vec<&'a StatePath>>;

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
    let view = app.fleet.view().await?;
    phase_of(&view, &path).ok_or_else(|| super::resource::missing(&path))?;
    let (mut parents, mut dependants) = (Neighbours::new(), Neighbours::new());
    for record in view
        .entries
        .iter()
        .map(|entry| &entry.record)
        .filter(|record| caller.sees(&record.path))
    {
        for parent in record
            .desired
            .declared
            .parents
            .iter()
            .filter(|parent| caller.sees(parent))
        {
            parents.entry(&record.path).or_default().push(parent);
            dependants.entry(parent).or_default().push(&record.path);
        }
    }
    let mut left_out = walk(&view, &path, &parents);
    for (path, count) in walk(&view, &path, &dependants) {
        *left_out.entry(path).or_default() += count;
    }
    let node = |(path, more): (&&StatePath, &usize)| {
        let drawn = parents
            .get(path)
            .into_iter()
            .flatten()
            .filter(|parent| left_out.contains_key(**parent));
        GraphNode {
            path: (*path).clone(),
            phase: phase_of(&view, path).map(PhaseName),
            parents: drawn.map(|parent| (*parent).clone()).collect(),
            more: *more,
        }
    };
    Ok(Json(left_out.iter().map(node).collect()))
}

fn phase_of(view: &View, path: &StatePath) -> Option<Phase> {
    let place = view
        .entries
        .binary_search_by_key(&path.sort_key(), |entry| entry.record.path.sort_key())
        .ok()?;
    Some(view.entries[place].status.phase)
}

/// Walks breadth first from `start`, taking neighbours in trouble first. Returns each node taken,
/// with the number of its neighbours that did not fit.
fn walk<'a>(
    view: &View,
    start: &'a StatePath,
    neighbours: &Neighbours<'a>,
) -> BTreeMap<&'a StatePath, usize> {
    let urgency = |path: &&StatePath| {
        phase_of(view, path).map(|phase| (!TROUBLE.contains(&phase), phase == Phase::Ready))
    };
    let (mut taken, mut queue) = (BTreeSet::from([start]), VecDeque::from([start]));
    let next_to = |path| neighbours.get(path).into_iter().flatten().copied();
    while let Some(path) = queue.pop_front() {
        let mut fresh: Vec<&StatePath> = next_to(path)
            .filter(|other| !taken.contains(other))
            .collect();
        fresh.sort_by_cached_key(urgency);
        fresh.truncate(MOST_NEIGHBOURS.min(MOST_EACH_WAY + 1 - taken.len()));
        taken.extend(&fresh);
        queue.extend(fresh);
    }
    taken
        .iter()
        .map(|path| {
            (
                *path,
                next_to(*path)
                    .filter(|other| !taken.contains(other))
                    .count(),
            )
        })
        .collect()
}
