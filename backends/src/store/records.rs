//! Ways of reading and writing records that every caller shares.

use std::collections::HashMap;

use futures::stream::{self, BoxStream, Stream, StreamExt, TryStreamExt};
use trimtab_schemas::{Glob, Id, Record, RecordError, StatePath};

use super::index::{self, Index};
use super::{Conflicts, Row, Store, UnreadableRow, Write, WriteOutcome};
use crate::{BackendError, CallError, Clock, Result};

/// How many records one call reads, when more are wanted.
const RECORDS_PER_PAGE: usize = 1000;

/// Stamps `record` with a fresh write id, and returns the writes that replace the version it came
/// from. Pass the writes for several records through [`index::merged`].
pub fn replace(record: &mut Record, clock: &dyn Clock) -> Vec<Write> {
    let read = Some(record.write_id);
    put(record, read, clock)
}

/// Like [`replace`], for a record whose path has no row.
pub fn create(record: &mut Record, clock: &dyn Clock) -> Vec<Write> {
    record.filing = None;
    put(record, None, clock)
}

fn put(record: &mut Record, read: Option<Id>, clock: &dyn Clock) -> Vec<Write> {
    record.write_id = clock.fresh_id();
    let mut writes = index::refile(record);
    writes.push(Write::PutRecord(Box::new(record.clone()), read));
    writes
}

/// Returns the writes that delete `record`, if it is still the latest version.
pub fn delete(record: &Record, clock: &dyn Clock) -> Vec<Write> {
    let mut writes = index::unfile(record, clock.fresh_id());
    writes.push(Write::DeleteRecord(record.path.clone(), record.write_id));
    writes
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
        if store.commit(replace(&mut next, clock)).await? == WriteOutcome::Written {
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

impl FromIterator<Row> for Table {
    fn from_iter<I: IntoIterator<Item = Row>>(rows: I) -> Self {
        let mut table = Self::default();
        table.extend(rows);
        table
    }
}

impl Extend<Self> for Table {
    fn extend<I: IntoIterator<Item = Self>>(&mut self, pages: I) {
        for page in pages {
            self.records.extend(page.records);
            self.unreadable.extend(page.unreadable);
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

/// Returns the rows at `paths`, a page at a time. The pages keep the order of `paths`, but the rows
/// within a page do not.
pub fn pages_at<'a>(
    store: &'a dyn Store,
    paths: impl Stream<Item = Result<StatePath>> + Send + 'a,
    size: usize,
) -> BoxStream<'a, Result<Table>> {
    let read = move |paths: Vec<StatePath>| async move {
        Ok(Table::from_iter(store.get_many(&paths).await?))
    };
    let chunks = paths.try_chunks(store.page_size(size.min(RECORDS_PER_PAGE)));
    chunks.map_err(|error| error.1).and_then(read).boxed()
}

/// Like [`pages_at`], for paths that are at hand.
pub fn pages_of(store: &dyn Store, paths: Vec<StatePath>) -> BoxStream<'_, Result<Table>> {
    pages_at(store, stream::iter(paths).map(Ok), RECORDS_PER_PAGE)
}

/// Returns the rows whose paths match `glob`, a page at a time and in no order.
pub fn pages_matching<'a>(store: &'a dyn Store, glob: &'a Glob) -> BoxStream<'a, Result<Table>> {
    let open = async move {
        if let Some(path) = glob.as_path() {
            return Ok(pages_of(store, vec![path]));
        } else if !store.scans_ranges()
            && !glob.covers(&Glob::everything())
            && let Some(index) = Index::open(store).await?
        {
            return Ok(pages_at(
                store,
                index.paths(glob, None).await?,
                RECORDS_PER_PAGE,
            ));
        }
        let page = |rows: Vec<Row>| rows.into_iter().filter(|row| matches(glob, row)).collect();
        Ok::<_, BackendError>(pages(store, glob.prefix()).map_ok(page).boxed())
    };
    stream::once(open).try_flatten().boxed()
}

/// Returns the paths that match `glob`, in the order of [`StatePath::sort_key`], from beyond `after`.
pub async fn paths_in_order<'a>(
    store: &'a dyn Store,
    glob: &Glob,
    after: Option<&StatePath>,
) -> Result<BoxStream<'a, Result<StatePath>>> {
    // The index cannot narrow a range by digits at the end of a prefix, and a scan of a range can.
    let is_range_narrower =
        store.scans_ranges() && glob.prefix().ends_with(|c: char| c.is_ascii_digit());
    if glob.as_path().is_none()
        && !is_range_narrower
        && let Some(index) = Index::open(store).await?
    {
        return index.paths(glob, after).await;
    }
    let (mut paths, mut pages) = (Vec::new(), pages_matching(store, glob));
    while let Some(page) = pages.try_next().await? {
        paths.extend(page.records.into_iter().map(|record| record.path));
        paths.extend(
            page.unreadable
                .iter()
                .filter(|row| row.is_own())
                .filter_map(|row| row.key.parse().ok()),
        );
    }
    paths.sort_by_cached_key(StatePath::sort_key);
    let start = after.map_or(0, |after| {
        paths.partition_point(|path| path.sort_key() <= after.sort_key())
    });
    Ok(stream::iter(paths.split_off(start)).map(Ok).boxed())
}

/// Reads the rows whose paths match `glob`. Memory grows only with those.
pub async fn matching(store: &dyn Store, glob: &Glob) -> Result<Table> {
    pages_matching(store, glob).try_collect().await
}

/// Reads the records that have moved, and perhaps others.
pub async fn moved(store: &dyn Store) -> Result<Table> {
    match Index::open(store).await? {
        Some(index) => {
            pages_of(store, index.list(index::List::Moved).await?)
                .try_collect()
                .await
        }
        None => {
            scan_where(store, "", |row| {
                row.as_ref()
                    .is_ok_and(|record| !record.former_paths.is_empty())
            })
            .await
        }
    }
}

/// Reads the rows that belong to `source`. It may also return unreadable rows that do not.
pub async fn of_source(store: &dyn Store, source: &str) -> Result<Table> {
    let is_own = |record: &Record| record.desired.declared.source == source;
    let Some(index) = Index::open(store).await? else {
        return scan_where(store, "", |row| row.as_ref().map_or(true, is_own)).await;
    };
    let mut paths = index.list(index::List::Retired).await?;
    for bucket in index.sums(source).await?.keys() {
        paths.extend(
            index
                .declared_in(source, bucket)
                .await?
                .into_iter()
                .map(|(path, _)| path),
        );
    }
    let mut table: Table = pages_of(store, paths).try_collect().await?;
    table.records.retain(is_own);
    Ok(table)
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
