//! Ways of reading and writing records that every caller shares.

use std::collections::HashMap;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use trimtab_schemas::{Glob, Record, RecordError, StatePath};

use super::{Conflicts, Row, Store, UnreadableRow, Write, WriteOutcome};
use crate::{BackendError, CallError, Clock, Result};

/// Stamps `record` with a fresh write id, and gives the write that replaces the version it came
/// from.
pub fn replace(record: &mut Record, clock: &dyn Clock) -> Write {
    let read = std::mem::replace(&mut record.write_id, clock.fresh_id());
    Write::PutRecord(Box::new(record.clone()), Some(read))
}

/// Writes `change(record)`, and after each conflict reads the record and tries again. If `change`
/// returns `None`, nothing is written. Returns the record as it then is, or `None` if it is gone.
pub async fn update(
    store: &dyn Store,
    clock: &dyn Clock,
    mut record: Record,
    change: impl Fn(&Record) -> Option<Record>,
) -> Result<Option<Record>> {
    let path = record.path.clone();
    let mut conflicts = Conflicts::new(store, clock, path.as_str());
    loop {
        let Some(mut next) = change(&record) else {
            return Ok(Some(record));
        };
        if store.commit(vec![replace(&mut next, clock)]).await? == WriteOutcome::Written {
            return Ok(Some(next));
        }
        conflicts.wait().await?;
        match get(store, &record.path).await? {
            Some(current) => record = current,
            None => return Ok(None),
        }
    }
}

/// Reads a record. Unlike [`Store::get`], it treats an unreadable row as an error.
pub async fn get(store: &dyn Store, path: &StatePath) -> Result<Option<Record>> {
    let row = store.get(path).await?;
    row.transpose().map_err(|row| {
        BackendError::new(
            store.name(),
            format!("use {path}"),
            CallError::needs_person(row.cause),
        )
    })
}

/// Reads the records of `paths`, and leaves out rows that no version of trimtab could read. A row
/// of a newer format is an error: taking it for absent would drop work that an upgraded worker can
/// do.
pub async fn get_known_formats(store: &dyn Store, paths: &[StatePath]) -> Result<Vec<Record>> {
    let mut table = Table::default();
    table.extend(store.get_many(paths).await?);
    match table
        .unreadable
        .into_iter()
        .find(|row| matches!(row.cause, RecordError::NewerFormat(_)))
    {
        Some(row) => Err(BackendError::new(
            store.name(),
            format!("use {}", row.key),
            CallError::needs_person(row.cause),
        )),
        None => Ok(table.records),
    }
}

/// Returns an entry for each of `paths`, which is `None` where there is no readable record.
pub async fn get_each(
    store: &dyn Store,
    paths: &[StatePath],
) -> Result<HashMap<StatePath, Option<Record>>> {
    let mut found: HashMap<_, _> = paths.iter().map(|path| (path.clone(), None)).collect();
    let records = get_known_formats(store, paths).await?.into_iter();
    found.extend(records.map(|record| (record.path.clone(), Some(record))));
    Ok(found)
}

#[derive(Debug, Default)]
pub struct Table {
    pub records: Vec<Record>,
    pub unreadable: Vec<UnreadableRow>,
}

impl Extend<Row> for Table {
    fn extend<I: IntoIterator<Item = Row>>(&mut self, rows: I) {
        for row in rows {
            match row {
                Ok(record) => self.records.push(record),
                Err(row) => self.unreadable.push(row),
            }
        }
    }
}

/// Returns the rows whose keys start with `prefix`, a page at a time. They are not a snapshot: each
/// row is read at its own moment.
pub fn pages<'a>(store: &'a dyn Store, prefix: &'a str) -> BoxStream<'a, Result<Vec<Row>>> {
    let next = move |after: Option<Option<String>>| async move {
        let Some(after) = after else { return Ok(None) };
        let page = store.scan(prefix, after).await?;
        Ok(Some((page.rows, page.next.map(Some))))
    };
    stream::try_unfold(Some(None), next).boxed()
}

/// Reads every row into memory.
pub async fn scan_all(store: &dyn Store) -> Result<Table> {
    scan_where(store, "", |_| true).await
}

/// Returns the rows whose paths match `glob`, a page at a time.
pub fn pages_matching<'a>(store: &'a dyn Store, glob: &'a Glob) -> BoxStream<'a, Result<Table>> {
    let page = |rows: Vec<Row>| {
        let mut table = Table::default();
        table.extend(rows.into_iter().filter(|row| matches(glob, row)));
        table
    };
    pages(store, glob.prefix()).map_ok(page).boxed()
}

/// Reads the rows whose paths match `glob`. Memory grows only with those.
pub async fn matching(store: &dyn Store, glob: &Glob) -> Result<Table> {
    scan_where(store, glob.prefix(), |row| matches(glob, row)).await
}

fn matches(glob: &Glob, row: &Row) -> bool {
    match row {
        Ok(record) => glob.matches(&record.path),
        Err(row) => row.key.parse().is_ok_and(|path| glob.matches(&path)),
    }
}

/// Reads the rows whose keys start with `prefix`, and keeps those that are wanted.
pub async fn scan_where(
    store: &dyn Store,
    prefix: &str,
    is_wanted: impl Fn(&Row) -> bool,
) -> Result<Table> {
    let (mut table, mut pages) = (Table::default(), pages(store, prefix));
    while let Some(rows) = pages.try_next().await? {
        table.extend(rows.into_iter().filter(&is_wanted));
    }
    Ok(table)
}
