//! Inputs and outputs too large for a record: compressed, in chunks, addressed by digest.

use std::io::{self, Read};

use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use serde::de::DeserializeOwned;
use trimtab_schemas::Content;

use super::records::CONFLICT_RETRY;
use super::{Expect, Item, ItemKey, Order, Outcome, Store, Write};
use crate::{BackendError, Result};

/// Cut before compressing, so that two writers' chunks agree whatever their compressors do.
const CHUNK_BYTES: usize = 256 * 1024;
const MOST_CHUNKS: usize = 1024;

fn partition(content: &Content) -> String {
    format!("content#{}", content.digest())
}

/// Makes `text` readable through the result. It is safe to repeat.
pub async fn save(store: &dyn Store, text: &str) -> Result<Content> {
    let content = Content::of(text);
    if content.inline().is_some() {
        return Ok(content);
    }
    let failed = |cause: String| BackendError::new(store.name(), "store a large value", cause);
    for (index, chunk) in text.as_bytes().chunks(CHUNK_BYTES).enumerate() {
        let mut body = Vec::new();
        GzEncoder::new(chunk, Compression::fast())
            .read_to_end(&mut body)
            .map_err(|e| failed(e.to_string()))?;
        let key = ItemKey { partition: partition(&content), sort: format!("{index:04}") };
        let write = Write::PutItem(Item::new(key, body), Expect::Anything);
        let mut tries = 1..CONFLICT_RETRY.attempts;
        while store.commit(vec![write.clone()]).await? == Outcome::Conflict {
            let conflicts =
                tries.next().ok_or_else(|| failed("other writers kept getting in first".to_owned()))?;
            tokio::time::sleep(CONFLICT_RETRY.delay(conflicts, 0)).await;
        }
    }
    Ok(content)
}

pub async fn load<T: DeserializeOwned>(store: &dyn Store, content: &Content) -> Result<T> {
    let failed =
        |cause: io::Error| BackendError::new(store.name(), format!("read value {}", content.digest()), cause);
    if let Some(text) = content.inline() {
        return serde_json::from_str(text).map_err(|error| failed(error.into()));
    }
    let mut bytes = Vec::new();
    for chunk in store.list_items(&partition(content), None, Order::Ascending, MOST_CHUNKS).await? {
        GzDecoder::new(&chunk.body[..]).take(CHUNK_BYTES as u64).read_to_end(&mut bytes).map_err(failed)?;
    }
    if trimtab_schemas::canonical::sha256_hex(&bytes) != content.digest() {
        return Err(failed(io::Error::other("its chunks are missing or damaged")));
    }
    serde_json::from_slice(&bytes).map_err(|error| failed(error.into()))
}
