//! Records and items in PostgreSQL. `postgres.sql` has the tables, and the function that commits.

use async_trait::async_trait;
use trimtab_schemas::{Id, Lane, StatePath, Timestamp};

use super::{
    DueCursor, DuePage, Expect, Item, ItemKey, ItemPage, Order, Page, Row, SCANNED_ITEMS,
    SCANNED_ROWS, Store, Write, WriteOutcome, check_size, decode_row, is_active,
};
use crate::Result;
use crate::postgres::{Database, PostgresAddress, Values};

const CONNECTIONS: usize = 6;
const SELECT_ITEMS: &str = "SELECT partition, sort, version, expires_at, body FROM {schema}.items";

pub(crate) struct PostgresStore(Database);

impl PostgresStore {
    pub(crate) fn open(address: &PostgresAddress) -> Result<Self> {
        Database::open(address, CONNECTIONS).map(Self)
    }

    async fn rows(&self, action: &str, rest: &str, values: &Values<'_>) -> Result<Vec<Row>> {
        let found = self
            .0
            .query(
                action,
                &format!("SELECT path, body FROM {{schema}}.records {rest}"),
                values,
            )
            .await?;
        Ok(found
            .iter()
            .map(|row| decode_row(row.get(0), row.get(1)))
            .collect())
    }

    async fn items(&self, action: &str, rest: &str, values: &Values<'_>) -> Result<Vec<Item>> {
        let item = |row: &tokio_postgres::Row| Item {
            key: ItemKey {
                partition: row.get(0),
                sort: row.get(1),
            },
            version: row.get::<_, &str>(2).parse().unwrap_or_default(),
            expires_at: row.get::<_, Option<i64>>(3).map(Timestamp::from_millis),
            body: row.get(4),
        };
        Ok(self
            .0
            .query(action, &format!("{SELECT_ITEMS} {rest}"), values)
            .await?
            .iter()
            .map(item)
            .collect())
    }
}

#[async_trait]
impl Store for PostgresStore {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn scans_ranges(&self) -> bool {
        true
    }

    async fn init(&self) -> Result<Vec<String>> {
        self.0.create(include_str!("postgres.sql")).await?;
        Ok(vec![self.name().to_owned()])
    }

    async fn get(&self, path: &StatePath) -> Result<Option<Row>> {
        Ok(self
            .rows("read a record", "WHERE path = $1", &[&path.as_str()])
            .await?
            .pop())
    }

    async fn get_many(&self, paths: &[StatePath]) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for part in paths.chunks(SCANNED_ROWS) {
            let keys = Vec::from_iter(part.iter().map(StatePath::as_str));
            rows.extend(
                self.rows("read records", "WHERE path = ANY ($1)", &[&keys])
                    .await?,
            );
        }
        Ok(rows)
    }

    async fn scan(&self, prefix: &str, after: Option<String>) -> Result<Page> {
        let (from, to) = Page::range(prefix, after);
        let rest = format!("WHERE path >= $1 AND path < $2 ORDER BY path LIMIT {SCANNED_ROWS}");
        Ok(Page::in_order(
            self.rows("list records", &rest, &[&from, &to]).await?,
        ))
    }

    /// The index has one shard.
    async fn due(
        &self,
        lane: Lane,
        until: Timestamp,
        after: Option<DueCursor>,
        limit: usize,
    ) -> Result<DuePage> {
        let last = after.and_then(|cursor| cursor.0.into_values().next());
        let (last_at, last_path) =
            last.map_or((i64::MIN, String::new()), |(at, path)| (at.millis(), path));
        let sql = "SELECT path, due_at FROM {schema}.records WHERE due_lane = $1 AND due_at <= $2 \
                   AND (due_at, path) > ($3, $4) ORDER BY due_at, path LIMIT $5";
        let rows = self
            .0
            .query(
                "list what is due",
                sql,
                &[
                    &lane.as_str(),
                    &until.millis(),
                    &last_at,
                    &last_path,
                    &(limit as i64),
                ],
            )
            .await?;
        let last = rows.last().filter(|_| rows.len() == limit);
        Ok(DuePage {
            paths: rows
                .iter()
                .filter_map(|row| row.get::<_, &str>(0).parse().ok())
                .collect(),
            next: last.map(|row| {
                DueCursor([(0, (Timestamp::from_millis(row.get(1)), row.get(0)))].into())
            }),
        })
    }

    async fn active(&self) -> Result<Vec<StatePath>> {
        let sql = "SELECT path FROM {schema}.records WHERE is_active";
        let rows = self.0.query("list what is active", sql, &[]).await?;
        Ok(rows
            .iter()
            .filter_map(|row| row.get::<_, &str>(0).parse().ok())
            .collect())
    }

    async fn commit(&self, writes: Vec<Write>) -> Result<WriteOutcome> {
        check_size(self, &writes)?;
        let all = Vec::from_iter(writes.into_iter().map(Statement::from));
        fn column<'a, T>(all: &'a [Statement], field: impl Fn(&'a Statement) -> T) -> Vec<T> {
            all.iter().map(field).collect()
        }
        let text = |id: Option<Id>| id.map(|id| id.to_string());
        let values: &Values<'_> = &[
            &column(&all, |one| one.kind),
            &column(&all, |one| &one.key.partition),
            &column(&all, |one| &one.key.sort),
            &column(&all, |one| text(one.expected)),
            &column(&all, |one| text(one.version)),
            &column(&all, |one| one.lane.map(Lane::as_str)),
            &column(&all, |one| one.at.map(Timestamp::millis)),
            &column(&all, |one| &one.body),
            &column(&all, |one| one.is_active),
        ];
        let rows = self
            .0
            .query(
                "write",
                "SELECT {schema}.commit_writes($1, $2, $3, $4, $5, $6, $7, $8, $9)",
                values,
            )
            .await?;
        Ok(if rows.iter().any(|row| row.get(0)) {
            WriteOutcome::Written
        } else {
            WriteOutcome::Conflict
        })
    }

    async fn get_item(&self, key: &ItemKey) -> Result<Option<Item>> {
        Ok(self
            .items(
                "read an item",
                "WHERE partition = $1 AND sort = $2",
                &[&key.partition, &key.sort],
            )
            .await?
            .pop())
    }

    async fn list_items(
        &self,
        partition: &str,
        after: Option<&str>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<Item>> {
        let (beyond, direction, start) = order.in_sql();
        let rest =
            format!("WHERE partition = $1 AND sort {beyond} $2 ORDER BY sort {direction} LIMIT $3");
        self.items(
            "list items",
            &rest,
            &[&partition, &after.unwrap_or(start), &(limit as i64)],
        )
        .await
    }

    async fn scan_items(&self, after: Option<ItemKey>) -> Result<ItemPage> {
        let ItemKey { partition, sort } = after.unwrap_or_default();
        let rest = format!(
            "WHERE (partition, sort) > ($1, $2) ORDER BY partition, sort LIMIT {SCANNED_ITEMS}"
        );
        Ok(ItemPage::in_order(
            self.items("list items", &rest, &[&partition, &sort])
                .await?,
        ))
    }
}

/// One write, as `commit_writes` takes it.
#[derive(Default)]
struct Statement {
    kind: &'static str,
    /// A record has an empty partition.
    key: ItemKey,
    expected: Option<Id>,
    version: Option<Id>,
    lane: Option<Lane>,
    /// When a record is due, or an item expires.
    at: Option<Timestamp>,
    body: Vec<u8>,
    is_active: bool,
}

impl From<Write> for Statement {
    fn from(write: Write) -> Self {
        let key_of = |path: &StatePath| ItemKey {
            partition: String::new(),
            sort: path.to_string(),
        };
        let on = |kind, key, expected| Self {
            kind,
            key,
            expected,
            ..Self::default()
        };
        match write {
            Write::PutRecord(record, expected) => Self {
                version: Some(record.write_id),
                lane: record.due.map(|due| due.lane),
                at: record.due.map(|due| due.at),
                body: record.encode().into_bytes(),
                is_active: is_active(&record),
                ..on(
                    if expected.is_some() {
                        "replace record"
                    } else {
                        "create record"
                    },
                    key_of(&record.path),
                    expected,
                )
            },
            Write::DeleteRecord(path, expected) => {
                on("delete record", key_of(&path), Some(expected))
            }
            Write::PutItem(item, expect) => {
                let (kind, expected) = match expect {
                    Expect::Anything => ("put item", None),
                    Expect::Absent => ("create item", None),
                    Expect::Version(version) => ("replace item", Some(version)),
                };
                Self {
                    version: Some(item.version),
                    at: item.expires_at,
                    body: item.body,
                    ..on(kind, item.key, expected)
                }
            }
            Write::DeleteItem(key) => on("delete item", key, None),
            Write::Add(key, amount, version) => Self {
                version: Some(version),
                body: amount.to_string().into_bytes(),
                ..on("add to item", key, None)
            },
            Write::CheckItem(key, version) => on("check item", key, Some(version)),
        }
    }
}
