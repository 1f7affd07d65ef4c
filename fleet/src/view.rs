//! Reads records and works out their statuses, for the commands and routes that show resources.

use std::collections::BTreeSet;

use trimtab_backends::store::records::{self, Table};
use trimtab_backends::store::{UnreadableRow, edges, followers, pauses, rollouts};
use trimtab_backends::{Clock, Store, SystemClock};
use trimtab_engine::{Controls, Fleet, Known, Status};
use trimtab_schemas::follower::Follower;
use trimtab_schemas::{Glob, Pauses, Record, RecordError, StatePath, Timestamp};

use crate::error::Result;

/// How many dependants of a resource that is being deleted are read: enough to name what its
/// Destroy waits for.
const DEPENDANTS_READ: usize = 100;

/// Which resources a [`View`] holds.
#[derive(Clone, Debug)]
pub enum Scope {
    All,
    Glob(Glob),
    Source(String),
    /// Exactly these paths. They are read by key, without scanning the table.
    Paths(BTreeSet<StatePath>),
}

impl Scope {
    pub fn of(glob: Option<Glob>) -> Self {
        glob.map_or(Self::All, |glob| {
            glob.as_path()
                .map_or(Self::Glob(glob), |path| Self::Paths([path].into()))
        })
    }

    fn holds_path(&self, path: &StatePath) -> bool {
        match self {
            Self::All | Self::Source(_) => true,
            Self::Glob(glob) => glob.matches(path),
            Self::Paths(paths) => paths.contains(path),
        }
    }

    fn holds(&self, record: &Record) -> bool {
        self.holds_path(&record.path)
            && !matches!(self, Self::Source(name) if *name != record.desired.declared.source)
    }
}

#[derive(Debug)]
pub struct Entry {
    pub record: Record,
    pub status: Status,
}

/// The resources in one [`Scope`] with their statuses, as read at `now`.
#[derive(Debug)]
pub struct View {
    /// Sorted by [`StatePath::sort_key`].
    pub entries: Vec<Entry>,
    /// trimtab's rows in the scope that this version cannot read.
    pub unreadable: Vec<UnreadableRow>,
    pub pauses: Pauses,
    /// Read only for [`Scope::All`].
    pub followers: Vec<Follower>,
    pub now: Timestamp,
}

impl View {
    pub async fn load(store: &dyn Store, scope: &Scope) -> Result<Self> {
        Self::load_as_if(store, scope, |_| {}).await
    }

    /// Returns the view as it would be after `change` to each record in the scope.
    pub(crate) async fn load_as_if(
        store: &dyn Store,
        scope: &Scope,
        change: impl Fn(&mut Record),
    ) -> Result<Self> {
        let mut controls = Controls {
            pauses: pauses::get(store).await?.0,
            ..Controls::default()
        };
        let Table {
            mut records,
            mut unreadable,
        } = match scope {
            Scope::Paths(paths) => neighbourhood(store, paths, &mut controls).await?,
            _ => records::scan_all(store).await?,
        };
        records
            .iter_mut()
            .filter(|record| scope.holds(record))
            .for_each(change);
        for record in &records {
            read_rollout(store, record, &mut controls).await?;
        }
        unreadable.retain(|row| {
            row.cause != RecordError::Foreign
                && row.key.parse().is_ok_and(|path| scope.holds_path(&path))
        });
        let followers = match scope {
            Scope::All => followers::list(store).await?,
            _ => Vec::new(),
        };
        let now = SystemClock.now();
        let mut known: Known = records
            .into_iter()
            .map(|record| (record.path.clone(), Some(record)))
            .collect();
        let mut fleet = Fleet::new(&known, &controls, now);
        let in_scope = known
            .values()
            .flatten()
            .filter(|record| scope.holds(record));
        let mut statuses: Vec<_> = in_scope
            .map(|record| (record.path.clone(), fleet.status(record)))
            .collect();
        statuses.sort_by_cached_key(|(path, _)| path.sort_key());
        let entry = |(path, status)| {
            Some(Entry {
                record: known.remove(&path)??,
                status,
            })
        };
        Ok(Self {
            entries: statuses.into_iter().filter_map(entry).collect(),
            unreadable,
            pauses: controls.pauses,
            followers,
            now,
        })
    }

    pub fn is_settled(&self) -> bool {
        self.entries.iter().all(|entry| entry.status.at_rest)
    }
}

/// Reads the state of the record's rollout into `controls`, and returns the member that later waves
/// wait for. Returns `None` if the record is in no rollout or the state was already read.
async fn read_rollout(
    store: &dyn Store,
    record: &Record,
    controls: &mut Controls,
) -> Result<Option<StatePath>> {
    let Some(name) = record
        .member
        .map(|_| record.rollout())
        .filter(|name| !controls.rollouts.contains_key(name))
    else {
        return Ok(None);
    };
    let state = rollouts::get(store, &name).await?;
    Ok(controls
        .rollouts
        .entry(name)
        .or_insert(state)
        .first
        .clone()
        .map(|(_, path)| path))
}

/// Reads the records at `paths`, and all the records that their statuses depend on. Each path is
/// read once, so the loop ends even in a cycle.
async fn neighbourhood(
    store: &dyn Store,
    paths: &BTreeSet<StatePath>,
    controls: &mut Controls,
) -> Result<Table> {
    let (mut table, mut asked) = (Table::default(), paths.clone());
    let mut level: Vec<StatePath> = paths.iter().cloned().collect();
    while !level.is_empty() {
        let rows = store.get_many(&std::mem::take(&mut level)).await?;
        for record in rows.iter().flatten() {
            level.extend(read_rollout(store, record, controls).await?);
            if record.desired.declared.delete {
                level.extend(edges::dependants(store, &record.path, None, DEPENDANTS_READ).await?);
            } else {
                level.extend(record.desired.declared.parents.iter().cloned());
            }
        }
        level.retain(|path| asked.insert(path.clone()));
        table.extend(rows);
    }
    Ok(table)
}
