//! `moved_from` in the simulation. A resource is renamed by putting a prefix before its identifier.
//!
//! The judge knows each resource by its first path, so it holds a moved one to all the promises as if it had not moved.

use std::borrow::Cow;
use std::collections::BTreeMap;

use trimtab_schemas::{Record, StatePath};

use super::world::World;

const PREFIX: &str = "moved.";

pub(super) fn renamed(first: &StatePath) -> StatePath {
    let (folder, identifier) = first.as_str().rsplit_once('/').unwrap();
    format!("{folder}/{PREFIX}{identifier}").parse().unwrap()
}

pub(super) fn first_path(path: &StatePath) -> StatePath {
    path.as_str().replace(PREFIX, "").parse().unwrap()
}

impl World {
    /// The record with each path in it as it first was.
    pub(super) fn as_judged<'a>(&self, record: &'a Record) -> Cow<'a, Record> {
        if !self.rules.has_moves {
            return Cow::Borrowed(record);
        }
        let mut judged = Record::decode(&record.encode().replace(PREFIX, "")).unwrap();
        // Its entries in the secret store keep their names.
        judged.observed.success.clone_from(&record.observed.success);
        judged.backlog.clone_from(&record.backlog);
        Cow::Owned(judged)
    }

    pub(super) fn records_as_judged(&self) -> BTreeMap<StatePath, Record> {
        self.tables
            .records
            .values()
            .map(|record| {
                (
                    first_path(&record.path),
                    self.as_judged(record).into_owned(),
                )
            })
            .collect()
    }

    /// Where the record of the resource that was first at `first` is now.
    pub(super) fn present_path(&self, first: &StatePath) -> StatePath {
        Some(renamed(first))
            .filter(|path| self.tables.records.contains_key(path))
            .unwrap_or_else(|| first.clone())
    }
}
