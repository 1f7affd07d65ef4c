//! YAML and JSON as a tree that remembers its lines. Only this module knows the parser.

use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Number, Value};
use serde_saphyr::{Spanned, UserMessageFormatter};
use trimtab_schemas::limits;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    /// For a value in a mapping, the line of its key.
    pub(crate) line: u32,
    pub(crate) body: Body,
}

#[derive(Clone, Debug)]
pub(crate) enum Body {
    Scalar(Value),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

#[derive(Debug)]
pub(crate) struct SyntaxError {
    pub(crate) line: Option<u32>,
    pub(crate) cause: String,
}

impl Node {
    pub(crate) fn get(&self, key: &str) -> Option<&Node> {
        match &self.body {
            Body::Map(entries) => entries.iter().find(|(name, _)| name == key).map(|(_, node)| node),
            _ => None,
        }
    }

    pub(crate) fn items(&self) -> &[Node] {
        match &self.body {
            Body::List(items) => items,
            _ => &[],
        }
    }

    pub(crate) fn as_str(&self) -> Option<&str> {
        match &self.body {
            Body::Scalar(value) => value.as_str(),
            _ => None,
        }
    }

    /// The line of a field, or of this node if it has none such.
    pub(crate) fn line_of(&self, key: &str) -> u32 {
        self.get(key).unwrap_or(self).line
    }

    pub(crate) fn to_value(&self) -> Value {
        match &self.body {
            Body::Scalar(value) => value.clone(),
            Body::List(items) => items.iter().map(Self::to_value).collect(),
            Body::Map(entries) => entries.iter().map(|(key, node)| (key.clone(), node.to_value())).collect(),
        }
    }
}

/// The documents of a file, less the empty ones.
pub(crate) fn parse(text: &str) -> Result<Vec<Node>, SyntaxError> {
    // The parser recurses with large frames, so the deepest file allowed needs a stack of known size.
    const STACK_BYTES: usize = 16 << 20;
    std::thread::scope(|scope| {
        let parser =
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || documents(text));
        let parsed = parser.ok().and_then(|parser| parser.join().ok());
        parsed.unwrap_or_else(|| {
            Err(SyntaxError { line: None, cause: "the YAML parser could not run".to_owned() })
        })
    })
}

fn documents(text: &str) -> Result<Vec<Node>, SyntaxError> {
    let options = serde_saphyr::options! {
        // `NO` is a country, and `0644` a file mode.
        strict_booleans: true,
        legacy_octal_numbers: true,
        reject_unsupported_tags: true,
        with_snippet: false,
        emit_comments: false,
        budget: serde_saphyr::budget! {
            max_depth: limits::NESTING,
            max_nodes: limits::FILE_NODES,
            max_events: 2 * limits::FILE_NODES,
            max_documents: limits::FILE_NODES,
            max_aliases: limits::FILE_NODES,
            max_merge_keys: limits::FILE_NODES,
            // One anchor used by every resource is ordinary; `max_nodes` stops a bomb.
            enforce_alias_anchor_ratio: false,
        },
    };
    let documents: Vec<Spanned<Raw>> =
        serde_saphyr::from_multiple_with_options(text, options).map_err(syntax_error)?;
    let filled = documents.into_iter().filter(|document| !matches!(document.value, Raw::Scalar(Value::Null)));
    filled.map(|document| node_of(document, text)).collect()
}

fn syntax_error(error: serde_saphyr::Error) -> SyntaxError {
    let location = error.location();
    let mut cause = error.render_with_formatter(&UserMessageFormatter);
    cause = cause.replace("reference to unknown value", "no anchor in this document matches the alias");
    if let Some(location) = location {
        cause = cause.replace(&format!(" at line {}, column ", location.line()), " at column ");
    }
    SyntaxError { line: location.map(|location| location.line() as u32), cause }
}

fn node_of(raw: Spanned<Raw>, text: &str) -> Result<Node, SyntaxError> {
    let line = raw.referenced.line() as u32;
    let body = match raw.value {
        Raw::Scalar(value) => Body::Scalar(value),
        Raw::Float(float) => {
            let span = raw.defined.span();
            let range = span.byte_offset().zip(span.byte_len());
            let literal =
                range.and_then(|(start, length)| text.get(start as usize..(start + length) as usize));
            Body::Scalar(number_of(float, literal).map_err(|cause| SyntaxError { line: Some(line), cause })?)
        }
        Raw::List(items) => {
            Body::List(items.into_iter().map(|item| node_of(item, text)).collect::<Result<_, _>>()?)
        }
        Raw::Map(entries) => {
            let entry = |(key, value): (Spanned<String>, _)| {
                Ok((key.value, Node { line: key.referenced.line() as u32, ..node_of(value, text)? }))
            };
            Body::Map(entries.into_iter().map(entry).collect::<Result<_, _>>()?)
        }
    };
    Ok(Node { line, body })
}

/// The parser makes a float of digits that it cannot read as an integer, which would lose some of them.
fn number_of(float: f64, literal: Option<&str>) -> Result<Value, String> {
    let is_integer =
        |literal: &&str| literal.trim_start_matches(['-', '+']).bytes().all(|byte| byte.is_ascii_digit());
    match literal.filter(is_integer) {
        Some(literal) => (literal.trim_start_matches('+').parse::<Number>().map(Value::Number))
            .map_err(|_| format!("`{literal}` starts with 0 but is not octal; quote it, or drop the 0")),
        None => Ok(float.into()),
    }
}

enum Raw {
    Scalar(Value),
    Float(f64),
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<String>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value that JSON can hold")
    }

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Scalar(Value::Null))
    }

    fn visit_none<E>(self) -> Result<Raw, E> {
        Ok(Raw::Scalar(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Raw, E> {
        Ok(Raw::Scalar(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Raw, E> {
        Ok(Raw::Scalar(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Raw, E> {
        Ok(Raw::Scalar(value.into()))
    }

    fn visit_i128<E>(self, value: i128) -> Result<Raw, E> {
        Ok(Raw::Scalar(value.into()))
    }

    fn visit_u128<E>(self, value: u128) -> Result<Raw, E> {
        Ok(Raw::Scalar(value.into()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Raw, E> {
        Ok(Raw::Float(value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Raw, E> {
        Ok(Raw::Scalar(value.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose()).collect::<Result<_, _>>().map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose()).collect::<Result<_, _>>().map(Raw::Map)
    }
}

#[cfg(test)]
mod tests {
    use trimtab_schemas::canonical;

    use super::*;

    fn json(text: &str) -> String {
        canonical::to_string(&parse(text).unwrap()[0].to_value())
    }

    #[test]
    fn scalars_keep_their_meaning() {
        assert_eq!(
            json(
                "[NO, on, true, ~, 0644, '0644', 1.0, 2:15, 2026-01-31, 123456789012345678901234567890, \"null\"]"
            ),
            r#"["NO", "on", true, null, 420, "0644", 1.0, "2:15", "2026-01-31", 123456789012345678901234567890, "null"]"#
        );
    }

    #[test]
    fn long_runs_of_digits_lose_none() {
        let long = "1234567890".repeat(5);
        assert_eq!(json(&format!("[012345678901, -{long}]")), format!(r#"["012345678901", -{long}]"#));
    }

    #[test]
    fn json_with_tabs_and_surrogate_pairs_is_read() {
        assert_eq!(json("{\n\t\"a\":\t\"\\ud83d\\udce6\\/\"\n}"), r#"{"a": "\ud83d\udce6/"}"#);
    }

    #[test]
    fn anchors_and_merges_work_and_own_keys_win() {
        assert_eq!(
            json("a: &x {p: 1, q: 2}\nb: {<<: *x, q: 3}"),
            r#"{"a": {"p": 1, "q": 2}, "b": {"p": 1, "q": 3}}"#
        );
    }

    #[test]
    fn what_would_be_misread_is_refused_with_its_line() {
        for text in ["a: 1\na: 2", "a: 1\nb: .inf", "a: 1\nb: !vault x", "a:\n\tb: 1"] {
            assert_eq!(parse(text).map(drop).map_err(|error| error.line), Err(Some(2)), "{text}");
        }
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert!(parse(&("[".repeat(100) + &"]".repeat(100))).is_err());
    }
}
