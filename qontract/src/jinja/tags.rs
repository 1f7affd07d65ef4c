//! Rewrites qontract-reconcile's two tags, `b64encode` and `raise_error`, into plain Jinja.

use std::ops::Range;

use super::Flavour;
use super::mutable::{NEW_LIST, NEW_MAP};

/// The filter that the tag `b64encode` becomes.
pub(super) const ENCODE_BLOCK: &str = "b64encode_block";

/// Returns the places of the code in `source`: what lies between the delimiters of each tag or
/// expression, without signs for white space. The flag is set for a tag.
fn code_ranges(source: &str, flavour: Flavour) -> Vec<(Range<usize>, bool)> {
    let (delimiters, mut found, mut from, mut is_raw) =
        (flavour.delimiters(), Vec::new(), 0, false);
    while let Some(offset) = source[from..].find('{') {
        let start = from + offset;
        let kinds = &delimiters[..if is_raw { 1 } else { 3 }];
        let Some(kind) = kinds
            .iter()
            .position(|[open, _]| source[start..].starts_with(open))
        else {
            from = start + 1;
            continue;
        };
        let [open, close] = delimiters[kind];
        let inside = start + open.len();
        let Some(length) = source[inside..].find(close) else {
            break;
        };
        let padded = &source[inside..inside + length];
        let is_padding = |c: char| c.is_whitespace() || "-+".contains(c);
        let first = inside + padded.len() - padded.trim_start_matches(is_padding).len();
        let code = padded.trim_matches(is_padding);
        from = if is_raw && code != "endraw" {
            inside
        } else {
            inside + length + close.len()
        };
        if kind == 0 && code == if is_raw { "endraw" } else { "raw" } {
            is_raw = !is_raw;
        } else if kind < 2 && !is_raw {
            found.push((first..first + code.len(), kind == 0));
        }
    }
    found
}

/// Returns the code of each tag and expression in `source`.
pub(crate) fn code_in(source: &str, flavour: Flavour) -> Vec<&str> {
    code_ranges(source, flavour)
        .into_iter()
        .map(|(range, _)| &source[range])
        .collect()
}

/// Returns `source` with the two tags replaced, and with empty lists and mappings that can grow.
/// Each line keeps its number.
pub(crate) fn rewritten(source: &str, flavour: Flavour) -> String {
    let (mut text, mut copied) = (String::with_capacity(source.len()), 0);
    for (range, _) in code_ranges(source, flavour)
        .into_iter()
        .filter(|(_, is_tag)| *is_tag)
    {
        let code = &source[range.clone()];
        let message = code
            .strip_prefix("raise_error")
            .filter(|rest| !rest.starts_with(|c: char| c.is_alphanumeric() || c == '_'));
        let plain = match (code, message) {
            ("b64encode", _) => format!("filter {ENCODE_BLOCK}"),
            ("endb64encode", _) => "endfilter".to_owned(),
            (_, Some(message)) => format!("do raise_error({message})"),
            _ if let Some(head) = assignment_of(code, "[]") => format!("{head} {NEW_LIST}()"),
            _ if let Some(head) = assignment_of(code, "{}") => format!("{head} {NEW_MAP}()"),
            _ => continue,
        };
        text.extend([&source[copied..range.start], &plain]);
        copied = range.end;
    }
    text + &source[copied..]
}

/// If `code` sets a variable to `value`, returns the part before the value.
fn assignment_of<'a>(code: &'a str, value: &str) -> Option<&'a str> {
    code.strip_suffix(value).filter(|head| {
        head.starts_with("set ")
            && head
                .split_once('=')
                .is_some_and(|(_, rest)| rest.trim().is_empty())
    })
}
