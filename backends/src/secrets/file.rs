//! A JSON file of path → field → value, which several processes on one host may share.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use trimtab_schemas::SecretEntry;

use super::{Entries, Fields, Secrets};
use crate::{BackendError, Result, files};

const LOCK_TRIES: u32 = 2000;
const LOCK_PAUSE: Duration = Duration::from_millis(5);

type Content = BTreeMap<String, Fields>;

pub(crate) struct FileSecrets {
    name: String,
    file: PathBuf,
}

impl FileSecrets {
    pub(crate) fn new(file: &Path) -> Self {
        Self { name: format!("file://{}", file.display()), file: file.to_owned() }
    }

    async fn call<T: Send + 'static>(
        &self,
        action: &str,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let file = self.file.clone();
        let done = tokio::task::spawn_blocking(move || work(&file)).await;
        done.unwrap_or_else(|error| Err(error.into()))
            .map_err(|error| BackendError::new(&self.name, action, error))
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
            let content = self.call("read secrets", load).await?;
            let found = |entry: SecretEntry| content.get(&entry.path).map(|fields| (entry, fields.clone()));
            entries.found.extend(wanted.into_iter().filter_map(found));
        }
        Ok(entries)
    }

    async fn write(&self, path: &str, fields: Fields) -> Result<()> {
        let path = path.to_owned();
        self.call("write a secret", |file| edit(file, |content| drop(content.insert(path, fields)))).await
    }

    async fn remove(&self, path: &str) -> Result<()> {
        let path = path.to_owned();
        self.call("remove a secret", move |file| edit(file, |content| drop(content.remove(&path)))).await
    }
}

/// Checks the shape by hand, because serde's type errors quote the offending value.
fn load(file: &Path) -> io::Result<Content> {
    let bytes = files::read_if_present(file)?.unwrap_or_default();
    let text = bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&bytes).trim_ascii();
    if text.is_empty() {
        return Ok(Content::new());
    }
    let Value::Object(entries) = serde_json::from_slice(text)? else {
        return Err(io::Error::other("it must be a JSON object of path → field → value"));
    };
    let fields_of = |(path, entry)| match entry {
        Value::Object(fields) => Ok((path, fields)),
        _ => Err(io::Error::other(format!("entry `{path}` must be a JSON object of field → value"))),
    };
    entries.into_iter().map(fields_of).collect()
}

fn edit(file: &Path, change: impl FnOnce(&mut Content)) -> io::Result<()> {
    let file = file.canonicalize().unwrap_or_else(|_| file.to_owned());
    files::create_private_dir(files::parent_of(&file))?;
    // The file itself is replaced by each write, so the lock needs one of its own.
    let lock = files::open_private(&file.with_added_extension("lock"))?;
    let locked =
        (0..LOCK_TRIES).any(|_| lock.try_lock().inspect_err(|_| std::thread::sleep(LOCK_PAUSE)).is_ok());
    if !locked {
        return Err(io::Error::other("another process has held its lock for 10 seconds"));
    }
    let mut content = load(&file)?;
    change(&mut content);
    files::write_durably(&file, &serde_json::to_vec_pretty(&content)?)
}
