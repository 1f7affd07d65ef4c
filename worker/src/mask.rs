//! Keeps secret values out of what is stored.

use std::collections::BTreeSet;

use aho_corasick::{AhoCorasick, AhoCorasickKind, BuildError};
use serde_json::Value;
use trimtab_schemas::{Outputs, canonical, limits};

const MASK: &[u8] = b"***";
/// A shorter line of a secret, such as a lone brace, gives nothing away.
const SHORTEST_LINE: usize = 8;
/// A shorter secret would be found inside outputs by chance.
const SHORTEST_CONTAINED: usize = 4;

/// More of a log than is stored, so that a secret across the cut is still seen whole.
pub(crate) const CAPTURED_BYTES: usize = limits::LOG_BYTES + limits::OUTPUT_BYTES;
pub(crate) const UNMASKABLE: &str = "(the log was dropped because it could not be masked)";

/// For values that are secret only because nothing says otherwise: a flag or a count would mask half a log.
pub(crate) fn telling_text(text: &str) -> Option<String> {
    Some(text.trim().to_owned()).filter(|text| text.len() >= SHORTEST_CONTAINED)
}

pub(crate) fn telling_outputs(outputs: &Outputs) -> Vec<String> {
    let sensitive = outputs.values().filter(|output| output.sensitive);
    sensitive.flat_map(|output| texts_of(&output.value)).filter_map(|text| telling_text(&text)).collect()
}

/// The texts inside a value, as a module would print them.
pub(crate) fn texts_of(value: &Value) -> Vec<String> {
    match value {
        Value::String(text) if !text.trim().is_empty() => vec![text.trim().to_owned()],
        Value::Number(number) => vec![number.to_string()],
        Value::Array(items) => items.iter().flat_map(texts_of).collect(),
        Value::Object(map) => map.values().flat_map(texts_of).collect(),
        _ => Vec::new(),
    }
}

/// Marks as sensitive each output that holds a secret, whatever the module said. Gives the texts of
/// all sensitive outputs.
pub(crate) fn protect_outputs(outputs: &mut Outputs, secrets: &[String]) -> Vec<String> {
    let sensitive = |outputs: &Outputs| -> Vec<String> {
        outputs
            .values()
            .filter(|output| output.sensitive)
            .flat_map(|output| texts_of(&output.value))
            .collect()
    };
    let known = [secrets, &sensitive(outputs)].concat();
    let (long, short): (Vec<_>, Vec<_>) = known.iter().partition(|secret| secret.len() >= SHORTEST_CONTAINED);
    let finder = finder_of(long.into_iter().flat_map(|secret| spellings(secret)));
    for output in outputs.values_mut() {
        let texts = texts_of(&output.value);
        output.sensitive |= finder.as_ref().map_or(true, |finder| {
            texts.iter().chain([&output.value.to_string()]).any(|text| finder.is_match(text))
        }) || texts.iter().any(|text| short.contains(&text));
    }
    sensitive(outputs)
}

/// Left to choose, the crate builds a table that takes up to a kilobyte for each byte of a secret.
fn finder_of(patterns: impl Iterator<Item = impl AsRef<[u8]>>) -> Result<AhoCorasick, BuildError> {
    AhoCorasick::builder().kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(patterns)
}

/// As it is; as JSON escapes it, as when a module prints its input file; and as Terraform does, also inside JSON.
fn spellings(secret: &str) -> [String; 5] {
    let inside = |json: String| json[1..json.len() - 1].to_owned();
    let escaped = |text: &str| inside(Value::from(text).to_string());
    let in_terraform = escaped(secret).replace("${", "$${").replace("%{", "%%{");
    [
        secret.to_owned(),
        escaped(secret),
        inside(canonical::to_string(&secret.into())),
        escaped(&in_terraform),
        in_terraform,
    ]
}

/// With each run of white space as one space, and where each byte came from.
fn unwrapped(text: &[u8]) -> (Vec<u8>, Vec<usize>) {
    let is_kept =
        |at: &usize| *at == 0 || !(text[*at].is_ascii_whitespace() && text[at - 1].is_ascii_whitespace());
    (0..text.len())
        .filter(is_kept)
        .map(|at| (if text[at].is_ascii_whitespace() { b' ' } else { text[at] }, at))
        .unzip()
}

/// The end of a masked log, for a record, where JSON would spend six bytes on each control character.
pub(crate) fn for_the_record(log: &str) -> String {
    let end = &log[log.ceil_char_boundary(log.len().saturating_sub(limits::INLINE_BYTES))..];
    end.replace(|c: char| c.is_control() && !c.is_whitespace(), " ")
}

/// As much of a log as is stored, masked.
pub(crate) fn masked_log(log: &[u8], secrets: &[String]) -> String {
    let notice = if log.len() > limits::LOG_BYTES { "(earlier output was dropped)\n" } else { "" };
    notice.to_owned() + &masked_tail(log, limits::LOG_BYTES, secrets)
}

/// The last `keep` bytes of `log`, masked. Secrets are found before the cut, so none is left in half.
fn masked_tail(log: &[u8], keep: usize, secrets: &[String]) -> String {
    let lines = secrets
        .iter()
        .flat_map(|secret| secret.lines())
        .map(str::trim)
        .filter(|line| line.len() >= SHORTEST_LINE);
    let patterns: BTreeSet<String> =
        secrets.iter().flat_map(|secret| spellings(secret)).chain(lines.map(str::to_owned)).collect();
    // A program may wrap a long line at any of a secret's spaces.
    let Ok(finder) = finder_of(patterns.iter().map(|pattern| unwrapped(pattern.as_bytes()).0)) else {
        return UNMASKABLE.to_owned();
    };
    let (start, (text, places)) = (log.len().saturating_sub(keep), unwrapped(log));
    let mut hidden = vec![false; log.len() - start];
    for found in finder.find_overlapping_iter(&text).filter(|found| !found.is_empty()) {
        let [from, to] =
            [places[found.start()], places[found.end() - 1] + 1].map(|at| at.saturating_sub(start));
        hidden[from..to].fill(true);
    }
    let mut shown = Vec::new();
    for (index, byte) in log[start..].iter().enumerate() {
        if !hidden[index] {
            shown.push(*byte);
        } else if index == 0 || !hidden[index - 1] {
            shown.extend(MASK);
        }
    }
    String::from_utf8_lossy(&shown).into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn masked(log: &str, keep: usize, secrets: &[&str]) -> String {
        masked_tail(log.as_bytes(), keep, &secrets.iter().map(ToString::to_string).collect::<Vec<_>>())
    }

    #[test]
    fn a_secret_is_masked_plain_escaped_and_line_by_line() {
        let log = "a p\"é b p\\\"é c p\\\"\\u00e9 d\n  second-line e";
        assert_eq!(masked(log, 100, &["p\"é", "first-line\nsecond-line"]), "a *** b *** c *** d\n  *** e");
    }

    #[test]
    fn a_secret_across_the_cut_or_overlapping_another_leaves_no_part() {
        assert_eq!(masked("xx hunter2 yy", 6, &["hunter2"]), "*** yy");
        assert_eq!(masked("is correct\n  horse, a$${b}", 100, &["correct horse", "a${b}"]), "is ***, ***");
        assert_eq!(masked("abcdef", 100, &["abcd", "cdef"]), "***");
    }

    #[test]
    fn an_output_that_holds_a_secret_becomes_sensitive() {
        let mut outputs: Outputs = serde_json::from_value(json!({
            "url": {"value": {"dsn": "db://u:hunter2@h"}},
            "made": {"value": "generated", "sensitive": true},
            "copy": {"value": "is generated"},
            "pin": {"value": 12},
            "port": {"value": 5123},
        }))
        .unwrap();
        protect_outputs(&mut outputs, &["hunter2".into(), "12".into()]);
        let plain: Vec<_> =
            outputs.iter().filter(|(_, output)| !output.sensitive).map(|(name, _)| name).collect();
        assert_eq!(plain, ["port"]);
    }
}
