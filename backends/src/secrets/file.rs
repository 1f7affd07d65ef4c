//! A JSON file of path → field → value, which several processes on one host may share.
//!
//! Each write replaces the whole file. So once this main file is large, trimtab writes each entry
//! to a file of its own, in the folder `FILE.d` beside it. If an entry is in both places, the main
//! file wins.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use parking_lot::Mutex;
use serde_json::{Value, json};
use trimtab_schemas::{SecretEntry, canonical};

use super::{Entries, Fields, Secrets};
use crate::{BackendError, CallError, Result, files};

const LOCK_TRIES: u32 = 2000;
const LOCK_PAUSE: Duration = Duration::from_millis(5);
/// trimtab adds to the main file only while it is smaller than this.
const SMALL_BYTES: u64 = 128 * 1024;
/// The precision of file times. A file that changed more recently than this may change again and
/// keep the same time, so it is not cached.
const CLOCK_GRAIN: Duration = Duration::from_millis(50);

type Content = BTreeMap<String, Fields>;
/// A file's inode, length and time of change.
type Stamp = (u64, u64, SystemTime);

pub(crate) struct FileSecrets {
    name: String,
    shared: Arc<Shared>,
}

struct Shared {
    file: PathBuf,
    /// The main file as it was last read.
    cached: Mutex<Option<(Stamp, Arc<Content>)>>,
}

impl FileSecrets {
    pub(crate) fn new(file: &Path) -> Self {
        let shared = Shared {
            file: file.to_owned(),
            cached: Mutex::default(),
        };
        Self {
            name: format!("file://{}", file.display()),
            shared: Arc::new(shared),
        }
    }

    async fn call<T: Send + 'static>(
        &self,
        action: &str,
        work: impl FnOnce(&Shared) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.shared.clone();
        let done = tokio::task::spawn_blocking(move || work(&shared)).await;
        done.unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| BackendError::new(&self.name, action, CallError::of(error)))
    }
}

#[async_trait]
impl Secrets for FileSecrets {
    fn name(&self) -> &str {
        &self.name
    }

    async fn read(&self, wanted: BTreeSet<SecretEntry>) -> Result<Entries> {
        let mut entries = Entries::of(&self.name);
        if !wanted.is_empty() {
            entries.found = self
                .call("read secrets", |shared| shared.read(wanted))
                .await?;
        }
        Ok(entries)
    }

    async fn write(&self, path: &str, fields: Fields) -> Result<()> {
        let path = path.to_owned();
        self.call("write a secret", move |shared| {
            shared.change(&path, Some(fields))
        })
        .await
    }

    async fn remove(&self, path: &str) -> Result<()> {
        let path = path.to_owned();
        self.call("remove a secret", move |shared| shared.change(&path, None))
            .await
    }
}

impl Shared {
    /// Returns the main file's path with symbolic links resolved, so that a write does not replace
    /// a link.
    fn main_file(&self) -> PathBuf {
        self.file
            .canonicalize()
            .unwrap_or_else(|_| self.file.clone())
    }

    fn file_of(&self, path: &str) -> PathBuf {
        self.main_file()
            .with_added_extension("d")
            .join(canonical::sha256_hex(path.as_bytes()))
    }

    fn content(&self) -> io::Result<Arc<Content>> {
        let found = self.file.metadata().ok();
        let stamp =
            found.and_then(|found| Some((found.ino(), found.len(), found.modified().ok()?)));
        let stamp = stamp
            .filter(|(.., changed_at)| changed_at.elapsed().is_ok_and(|age| age > CLOCK_GRAIN));
        let mut cached = self.cached.lock();
        if let Some((_, content)) = cached.as_ref().filter(|(known, _)| Some(*known) == stamp) {
            return Ok(content.clone());
        }
        let content = Arc::new(load(&self.file)?);
        *cached = stamp.map(|stamp| (stamp, content.clone()));
        Ok(content)
    }

    /// Reads the main file first, and an entry's own file second. A writer creates an entry's own
    /// file before removing the entry from the main file, so this order never misses an entry.
    fn read(&self, wanted: BTreeSet<SecretEntry>) -> io::Result<BTreeMap<SecretEntry, Fields>> {
        let (content, mut found) = (self.content()?, BTreeMap::new());
        for entry in wanted {
            let fields = match content.get(&entry.path) {
                Some(fields) => Some(fields.clone()),
                None => load(&self.file_of(&entry.path))?.remove(&entry.path),
            };
            found.extend(fields.map(|fields| (entry, fields)));
        }
        Ok(found)
    }

    fn write_beside(&self, path: &str, fields: &Fields) -> io::Result<()> {
        let file = self.file_of(path);
        files::create_private_dir(files::parent_of(&file))?;
        files::write_durably(&file, json!({path: fields}).to_string().as_bytes())
    }

    /// Writes the entry at `path`, or removes it if `fields` is `None`.
    fn change(&self, path: &str, fields: Option<Fields>) -> io::Result<()> {
        let (file, beside) = (self.main_file(), self.file_of(path));
        let _lock = lock(&file)?;
        let is_small = file
            .metadata()
            .map_or(true, |found| found.len() < SMALL_BYTES);
        let content = self.content()?;
        let for_main_file = match fields {
            Some(fields) if is_small && !beside.try_exists()? => Some(fields),
            Some(fields) => self.write_beside(path, &fields).map(|()| None)?,
            None if beside.try_exists()? => std::fs::remove_file(beside).map(|()| None)?,
            None => None,
        };
        if for_main_file.is_none() && !content.contains_key(path) {
            return Ok(());
        }
        let mut content = Content::clone(&content);
        content.remove(path);
        content.extend(for_main_file.map(|fields| (path.to_owned(), fields)));
        // An earlier version of trimtab let the main file grow this large. Move all of trimtab's
        // entries out now, because moving them one by one would rewrite the file each time.
        if file
            .metadata()
            .is_ok_and(|found| found.len() > 16 * SMALL_BYTES)
        {
            for (path, fields) in content.extract_if(.., |path, _| path.starts_with("trimtab/")) {
                self.write_beside(&path, &fields)?;
            }
        }
        files::write_durably(&file, &serde_json::to_vec_pretty(&content)?)
    }
}

/// Parses a file of secrets. The shape is checked by hand, because serde's type errors quote the
/// offending value.
fn load(file: &Path) -> io::Result<Content> {
    let bytes = files::read_if_present(file)?.unwrap_or_default();
    let text = bytes
        .strip_prefix(b"\xEF\xBB\xBF")
        .unwrap_or(&bytes)
        .trim_ascii();
    if text.is_empty() {
        return Ok(Content::new());
    }
    let Value::Object(entries) = serde_json::from_slice(text)? else {
        return Err(io::Error::other(
            "it must be a JSON object of path → field → value",
        ));
    };
    let fields_of = |(path, entry)| match entry {
        Value::Object(fields) => Ok((path, fields)),
        _ => Err(io::Error::other(format!(
            "entry `{path}` must be a JSON object of field → value"
        ))),
    };
    entries.into_iter().map(fields_of).collect()
}

/// Locks `file` against other writers. The lock is on a separate file, because each write replaces
/// `file` itself.
fn lock(file: &Path) -> io::Result<std::fs::File> {
    files::create_private_dir(files::parent_of(file))?;
    let lock = files::open_private(&file.with_added_extension("lock"))?;
    let locked = (0..LOCK_TRIES).any(|_| {
        lock.try_lock()
            .inspect_err(|_| std::thread::sleep(LOCK_PAUSE))
            .is_ok()
    });
    if locked {
        Ok(lock)
    } else {
        Err(io::Error::other(
            "another process has held its lock for 10 seconds",
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_main_file_stops_growing_and_every_entry_is_still_read_replaced_and_removed() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("secrets.json");
        let secrets = FileSecrets::new(&file);
        let fields = |text: String| Fields::from_iter([("key".to_owned(), text.into())]);
        let paths = Vec::from_iter((0..30).map(|number| format!("trimtab/outputs/{number}")));
        for round in ["first", "second"] {
            for path in &paths {
                secrets
                    .write(path, fields(format!("{round} {path}").repeat(1000)))
                    .await
                    .unwrap();
            }
            assert!(file.metadata().unwrap().len() < 2 * SMALL_BYTES);
        }
        for path in &paths {
            assert!(
                secrets.read_latest(path).await.unwrap()
                    == Some(fields(format!("second {path}").repeat(1000)))
            );
            secrets.remove(path).await.unwrap();
            assert!(secrets.read_latest(path).await.unwrap().is_none());
        }
        assert_eq!(
            std::fs::read_dir(dir.path().join("secrets.json.d"))
                .unwrap()
                .count(),
            0
        );
    }
}
