//! JSON values, such as specs and outputs, that may be too large to keep inside a record.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::canonical::sha256_hex;
use crate::limits;

/// JSON text with its digest. A record holds small text inline. Larger text is stored separately,
/// and the record holds only the digest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Content {
    digest: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    inline: Option<Arc<str>>,
}

impl Content {
    /// Wraps `text`. If the result is not [`inline`](Self::inline), the caller must store `text`
    /// before writing a record that refers to it.
    pub fn of(text: &str) -> Self {
        Self {
            digest: sha256_hex(text.as_bytes()),
            inline: (text.len() <= limits::INLINE_BYTES).then(|| text.into()),
        }
    }

    /// Wraps `text` by its digest alone, however short it is. The caller must store it.
    pub fn apart(text: &str) -> Self {
        Self {
            inline: None,
            ..Self::of(text)
        }
    }

    pub fn digest(&self) -> &str {
        &self.digest
    }

    pub fn inline(&self) -> Option<&str> {
        self.inline.as_deref()
    }
}
