//! What a resource's ancestors mean for it.

use std::collections::{BTreeSet, HashMap};

use trimtab_schemas::{Lane, Record, StatePath, Success};

/// Records that have been read. `None` is a path with no readable record.
pub type Known = HashMap<StatePath, Option<Record>>;

#[derive(Debug, PartialEq)]
pub(crate) enum Gate {
    Open,
    WaitingOn(StatePath),
    /// The next level of ancestors has not been read.
    Unread(Vec<StatePath>),
}

pub(crate) fn success_of<'a>(known: &'a Known, path: &StatePath) -> Option<&'a Success> {
    known.get(path)?.as_ref()?.observed.success.as_ref()
}

/// The parents that have succeeded since the record's latest attempt.
pub(crate) fn uncovered_parents<'a>(
    record: &'a Record,
    known: &'a Known,
) -> impl Iterator<Item = (&'a StatePath, &'a Success)> {
    (record.desired.declared.parents.iter())
        .filter_map(|parent| Some((parent, success_of(known, parent)?)))
        .filter(|(parent, success)| record.covered.parents.get(*parent) != Some(&success.run_id))
}

/// Whether what keeps an ancestor from being ready is a drift check, or follows from one.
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

/// Ready as far as its own record shows. A drift check that is merely due does not count against it.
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

/// An Apply may start once every ancestor is ready and has consumed its own parents' latest
/// successes. Checking only the parents would run a diamond's last node once for each side.
pub(crate) fn gate(record: &Record, known: &Known) -> Gate {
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
