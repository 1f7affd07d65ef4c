//! Parses the values of `--store`, `--queue` and `--secrets`, and opens the backends that they
//! name.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::queue::{PostgresQueue, RabbitAddress, RabbitQueue, SqliteQueue, SqsQueue};
use crate::secrets::{FileSecrets, VaultSecrets, VaultSettings};
use crate::store::residence::Guarded;
use crate::store::{DynamoStore, PostgresStore, SqliteStore};
use crate::{IfMissing, PostgresAddress, Queue, Result, Secrets, Store};

/// Why an address is invalid. The text never quotes the address, which may hold a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct AddressError(pub(crate) &'static str);

/// Resolves `file` against `base`, and removes each `..` that does not follow a symbolic link.
fn file_in(base: &Path, file: &str) -> Result<PathBuf, AddressError> {
    if file.is_empty() {
        return Err(AddressError("the file name is missing"));
    }
    let mut normal = PathBuf::new();
    for part in base.join(file).components() {
        match part {
            std::path::Component::ParentDir
                if !normal.is_symlink() && normal.file_name().is_some() =>
            {
                normal.pop();
            }
            part => normal.push(part),
        }
    }
    Ok(normal)
}

pub(crate) fn is_name(name: &str, lengths: std::ops::RangeInclusive<usize>, extra: &str) -> bool {
    lengths.contains(&name.len())
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreAddress {
    DynamoDb(String),
    Postgres(PostgresAddress),
    Sqlite(PathBuf),
}

impl StoreAddress {
    pub fn parse(text: &str, base: &Path) -> Result<Self, AddressError> {
        match text.split_once("://") {
            Some(("dynamodb", table)) if is_name(table, 3..=250, "_-.") => {
                Ok(Self::DynamoDb(table.to_owned()))
            }
            Some(("dynamodb", _)) => Err(AddressError(
                "a table's name is 3 to 250 letters, digits, `_`, `-` and `.`",
            )),
            Some(("postgres" | "postgresql", _)) => {
                PostgresAddress::parse(text, base).map(Self::Postgres)
            }
            Some(("sqlite", file)) => file_in(base, file).map(Self::Sqlite),
            _ => Err(AddressError(
                "expected dynamodb://TABLE, postgres://USER:PASS@HOST:PORT/DATABASE or sqlite://FILE",
            )),
        }
    }

    /// Opens the store. It refuses every call once its fleet has moved to another.
    pub async fn open(&self, if_missing: IfMissing) -> Result<Arc<dyn Store>> {
        Ok(Arc::new(Guarded::new(
            self.open_for_migration(if_missing).await?,
        )))
    }

    pub async fn open_for_migration(&self, if_missing: IfMissing) -> Result<Arc<dyn Store>> {
        Ok(match self {
            Self::DynamoDb(table) => Arc::new(DynamoStore::open(table).await?),
            Self::Postgres(address) => Arc::new(PostgresStore::open(address)?),
            Self::Sqlite(file) => Arc::new(SqliteStore::open(file, if_missing).await?),
        })
    }
}

impl fmt::Display for StoreAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DynamoDb(table) => write!(f, "dynamodb://{table}"),
            Self::Postgres(address) => address.fmt(f),
            Self::Sqlite(file) => write!(f, "sqlite://{}", file.display()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum QueueAddress {
    Sqs(String),
    RabbitMq(RabbitAddress),
    Postgres(PostgresAddress),
    Sqlite(PathBuf),
}

impl QueueAddress {
    pub fn parse(text: &str, base: &Path) -> Result<Self, AddressError> {
        match text.split_once("://") {
            // SQS allows 80 characters, and `-background` and `.fifo` take 16.
            Some(("sqs", name))
                if is_name(name.strip_suffix(".fifo").unwrap_or(name), 1..=64, "_-") =>
            {
                Ok(Self::Sqs(name.to_owned()))
            }
            Some(("sqs", _)) => Err(AddressError(
                "a queue's name is up to 64 letters, digits, `_` and `-`, then `.fifo` for FIFO",
            )),
            Some(("amqp" | "amqps", _)) => RabbitAddress::parse(text, base).map(Self::RabbitMq),
            Some(("postgres" | "postgresql", _)) => {
                PostgresAddress::parse(text, base).map(Self::Postgres)
            }
            Some(("sqlite", file)) => file_in(base, file).map(Self::Sqlite),
            _ => Err(AddressError(
                "expected sqs://NAME, amqp[s]://USER:PASS@HOST:PORT/VHOST?queue=NAME, postgres://USER:PASS@HOST:PORT/DATABASE or sqlite://FILE",
            )),
        }
    }

    /// Opens the queue. A broker is connected to lazily, so a worker can start while it is down.
    pub async fn open(&self, if_missing: IfMissing) -> Result<Arc<dyn Queue>> {
        Ok(match self {
            Self::Sqs(name) => Arc::new(SqsQueue::open(name).await?),
            Self::RabbitMq(address) => Arc::new(RabbitQueue::open(address)?),
            Self::Postgres(address) => Arc::new(PostgresQueue::open(address)?),
            Self::Sqlite(file) => Arc::new(SqliteQueue::open(file, if_missing).await?),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretsAddress {
    File(PathBuf),
    /// Vault, with its mount. With `None`, the first segment of each secret's path is the mount.
    Vault(Option<String>),
}

impl SecretsAddress {
    pub fn parse(text: &str, base: &Path) -> Result<Self, AddressError> {
        match text.split_once("://") {
            Some(("file", file)) => file_in(base, file).map(Self::File),
            Some(("vault", "")) => Ok(Self::Vault(None)),
            Some(("vault", mount)) => {
                let mount = mount.trim_end_matches('/');
                if !mount
                    .split('/')
                    .all(|part| is_name(part, 1..=255, "_-.") && !part.starts_with('.'))
                {
                    return Err(AddressError(
                        "expected vault://MOUNT; the server's address goes in VAULT_ADDR",
                    ));
                }
                Ok(Self::Vault(Some(mount.to_owned())))
            }
            _ => Err(AddressError("expected vault://MOUNT or file://FILE")),
        }
    }

    pub fn open(&self, vault: &VaultSettings) -> Result<Arc<dyn Secrets>> {
        Ok(match self {
            Self::File(file) => Arc::new(FileSecrets::new(file)),
            Self::Vault(mount) => Arc::new(VaultSecrets::open(mount.as_deref(), vault)?),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_spellings_of_one_file_are_one_store() {
        let from_source =
            StoreAddress::parse("sqlite://../state/./t.db", Path::new("/nowhere/repo"));
        assert_eq!(
            from_source,
            StoreAddress::parse("sqlite:///nowhere/state/t.db", Path::new("/elsewhere"))
        );
    }

    #[test]
    fn a_password_is_in_no_error_and_no_debug_text() {
        for text in [
            "amqp://u:hunter2@h/v?queue=q",
            "amqp://u:hunter2@h/v",
            "amqp://u:hunter2@h:x/",
            "amq://u:hunter2@h",
        ] {
            let shown = format!("{:?}", QueueAddress::parse(text, Path::new("/")));
            assert!(!shown.contains("hunter2"), "{shown}");
        }
    }
}
