//! A store with DynamoDB's manners: batches are no snapshots, the index lags, and a write that landed may be
//! reported as a conflict.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::Instant;
use trimtab_backends::store::{
    DueCursor, DuePage, Expect, Item, ItemKey, Order, Page, Row, UnreadableRow, WRITES_PER_COMMIT,
    Write, WriteOutcome,
};
use trimtab_backends::{BackendError, CallError, Result, Store};
use trimtab_schemas::{Due, Lane, Record, RecordError, StatePath, Timestamp};

use super::moves::first_path;
use super::process::{Process, Role};
use super::world::World;

const LONGEST_LAG: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Tables {
    pub(super) records: BTreeMap<StatePath, Record>,
    pub(super) items: BTreeMap<String, BTreeMap<String, Item>>,
    pub(super) down_until: Option<Instant>,
    /// Rows that are damaged for good, and records that a newer trimtab has written until it is rolled forward again.
    pub(super) unreadable: BTreeMap<StatePath, RecordError>,
    /// What the index shows, and which write that came from.
    index: BTreeMap<StatePath, (u64, Option<Due>)>,
    writes: u64,
}

impl Tables {
    pub(super) fn with_unreadable_rows(count: usize) -> Self {
        let paths = (0..count).map(|number| {
            format!("sim/free/damaged/d{number}")
                .parse::<StatePath>()
                .unwrap()
        });
        let due = Due {
            at: Timestamp::default(),
            lane: Lane::Foreground,
            swept_since: None,
        };
        Self {
            unreadable: paths
                .clone()
                .map(|path| (path, RecordError::Malformed("it is damaged".to_owned())))
                .collect(),
            index: paths.map(|path| (path, (0, Some(due)))).collect(),
            ..Self::default()
        }
    }

    fn row(&self, path: &StatePath) -> Option<Row> {
        match self.unreadable.get(path) {
            Some(cause) => Some(Err(UnreadableRow {
                key: path.to_string(),
                cause: cause.clone(),
            })),
            None => self.records.get(path).cloned().map(Ok),
        }
    }

    fn item(&self, key: &ItemKey) -> Option<&Item> {
        self.items.get(&key.partition)?.get(&key.sort)
    }

    fn allows(&self, write: &Write) -> bool {
        let of_record = |path| self.records.get(path).map(|record| record.write_id);
        let of_item = |key| self.item(key).map(|item| item.version);
        match write {
            Write::PutRecord(record, expected) => of_record(&record.path) == *expected,
            Write::DeleteRecord(path, expected) => of_record(path) == Some(*expected),
            Write::PutItem(_, Expect::Anything) | Write::DeleteItem(_) | Write::Add(..) => true,
            Write::PutItem(item, Expect::Absent) => of_item(&item.key).is_none(),
            Write::PutItem(Item { key, .. }, Expect::Version(expected))
            | Write::CheckItem(key, expected) => of_item(key) == Some(*expected),
        }
    }
}

fn row_of(write: &Write) -> (&str, &str) {
    match write {
        Write::PutRecord(record, _) => ("", record.path.as_str()),
        Write::DeleteRecord(path, _) => ("", path.as_str()),
        Write::PutItem(Item { key, .. }, _)
        | Write::DeleteItem(key)
        | Write::CheckItem(key, _)
        | Write::Add(key, ..) => (&key.partition, &key.sort),
    }
}

impl World {
    fn commit(&mut self, by: Role, writes: Vec<Write>) -> WriteOutcome {
        let rows = BTreeSet::from_iter(writes.iter().map(row_of));
        assert!(
            rows.len() == writes.len() && rows.len() <= WRITES_PER_COMMIT,
            "DynamoDB refuses {writes:?}"
        );
        // Transactions that meet may both be turned away.
        if !writes.iter().all(|write| self.tables.allows(write))
            || (writes.len() > 1 && self.chance(self.faults.throttled))
        {
            return WriteOutcome::Conflict;
        }
        self.count("commit");
        let has_put = writes
            .iter()
            .any(|write| matches!(write, Write::PutRecord(..)));
        let mut moved = None;
        for write in writes {
            match write {
                Write::DeleteRecord(path, _) if has_put => {
                    self.tables.unreadable.remove(&path);
                    moved = self.tables.records.remove(&path);
                }
                Write::DeleteRecord(path, _) => self.put(by, path, None, None),
                Write::PutRecord(record, _) => {
                    self.put(by, record.path.clone(), Some(*record), moved.take())
                }
                Write::PutItem(item, _) => {
                    if let Some(event) = self.judge.item_written(by, &item) {
                        self.count(event);
                    }
                    self.tables
                        .items
                        .entry(item.key.partition.clone())
                        .or_default()
                        .insert(item.key.sort.clone(), item);
                }
                Write::DeleteItem(key) => drop(
                    self.tables
                        .items
                        .entry(key.partition)
                        .or_default()
                        .remove(&key.sort),
                ),
                Write::Add(key, amount, version) => {
                    let total = self.tables.item(&key).map_or(0, Item::number) + amount;
                    let counter = Item {
                        version,
                        ..Item::new(key.clone(), total.to_string().into_bytes())
                    };
                    self.tables
                        .items
                        .entry(key.partition)
                        .or_default()
                        .insert(key.sort, counter);
                }
                Write::CheckItem(..) => {}
            }
        }
        // The SDK sent it again.
        if self.befalls("lost reply", self.faults.lost_reply) {
            WriteOutcome::Conflict
        } else {
            WriteOutcome::Written
        }
    }

    /// `moved` is the record that the same transaction took from another path.
    fn put(&mut self, by: Role, path: StatePath, new: Option<Record>, moved: Option<Record>) {
        if moved.is_some() {
            self.count("move");
        }
        self.tables.unreadable.remove(&path);
        let (old, now) = (self.tables.records.remove(&path).or(moved), self.now());
        if self.rules.has_moves
            && self
                .tables
                .records
                .keys()
                .any(|other| first_path(other) == first_path(&path))
        {
            self.judge.fail(format!(
                "promise 10: {path} has a record under each of its paths"
            ));
        }
        self.note(format_args!(
            "{by:?} writes {path}: {}",
            Summary(new.as_ref(), now)
        ));
        let [before, after] =
            [&old, &new].map(|record| record.as_ref().map(|record| self.as_judged(record)));
        if let Some(event) =
            self.judge
                .record_written(by, &path, [before.as_deref(), after.as_deref()], now)
        {
            self.count(event);
        }
        self.tables.writes += 1;
        let entry = (
            self.tables.writes,
            new.as_ref().and_then(|record| record.due),
        );
        self.tables
            .records
            .extend(new.map(|record| (path.clone(), record)));
        let index = move |world: &mut Self| {
            let shown = world.tables.index.entry(path).or_default();
            if shown.0 < entry.0 {
                *shown = entry;
            }
        };
        if self.befalls("index lag", self.faults.index_lag) {
            let lag = self.a_while(LONGEST_LAG);
            self.later(lag, index);
        } else {
            index(self);
        }
    }
}

struct Summary<'a>(Option<&'a Record>, Timestamp);

impl std::fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Some(Record {
            desired,
            observed,
            run,
            due,
            outbox,
            slots,
            member,
            stall,
            backlog,
            ..
        }) = self.0
        else {
            return f.write_str("removed");
        };
        let flags = [
            (desired.declared.delete, " delete"),
            (desired.orphaned, " orphaned"),
            (observed.parked, " parked"),
            (!outbox.is_empty(), " outbox"),
            (stall.is_some(), " stalled"),
            (backlog.is_some(), " backlog"),
        ];
        write!(
            f,
            "generation {}/{}",
            observed.applied_generation, desired.generation
        )?;
        flags
            .iter()
            .filter(|(is_set, _)| *is_set)
            .try_for_each(|(_, name)| f.write_str(name))?;
        run.iter()
            .try_for_each(|run| write!(f, " run {:.8}", run.id.to_string()))?;
        slots.iter().try_for_each(|slot| write!(f, " {slot:?}"))?;
        member
            .iter()
            .try_for_each(|member| write!(f, " {member:?}"))?;
        due.iter()
            .try_for_each(|due| write!(f, " due in {:?}", due.at.since(self.1)))
    }
}

impl Process {
    async fn ask_store<T: Send>(
        &self,
        effect: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> Result<T> {
        let unless_down = |world: &mut World| {
            world
                .tables
                .down_until
                .is_none_or(|until| until <= Instant::now())
                .then(|| effect(world))
        };
        self.call(unless_down).await?.ok_or_else(|| {
            BackendError::new(
                "simulated",
                "reach the store",
                CallError::passing("it is down"),
            )
        })
    }
}

#[async_trait]
impl Store for Process {
    fn name(&self) -> &str {
        "the simulated store"
    }

    fn page_size(&self, _usual: usize) -> usize {
        self.world.lock().rules.page_size
    }

    async fn init(&self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    async fn get(&self, path: &StatePath) -> Result<Option<Row>> {
        let path = path.clone();
        self.ask_store(move |world| world.tables.row(&path)).await
    }

    async fn get_many(&self, paths: &[StatePath]) -> Result<Vec<Row>> {
        let (mut paths, mut rows) = (Vec::from_iter(BTreeSet::from_iter(paths)), Vec::new());
        self.world.lock().rng.shuffle(&mut paths);
        for path in paths {
            rows.extend(self.get(path).await?);
        }
        Ok(rows)
    }

    async fn scan_items(&self, _: Option<ItemKey>) -> Result<trimtab_backends::store::ItemPage> {
        unreachable!("only a migration scans items")
    }

    async fn scan(&self, prefix: &str, after: Option<String>) -> Result<Page> {
        let prefix = prefix.to_owned();
        self.ask_store(move |world| {
            let from = after.map_or(Unbounded, |after| {
                Excluded(after.parse::<StatePath>().unwrap())
            });
            let (tables, size) = (&world.tables, world.rules.page_size);
            let paths = BTreeSet::from_iter(
                tables
                    .records
                    .keys()
                    .chain(tables.unreadable.keys())
                    .filter(|path| path.as_str().starts_with(&prefix))
                    .cloned(),
            );
            let paths = Vec::from_iter(paths.range((from, Unbounded)).take(size));
            let next = paths.get(size - 1).map(|path| path.to_string());
            Page {
                rows: paths
                    .into_iter()
                    .filter_map(|path| tables.row(path))
                    .collect(),
                next,
            }
        })
        .await
    }

    async fn due(
        &self,
        lane: Lane,
        until: Timestamp,
        after: Option<DueCursor>,
        _: usize,
    ) -> Result<DuePage> {
        let last = after.and_then(|cursor| cursor.0.into_values().next());
        self.ask_store(move |world| {
            let timers = world
                .tables
                .index
                .iter()
                .filter_map(|(path, (_, due))| Some((path, (*due)?)));
            let due = timers.filter(|(_, due)| due.lane == lane && due.at <= until);
            let mut entries = Vec::from_iter(due.map(|(path, due)| (due.at, path.to_string())));
            entries.retain(|entry| Some(entry) > last.as_ref());
            entries.sort();
            entries.truncate(world.rules.page_size);
            let next = entries
                .get(world.rules.page_size - 1)
                .map(|last| DueCursor([(0, last.clone())].into()));
            DuePage {
                paths: entries
                    .iter()
                    .map(|(_, path)| path.parse().unwrap())
                    .collect(),
                next,
            }
        })
        .await
    }

    async fn active(&self) -> Result<Vec<StatePath>> {
        self.ask_store(|world| {
            let active = world.tables.records.values().filter(|record| {
                record
                    .filing
                    .as_ref()
                    .is_some_and(|filing| filing.is_active)
            });
            active.map(|record| record.path.clone()).collect()
        })
        .await
    }

    async fn commit(&self, writes: Vec<Write>) -> Result<WriteOutcome> {
        let by = self.role;
        self.before_a_write().await;
        let outcome = self.ask_store(move |world| world.commit(by, writes)).await;
        self.after_a_commit().await;
        outcome
    }

    async fn get_item(&self, key: &ItemKey) -> Result<Option<Item>> {
        let key = key.clone();
        self.ask_store(move |world| world.tables.item(&key).cloned())
            .await
    }

    async fn list_items(
        &self,
        partition: &str,
        after: Option<&str>,
        order: Order,
        limit: usize,
    ) -> Result<Vec<Item>> {
        assert_eq!(
            order,
            Order::Ascending,
            "only history is read backwards, and only by commands"
        );
        let (partition, from) = (
            partition.to_owned(),
            after.map_or(Unbounded, |after| Excluded(after.to_owned())),
        );
        self.ask_store(move |world| {
            let items = world
                .tables
                .items
                .get(&partition)
                .map(|items| items.range((from, Unbounded)));
            items
                .into_iter()
                .flatten()
                .map(|(_, item)| item.clone())
                .take(limit)
                .collect()
        })
        .await
    }
}
