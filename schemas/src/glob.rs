//! Patterns over state paths.

use std::fmt;
use std::str::FromStr;

use crate::path::is_segment_char;
use crate::{StatePath, limits};

/// A path with `*` (any text within a segment) or `**` (any number of segments).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Glob(String);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{found}` is not a glob: {cause}")]
pub struct GlobError {
    found: String,
    cause: &'static str,
}

impl Glob {
    pub fn matches(&self, path: &StatePath) -> bool {
        let pattern: Vec<&str> = self.0.split('/').collect();
        wildcard_match(
            &pattern,
            &path.segments(),
            |part| *part == "**",
            |part, segment| {
                wildcard_match(part.as_bytes(), segment.as_bytes(), |b| *b == b'*', |a, b| a == b)
            },
        )
    }

    /// The one path that a glob without wildcards stands for.
    pub fn as_path(&self) -> Option<StatePath> {
        self.0.parse().ok()
    }
}

/// Only the latest wildcard is ever revisited, so the work is at most the product of the lengths.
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
        } else if !text.chars().all(|c| is_segment_char(c) || c == '*' || c == '/') {
            "only letters, digits, `.`, `_`, `-`, `*` and `/` are allowed"
        } else if parts.iter().any(|part| *part != "**" && part.contains("**")) {
            "`**` must be a whole segment"
        } else if fixed > 4 || (fixed < 4 && fixed == parts.len()) {
            "a path has four segments; `**` stands for any number of them, as in `aws/prod/**`"
        } else {
            return Ok(Self(text.to_owned()));
        };
        Err(GlobError { found: limits::clip(text, limits::PATH_BYTES), cause })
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
        glob.parse::<Glob>().unwrap().matches(&"aws/prod/rds/orders-stage".parse().unwrap())
    }

    #[test]
    fn one_star_stays_in_its_segment_and_two_cross_segments() {
        for glob in
            ["**", "aws/**", "**/rds/*", "aws/*/*/*-stage", "*/p*d/**/o*s-*e", "aws/prod/rds/orders-stage/**"]
        {
            assert!(matches(glob), "{glob}");
        }
        for glob in ["aws/stage/**", "**/rds", "*/*/*/orders", "aws/prod/rds/*-prod", "**/prod/*"] {
            assert!(!matches(glob), "{glob}");
        }
    }

    #[test]
    fn a_glob_that_could_never_match_is_refused() {
        for text in ["", "*", "aws/*", "a/b/c/d/e", "aws/pr**", "a//**", "a/b/c/[d]"] {
            assert!(text.parse::<Glob>().is_err(), "{text:?} was accepted");
        }
    }
}
