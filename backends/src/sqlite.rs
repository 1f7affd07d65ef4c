//! The SQLite file that the embedded store and queue share.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use tokio::sync::Semaphore;

use crate::{BackendError, CallError, Result, files};

const SCHEMA_VERSION: u32 = 2;
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
/// One call uses the connection, and the next stands ready. More would only wait, each on a thread
/// with a heap of its own.
const THREADS: usize = 2;

const SCHEMA: &str = "
CREATE TABLE records (
    path TEXT PRIMARY KEY, write_id TEXT NOT NULL, due_lane TEXT, due_at INTEGER, body TEXT NOT NULL);
CREATE INDEX records_due ON records (due_lane, due_at) WHERE due_at IS NOT NULL;
CREATE TABLE items (
    partition TEXT NOT NULL, sort TEXT NOT NULL, version TEXT NOT NULL, expires_at INTEGER, body BLOB NOT NULL,
    PRIMARY KEY (partition, sort));
CREATE INDEX items_expiry ON items (expires_at) WHERE expires_at IS NOT NULL;
CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, lane TEXT NOT NULL, visible_at INTEGER NOT NULL,
    deliveries INTEGER NOT NULL DEFAULT 0, body BLOB NOT NULL);
CREATE INDEX messages_visible ON messages (lane, visible_at);
CREATE TABLE dead_letters (id TEXT PRIMARY KEY, cause TEXT NOT NULL, body BLOB NOT NULL);
";

/// The table that format 1 lacks. The first write to the store creates it.
const ACTIVE_TABLE: &str =
    "CREATE TABLE IF NOT EXISTS active (path TEXT PRIMARY KEY) WITHOUT ROWID";

/// What to do about a SQLite file that does not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfMissing {
    Create,
    /// Use an empty database in memory. This is for commands that only read, and so must leave no
    /// file behind.
    TreatAsEmpty,
    /// Read it as empty and refuse every write, until another process creates it.
    Await,
}

#[derive(Clone)]
pub(crate) struct Database {
    name: Arc<str>,
    opened: Arc<Mutex<Opened>>,
    threads: Arc<Semaphore>,
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

struct Opened {
    connection: Connection,
    file: PathBuf,
    /// The device and inode of the file that `connection` has open. `None` for an empty database in
    /// memory.
    identity: Option<(u64, u64)>,
    /// The file does not exist yet, and is opened once it does.
    is_awaited: bool,
}

fn identity_of(file: &Path) -> Option<(u64, u64)> {
    file.metadata().ok().map(|found| (found.dev(), found.ino()))
}

impl Opened {
    fn new(file: PathBuf, if_missing: IfMissing) -> Result<Self, Failure> {
        let is_absent = if_missing != IfMissing::Create && !file.try_exists()?;
        let connection = connect(&file, is_absent)?;
        let is_awaited = is_absent && if_missing == IfMissing::Await;
        if is_awaited {
            connection.pragma_update(None, "query_only", true)?;
        }
        Ok(Self {
            connection,
            identity: identity_of(&file).filter(|_| !is_absent),
            file,
            is_awaited,
        })
    }

    /// Runs `work`, after reopening a file that was replaced or has appeared. Fails if the file was
    /// removed, because SQLite would go on writing to it where no one else could read.
    fn call<T>(
        &mut self,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>,
    ) -> Result<T, Failure> {
        if self.is_awaited || self.identity.is_some() {
            match identity_of(&self.file) {
                found if found == self.identity => {}
                Some(_) => *self = Self::new(self.file.clone(), IfMissing::Await)?,
                None => return Err("its file has been removed".into()),
            }
        }
        work(&mut self.connection).map_err(|error| match error.sqlite_error_code() {
            Some(ErrorCode::ReadOnly) if self.is_awaited => {
                "it does not exist; check --home and --store, or create it with `trimtab init`"
                    .into()
            }
            _ => error.into(),
        })
    }
}

impl Database {
    pub(crate) async fn open(file: &Path, if_missing: IfMissing) -> Result<Self> {
        let name: Arc<str> = format!("sqlite://{}", file.display()).into();
        let file = file.to_owned();
        let opened = tokio::task::spawn_blocking(move || Opened::new(file, if_missing)).await;
        match opened.unwrap_or_else(|error| Err(error.into())) {
            Ok(opened) => Ok(Self {
                name,
                opened: Arc::new(Mutex::new(opened)),
                threads: Arc::new(Semaphore::new(THREADS)),
            }),
            Err(error) => Err(BackendError::new(
                &name,
                "open it",
                CallError::of_boxed(error),
            )),
        }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// Runs `work` off the runtime's threads, since SQLite blocks.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        action: &'static str,
        work: impl FnOnce(&mut Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        let (opened, threads) = (self.opened.clone(), self.threads.clone());
        // A task of its own, so that a caller that is no longer polled cannot keep a permit.
        let done = tokio::spawn(async move {
            let _permit = threads.acquire().await;
            tokio::task::spawn_blocking(move || opened.lock().call(work)).await
        });
        match done.await.and_then(|joined| joined) {
            Ok(result) => result
                .map_err(|error| BackendError::new(&self.name, action, CallError::of_boxed(error))),
            Err(error) => Err(BackendError::new(&self.name, action, CallError::of(error))),
        }
    }
}

/// Begins a transaction with the write lock already taken, because upgrading a lock later can fail
/// without waiting.
pub(crate) fn begin(connection: &mut Connection) -> rusqlite::Result<rusqlite::Transaction<'_>> {
    connection.transaction_with_behavior(TransactionBehavior::Immediate)
}

/// Raises the file's format version. That shuts out earlier versions of trimtab, which would drop
/// the fields that they do not know from each row that they rewrite.
pub(crate) fn mark_as_current_format(connection: &Connection) -> rusqlite::Result<()> {
    connection.prepare_cached(ACTIVE_TABLE)?.execute([])?;
    if connection
        .prepare_cached("PRAGMA user_version")?
        .query_row([], |row| row.get::<_, u32>(0))?
        < SCHEMA_VERSION
    {
        connection.pragma_update(None, "user_version", SCHEMA_VERSION)?;
    }
    Ok(())
}

fn connect(file: &Path, is_in_memory: bool) -> Result<Connection, Failure> {
    let mut connection = if is_in_memory {
        Connection::open_in_memory()?
    } else {
        files::create_private_dir(files::parent_of(file))?;
        Connection::open(file)?
    };
    connection.busy_timeout(BUSY_TIMEOUT)?;
    let version = |connection: &Connection| {
        connection.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))
    };
    let found = version(&connection)?;
    if found > SCHEMA_VERSION {
        return Err(format!(
            "it has format {found}, and this trimtab reads up to {SCHEMA_VERSION}: upgrade trimtab"
        )
        .into());
    }
    use_write_ahead_log(&connection)?;
    connection.pragma_update(None, "synchronous", "FULL")?;
    if found == 0 {
        let transaction = begin(&mut connection)?;
        if version(&transaction)? == 0 {
            transaction.execute_batch(SCHEMA)?;
            transaction.pragma_update(None, "user_version", SCHEMA_VERSION)?;
        }
        transaction.commit()?;
    }
    Ok(connection)
}

/// Switches to write-ahead logging, with retries. The switch ignores the busy timeout, and
/// processes that start together all try it at once.
fn use_write_ahead_log(connection: &Connection) -> rusqlite::Result<()> {
    let switch = || connection.pragma_update(None, "journal_mode", "WAL");
    for _ in 0..200 {
        match switch() {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
                std::thread::sleep(Duration::from_millis(25));
            }
            result => return result,
        }
    }
    switch()
}
