use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::canonical::sha256_hex;
use crate::limits;

/// JSON text that a record holds itself when small, and otherwise names by digest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    digest: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    inline: Option<Arc<str>>,
}

impl Content {
    /// If the result is not [`inline`](Self::inline), store `text` before any record names it.
    pub fn of(text: &str) -> Self {
        Self {
            digest: sha256_hex(text.as_bytes()),
            inline: (text.len() <= limits::INLINE_BYTES).then(|| text.into()),
        }
    }

    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn inline(&self) -> Option<&str> {
        self.inline.as_deref()
    }
}
