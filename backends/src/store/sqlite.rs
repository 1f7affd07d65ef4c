//! The embedded store: records and items in a SQLite file.

use std::path::Path;

use async_trait::async_trait;
use rusqlite::{Connection, OptionalExtension, params};
use trimtab_schemas::{Lane, StatePath, Timestamp};

use super::{
    DueCursor, DuePage, Expect, Item, ItemKey, ItemPage, Order, Page, Row, SCANNED_ITEMS,
    SCANNED_ROWS, Store, Write, WriteOutcome, check_size, decode_row, is_active,
};
use crate::sqlite::{Database, begin, mark_as_current_format};
use crate::{Clock, IfMissing, Result, SystemClock};

pub(crate) struct SqliteStore(Database);

impl SqliteStore {
    pub(crate) async fn open(file: &Path, if_missing: IfMissing) -> Result<Self> {
        Database::open(file, if_missing).await.map(Self)
    }
}

#[async_trait]
impl Store for SqliteStore {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn is_on_one_host(&self) -> bool {
        true
    }

    fn scans_ranges(&self) -> bool {
        true
    }

    async fn init(&self) -> Result<Vec<String>> {
        Ok(vec![self.name().to_owned()])
    }

    async fn get(&self, path: &StatePath) -> Result<Option<Row>> {
        Ok(self.get_many(std::slice::from_ref(path)).await?.pop())
    }

    async fn get_many(&self, paths: &[StatePath]) -> Result<Vec<Row>> {
        let paths: std::collections::BTreeSet<StatePath> = paths.iter().cloned().collect();
        let read = move |connection: &mut Connection| {
            let mut select =
                connection.prepare_cached("SELECT path, body FROM records WHERE path = ?1")?;
            let rows = paths
                .iter()
                .map(|path| select.query_row([path.as_str()], row_of).optional());
            rows.filter_map(Result::transpose).collect()
        };
        self.0.call("read records", read).await
    }

    async fn scan(&self, prefix: &str, after: Option<String>) -> Result<Page> {
        let (from, to) = Page::range(prefix, after);
        let read = move |connection: &mut Connection| {
            let sql = "SELECT path, body FROM records WHERE path >= ?1 AND path < ?2 ORDER BY path LIMIT ?3";
            connection
                .prepare_cached(sql)?
                .query_map(params![from, to, SCANNED_ROWS as i64], row_of)?
                .collect()
        };
        self.0.call("list records", read).await.map(Page::in_order)
    }

    /// In SQLite the index has one shard, and the cursor's key is the `rowid`.
    async fn due(
        &self,
        lane: Lane,
        until: Timestamp,
        after: Option<DueCursor>,
        limit: usize,
    ) -> Result<DuePage> {
        let last = after.and_then(|cursor| cursor.0.into_values().next());
        let (last_at, last_row) = last.map_or((i64::MIN, 0), |(at, row)| {
            (at.millis(), row.parse().unwrap_or(0i64))
        });
        let read = move |connection: &mut Connection| {
            let sql = "SELECT path, due_at, rowid FROM records WHERE due_lane = ?1 AND due_at <= ?2 \
                       AND (due_at, rowid) > (?3, ?4) ORDER BY due_at, rowid LIMIT ?5";
            let mut select = connection.prepare_cached(sql)?;
            let values = params![
                lane.as_str(),
                until.millis(),
                last_at,
                last_row,
                limit as i64
            ];
            let rows = select.query_map(values, |row| row.try_into())?;
            rows.collect::<rusqlite::Result<Vec<(String, i64, i64)>>>()
        };
        let rows = self.0.call("list what is due", read).await?;
        let last = rows.last().filter(|_| rows.len() == limit);
        Ok(DuePage {
            paths: rows
                .iter()
                .filter_map(|(path, ..)| path.parse().ok())
                .collect(),
            next: last.map(|(_, at, row)| {
                DueCursor([(0, (Timestamp::from_millis(*at), row.to_string()))].into())
            }),
        })
    }

    async fn active(&self) -> Result<Vec<StatePath>> {
        let read = |connection: &mut Connection| {
            if !connection.table_exists(None, "active")? {
                return Ok(Vec::new());
            }
            let mut select = connection.prepare_cached("SELECT path FROM active")?;
            let paths = select.query_map([], |row| Ok(row.get_ref(0)?.as_str()?.parse().ok()))?;
            paths.filter_map(Result::transpose).collect()
        };
        self.0.call("list what is active", read).await
    }

    async fn commit(&self, writes: Vec<Write>) -> Result<WriteOutcome> {
        check_size(self, &writes)?;
        let commit = move |connection: &mut Connection| {
            let transaction = begin(connection)?;
            mark_as_current_format(&transaction)?;
            for write in &writes {
                if !apply(&transaction, write)? {
                    return Ok(WriteOutcome::Conflict);
                }
            }
            transaction.commit().map(|()| WriteOutcome::Written)
        };
        self.0.call("write", commit).await
    }

    async fn get_item(&self, key: &ItemKey) -> Result<Option<Item>> {
        let key = key.clone();
        self.0
            .call("read an item", move |connection| item_at(connection, &key))
            .await
    }

    async fn list_items(
        &self,
        partition: &str,
        after: Option<&str>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<Item>> {
        let (beyond, direction, start) = order.in_sql();
        let sql = format!("{SELECT_ITEMS} AND sort {beyond} ?2 ORDER BY sort {direction} LIMIT ?3");
        let (partition, after) = (partition.to_owned(), after.unwrap_or(start).to_owned());
        let read = move |connection: &mut Connection| {
            connection
                .prepare_cached(&sql)?
                .query_map(params![partition, after, limit as i64], item_of)?
                .collect()
        };
        self.0.call("list items", read).await
    }

    async fn scan_items(&self, after: Option<ItemKey>) -> Result<ItemPage> {
        let ItemKey { partition, sort } = after.unwrap_or_default();
        let sql = "SELECT partition, sort, version, expires_at, body FROM items \
                   WHERE (partition, sort) > (?1, ?2) ORDER BY partition, sort LIMIT ?3";
        let read = move |connection: &mut Connection| {
            connection
                .prepare_cached(sql)?
                .query_map(params![partition, sort, SCANNED_ITEMS as i64], item_of)?
                .collect()
        };
        self.0
            .call("list items", read)
            .await
            .map(ItemPage::in_order)
    }
}

const MARK_ACTIVE: &str = "INSERT OR IGNORE INTO active VALUES (?1)";
const UNMARK_ACTIVE: &str = "DELETE FROM active WHERE path = ?1";
const SELECT_ITEMS: &str =
    "SELECT partition, sort, version, expires_at, body FROM items WHERE partition = ?1";

fn row_of(row: &rusqlite::Row<'_>) -> rusqlite::Result<Row> {
    Ok(decode_row(
        row.get_ref(0)?.as_str()?,
        row.get_ref(1)?.as_str().unwrap_or_default(),
    ))
}

fn item_of(row: &rusqlite::Row<'_>) -> rusqlite::Result<Item> {
    Ok(Item {
        key: ItemKey {
            partition: row.get(0)?,
            sort: row.get(1)?,
        },
        version: row.get_ref(2)?.as_str()?.parse().unwrap_or_default(),
        expires_at: row.get::<_, Option<i64>>(3)?.map(Timestamp::from_millis),
        body: row.get(4)?,
    })
}

fn item_at(connection: &Connection, key: &ItemKey) -> rusqlite::Result<Option<Item>> {
    let mut select = connection.prepare_cached(&format!("{SELECT_ITEMS} AND sort = ?2"))?;
    select
        .query_row([&key.partition, &key.sort], item_of)
        .optional()
}

/// Executes `write`, and returns whether its condition held. If not, the caller must roll back.
fn apply(connection: &Connection, write: &Write) -> rusqlite::Result<bool> {
    let run = |sql: &str, values: &[&dyn rusqlite::ToSql]| {
        connection.prepare_cached(sql)?.execute(values)
    };
    let version_at =
        |key| Ok::<_, rusqlite::Error>(item_at(connection, key)?.map(|item| item.version));
    Ok(match write {
        Write::PutRecord(record, expected) => {
            let (lane, at) = record
                .due
                .map(|due| (due.lane.as_str(), due.at.millis()))
                .unzip();
            let (path, write_id, body) = (
                record.path.as_str(),
                record.write_id.to_string(),
                record.encode(),
            );
            run(
                if is_active(record) {
                    MARK_ACTIVE
                } else {
                    UNMARK_ACTIVE
                },
                params![path],
            )?;
            1 == match expected {
                None => run(
                    "INSERT OR IGNORE INTO records VALUES (?1, ?2, ?3, ?4, ?5)",
                    params![path, write_id, lane, at, body],
                )?,
                Some(expected) => run(
                    "UPDATE records SET write_id = ?2, due_lane = ?3, due_at = ?4, body = ?5 WHERE path = ?1 AND write_id = ?6",
                    params![path, write_id, lane, at, body, expected.to_string()],
                )?,
            }
        }
        Write::DeleteRecord(path, expected) => {
            run(UNMARK_ACTIVE, params![path.as_str()])?;
            1 == run(
                "DELETE FROM records WHERE path = ?1 AND write_id = ?2",
                params![path.as_str(), expected.to_string()],
            )?
        }
        Write::PutItem(item, expect) => {
            let holds = match expect {
                Expect::Anything => true,
                Expect::Absent => version_at(&item.key)?.is_none(),
                Expect::Version(version) => version_at(&item.key)? == Some(*version),
            };
            let (key, expires_at) = (&item.key, item.expires_at.map(Timestamp::millis));
            // Each item that will expire clears out a few that have, so no other task is needed.
            if expires_at.is_some() {
                let sql = "DELETE FROM items WHERE rowid IN (SELECT rowid FROM items WHERE expires_at < ?1 LIMIT 8)";
                run(sql, params![SystemClock.now().millis()])?;
            }
            let values = params![
                key.partition,
                key.sort,
                item.version.to_string(),
                expires_at,
                item.body
            ];
            run(
                "INSERT OR REPLACE INTO items VALUES (?1, ?2, ?3, ?4, ?5)",
                values,
            )?;
            holds
        }
        Write::DeleteItem(key) => {
            run(
                "DELETE FROM items WHERE partition = ?1 AND sort = ?2",
                params![key.partition, key.sort],
            )?;
            true
        }
        Write::Add(key, amount, version) => {
            let total = item_at(connection, key)?.map_or(0, |item| item.number()) + amount;
            let counter = Item {
                version: *version,
                ..Item::new(key.clone(), total.to_string().into_bytes())
            };
            apply(connection, &Write::PutItem(counter, Expect::Anything))?
        }
        Write::CheckItem(key, version) => version_at(key)? == Some(*version),
    })
}
