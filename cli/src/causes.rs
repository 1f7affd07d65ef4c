//! Tells which failures have one cause.

use std::collections::BTreeMap;

use trimtab_engine::Phase;
use trimtab_schemas::StatePath;

use crate::view::Entry;

/// Paths, the resource's own name and what looks like an id become `…`.
pub(crate) fn group_of(cause: &str, path: Option<&StatePath>) -> String {
    let is_in_word = |c: char| c.is_alphanumeric() || "-_/.".contains(c);
    let is_particular = |word: &str| {
        word.parse::<StatePath>().is_ok()
            || path.is_some_and(|path| path.segments()[3] == word && word.len() > 1)
            || (word.len() >= 8 && word.bytes().filter(u8::is_ascii_digit).count() >= 4)
    };
    let general = |part: &str| {
        let word = part.trim_end_matches(|c| !is_in_word(c) || c == '.');
        if is_particular(word) { format!("…{}", &part[word.len()..]) } else { part.to_owned() }
    };
    cause.split_inclusive(|c| !is_in_word(c)).map(general).collect()
}

/// Only a failure's words are made general: a path in any other reason names what is waited for.
pub(crate) fn general_reason(Entry { record, status }: &Entry) -> String {
    match status.phase {
        Phase::Parked | Phase::Retrying => group_of(&status.reason, Some(&record.path)),
        _ => status.reason.clone(),
    }
}

pub(crate) struct Group<'a> {
    pub(crate) phase: Phase,
    pub(crate) reason: String,
    pub(crate) paths: Vec<&'a StatePath>,
}

/// The largest first. A reason that all of a group share is kept whole.
pub(crate) fn by_reason<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Vec<Group<'a>> {
    let mut found: BTreeMap<(Phase, String), Vec<&Entry>> = BTreeMap::new();
    entries
        .into_iter()
        .for_each(|entry| found.entry((entry.status.phase, general_reason(entry))).or_default().push(entry));
    let group = |((phase, general), entries): (_, Vec<&'a Entry>)| {
        let first = &entries[0].status.reason;
        let reason =
            if entries.iter().all(|entry| entry.status.reason == *first) { first.clone() } else { general };
        Group { phase, reason, paths: entries.into_iter().map(|entry| &entry.record.path).collect() }
    };
    let mut groups = Vec::from_iter(found.into_iter().map(group));
    groups.sort_by_key(|group| std::cmp::Reverse(group.paths.len()));
    groups
}
