//! Keeps secret values out of what is stored.

use std::collections::BTreeSet;
use std::ops::{Bound, Range};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use trimtab_schemas::{Outputs, canonical, limits};

const MASK: &[u8] = b"***";
/// A shorter line of a secret, such as a lone brace, gives nothing away.
const SHORTEST_LINE: usize = 8;
/// A shorter secret would be found inside outputs by chance.
const SHORTEST_CONTAINED: usize = 4;
/// Likewise inside base64.
const SHORTEST_ENCODED: usize = 6;
/// What [`limits::clip`] leaves at a cut, and the most that any caller keeps before it.
const CUT: &str = "…";
const LONGEST_CLIPPED: usize = 1000;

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

/// The texts that resolving its references put into a value.
pub(crate) fn resolved_texts(written: &Value, resolved: &Value) -> Vec<String> {
    let plain = texts_of(written);
    texts_of(resolved).into_iter().filter(|text| !plain.contains(text)).collect()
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
    let finder =
        finder(long.into_iter().flat_map(|secret| spellings(secret).into_iter().chain(in_base64(secret))));
    for output in outputs.values_mut() {
        let texts = texts_of(&output.value);
        output.sensitive |= finder.as_ref().is_none_or(|finder| {
            texts.iter().chain([&output.value.to_string()]).any(|text| finder.is_match(text))
        }) || texts.iter().any(|text| short.contains(&text));
    }
    sensitive(outputs)
}

/// The faster kinds take hundreds of bytes for each byte of a secret, which may be a megabyte long.
fn finder(patterns: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Option<AhoCorasick> {
    AhoCorasick::builder().kind(Some(AhoCorasickKind::NoncontiguousNFA)).build(patterns).ok()
}

/// As it is, and as JSON escapes it, as when a module prints its input file.
fn plain_and_escaped(secret: &str) -> BTreeSet<String> {
    [secret.to_owned(), escaped(secret), unquoted(&canonical::to_string(&secret.into()))].into()
}

fn escaped(text: &str) -> String {
    unquoted(&Value::from(text).to_string())
}

fn unquoted(json: &str) -> String {
    json[1..json.len() - 1].to_owned()
}

/// Also as Go's JSON and Terraform escape it, and as a login form sends it.
fn spellings(secret: &str) -> BTreeSet<String> {
    let in_go = escaped(secret).replace('&', "\\u0026").replace('<', "\\u003c").replace('>', "\\u003e");
    let in_terraform = escaped(secret).replace("${", "$${").replace("%{", "%%{");
    let in_form = url::form_urlencoded::byte_serialize(secret.as_bytes()).collect();
    let mut spellings = plain_and_escaped(secret);
    spellings.extend([escaped(&in_go), in_go, escaped(&in_terraform), in_terraform, in_form]);
    spellings
}

/// As a Kubernetes Secret holds it. Inside a longer text it has one of three spellings, by where it starts,
/// less the characters that it shares with its neighbours.
fn in_base64(secret: &str) -> BTreeSet<String> {
    let mut encoded =
        BTreeSet::from_iter((secret.len() >= SHORTEST_CONTAINED).then(|| BASE64_STANDARD.encode(secret)));
    for text in plain_and_escaped(secret).iter().filter(|text| text.len() >= SHORTEST_ENCODED) {
        encoded.extend((0..3_usize).map(|shift| {
            let shifted = " ".repeat(shift) + text;
            BASE64_STANDARD.encode(&shifted)[(shift * 8).div_ceil(6)..shifted.len() * 8 / 6].to_owned()
        }));
    }
    encoded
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

/// The same with no white space, since base64 is wrapped anywhere.
fn joined(text: &[u8]) -> (Vec<u8>, Vec<usize>) {
    (0..text.len()).filter(|at| !text[*at].is_ascii_whitespace()).map(|at| (text[at], at)).unzip()
}

/// Where `text` has a pattern, or the start of one before a cut: a reply is clipped before it is masked.
fn matches(text: &[u8], patterns: &BTreeSet<Vec<u8>>) -> Option<Vec<Range<usize>>> {
    let mut found = Vec::from_iter(finder(patterns)?.find_overlapping_iter(text).map(|found| found.range()));
    let starts_one = |part: &[u8]| {
        let mut from_there = patterns.range::<[u8], _>((Bound::Included(part), Bound::Unbounded));
        from_there.next().is_some_and(|pattern| pattern.starts_with(part))
    };
    let mut last_cut = 0;
    for cut in (0..text.len()).filter(|at| text[*at..].starts_with(CUT.as_bytes())) {
        let mut starts =
            last_cut.max(cut.saturating_sub(LONGEST_CLIPPED))..(cut + 1).saturating_sub(SHORTEST_CONTAINED);
        found.extend(starts.find(|start| starts_one(&text[*start..cut])).map(|start| start..cut));
        last_cut = cut;
    }
    Some(found)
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
    let spelt = secrets.iter().flat_map(|secret| spellings(secret)).chain(lines.map(str::to_owned));
    // A program may wrap a long line at any of a secret's spaces.
    let spelt: BTreeSet<_> = spelt.map(|pattern| unwrapped(pattern.as_bytes()).0).collect();
    let encoded = secrets.iter().flat_map(|secret| in_base64(secret)).map(String::into_bytes).collect();
    let start = log.len().saturating_sub(keep);
    let mut hidden = vec![false; log.len() - start];
    for ((text, places), patterns) in [(unwrapped(log), spelt), (joined(log), encoded)] {
        let Some(found) = matches(&text, &patterns) else { return UNMASKABLE.to_owned() };
        for found in found.into_iter().filter(|found| !found.is_empty()) {
            let [from, to] =
                [places[found.start], places[found.end - 1] + 1].map(|at| at.saturating_sub(start));
            hidden[from..to].fill(true);
        }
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
    fn a_secret_is_masked_in_base64_in_a_form_and_in_gos_json() {
        let log = "aHVudGVyMiY= dTpodW50\nZXIyJg== eGh1bnRlcjIm hunter2%26 hunter2\\u0026";
        assert_eq!(masked(log, 100, &["hunter2&"]), "*** dTp***g== eG*** *** ***");
    }

    #[test]
    fn the_start_of_a_secret_is_masked_where_a_reply_was_clipped() {
        let log = format!("{} hunt hun…", limits::clip("no hunter2", 9));
        assert_eq!(masked(&log, 100, &["hunter2"]), "no ***… hunt hun…");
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
