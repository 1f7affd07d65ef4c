//! State paths, and the account name and module type that each path contains.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::canonical::sha256_hex;
use crate::limits;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    #[error("`{found}` is not of the form {shape}")]
    Shape { found: String, shape: &'static str },
    #[error(
        "segment `{segment}` of `{found}` must start with a letter or digit and hold only letters, digits, `.`, `_` and `-`"
    )]
    Segment { found: String, segment: String },
    #[error("`{found}` is longer than {} bytes", limits::PATH_BYTES)]
    TooLong { found: String },
}

pub(crate) fn is_segment_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-')
}

pub(crate) fn is_segment(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(is_segment_char)
}

fn check(text: &str, shape: &'static str) -> Result<(), PathError> {
    if text.len() > limits::PATH_BYTES {
        return Err(PathError::TooLong {
            found: limits::clip(text, 60).escape_debug().to_string(),
        });
    }
    let found = || text.escape_debug().to_string();
    if text.split('/').count() != shape.split('/').count() {
        return Err(PathError::Shape {
            found: found(),
            shape,
        });
    }
    match text.split('/').find(|segment| !is_segment(segment)) {
        Some(segment) => Err(PathError::Segment {
            found: found(),
            segment: segment.escape_debug().to_string(),
        }),
        None => Ok(()),
    }
}

macro_rules! segmented_name {
    ($(#[$doc:meta])* $name:ident, $shape:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = PathError;

            fn from_str(text: &str) -> Result<Self, PathError> {
                check(text, $shape).map(|()| Self(text.into()))
            }
        }

        impl TryFrom<String> for $name {
            type Error = PathError;

            fn try_from(text: String) -> Result<Self, PathError> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                let segments: Vec<_> = $shape.split('/').map(|_| "[A-Za-z0-9][A-Za-z0-9._-]*").collect();
                json_schema!({
                    "type": "string",
                    "description": $shape,
                    "pattern": format!("^{}$", segments.join("/")),
                    "maxLength": limits::PATH_BYTES,
                })
            }
        }
    };
}

segmented_name!(
    /// The key of a resource, such as `aws/prod/rds/orders`.
    StatePath,
    "<provision provider>/<account>/<type>/<identifier>"
);
segmented_name!(
    /// Segments one and two of a state path.
    AccountName,
    "<provision provider>/<account>"
);
segmented_name!(
    /// Segments one and three of a state path.
    ModuleType,
    "<provision provider>/<type>"
);

/// Returns `text` with each number's length before it, so that `app-2` sorts before `app-10`.
pub fn natural_key(text: &str) -> String {
    let mut key = Vec::with_capacity(text.len() + 8);
    key.extend(natural_bytes(text));
    String::from_utf8(key).expect("ASCII digits between the characters of a text leave it UTF-8")
}

/// Compares two paths as their [`natural_key`]s compare, without making those.
pub fn natural_order(one: &str, other: &str) -> Ordering {
    natural_bytes(one).cmp(natural_bytes(other))
}

fn natural_bytes(text: &str) -> impl Iterator<Item = u8> {
    let parts = text
        .as_bytes()
        .chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    parts.flat_map(|part| {
        let length = [100, 10, 1].map(|unit| b'0' + (part.len() / unit % 10) as u8);
        let length = part[0].is_ascii_digit().then_some(length);
        length.into_iter().flatten().chain(part.iter().copied())
    })
}

impl AccountName {
    /// Returns the glob of all the account's paths.
    pub fn glob(&self) -> crate::Glob {
        crate::Glob::of_account(self)
    }
}

impl StatePath {
    /// The key by which lists of resources are sorted.
    pub fn sort_key(&self) -> String {
        natural_key(self.as_str())
    }

    pub fn segments(&self) -> [&str; 4] {
        let mut segments = self.0.split('/');
        std::array::from_fn(|_| segments.next().unwrap_or_default())
    }

    pub fn account(&self) -> AccountName {
        let [provider, account, ..] = self.segments();
        AccountName(format!("{provider}/{account}").into())
    }

    pub fn module_type(&self) -> ModuleType {
        let [provider, _, kind, _] = self.segments();
        ModuleType(format!("{provider}/{kind}").into())
    }

    pub fn has_placeholder(text: &str) -> bool {
        ["{path}", "{account}", "{identifier}"]
            .iter()
            .any(|placeholder| text.contains(placeholder))
    }

    /// Replaces `{path}`, `{account}` and `{identifier}` in `text`.
    pub fn fill_in(&self, text: &str) -> String {
        let [_, account, _, identifier] = self.segments();
        text.replace("{path}", &self.0)
            .replace("{account}", account)
            .replace("{identifier}", identifier)
    }

    /// Returns the path's SHA-256, for places that need a name of fixed length.
    pub fn digest(&self) -> String {
        sha256_hex(self.0.as_bytes())
    }

    /// Returns an evenly distributed number for the path, used for shards and jitter. Stored items
    /// depend on it, so its formula must never change.
    pub fn spread(&self) -> u64 {
        u64::from_str_radix(&self.digest()[..16], 16).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_sort_by_their_value() {
        let sorted = ["a", "a-2", "a-02", "a-10", "a-10b", "a-b", "a/1", "a1"];
        assert!(sorted.is_sorted_by(|one, other| natural_order(one, other).is_lt()));
        assert_eq!(natural_key("é-10b2"), "é-00210b0012");
    }

    #[test]
    fn a_path_names_its_account_and_module_type() {
        let path: StatePath = "aws/prod/rds/orders.v2".parse().unwrap();
        assert_eq!(path.account().as_str(), "aws/prod");
        assert_eq!(path.module_type().as_str(), "aws/rds");
    }

    #[test]
    fn what_is_not_four_plain_segments_is_refused() {
        let long = format!("a/b/c/{}", "d".repeat(250));
        for text in [
            "",
            "a/b/c",
            "a/b/c/d/e",
            "a//c/d",
            "a/b/c/..",
            "a/b/c/-d",
            "a/b/c/d e",
            "a/b/c/é",
            &long,
        ] {
            assert!(text.parse::<StatePath>().is_err(), "{text:?} was accepted");
        }
    }
}
