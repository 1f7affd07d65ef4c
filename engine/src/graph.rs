//! Checks a resource's ancestors: whether they call for a run, and whether they let an Apply start.

use std::collections::{BTreeSet, HashMap};

use trimtab_schemas::{Lane, Record, StatePath, Success};

/// The records that have been read so far. `None` means that the path has no readable record.
pub type Known = HashMap<StatePath, Option<Record>>;

/// Whether a resource's ancestors let its Apply start.
#[derive(Debug, PartialEq)]
pub(crate) enum Gate {
    Open,
    /// This ancestor is missing, is not ready, or has yet to run after one of its own parents.
    WaitingOn(StatePath),
    /// This parent's source does not let the resource's source read it.
    Forbidden(StatePath),
    /// These ancestors must be read before there is an answer.
    Unread(Vec<StatePath>),
}

pub(crate) fn success_of<'a>(known: &'a Known, path: &StatePath) -> Option<&'a Success> {
    known.get(path)?.as_ref()?.observed.success.as_ref()
}

/// Returns each parent that has succeeded since the record's latest attempt began, with that
/// success.
pub(crate) fn uncovered_parents<'a>(
    record: &'a Record,
    known: &'a Known,
) -> impl Iterator<Item = (&'a StatePath, &'a Success)> {
    (record.desired.declared.parents.iter())
        .filter_map(|parent| Some((parent, success_of(known, parent)?)))
        .filter(|(parent, success)| record.covered.parents.get(*parent) != Some(&success.run_id))
}

/// Whether the resource at `path` has a background run going or still to come: a drift check, or a
/// run that follows from an ancestor's drift check.
pub(crate) fn is_in_background(known: &Known, path: &StatePath) -> bool {
    known
        .get(path)
        .and_then(Option::as_ref)
        .is_some_and(|record| match &record.run {
            Some(run) => run.lane == Lane::Background,
            None => uncovered_parents(record, known)
                .any(|(_, success)| success.lane == Lane::Background),
        })
}

/// Returns those of `paths` that are not in `known` yet.
pub(crate) fn unread<'a>(
    paths: impl IntoIterator<Item = &'a StatePath>,
    known: &Known,
) -> Vec<StatePath> {
    paths
        .into_iter()
        .filter(|path| !known.contains_key(*path))
        .cloned()
        .collect()
}

/// Whether a resource is ready, judging by its own record alone. A drift check that is due but has
/// not started leaves it ready.
fn is_current(record: &Record) -> bool {
    let (desired, observed) = (&record.desired, &record.observed);
    !desired.declared.delete
        && !desired.orphaned
        && record.run.is_none()
        && observed.applied_generation == desired.generation
        && observed.attempts == 0
        && observed.held.is_none()
        && !observed
            .delivery
            .as_ref()
            .is_some_and(|delivery| delivery.holds_dependants)
        && record.covered.requests == record.requests.count
}

/// Decides whether `record` may start an Apply. It may once every ancestor is ready and has run
/// since its own parents' latest successes.
///
/// Checking only the parents would not do. Where two chains lead from one ancestor to `record`, it
/// would then run once for each chain.
pub(crate) fn gate(record: &Record, known: &Known) -> Gate {
    let own = &record.desired.declared;
    let is_forbidden = |path: &&StatePath| {
        let parent = known.get(*path).and_then(Option::as_ref);
        parent.is_some_and(|parent| !parent.desired.declared.is_readable_by(&own.source))
    };
    if let Some(parent) = own.parents.iter().find(is_forbidden) {
        return Gate::Forbidden(parent.clone());
    }
    let mut seen = BTreeSet::new();
    let mut level = vec![record];
    while !level.is_empty() {
        let parents: BTreeSet<&StatePath> = level
            .iter()
            .flat_map(|child| &child.desired.declared.parents)
            .collect();
        let missing = unread(parents.iter().copied(), known);
        if !missing.is_empty() {
            return Gate::Unread(missing);
        }
        let is_behind = |child: &&&Record| {
            child.path != record.path && uncovered_parents(child, known).next().is_some()
        };
        if let Some(behind) = level.iter().find(is_behind) {
            return Gate::WaitingOn(behind.path.clone());
        }
        level.clear();
        for path in parents.into_iter().filter(|path| seen.insert(*path)) {
            match known.get(path).and_then(Option::as_ref) {
                Some(parent) if is_current(parent) => level.push(parent),
                _ => return Gate::WaitingOn(path.clone()),
            }
        }
    }
    Gate::Open
}
