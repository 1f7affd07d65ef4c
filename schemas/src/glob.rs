//! Patterns over state paths.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::path::is_segment_char;
use crate::{StatePath, limits};

/// A path with `*` (any text within a segment) or `**` (any number of segments).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Glob(String);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{found}` is not a glob: {cause}")]
pub struct GlobError {
    found: String,
    cause: &'static str,
}

impl Glob {
    /// The glob that matches every path.
    pub fn everything() -> Self {
        Self("**".to_owned())
    }

    pub(crate) fn of_account(account: &crate::AccountName) -> Self {
        Self(format!("{account}/*/*"))
    }

    pub fn matches(&self, path: &StatePath) -> bool {
        let pattern: Vec<&str> = self.0.split('/').collect();
        wildcard_match(
            &pattern,
            &path.segments(),
            |part| *part == "**",
            |part, segment| segment_matches(part, segment),
        )
    }

    /// Whether this glob certainly matches every path that `other` matches.
    pub fn covers(&self, other: &Self) -> bool {
        let own = self.shapes();
        other.shapes().iter().all(|theirs| {
            own.iter()
                .any(|own| (0..4).all(|n| segment_matches(own[n], theirs[n])))
        })
    }

    /// Whether some path matches both globs.
    pub fn overlaps(&self, other: &Self) -> bool {
        let own = self.shapes();
        other.shapes().iter().any(|theirs| {
            own.iter()
                .any(|own| (0..4).all(|n| segments_overlap(own[n], theirs[n])))
        })
    }

    /// Returns globs that start with `account`, and together match the paths that this one matches
    /// in that account.
    pub fn in_account(&self, account: &crate::AccountName) -> Vec<Self> {
        let is_there = |shape: &Vec<&str>| {
            shape
                .iter()
                .zip(account.as_str().split('/'))
                .all(|(part, name)| segment_matches(part, name))
        };
        let shapes = self.shapes().into_iter().filter(is_there);
        shapes
            .map(|shape| Self(format!("{account}/{}/{}", shape[2], shape[3])))
            .collect()
    }

    /// Expands each `**`, and returns all the four-segment patterns that the glob stands for.
    fn shapes(&self) -> BTreeSet<Vec<&str>> {
        let mut shapes = BTreeSet::from([Vec::new()]);
        for part in self.0.split('/') {
            let (text, counts) = if part == "**" {
                ("*", 0..=4)
            } else {
                (part, 1..=1)
            };
            let longer = shapes.iter().flat_map(|shape| {
                counts
                    .clone()
                    .map(|count| [&shape[..], &vec![text; count]].concat())
            });
            shapes = longer.filter(|shape| shape.len() <= 4).collect();
        }
        shapes.retain(|shape| shape.len() == 4);
        shapes
    }

    /// Returns the text with which every matching path starts.
    pub fn prefix(&self) -> &str {
        let literal = self.0.split('*').next().unwrap_or_default();
        // A final `/**` may stand for no segment at all.
        literal
            .strip_suffix('/')
            .filter(|path| path.split('/').count() == 4)
            .unwrap_or(literal)
    }

    /// Returns the glob as a path, if it has no wildcards.
    pub fn as_path(&self) -> Option<StatePath> {
        self.0.parse().ok()
    }
}

fn segment_matches(pattern: &str, segment: &str) -> bool {
    wildcard_match(
        pattern.as_bytes(),
        segment.as_bytes(),
        |b| *b == b'*',
        |a, b| a == b,
    )
}

/// Whether some segment matches both patterns. If both have a star, only the text before the first
/// star and after the last must agree, since the stars can absorb whatever lies between.
fn segments_overlap(one: &str, other: &str) -> bool {
    let agree = |a: &mut dyn Iterator<Item = u8>, b: &mut dyn Iterator<Item = u8>| {
        a.zip(b)
            .take_while(|(a, b)| *a != b'*' && *b != b'*')
            .all(|(a, b)| a == b)
    };
    if one.contains('*') && other.contains('*') {
        agree(&mut one.bytes(), &mut other.bytes())
            && agree(&mut one.bytes().rev(), &mut other.bytes().rev())
    } else {
        segment_matches(one, other) || segment_matches(other, one)
    }
}

impl From<&StatePath> for Glob {
    fn from(path: &StatePath) -> Self {
        Self(path.to_string())
    }
}

impl TryFrom<String> for Glob {
    type Error = GlobError;

    fn try_from(text: String) -> Result<Self, GlobError> {
        text.parse()
    }
}

/// Whether `text` matches `pattern`, in which a wildcard stands for any run of items. A mismatch
/// backtracks only to the latest wildcard, so the work is at most the product of the two lengths.
fn wildcard_match<T>(
    pattern: &[T],
    text: &[T],
    is_wild: impl Fn(&T) -> bool,
    same: impl Fn(&T, &T) -> bool,
) -> bool {
    let (mut p, mut t) = (0, 0);
    let mut last_wild = None;
    while t < text.len() {
        if pattern.get(p).is_some_and(&is_wild) {
            p += 1;
            last_wild = Some((p, t));
        } else if pattern.get(p).is_some_and(|part| same(part, &text[t])) {
            p += 1;
            t += 1;
        } else if let Some((after_wild, swallowed)) = last_wild {
            (p, t) = (after_wild, swallowed + 1);
            last_wild = Some((p, t));
        } else {
            return false;
        }
    }
    pattern[p..].iter().all(is_wild)
}

impl FromStr for Glob {
    type Err = GlobError;

    fn from_str(text: &str) -> Result<Self, GlobError> {
        let parts: Vec<&str> = text.split('/').collect();
        let fixed = parts.iter().filter(|part| **part != "**").count();
        let cause = if text.len() > limits::PATH_BYTES {
            "it is too long"
        } else if parts.iter().any(|part| part.is_empty()) {
            "a segment is empty"
        } else if !text
            .chars()
            .all(|c| is_segment_char(c) || c == '*' || c == '/')
        {
            "only letters, digits, `.`, `_`, `-`, `*` and `/` are allowed"
        } else if parts
            .iter()
            .any(|part| *part != "**" && part.contains("**"))
        {
            "`**` must be a whole segment"
        } else if fixed > 4 || (fixed < 4 && fixed == parts.len()) {
            "a path has four segments; `**` stands for any number of them, as in `aws/prod/**`"
        } else {
            return Ok(Self(text.to_owned()));
        };
        Err(GlobError {
            found: limits::clip(text, limits::PATH_BYTES),
            cause,
        })
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(glob: &str) -> bool {
        glob.parse::<Glob>()
            .unwrap()
            .matches(&"aws/prod/rds/orders-stage".parse().unwrap())
    }

    #[test]
    fn one_star_stays_in_its_segment_and_two_cross_segments() {
        for glob in [
            "**",
            "aws/**",
            "**/rds/*",
            "aws/*/*/*-stage",
            "*/p*d/**/o*s-*e",
            "aws/prod/rds/orders-stage/**",
        ] {
            assert!(matches(glob), "{glob}");
        }
        for glob in [
            "aws/stage/**",
            "**/rds",
            "*/*/*/orders",
            "aws/prod/rds/*-prod",
            "**/prod/*",
        ] {
            assert!(!matches(glob), "{glob}");
        }
    }

    #[test]
    fn a_glob_that_could_never_match_is_refused() {
        for text in [
            "",
            "*",
            "aws/*",
            "a/b/c/d/e",
            "aws/pr**",
            "a//**",
            "a/b/c/[d]",
        ] {
            assert!(text.parse::<Glob>().is_err(), "{text:?} was accepted");
        }
    }
}
