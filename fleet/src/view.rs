//! Reads records and works out their statuses, for the commands and routes that show resources.

use std::collections::{BTreeSet, HashSet};

use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use trimtab_backends::store::records::{self, Table};
use trimtab_backends::store::{UnreadableRow, edges, pauses, rollouts};
use trimtab_backends::{Clock, Store, SystemClock};
use trimtab_engine::{Controls, Fleet, Known, Status};
use trimtab_schemas::{Glob, Pauses, Record, StatePath, Timestamp};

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
            Scope::Paths(paths) => {
                let mut own = Table::default();
                own.extend(
                    store
                        .get_many(&Vec::from_iter(paths.iter().cloned()))
                        .await?,
                );
                with_neighbours(store, own, &mut controls).await?
            }
            Scope::Glob(glob) if !glob.covers(&Glob::everything()) => {
                with_neighbours(store, records::matching(store, glob).await?, &mut controls).await?
            }
            Scope::Source(name) => {
                with_neighbours(store, records::of_source(store, name).await?, &mut controls)
                    .await?
            }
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
            row.is_own() && row.key.parse().is_ok_and(|path| scope.holds_path(&path))
        });
        let now = SystemClock.now();
        Ok(Self {
            entries: entries_of(records, scope, &controls, now),
            unreadable,
            pauses: controls.pauses,
            now,
        })
    }

    pub fn is_settled(&self) -> bool {
        self.entries.iter().all(|entry| entry.status.at_rest)
    }
}

/// Some resources with their statuses.
#[derive(Debug)]
pub struct Page {
    /// Sorted by [`StatePath::sort_key`].
    pub entries: Vec<Entry>,
    /// trimtab's rows that this version cannot read.
    pub unreadable: Vec<UnreadableRow>,
}

/// Returns the resources that match `glob`, from beyond `after`, in pages of up to `size`. Unlike a
/// [`View`], that needs no more memory for a larger fleet.
pub async fn in_order<'a>(
    store: &'a dyn Store,
    glob: &Glob,
    after: Option<&StatePath>,
    size: usize,
) -> Result<BoxStream<'a, Result<Page>>> {
    let paths = records::paths_in_order(store, glob, after).await?;
    let pauses = pauses::get(store).await?.0;
    Ok(with_statuses(
        store,
        pauses,
        records::pages_at(store, paths, size),
    ))
}

/// Works out the statuses of each page of records.
pub(crate) fn with_statuses<'a>(
    store: &'a dyn Store,
    pauses: Pauses,
    pages: BoxStream<'a, trimtab_backends::Result<Table>>,
) -> BoxStream<'a, Result<Page>> {
    let page = move |own: Table| {
        let mut controls = Controls {
            pauses: pauses.clone(),
            ..Controls::default()
        };
        async move {
            let unreadable = own
                .unreadable
                .iter()
                .filter(|row| row.is_own())
                .cloned()
                .collect();
            let scope = Scope::Paths(
                own.records
                    .iter()
                    .map(|record| record.path.clone())
                    .collect(),
            );
            let records = with_neighbours(store, own, &mut controls).await?.records;
            Ok(Page {
                entries: entries_of(records, &scope, &controls, SystemClock.now()),
                unreadable,
            })
        }
    };
    pages.err_into().and_then(page).boxed()
}

/// Works out the status of each record that is in `scope`. The others are those that it depends on.
fn entries_of(
    records: Vec<Record>,
    scope: &Scope,
    controls: &Controls,
    now: Timestamp,
) -> Vec<Entry> {
    let mut known: Known = records
        .into_iter()
        .map(|record| (record.path.clone(), Some(record)))
        .collect();
    let mut fleet = Fleet::new(&known, controls, now);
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
    statuses.into_iter().filter_map(entry).collect()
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

/// Adds to `table` all the records that its statuses depend on. Each path is read once, so the loop
/// ends even in a cycle.
async fn with_neighbours(
    store: &dyn Store,
    mut table: Table,
    controls: &mut Controls,
) -> Result<Table> {
    let mut asked =
        HashSet::<StatePath>::from_iter(table.records.iter().map(|record| record.path.clone()));
    asked.extend(
        table
            .unreadable
            .iter()
            .filter_map(|row| row.key.parse().ok()),
    );
    let mut done = 0;
    while done < table.records.len() {
        let mut level = Vec::new();
        for record in &table.records[done..] {
            level.extend(read_rollout(store, record, controls).await?);
            if record.desired.declared.delete {
                level.extend(edges::dependants(store, &record.path, None, DEPENDANTS_READ).await?);
            } else {
                level.extend(record.desired.declared.parents.iter().cloned());
            }
        }
        done = table.records.len();
        level.retain(|path| asked.insert(path.clone()));
        if !level.is_empty() {
            table.extend(store.get_many(&level).await?);
        }
    }
    Ok(table)
}
