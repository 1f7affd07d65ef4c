//! Inputs and outputs too large for a record: compressed, in chunks, addressed by digest.
//! Each is also listed, so that [`tidying`](super::tidying) can free it once nothing names it.

use std::io::{self, Read};

use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use serde::de::DeserializeOwned;
use trimtab_schemas::terraform::Code;
use trimtab_schemas::{Content, Module};

use super::{Expect, Item, ItemKey, Order, Store, Write, commit_surely};
use crate::{BackendError, CallError, Result};

/// The size of a chunk before compression. Cutting first makes two writers' chunks agree, whatever
/// their compressors do.
const CHUNK_BYTES: usize = 256 * 1024;
pub(super) const MOST_CHUNKS: usize = 1024;

pub(super) const LIST: &str = "contents";
pub(super) const PARTITION_PREFIX: &str = "content#";

fn partition(content: &Content) -> String {
    [PARTITION_PREFIX, content.digest()].concat()
}

/// Returns the entry that lists a content as just saved.
pub(super) fn listing(digest: &str) -> Item {
    Item::new(
        ItemKey {
            partition: LIST.to_owned(),
            sort: digest.to_owned(),
        },
        Vec::new(),
    )
}

/// Stores `text`, unless it is small enough to be inline, and returns the [`Content`] with which to
/// [`load`] it. It is safe to repeat.
pub async fn save(store: &dyn Store, text: &str) -> Result<Content> {
    let content = Content::of(text);
    if content.inline().is_some() {
        Ok(content)
    } else {
        save_apart(store, text).await
    }
}

/// Like [`save`], for a text that must take no room in a record.
pub async fn save_apart(store: &dyn Store, text: &str) -> Result<Content> {
    let content = Content::apart(text);
    let failed = |cause: String| {
        BackendError::new(
            store.name(),
            "store a large value",
            CallError::passing(cause),
        )
    };
    // This comes first, since it stops a removal that is under way.
    commit_surely(
        store,
        "a large value",
        vec![Write::PutItem(listing(content.digest()), Expect::Anything)],
    )
    .await?;
    for (index, chunk) in text.as_bytes().chunks(CHUNK_BYTES).enumerate() {
        let mut body = Vec::new();
        GzEncoder::new(chunk, Compression::fast())
            .read_to_end(&mut body)
            .map_err(|e| failed(e.to_string()))?;
        let key = ItemKey {
            partition: partition(&content),
            sort: format!("{index:04}"),
        };
        let write = Write::PutItem(Item::new(key, body), Expect::Anything);
        commit_surely(store, "a large value", vec![write]).await?;
    }
    Ok(content)
}

pub async fn load<T: DeserializeOwned>(store: &dyn Store, content: &Content) -> Result<T> {
    let failed = |cause: io::Error| {
        BackendError::new(
            store.name(),
            format!("read value {}", content.digest()),
            CallError::passing(cause),
        )
    };
    if let Some(text) = content.inline() {
        return serde_json::from_str(text).map_err(|error| failed(error.into()));
    }
    let mut bytes = Vec::new();
    for chunk in store
        .list_items(&partition(content), None, Order::Ascending, MOST_CHUNKS)
        .await?
    {
        GzDecoder::new(&chunk.body[..])
            .take(CHUNK_BYTES as u64)
            .read_to_end(&mut bytes)
            .map_err(failed)?;
    }
    if trimtab_schemas::canonical::sha256_hex(&bytes) != content.digest() {
        return Err(failed(io::Error::other(
            "its chunks are missing or damaged",
        )));
    }
    serde_json::from_slice(&bytes).map_err(|error| failed(error.into()))
}

/// Loads the module's Terraform code, which is empty for any other kind of module.
pub async fn load_code(store: &dyn Store, module: &Module) -> Result<Code> {
    match module
        .program
        .terraform()
        .and_then(|terraform| terraform.code.as_ref())
    {
        Some(code) => load(store, code).await,
        None => Ok(Code::new()),
    }
}
