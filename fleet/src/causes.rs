//! Groups resources and failures that have the same cause.

use std::collections::{BTreeMap, BTreeSet};

use trimtab_engine::{Phase, ReasonCode, RootCause, generalise_cause};
use trimtab_schemas::StatePath;

use crate::view::Entry;

/// The entry's reason, passed through [`generalise_cause`] if it reports a failure. Any other reason is
/// kept whole, because a path in it names what the resource waits for.
fn general_reason(Entry { record, status }: &Entry) -> String {
    match status.phase {
        Phase::Parked | Phase::Retrying => generalise_cause(&status.reason, Some(&record.path)),
        _ => status.reason.clone(),
    }
}

/// Resources in one phase, with one reason code and one root cause.
pub struct Group<'a> {
    pub phase: Phase,
    pub code: ReasonCode,
    /// The text that the resources' reasons have in common.
    pub reason: String,
    /// The resource that they all wait for, directly or through others.
    pub behind: Option<&'a StatePath>,
    pub paths: Vec<&'a StatePath>,
}

/// Groups `entries`, the largest group first. An entry with no known root cause is grouped by the
/// text of its reason.
pub fn by_reason<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Vec<Group<'a>> {
    let mut found: BTreeMap<_, Vec<&Entry>> = BTreeMap::new();
    for entry in entries {
        let root = match &entry.status.root_cause {
            Some(RootCause::Error(text)) => {
                RootCause::Error(generalise_cause(text, Some(&entry.record.path)))
            }
            Some(resource) => resource.clone(),
            None => RootCause::Error(general_reason(entry)),
        };
        found
            .entry((entry.status.phase, entry.status.code, root))
            .or_default()
            .push(entry);
    }
    let group = |((phase, code, _), entries): (_, Vec<&'a Entry>)| {
        let behind = match &entries[0].status.root_cause {
            Some(RootCause::Resource(path)) => Some(path),
            _ => None,
        };
        let paths = entries.iter().map(|entry| &entry.record.path).collect();
        Group {
            phase,
            code,
            reason: shared_reason(&entries, behind),
            behind,
            paths,
        }
    };
    let mut groups = Vec::from_iter(found.into_iter().map(group));
    groups.sort_by_key(|group| std::cmp::Reverse(group.paths.len()));
    groups
}

/// The resources whose own reason is `reason`, and the members of each [`Group`] with that reason.
pub fn with_reason<'a>(entries: &'a [Entry], reason: &str) -> BTreeSet<&'a StatePath> {
    let own = entries
        .iter()
        .filter(|entry| entry.status.reason == reason || general_reason(entry) == reason);
    let grouped = by_reason(entries)
        .into_iter()
        .filter(|group| group.reason == reason);
    own.map(|entry| &entry.record.path)
        .chain(grouped.flat_map(|group| group.paths))
        .collect()
}

/// One reason that describes a whole group. `entries` must not be empty.
fn shared_reason(entries: &[&Entry], behind: Option<&StatePath>) -> String {
    let first = &entries[0].status.reason;
    if entries.iter().all(|entry| entry.status.reason == *first) {
        return first.clone();
    } else if let Some(root) = behind {
        return format!("waits for {root}, directly or through other resources");
    }
    let reasons = Vec::from_iter(entries.iter().map(|entry| general_reason(entry)));
    reasons
        .into_iter()
        .reduce(|shared, reason| shared_ends(&shared, &reason))
        .unwrap_or_default()
}

/// The words with which both texts begin and end, with `…` for those between.
fn shared_ends(one: &str, other: &str) -> String {
    if one == other {
        return one.to_owned();
    }
    let (one, other) = (
        Vec::from_iter(one.split(' ')),
        Vec::from_iter(other.split(' ')),
    );
    let is_shared = |(a, b): &(&&str, &&str)| a == b;
    let start = one.iter().zip(&other).take_while(is_shared).count();
    let end = one[start..]
        .iter()
        .rev()
        .zip(other[start..].iter().rev())
        .take_while(is_shared)
        .count();
    [&one[..start], &["…"], &one[one.len() - end..]]
        .concat()
        .join(" ")
}
