//! Refuses a new resource that looks like one that exists already, since running it would make a
//! second copy. Also refuses a deletion that would miss its resource, because that has moved.

use std::collections::{BTreeMap, HashMap, HashSet};

use trimtab_schemas::{Content, ModuleType, Record, StatePath};

use crate::moves::Moves;
use crate::{Resource, Source};

/// What a new resource has in common with an orphan of its type.
#[derive(PartialEq, Eq, Hash)]
enum Likeness {
    /// The same spec, identified by its digest.
    Spec(String),
    Identifier(String),
    /// Only the type. This counts if `moved_from` names no record, since it may be a typo for any
    /// orphan.
    Type,
}

/// The resources among `chosen` that have no record and are refused, each with the cause.
pub(crate) fn refusals<'a>(
    source: &Source,
    chosen: &[&'a Resource],
    stored: &BTreeMap<StatePath, Record>,
    moves: &Moves,
) -> Vec<(&'a Resource, String)> {
    let declared = source.declared_paths();
    let mut orphans: HashMap<(ModuleType, Likeness), &StatePath> = HashMap::new();
    // Orphans by account, identifier and spec, to catch a path in which only the type has changed.
    let mut of_any_type = HashMap::new();
    let mut moved_away: HashMap<&StatePath, &Record> = HashMap::new();
    for record in stored.values() {
        if is_orphan(record, source, &declared) {
            let [_, account, _, identifier] = record.path.segments();
            of_any_type.insert(
                (account, identifier, record.desired.declared.input.digest()),
                &record.path,
            );
            let spec = Likeness::Spec(record.desired.declared.input.digest().to_owned());
            let all = [
                spec,
                Likeness::Identifier(record.path.segments()[3].to_owned()),
                Likeness::Type,
            ];
            // This catches a revert of the commit that added `moved_from`, in a store that never
            // had the former path.
            moved_away.extend(
                record
                    .desired
                    .declared
                    .moved_from
                    .iter()
                    .map(|former| (former, record)),
            );
            orphans
                .extend(all.map(|likeness| ((record.path.module_type(), likeness), &record.path)));
        }
        moved_away.extend(record.former_paths.iter().map(|former| (former, record)));
    }
    if orphans.is_empty() && moved_away.is_empty() {
        return Vec::new();
    }

    let refusal = |resource: &Resource| {
        let path = &resource.path;
        let spec = Content::of(&spec_before(resource, moves))
            .digest()
            .to_owned();
        if let Some(holder) = moved_away
            .get(path)
            .filter(|holder| !has_left(holder, resource, &spec, source, &declared))
        {
            let (now, owner) = (&holder.path, &holder.desired.declared.source);
            return Some(format!(
                "{path} was moved to {now}, of source `{owner}`, and a new one would be a second copy. Remove this declaration, give it another path, or move the resource back with `moved_from: {now}`"
            ));
        }
        let [_, account, _, identifier] = path.segments();
        let retyped = of_any_type
            .get(&(account, identifier, spec.as_str()))
            .copied();
        let names_nothing = resource
            .moved_from
            .as_ref()
            .is_some_and(|from| !stored.contains_key(from));
        let likenesses = [
            Some((Likeness::Spec(spec), "has the same spec as")),
            Some((
                Likeness::Identifier(path.segments()[3].to_owned()),
                "has the same identifier as",
            )),
            names_nothing.then_some((
                Likeness::Type,
                "is `moved_from` a path that has no record, and is of the same type as",
            )),
        ];
        let (orphan, how) = likenesses
            .into_iter()
            .flatten()
            .find_map(|(likeness, how)| Some((*orphans.get(&(path.module_type(), likeness))?, how)))
            .or(retyped.map(|orphan| (orphan, "has the same account, identifier and spec as")))?;
        Some(format!(
            "{path} {how} the orphan {orphan}, and might be a second copy of it. If it is that one renamed, give it `moved_from: {orphan}`. If not, declare the orphan with `delete: true`, or `trimtab forget` it"
        ))
    };
    let missed_deletion = |path: &StatePath| {
        let holder = moved_away.get(path)?;
        let now = &holder.path;
        is_orphan(holder, source, &declared).then(|| format!(
            "{path} was moved to {now}, so deleting it here would destroy nothing. Declare {now} with `delete: true` instead, or remove this declaration"
        ))
    };
    chosen
        .iter()
        .filter(|resource| !stored.contains_key(&resource.path))
        .filter_map(|resource| {
            let cause = if resource.delete {
                missed_deletion(&resource.path)
            } else {
                refusal(resource)
            };
            Some((*resource, cause?))
        })
        .collect()
}

/// Whether `record` is an orphan. A record that this source has stopped declaring counts, even if
/// this apply cannot mark it as orphaned.
fn is_orphan(record: &Record, source: &Source, declared: &HashSet<&StatePath>) -> bool {
    let desired = &record.desired;
    let is_own = desired.declared.source == source.name;
    !desired.declared.delete
        && if is_own {
            !declared.contains(&record.path)
        } else {
            desired.orphaned
        }
}

/// The resource's spec, with each `$output` of a moved parent naming that parent's former path.
fn spec_before(resource: &Resource, moves: &Moves) -> String {
    let moved_parents = resource
        .parents
        .iter()
        .filter_map(|parent| Some((parent, moves.paths.get(parent)?)));
    let reference = |path: &StatePath| format!(r#""$output": "{path}""#);
    moved_parents.fold(resource.data.clone(), |spec, (to, from)| {
        spec.replace(&reference(to), &reference(from))
    })
}

/// Whether `holder`, which once had the path of `resource`, has left nothing at that path that
/// `resource` would duplicate or take over.
fn has_left(
    holder: &Record,
    resource: &Resource,
    spec: &str,
    source: &Source,
    declared: &HashSet<&StatePath>,
) -> bool {
    let held = &holder.desired.declared;
    // A Terraform folder's resources are identified by their state. Any other module still names
    // what it made after the resource's original path.
    let is_known_by_state = held
        .module
        .program
        .terraform()
        .is_some_and(|terraform| terraform.code.is_some());
    let is_stale_declaration =
        held.source != source.name && held.moved_from.as_ref() == Some(&resource.path);
    (is_known_by_state || *holder.original_path() != resource.path)
        && holder
            .outboxes()
            .all(|outbox| outbox.input_copy_from.is_none())
        && held.input.digest() != spec
        && !is_stale_declaration
        && !is_orphan(holder, source, declared)
}
