//! Refuses a new resource that looks like one that exists already, since running it would make a
//! second copy. Also refuses a deletion that would miss its resource, because that has moved.

use std::collections::{BTreeMap, HashMap, HashSet};

use trimtab_backends::store::UnreadableRow;
use trimtab_schemas::{Content, ModuleType, Record, StatePath};

use crate::moves::Moves;
use crate::{Resource, Source};

/// What a new resource has in common with an orphan, or an unreadable row, of its type.
#[derive(PartialEq, Eq, Hash)]
enum Likeness {
    /// The same spec, identified by its digest.
    Spec(String),
    Identifier(String),
    /// The same account. This counts only for a row that cannot be read.
    Account(String),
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
            orphans
                .extend(all.map(|likeness| ((record.path.module_type(), likeness), &record.path)));
        }
        if is_undeclared(record, source, &declared) {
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
        if resource.is_named_by_target {
            return None;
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

/// The new resources among `chosen` that resemble an unreadable row, each with the cause. Such a row
/// hides its spec and its former paths, so only its path can be compared.
pub(crate) fn like_unreadable<'a>(
    source: &Source,
    chosen: &[&'a Resource],
    stored: &BTreeMap<StatePath, Record>,
    unreadable: &[UnreadableRow],
) -> Vec<(&'a Resource, String)> {
    if unreadable.is_empty() {
        return Vec::new();
    }
    let likenesses = |path: &StatePath| {
        let [_, account, _, identifier] = path.segments();
        [
            Likeness::Account(account.to_owned()),
            Likeness::Identifier(identifier.to_owned()),
        ]
        .map(|likeness| (path.module_type(), likeness))
    };
    // A row that the source declares, or moves, is known to be another resource.
    let mut known = source.declared_paths();
    known.extend(
        source
            .resources
            .iter()
            .filter_map(|resource| resource.moved_from.as_ref()),
    );
    let mut rows = HashMap::new();
    for row in unreadable {
        if let Ok(path) = row.key.parse()
            && !known.contains(&path)
            && !stored.contains_key(&path)
        {
            rows.extend(likenesses(&path).map(|likeness| (likeness, row)));
        }
    }
    let refusal = |resource: &&'a Resource| {
        let path = &resource.path;
        let UnreadableRow { key, cause } = likenesses(path)
            .iter()
            .find_map(|likeness| rows.get(likeness))?;
        Some((
            *resource,
            format!(
                "{path} might be a second copy of {key}, whose row cannot be read ({cause}). Make that row readable, or delete it from the table"
            ),
        ))
    };
    chosen
        .iter()
        .filter(|resource| !resource.delete && !stored.contains_key(&resource.path))
        .filter_map(refusal)
        .collect()
}

/// Whether `record` is an orphan: it is undeclared, and is not being deleted.
fn is_orphan(record: &Record, source: &Source, declared: &HashSet<&StatePath>) -> bool {
    !record.desired.declared.delete && is_undeclared(record, source, declared)
}

/// Whether the source of `record` has stopped declaring it. For this source, that counts even if
/// this apply cannot mark the record as orphaned.
fn is_undeclared(record: &Record, source: &Source, declared: &HashSet<&StatePath>) -> bool {
    if record.desired.declared.source == source.name {
        !declared.contains(&record.path)
    } else {
        record.desired.orphaned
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
        && !is_undeclared(holder, source, declared)
}
