//! Parses YAML and JSON into nodes that keep their line numbers. Only this module uses the parser.

mod build;
mod scalar;

use std::path::Path;

use serde_json::Value;

pub use self::build::parse;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// YAML 1.2, in which `NO` is text and not `false`. A bare number must be spelled as a module
    /// will get it.
    Native,
    /// Like `Native`, for a `.json` file. A number may have any of JSON's spellings, and a bare
    /// `NaN` is an error and not text.
    Json,
    /// YAML 1.1, as qontract-reconcile reads it.
    Tree,
    /// Like `Tree`, but a date is text, as it is to `kubectl`.
    Manifest,
}

impl Dialect {
    pub fn or_json(self, file: &Path) -> Self {
        let is_json = file
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("json"));
        if is_json { Self::Json } else { self }
    }

    fn is_native(self) -> bool {
        matches!(self, Self::Native | Self::Json)
    }
}

#[derive(Clone, Debug)]
pub struct Node {
    /// For a value in a mapping, the line of its key.
    pub line: u32,
    pub body: Body,
}

#[derive(Clone, Debug)]
pub enum Body {
    Scalar(Value),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
    /// A value that must not be used, and why. In a tree it is what JSON cannot hold, which matters
    /// only in a field that is read. In a native file it is a number that would be misread, which
    /// breaks only its own document.
    Unusable(String),
}

#[derive(Debug)]
pub struct SyntaxError {
    pub line: Option<u32>,
    pub cause: String,
}

impl Node {
    /// Roughly how many bytes of memory this node takes, with its children.
    pub fn weight(&self) -> usize {
        const PER_VALUE: usize = 64;
        PER_VALUE
            + match &self.body {
                Body::Scalar(value) => value.as_str().map_or(0, str::len),
                Body::List(items) => items.iter().map(Self::weight).sum(),
                Body::Map(entries) => entries
                    .iter()
                    .map(|(key, node)| key.len() + node.weight())
                    .sum(),
                Body::Unusable(cause) => cause.len(),
            }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        match &self.body {
            Body::Map(entries) => entries
                .iter()
                .find(|(name, _)| name == key)
                .map(|(_, node)| node),
            _ => None,
        }
    }

    pub fn items(&self) -> &[Node] {
        match &self.body {
            Body::List(items) => items,
            _ => &[],
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match &self.body {
            Body::Scalar(value) => value.as_str(),
            _ => None,
        }
    }

    /// The line of the field `key`, or of this node if it has no such field.
    pub(crate) fn line_of(&self, key: &str) -> u32 {
        self.get(key).unwrap_or(self).line
    }

    /// The line and cause of the first unusable value in this node.
    pub fn unusable(&self) -> Option<(u32, &str)> {
        self.all_unusable().into_iter().next()
    }

    /// The line and cause of each unusable value in this node.
    pub(crate) fn all_unusable(&self) -> Vec<(u32, &str)> {
        match &self.body {
            Body::Scalar(_) => Vec::new(),
            Body::Unusable(cause) => vec![(self.line, cause.as_str())],
            Body::List(items) => items.iter().flat_map(Self::all_unusable).collect(),
            Body::Map(entries) => entries
                .iter()
                .flat_map(|(_, node)| node.all_unusable())
                .collect(),
        }
    }

    pub fn to_value(&self) -> Value {
        match &self.body {
            Body::Scalar(value) => value.clone(),
            Body::Unusable(_) => Value::Null,
            Body::List(items) => items.iter().map(Self::to_value).collect(),
            Body::Map(entries) => entries
                .iter()
                .map(|(key, node)| (key.clone(), node.to_value()))
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use trimtab_schemas::canonical;

    use super::*;

    fn json(text: &str) -> String {
        canonical::to_string(&parse(text, Dialect::Native).unwrap()[0].to_value())
    }

    #[test]
    fn scalars_keep_their_meaning() {
        assert_eq!(
            json(
                "[NO, on, true, ~, 420, '0644', 1.0, 2:15, 2026-01-31, 123456789012345678901234567890, \"null\"]"
            ),
            r#"["NO", "on", true, null, 420, "0644", 1.0, "2:15", "2026-01-31", 123456789012345678901234567890, "null"]"#
        );
    }

    fn refusal(text: &str, dialect: Dialect) -> Option<String> {
        parse(text, dialect).unwrap()[0]
            .unusable()
            .map(|(_, cause)| cause.to_owned())
    }

    #[test]
    fn a_number_that_would_not_arrive_as_typed_is_refused_with_two_spellings_that_do() {
        for (typed, plain) in [
            ("012345670123", "1402433619"),
            ("0644", "420"),
            ("0o17", "15"),
            ("0x1F", "31"),
            ("00", "0"),
            ("-0", "0"),
            ("+1", "1"),
            ("1.10", "1.1"),
            ("1.", "1.0"),
            (".5", "0.5"),
            ("1e5", "100000.0"),
            ("1234e56", "1.234e+59"),
            ("1e-999", "0.0"),
            ("0.00001", "1e-05"),
            ("3.14159265358979323846", "3.141592653589793"),
        ] {
            let cause = refusal(typed, Dialect::Native).unwrap();
            assert!(
                cause.contains(&format!("\"{typed}\""))
                    && cause.contains(&format!("write {plain} ")),
                "{cause}"
            );
            assert_eq!(
                json(&format!("[\"{typed}\", {plain}]")),
                format!("[\"{typed}\", {plain}]")
            );
        }
        assert!(
            refusal("12e3456", Dialect::Native)
                .unwrap()
                .contains("quote it as \"12e3456\"")
        );
    }

    #[test]
    fn keys_tagged_numbers_and_other_dialects_are_not_held_to_a_spelling() {
        assert_eq!(
            json("{1.10: !!int 0644, 012: !!float 1e5, 12e3456: 1.2.30}"),
            r#"{"012": 100000.0, "1.10": 420, "12e3456": "1.2.30"}"#
        );
        for dialect in [Dialect::Tree, Dialect::Manifest] {
            assert_eq!(
                canonical::to_string(&parse("[0644, 1.10]", dialect).unwrap()[0].to_value()),
                "[420, 1.1]"
            );
        }
    }

    #[test]
    fn a_json_file_may_spell_a_number_as_json_does_unless_a_digit_would_be_lost() {
        assert_eq!(
            refusal("[1.50, 1e5, 1E+2, 1e-7, 0.00001, -0, 0.0]", Dialect::Json),
            None
        );
        for text in [
            "0644",
            "+1",
            "0x1F",
            ".5",
            "1e-999",
            "12e3456",
            "3.14159265358979323846",
        ] {
            assert!(refusal(text, Dialect::Json).is_some(), "{text}");
        }
    }

    #[test]
    fn long_runs_of_digits_lose_none() {
        let long = "1234567890".repeat(5);
        assert_eq!(
            json(&format!("[012345678901, -{long}]")),
            format!(r#"["012345678901", -{long}]"#)
        );
    }

    #[test]
    fn json_with_tabs_and_surrogate_pairs_is_read() {
        assert_eq!(
            json("{\n\t\"a\":\t\"\\ud83d\\udce6\\/\"\n}"),
            r#"{"a": "\ud83d\udce6/"}"#
        );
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
        for text in [
            "a: 1\na: 2",
            "a: 1\nb: .inf",
            "a: 1\nb: !vault x",
            "a:\n\tb: 1",
        ] {
            assert_eq!(
                parse(text, Dialect::Native)
                    .map(drop)
                    .map_err(|error| error.line),
                Err(Some(2)),
                "{text}"
            );
        }
    }

    #[test]
    fn what_was_pasted_from_elsewhere_is_named_with_its_line() {
        for (text, line, cause) in [
            ("a:\u{a0}1\nb: 2", 1, "no-break space"),
            ("a: 1\nb:\u{a0}2\nc: 3", 2, "no-break space"),
            ("a:\n  b:\u{a0}2", 2, "no-break space"),
            ("a:\n  -\u{a0}b", 2, "no-break space"),
            ("a:\n\u{a0}\u{a0}b: 2", 2, "no-break space"),
            (
                "// exported\n[\n{\n\"a\": 1}]",
                1,
                "`//` does not start a comment",
            ),
            ("```yaml\na: 1\n```", 1, "Markdown"),
        ] {
            let error = parse(text, Dialect::Native).unwrap_err();
            assert!(
                error.line == Some(line) && error.cause.contains(cause),
                "{text}: {error:?}"
            );
        }
        let error = parse("a: |\n  // code\n  more\nb\nc: 1", Dialect::Native).unwrap_err();
        assert!(
            error.line >= Some(4) && !error.cause.contains("//"),
            "{error:?}"
        );
        assert_eq!(
            json("[10\u{a0}kg, 'a:\u{a0}b']"),
            r#"["10\u00a0kg", "a:\u00a0b"]"#
        );
    }

    #[test]
    fn a_bare_nan_is_refused_in_json_and_is_text_in_yaml() {
        for text in ["[NaN]", "[Infinity]", "[-Infinity]"] {
            assert!(
                parse(text, Dialect::Json)
                    .unwrap_err()
                    .cause
                    .contains("not a number"),
                "{text}"
            );
        }
        assert!(parse(r#"["NaN"]"#, Dialect::Json).is_ok());
        assert_eq!(json("[NaN]"), r#"["NaN"]"#);
    }

    #[test]
    fn a_missing_last_line_feed_shows_only_in_a_tree() {
        let read = |dialect| parse("|\n  text", dialect).unwrap()[0].to_value();
        assert_eq!(
            [Dialect::Native, Dialect::Tree].map(read),
            ["text\n", "text"]
        );
    }

    #[test]
    fn deep_nesting_is_refused() {
        assert!(parse(&("[".repeat(100) + &"]".repeat(100)), Dialect::Native).is_err());
    }

    #[test]
    fn aliases_cannot_multiply_a_file_or_its_depth_without_bound() {
        let level = |n: usize, form: &str| {
            format!(
                "k{n}: &k{n} {}\n",
                form.replace('@', &format!("*k{}", n - 1))
            )
        };
        for (form, cause) in [("[@, @, @, @]", "values"), ("[[@]]", "nested")] {
            let text =
                "k0: &k0 x\n".to_owned() + &(1..60).map(|n| level(n, form)).collect::<String>();
            assert!(
                parse(&text, Dialect::Native)
                    .unwrap_err()
                    .cause
                    .contains(cause)
            );
        }
        assert!(parse("&a [*a]", Dialect::Native).is_err());
    }

    #[test]
    fn a_tree_is_yaml_1_1() {
        let json = |text| canonical::to_string(&parse(text, Dialect::Tree).unwrap()[0].to_value());
        assert_eq!(
            json("[yes, No, ON, oFF, y, n, Null, 'yes']"),
            r#"[true, false, true, "oFF", "y", "n", null, "yes"]"#
        );
        assert_eq!(
            json("[1_000, 017, 089, -0x1F, 0b101, 2:15, 02:15, 0o17, 0xFFFFFFFFFFFFFFFFFF]"),
            r#"[1000, 15, "089", -31, 5, 135, "02:15", "0o17", 4722366482869645213695]"#
        );
        assert_eq!(
            json("[2.5e+3, .25, -.25, 2e3, 2.5e3, 3.0, 1., 1:30.5, !!str 5, !!float 5]"),
            r#"[2500.0, 0.25, "-.25", "2e3", "2.5e3", 3.0, 1.0, 90.5, "5", 5.0]"#
        );
        assert_eq!(
            json("{<<: [{a: 1}, {a: 2, b: 2}], on: 1, 010: 2}"),
            r#"{"8": 2, "a": 1, "b": 2, "true": 1}"#
        );
        let dated = parse("a: 1\nb: [2026-01-31]", Dialect::Tree).unwrap();
        assert_eq!(dated[0].unusable().map(|(line, _)| line), Some(2));
    }
}
