//! Plans the renames that `moved_from` asks for, on a Resource or on the Source: which records
//! move, and what prevents a move.
//!
//! A plan moves the records in its own copy of the table and then compares as usual. `apply` makes
//! the same moves in the store before it writes the other changes.

use std::collections::{BTreeMap, HashMap, HashSet};

use trimtab_backends::store::{pauses, sources};
use trimtab_backends::{Result, Store};
use trimtab_engine::moves::{self as engine, Obstacle};
use trimtab_schemas::{Id, Invalid, Pauses, Program, Record, StatePath, Timestamp, limits};

use crate::{Resource, Source};

#[derive(Debug, Default)]
pub(crate) struct Moves {
    /// The source's former name, until the source has taken over the records of that name.
    pub(crate) former_source: Option<String>,
    /// The records that still belong to `former_source`.
    pub(crate) of_former_source: Vec<StatePath>,
    /// Maps each new path to the old one.
    pub(crate) paths: BTreeMap<StatePath, StatePath>,
    pub(crate) relinks: Vec<Relink>,
    /// Whether an earlier apply of the source left its [note](sources::note_moving) of a move.
    pub(crate) is_noted: bool,
}

/// A stored dependant that still names its parent's former path.
#[derive(Debug)]
pub(crate) struct Relink {
    pub(crate) dependant: StatePath,
    pub(crate) from: StatePath,
    pub(crate) to: StatePath,
}

/// Returns `record` moved to the path `to` and owned by `source`. The rest of its declaration stays
/// as it was, until `apply` writes the new one.
pub(crate) fn taken(
    record: &Record,
    to: &StatePath,
    source: &str,
    now: Timestamp,
    fresh: Id,
) -> Record {
    let mut next = engine::given_to(&engine::moved(record, to, now, fresh), source, now, fresh);
    next.desired.declared.moved_from = Some(record.path.clone());
    next
}

pub(crate) fn explain(obstacle: Obstacle, from: &StatePath) -> String {
    let cause = match obstacle {
        Obstacle::Busy => "has a run or an `exec` that is under way or not yet recorded; apply again when a worker has settled it".to_owned(),
        Obstacle::InRollout => "is in a rollout; apply again when it has left the rollout, as an orphan does".to_owned(),
        Obstacle::BeingDeleted => "is being destroyed".to_owned(),
        Obstacle::UnsavedState => "may have made things that its Terraform state lacks; declare it under that path until a run has succeeded".to_owned(),
        Obstacle::TooManyParents => format!("has more than {} parents", limits::PARENTS_OF_MOVED),
    };
    format!("cannot be moved yet: {from} {cause}")
}

/// Marks a record as changed only in the plan's copy of the table, by giving it a write id that no
/// stored record has. A write based on it then conflicts, and the writer reads the real record.
fn as_planned_only(record: Record) -> Record {
    Record {
        write_id: Id::default(),
        ..record
    }
}

/// Makes the moves in `stored`, the plan's copy of the table. Returns them, and the resources that
/// are refused, each with the cause.
pub(crate) async fn plan<'a>(
    source: &Source,
    chosen: &[&'a Resource],
    stored: &mut BTreeMap<StatePath, Record>,
    store: &dyn Store,
) -> Result<(Moves, Vec<(&'a Resource, String)>)> {
    let (mut moves, mut refusals) = (Moves::default(), Vec::new());
    if let Some(former) = &source.moved_from
        && !sources::has_taken_over(store, &source.name, former).await?
    {
        moves.former_source = Some(former.clone());
        for record in stored
            .values_mut()
            .filter(|record| record.desired.declared.source == *former)
        {
            record.desired.declared.source.clone_from(&source.name);
            *record = as_planned_only(record.clone());
            moves.of_former_source.push(record.path.clone());
        }
    }

    let asking = Vec::from_iter(
        chosen
            .iter()
            .filter_map(|resource| Some((*resource, resource.moved_from.as_ref()?))),
    );
    if !asking.is_empty() {
        let (pauses, declared) = (pauses::get(store).await?.0, source.declared_paths());
        for (resource, from) in asking {
            match should_move(resource, from, &source.name, &declared, stored, &pauses) {
                Ok(true) => drop(moves.paths.insert(resource.path.clone(), from.clone())),
                Ok(false) => {}
                Err(cause) => refusals.push((resource, format!("{} {cause}", resource.path))),
            }
        }
    }
    let (now, fresh) = Default::default();
    for (to, from) in &moves.paths {
        let moved = stored
            .remove(from)
            .map(|record| as_planned_only(taken(&record, to, &source.name, now, fresh)));
        stored.extend(moved.map(|record| (to.clone(), record)));
    }
    moves.relinks = relinks(stored);
    for Relink {
        dependant,
        from,
        to,
    } in &moves.relinks
    {
        let relinked = stored
            .get(dependant)
            .and_then(|record| engine::relinked(record, from, to, now, fresh));
        stored.extend(relinked.map(|record| (dependant.clone(), as_planned_only(record))));
    }
    Ok((moves, refusals))
}

/// Whether the record at `from` is to be moved to `resource`. `false` means that the move has been
/// made already or there is nothing to move. An error says why the move is refused.
fn should_move(
    resource: &Resource,
    from: &StatePath,
    source: &str,
    declared: &HashSet<&StatePath>,
    stored: &BTreeMap<StatePath, Record>,
    pauses: &Pauses,
) -> std::result::Result<bool, Invalid> {
    let Some(old) = stored.get(from) else {
        return Ok(false);
    };
    let is_own = old.desired.declared.source == source;
    let has_said_so = |record: &Record| record.desired.declared.moved_from.as_ref() == Some(from);
    if *from == resource.path {
        // `moved_from` with the resource's own path takes it from another source. If both sources
        // declare that, they must not take the resource from each other in turn.
        if is_own || (has_said_so(old) && !old.desired.orphaned) {
            return Ok(false);
        }
    } else if let Some(own) = stored.get(&resource.path) {
        let is_settled =
            has_said_so(own) || own.former_paths.contains(from) || declared.contains(from);
        return if is_settled || old.desired.declared.delete {
            Ok(false)
        } else {
            Err(format!(
                "cannot be moved from {from}, since both have a record; delete or `trimtab forget` one of them"
            ).into())
        };
    } else if resource.delete {
        // A `delete: true` declaration may stay in the source after its Destroy. It must not take,
        // and destroy, a resource that was created at `from` later.
        let would_orphan = is_own && !declared.contains(from) && !old.desired.declared.delete;
        return if would_orphan {
            Err(
                format!("cannot be moved from {from} and deleted in one step; move it first")
                    .into(),
            )
        } else {
            Ok(false)
        };
    } else if declared.contains(from) {
        return Err(format!(
            "cannot be moved from {from}, which is still declared; remove that declaration"
        )
        .into());
    } else if has_another_connection(resource, old) {
        return Err(format!(
            "cannot be moved from {from}, whose Account has another connection: what it made would stay there. To make it anew, declare the old path with `delete: true` instead"
        ).into());
    } else if let Some(pause) = pauses
        .of(from)
        .filter(|_| pauses.of(&resource.path).is_none())
    {
        return Err(format!(
            "would escape a pause by moving from {from}: {pause}. Pause the new path too"
        )
        .into());
    }
    engine::obstacle(old, &resource.path)
        .map_or(Ok(true), |obstacle| Err(explain(obstacle, from).into()))
}

/// Whether the move would point a built-in type's resource at another cluster or organisation than
/// the one that it has been applied to.
fn has_another_connection(resource: &Resource, old: &Record) -> bool {
    let (Program::Builtin { connection: new }, Program::Builtin { connection: stored }) = (
        &resource.module.program,
        &old.desired.declared.module.program,
    ) else {
        return false;
    };
    old.snapshot.is_some() && old.path.account() != resource.path.account() && new != stored
}

/// Finds the dependants that still name a parent's former path. Earlier moves count too, which
/// repairs an apply that died between a move and its relinks.
fn relinks(stored: &BTreeMap<StatePath, Record>) -> Vec<Relink> {
    let former = stored
        .values()
        .flat_map(|record| record.former_paths.iter().map(|from| (from, &record.path)));
    let present: HashMap<_, _> = former
        .filter(|(from, _)| !stored.contains_key(*from))
        .collect();
    let mut relinks = Vec::new();
    for record in stored.values().filter(|_| !present.is_empty()) {
        let unlinked = record
            .desired
            .declared
            .parents
            .iter()
            .filter(|parent| !record.links.contains_key(*parent));
        for from in record.links.keys().chain(unlinked) {
            let to = present.get(from).filter(|to| ***to != record.path);
            relinks.extend(to.map(|to| Relink {
                dependant: record.path.clone(),
                from: from.clone(),
                to: (*to).clone(),
            }));
        }
    }
    relinks
}
