//! Vault's key-value engine, versions 1 and 2.

mod session;
mod settings;

use std::collections::{BTreeSet, HashMap};

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use trimtab_schemas::{RetryPolicy, SecretEntry};

use self::session::{Reply, Session};
pub use self::settings::VaultSettings;
use super::{Entries, Fields, Secrets};
use crate::{BackendError, CallError, Result, Retries};

const READS_AT_ONCE: usize = 8;
const OUTPUTS_FOLDER: &str = "trimtab/outputs/";
const REPLICA_RETRY: RetryPolicy = RetryPolicy::from_millis(100, 1000, 4);

#[derive(Clone, Copy, PartialEq)]
enum Engine {
    Plain,
    Versioned,
}

enum Found {
    Fields(Fields),
    Nothing,
    Forbidden,
}

struct Address {
    mount: String,
    key: String,
    engine: Engine,
}

impl Address {
    /// Returns the entry's API path. `part` is `data` or `metadata`, which only version 2 tells
    /// apart.
    fn route(&self, part: &str) -> String {
        match self.engine {
            Engine::Plain => format!("{}/{}", self.mount, self.key),
            Engine::Versioned => format!("{}/{part}/{}", self.mount, self.key),
        }
    }
}

pub(crate) struct VaultSecrets {
    name: String,
    /// The mount of all entries. With `None`, the first segment of each path is its mount.
    mount: Option<String>,
    engines: Mutex<HashMap<String, Engine>>,
    session: Session,
}

impl VaultSecrets {
    pub(crate) fn open(mount: Option<&str>, settings: &VaultSettings) -> Result<Self> {
        let address = format!("vault://{}", mount.unwrap_or_default());
        let session = Session::new(settings)
            .map_err(|cause| BackendError::new(&address, "open it", cause))?;
        Ok(Self {
            name: format!("{address} at {}", session.origin()),
            mount: mount.map(str::to_owned),
            engines: Mutex::default(),
            session,
        })
    }

    async fn address(&self, path: &str) -> Result<Result<Address, Found>, CallError> {
        let path = path.trim_matches('/');
        let split = self
            .mount
            .as_deref()
            .map(|mount| (mount, path))
            .or_else(|| path.split_once('/'));
        // A dot segment would lead out of the mount.
        let is_plain = path
            .split('/')
            .all(|segment| !matches!(segment, "" | "." | ".."));
        let Some((mount, key)) = split.filter(|_| is_plain) else {
            return Ok(Err(Found::Nothing));
        };

        let mut engines = self.engines.lock().await;
        let engine = match engines.get(mount) {
            Some(engine) => *engine,
            None => {
                let route = format!("sys/internal/ui/mounts/{mount}");
                let reply = self.session.call(Method::GET, &route, None, None).await?;
                match (reply.status, &self.mount) {
                    (StatusCode::FORBIDDEN, None) => return Ok(Err(Found::Forbidden)),
                    (StatusCode::FORBIDDEN, Some(_)) => {
                        return Err(CallError::passing(format!(
                            "there is no mount `{mount}` that this login may use"
                        )));
                    }
                    _ => *engines
                        .entry(mount.to_owned())
                        .or_insert(engine_of(mount, reply)?),
                }
            }
        };
        Ok(Ok(Address {
            mount: mount.to_owned(),
            key: key.to_owned(),
            engine,
        }))
    }

    async fn read_one(&self, entry: &SecretEntry) -> Result<Found, CallError> {
        let address = match self.address(&entry.path).await? {
            Ok(address) => address,
            Err(found) => return Ok(found),
        };
        let route = address.route("data");
        let version = entry
            .version
            .filter(|_| address.engine == Engine::Versioned);
        let mut reply = self
            .session
            .call(Method::GET, &route, version, None)
            .await?;
        // Outputs are read only once a record names them, so the entry has been written. Another
        // worker may have written it too recently for this replica to have it, so retry.
        let mut retries = Retries::new(REPLICA_RETRY);
        while reply.status == StatusCode::NOT_FOUND
            && entry.path.starts_with(OUTPUTS_FOLDER)
            && retries.wait().await
        {
            reply = self
                .session
                .call(Method::GET, &route, version, None)
                .await?;
        }
        if let (StatusCode::NOT_FOUND, Some(version)) = (reply.status, version) {
            // A copy of a Vault numbers its versions afresh, so use the latest if the wanted
            // version is beyond it. A version that did exist, and was deleted, is never replaced by
            // another.
            let latest = self.session.call(Method::GET, &route, None, None).await?;
            if latest.body["data"]["metadata"]["version"]
                .as_u64()
                .is_some_and(|latest| latest < version)
            {
                reply = latest;
            }
        }
        let pointer = if address.engine == Engine::Versioned {
            "/data/data"
        } else {
            "/data"
        };
        Ok(match reply.status {
            StatusCode::NOT_FOUND => Found::Nothing,
            StatusCode::FORBIDDEN => Found::Forbidden,
            _ => match reply.success()?.pointer_mut(pointer).map(Value::take) {
                Some(Value::Object(fields)) => Found::Fields(fields),
                _ => Found::Nothing,
            },
        })
    }

    /// Writes the entry at `path`. If `fields` is `None`, removes the entry with all its versions.
    async fn change(&self, verb: &str, path: &str, fields: Option<Fields>) -> Result<()> {
        let failed = || self.failed(verb, path);
        let no_mount = |_| {
            failed()(CallError::needs_person(
                "it is in no mount that this login may use",
            ))
        };
        let address = self
            .address(path)
            .await
            .map_err(failed())?
            .map_err(no_mount)?;
        let reply = self.send_change(&address, fields).await.map_err(failed())?;
        reply.success().map(drop).map_err(failed())
    }

    async fn send_change(
        &self,
        address: &Address,
        fields: Option<Fields>,
    ) -> Result<Reply, CallError> {
        let route = address.route("data");
        let mut body = match (fields, address.engine) {
            (None, _) => {
                return self
                    .session
                    .call(Method::DELETE, &address.route("metadata"), None, None)
                    .await;
            }
            (Some(fields), Engine::Plain) => fields.into(),
            (Some(fields), Engine::Versioned) => json!({"data": fields}),
        };
        let reply = self
            .session
            .call(Method::POST, &route, None, Some(&body))
            .await?;
        if !reply.body["errors"]
            .to_string()
            .contains("check-and-set parameter required")
        {
            return Ok(reply);
        }
        // The mount has `cas_required`, so a write must name the version that it replaces.
        let current = self.session.call(Method::GET, &route, None, None).await?;
        body["options"] =
            json!({"cas": current.body["data"]["metadata"]["version"].as_u64().unwrap_or(0)});
        self.session
            .call(Method::POST, &route, None, Some(&body))
            .await
    }

    fn failed(&self, verb: &str, path: &str) -> impl FnOnce(CallError) -> BackendError {
        move |cause| BackendError::new(&self.name, format!("{verb} secret `{path}`"), cause)
    }
}

fn engine_of(mount: &str, reply: Reply) -> Result<Engine, CallError> {
    let found = &reply.success()?["data"];
    let is_root = found["path"]
        .as_str()
        .is_some_and(|path| path.trim_end_matches('/') == mount);
    match (found["type"].as_str(), found["options"]["version"].as_str()) {
        (Some("kv" | "generic"), Some("2")) if is_root => Ok(Engine::Versioned),
        (Some("kv" | "generic"), _) if is_root => Ok(Engine::Plain),
        _ => Err(CallError::passing(format!(
            "`{mount}` is not the mount of a key-value engine"
        ))),
    }
}

#[async_trait]
impl Secrets for VaultSecrets {
    fn name(&self) -> &str {
        &self.name
    }

    async fn read(&self, entries: BTreeSet<SecretEntry>) -> Result<Entries> {
        let read = async |entry: SecretEntry| {
            let found = self
                .read_one(&entry)
                .await
                .map_err(self.failed("read", &entry.path))?;
            Result::<_>::Ok((entry, found))
        };
        let reads: Vec<_> = entries.into_iter().map(read).collect();
        let found: Vec<_> = stream::iter(reads)
            .buffer_unordered(READS_AT_ONCE)
            .try_collect()
            .await?;
        let mut entries = Entries::of(&self.name);
        for (entry, found) in found {
            match found {
                Found::Fields(fields) => drop(entries.found.insert(entry, fields)),
                Found::Forbidden => drop(entries.forbidden.insert(entry)),
                Found::Nothing => {}
            }
        }
        Ok(entries)
    }

    async fn write(&self, path: &str, fields: Fields) -> Result<()> {
        self.change("write", path, Some(fields)).await
    }

    async fn remove(&self, path: &str) -> Result<()> {
        self.change("remove", path, None).await
    }

    async fn keep_alive(&self) {
        self.session.keep_alive(&self.name).await;
    }
}
