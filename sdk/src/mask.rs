//! Masks secret values in logs and errors, and marks the outputs that contain one as sensitive.

mod live;
mod search;
mod spelling;
mod view;

use std::cell::LazyCell;

use serde_json::Value;
use trimtab_schemas::{Outputs, limits};

pub use self::live::{LiveMasker, Printed};
use self::search::Search;
use self::view::View;

const MASK: &[u8] = b"***";
/// The shortest line of a secret that is masked on its own. A shorter line, such as a lone brace,
/// gives nothing away.
const SHORTEST_LINE: usize = 8;
/// The shortest secret that is searched for inside an output. A shorter one would be found by
/// chance.
const SHORTEST_CONTAINED: usize = 4;

/// How much of a log to capture. It is more than is stored, so that a secret that spans the cut is
/// still seen whole.
pub const CAPTURED_BYTES: usize = limits::LOG_BYTES + limits::OUTPUT_BYTES;
pub const UNMASKABLE: &str = "(the log was dropped because it could not be masked)";

/// Returns `text`, trimmed, if it is long enough to be worth masking. Use this for values that are
/// only presumed to be secret, where masking a flag or a count would hide half the log.
pub fn maskable_value(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| text.len() >= SHORTEST_CONTAINED)
}

/// Returns the texts in the sensitive outputs that are long enough to mask.
pub fn maskable_outputs(outputs: &Outputs) -> Vec<String> {
    let sensitive = outputs.values().filter(|output| output.sensitive);
    sensitive
        .flat_map(|output| texts_of(&output.value))
        .filter_map(|text| maskable_value(&text))
        .collect()
}

/// The texts inside a value, as a module would print them.
pub fn texts_of(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) if !text.trim().is_empty() => vec![text.trim().to_owned()],
        Value::Number(number) => vec![number.to_string()],
        Value::Array(items) => items.iter().flat_map(texts_of).collect(),
        Value::Object(map) => map.values().flat_map(texts_of).collect(),
        _ => Vec::new(),
    }
}

/// Returns the texts that are in `resolved` but not in `written`: the values of its references.
pub fn resolved_texts(written: &Value, resolved: &Value) -> Vec<String> {
    let plain = texts_of(written);
    texts_of(resolved)
        .into_iter()
        .filter(|text| !plain.contains(text))
        .collect()
}

/// Marks as sensitive each output that holds a secret, whatever the module said. Returns the texts
/// of all sensitive outputs.
pub fn protect_outputs(outputs: &mut Outputs, secrets: &[String]) -> Vec<String> {
    let sensitive = |outputs: &Outputs| -> Vec<String> {
        outputs
            .values()
            .filter(|output| output.sensitive)
            .flat_map(|output| texts_of(&output.value))
            .collect()
    };
    let known = [secrets, &sensitive(outputs)].concat();
    let (long, short): (Vec<_>, Vec<_>) = known
        .iter()
        .map(String::as_str)
        .partition(|secret| secret.len() >= SHORTEST_CONTAINED);
    // A search is costly to build, and is not needed if every output is sensitive already.
    let search = LazyCell::new(|| Search::new(&long, &[]));
    for output in outputs.values_mut().filter(|output| !output.sensitive) {
        let texts = texts_of(&output.value);
        output.sensitive = search.as_ref().is_none_or(|search| {
            texts
                .iter()
                .chain([&output.value.to_string()])
                .any(|text| !search.find(text.as_bytes()).is_empty())
        }) || texts.iter().any(|text| short.contains(&text.as_str()));
    }
    sensitive(outputs)
}

/// Returns the end of a masked log, short enough for a record. Control characters become spaces,
/// since JSON would spend six bytes on each.
pub fn log_tail_for_record(log: &str) -> String {
    let end = &log[log.ceil_char_boundary(log.len().saturating_sub(limits::INLINE_BYTES))..];
    end.replace(|c: char| c.is_control() && !c.is_whitespace(), " ")
}

/// Returns as much of a log as is stored, masked and without colour codes.
pub fn masked_log(log: &[u8], secrets: &[String]) -> String {
    let notice = if log.len() > limits::LOG_BYTES {
        "(earlier output was dropped)\n"
    } else {
        ""
    };
    notice.to_owned() + &masked_tail(log, limits::LOG_BYTES, secrets)
}

/// Returns the last `keep` bytes of `log`, masked.
fn masked_tail(log: &[u8], keep: usize, secrets: &[String]) -> String {
    if log.is_empty() {
        return String::new();
    }
    Masker::new(secrets).tail(log, keep)
}

/// Finds one set of secrets in many texts. It is costly to build, and cheap to use.
pub struct Masker {
    /// `None` if the secrets are too large to search for. Every text then counts as a secret.
    search: Option<Search>,
}

impl Masker {
    pub fn new(secrets: &[String]) -> Self {
        let lines = secrets
            .iter()
            .flat_map(|secret| secret.lines())
            .map(str::trim)
            .filter(|line| line.len() >= SHORTEST_LINE);
        let whole = Vec::from_iter(secrets.iter().map(String::as_str));
        Self {
            search: Search::new(&whole, &Vec::from_iter(lines)),
        }
    }

    pub fn finds_any(&self, text: &str) -> bool {
        self.search
            .as_ref()
            .is_none_or(|search| !search.find(text.as_bytes()).is_empty())
    }

    /// Returns all of `text`, masked and without colour codes.
    pub fn masked(&self, text: &str) -> String {
        self.tail(text.as_bytes(), text.len())
    }

    /// Secrets are found before the log is cut, so no half of a secret is left showing.
    fn tail(&self, log: &[u8], keep: usize) -> String {
        self.part(log, log.len().saturating_sub(keep)..log.len())
    }

    fn part(&self, log: &[u8], shown_part: std::ops::Range<usize>) -> String {
        let Some(search) = &self.search else {
            return UNMASKABLE.to_owned();
        };
        let mut hidden = vec![false; log.len()];
        search
            .find(log)
            .into_iter()
            .for_each(|found| hidden[found].fill(true));

        let plain = View::of(log).without_colours();
        let (mut shown, mut is_in_mask) = (Vec::new(), false);
        for (index, byte) in plain.bytes.iter().enumerate() {
            let place = plain.origin(index..index + 1).start;
            if !shown_part.contains(&place) {
                continue;
            } else if !hidden[place] {
                shown.push(*byte);
            } else if !is_in_mask {
                shown.extend(MASK);
            }
            is_in_mask = hidden[place];
        }
        String::from_utf8_lossy(&shown).into_owned()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn masked(log: &str, keep: usize, secrets: &[&str]) -> String {
        masked_tail(
            log.as_bytes(),
            keep,
            &secrets.iter().map(ToString::to_string).collect::<Vec<_>>(),
        )
    }

    #[test]
    fn a_secret_is_masked_plain_escaped_and_line_by_line() {
        let log = "a p\"é b p\\\"é c p\\\"\\u00e9 d\n  second-line e";
        assert_eq!(
            masked(log, 100, &["p\"é", "first-line\nsecond-line"]),
            "a *** b *** c *** d\n  *** e"
        );
    }

    #[test]
    fn a_secret_across_the_cut_or_overlapping_another_leaves_no_part() {
        assert_eq!(masked("xx hunter2 yy", 6, &["hunter2"]), "*** yy");
        assert_eq!(
            masked(
                "is correct\n  horse, a$${b}",
                100,
                &["correct horse", "a${b}"]
            ),
            "is ***, ***"
        );
        assert_eq!(masked("abcdef", 100, &["abcd", "cdef"]), "***");
    }

    #[test]
    fn a_secret_is_masked_in_base64_in_a_form_and_in_gos_json() {
        let log = "aHVudGVyMiY= dTpodW50\nZXIyJg== eGh1bnRlcjIm hunter2%26 hunter2\\u0026";
        assert_eq!(
            masked(log, 100, &["hunter2&"]),
            "*** dTp***g== eG*** *** ***"
        );
    }

    #[test]
    fn the_start_of_a_secret_is_masked_where_a_reply_was_clipped() {
        let log = format!("{} hunt hun…", limits::clip("no hunter2", 9));
        assert_eq!(masked(&log, 100, &["hunter2"]), "no ***… hunt hun…");
    }

    #[test]
    fn a_secret_is_masked_whatever_colours_its_parts_and_no_colour_is_kept() {
        for printed in [
            "db-\x1b[01;31m\x1b[Kpass\x1b[m\x1b[K-Zx81",
            "\x1b[38;5;196mdb\x1b(B\x1b[m\x0f-pass-Zx81\x1b[0m",
            "db-\x1b]8;;file:///x\x1b\\pass\x1b]8;;\x07-Zx81",
            "db-\x1b\x1b[mpass\u{9b}0m-Zx81",
            r"db-\E[31mpass\u001b[0m-Zx81",
            "ZGItcGFz\x1b[1mcy1aeDgx",
        ] {
            assert_eq!(
                masked(
                    &format!("\x1b[1mis\x1b[m {printed}."),
                    200,
                    &["db-pass-Zx81"]
                ),
                "is ***.",
                "{printed:?}"
            );
        }
    }

    #[test]
    fn a_secret_is_masked_in_a_shells_quoting() {
        for (secret, printed, shown) in [
            ("it's&more", r"'it'\''s&more'", "'***'"),
            ("it's&more", r#"'it'"'"'s&more'"#, "'***'"),
            ("it's&more", r"--key=it\'s\&more", "--key=***"),
            ("it's&more", r"'it\'\''s\&more'", "'***'"),
            ("$one`two\"", r#""\$one\`two\"""#, r#""***""#),
            ("'one two$", r"\'one\ two\$ x", "*** x"),
            ("é\tone\ntwo", r"$'\303\251\tone\ntwo'", "$'***'"),
            ("one\ntwo", r"one$'\n'two", "***"),
            ("a'b", r"'a'\''b' ab", "'***' ab"),
        ] {
            assert_eq!(masked(printed, 100, &[secret]), shown, "{printed}");
        }
    }

    #[test]
    fn an_output_that_holds_a_secret_becomes_sensitive() {
        let mut outputs: Outputs = serde_json::from_value(json!({
            "url": {"value": {"dsn": "db://u:hunter2@h"}},
            "made": {"value": "generated", "sensitive": true},
            "copy": {"value": "is generated"},
            "coloured": {"value": "hun\u{1b}[1mter2"},
            "quoted": {"value": r"export KEY='hun''ter2'"},
            "pin": {"value": 12},
            "port": {"value": 5123},
        }))
        .unwrap();
        protect_outputs(&mut outputs, &["hunter2".into(), "12".into()]);
        let plain: Vec<_> = outputs
            .iter()
            .filter(|(_, output)| !output.sensitive)
            .map(|(name, _)| name)
            .collect();
        assert_eq!(plain, ["port"]);
    }
}
