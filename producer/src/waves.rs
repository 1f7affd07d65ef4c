//! The order in which rollouts let resources change.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use trimtab_schemas::{Declared, ModuleType, Record, StatePath};

use crate::{Problem, Resource, Source};

fn wave_of(resource: &Resource) -> Option<(ModuleType, usize)> {
    resource
        .pace
        .filter(|_| !resource.delete)
        .map(|pace| (resource.path.module_type(), pace.wave))
}

/// Sorts resources so that earlier waves come first, and parents still come before dependants. A
/// wave is thus stored whole before a worker can see the next.
///
/// A resource is left out if it could never start, because it depends on one that waits for a later
/// wave.
pub(crate) fn order(
    mut waiting: Vec<Resource>,
    left_out: &mut BTreeSet<StatePath>,
    errors: &mut Vec<Problem>,
) -> Vec<Resource> {
    let mut counts: BTreeMap<(ModuleType, usize), usize> = BTreeMap::new();
    waiting
        .iter()
        .filter_map(wave_of)
        .for_each(|wave| *counts.entry(wave).or_default() += 1);
    if counts.is_empty() {
        return waiting;
    }
    let is_its_turn = |counts: &BTreeMap<_, _>, resource: &Resource| {
        wave_of(resource).is_none_or(|(own, wave)| {
            counts
                .range((own.clone(), 0)..(own, wave))
                .all(|(_, left)| *left == 0)
        })
    };
    let mut unplaced: HashSet<StatePath> = waiting
        .iter()
        .map(|resource| resource.path.clone())
        .collect();
    let mut ordered = Vec::new();
    loop {
        let before = ordered.len();
        ordered.extend(waiting.extract_if(.., |resource| {
            let may_go = is_its_turn(&counts, resource)
                && !resource
                    .parents
                    .iter()
                    .any(|parent| unplaced.contains(parent));
            if may_go {
                unplaced.remove(&resource.path);
                wave_of(resource)
                    .into_iter()
                    .for_each(|wave| *counts.entry(wave).or_default() -= 1);
            }
            may_go
        }));
        if ordered.len() == before {
            break;
        }
    }
    for resource in waiting
        .iter()
        .filter(|resource| wave_of(resource).is_some() && is_its_turn(&counts, resource))
    {
        errors.extend(
            resource
                .parents
                .iter()
                .find(|parent| unplaced.contains(*parent))
                .map(|parent| {
                    let path = &resource.path;
                    resource.location.problem(format!(
                "{path} could never start: it depends on {parent}, which waits for a later wave"
            ))
                }),
        );
    }
    left_out.extend(unplaced);
    ordered
}

/// The changed resources that would overtake a broken resource in an earlier wave, each with the
/// broken one's path.
pub(crate) fn skipping<'a>(
    source: &Source,
    chosen: &[&'a Resource],
    stored: &BTreeMap<StatePath, Record>,
    left_out: &BTreeSet<StatePath>,
    wanted: &dyn Fn(&'a Resource) -> Declared,
) -> Vec<(&'a Resource, StatePath)> {
    let sound: HashSet<&StatePath> = source
        .resources
        .iter()
        .filter(|_| !source.is_complete)
        .map(|resource| &resource.path)
        .collect();
    let is_broken = |path| {
        left_out.contains(path)
            || source.left_out.contains(path)
            || !(source.is_complete || sound.contains(path))
    };
    let mut earliest: BTreeMap<ModuleType, (usize, &StatePath)> = BTreeMap::new();
    for (path, Record { desired, .. }) in stored {
        let is_live =
            desired.declared.source == source.name && !desired.orphaned && !desired.declared.delete;
        if let Some(pace) = desired.declared.pace.filter(|_| is_live && is_broken(path)) {
            let found = earliest
                .entry(path.module_type())
                .or_insert((pace.wave, path));
            *found = (*found).min((pace.wave, path));
        }
    }
    let skips = |resource: &&'a Resource| {
        let (own, wave) = wave_of(resource)?;
        let (_, earlier) = earliest.get(&own).filter(|(earlier, _)| *earlier < wave)?;
        let changes =
            |old: &Record| trimtab_engine::is_paced(&old.desired.declared, &wanted(resource));
        stored
            .get(&resource.path)
            .is_none_or(changes)
            .then(|| (*resource, (*earlier).clone()))
    };
    chosen.iter().filter_map(skips).collect()
}
