//! What must hold for any path, glob, JSON value and record. The seed is fixed, so a failure
//! repeats.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use trimtab_schemas::{
    Cause, Content, EnvValue, Failure, Glob, Interval, Program, Record, RecordError, StatePath,
    Timestamp, canonical,
};

/// Generates paths from only two letters, so that globs often match them.
fn path() -> impl Strategy<Value = StatePath> {
    "[ab]{1,2}(/[ab]{1,2}){3}".prop_map(|text| text.parse().unwrap())
}

fn glob() -> impl Strategy<Value = Glob> {
    let part = prop_oneof![r"\*\*", r"\*", r"\*?[ab]\*?", r"[ab]\*?[ab]"];
    vec(part, 1..6).prop_filter_map("not a glob", |parts| parts.join("/").parse().ok())
}

/// A reference matcher that tries every way in which a wildcard could match. It is slow, but
/// plainly right.
fn naively(pattern: &[&str], text: &[&str], wild: &str, same: &dyn Fn(&str, &str) -> bool) -> bool {
    match pattern {
        [] => text.is_empty(),
        [first, rest @ ..] if *first == wild => {
            (0..=text.len()).any(|n| naively(rest, &text[n..], wild, same))
        }
        [first, rest @ ..] => {
            !text.is_empty() && same(first, text[0]) && naively(rest, &text[1..], wild, same)
        }
    }
}

fn letters(text: &str) -> Vec<&str> {
    text.split_inclusive(|_: char| true).collect()
}

fn text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..8).prop_map(String::from_iter)
}

fn value() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        any::<Option<bool>>().prop_map(Value::from),
        any::<i128>().prop_map(|number| number.to_string().parse::<Value>().unwrap()),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    scalar.prop_recursive(3, 24, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            btree_map(text(), inner, 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// Replaces each float with its bits, so that two spellings of one float compare equal.
fn meaning(value: &Value) -> Value {
    match value {
        Value::Number(number) if number.is_f64() => {
            json!({"bits": number.as_f64().unwrap().to_bits()})
        }
        Value::Array(items) => items.iter().map(meaning).collect(),
        Value::Object(map) => map
            .iter()
            .map(|(key, item)| (key.clone(), meaning(item)))
            .collect(),
        other => other.clone(),
    }
}

/// Writes `value` as JSON with its keys in reverse order and unusual white space.
fn backwards(value: &Value) -> String {
    match value {
        Value::Array(items) => format!(
            "[{}]",
            Vec::from_iter(items.iter().map(backwards)).join("\n,")
        ),
        Value::Object(map) => {
            let entries = map
                .iter()
                .rev()
                .map(|(key, item)| format!("{} :{}", json!(key), backwards(item)));
            format!("{{{}}}", Vec::from_iter(entries).join("\t,"))
        }
        other => other.to_string(),
    }
}

prop_compose! {
    /// Generates a stored record, with arbitrary data in the fields that users and modules control.
    fn record()(
        (path, text, data) in (path(), text(), value()),
        (count, code) in any::<(u64, Option<i32>)>(),
        (millis, length) in (0..253_402_207_200_000i64, 1..=315_360_000_000u64),
    ) -> Record {
        let mut record = Record::decode(include_str!("record.json")).unwrap();
        let declared = &mut record.desired.declared;
        declared.input = Content::of(&canonical::to_string(&data));
        declared.provision.insert(text.clone(), data.clone());
        declared.module.program = Program::Builtin { connection: data };
        declared.module.env.insert(text.clone(), EnvValue::Text(text.clone()));
        declared.policy.timeout = Interval::from_millis(length);
        declared.parents.insert(path.clone());
        record.covered.parents.insert(path, record.write_id);
        (record.desired.generation, record.desired.changed_at) = (count, Timestamp::from_millis(millis));
        record.desired.origin.first_cause = Some(Cause::Requested(code.map(|_| text.clone())));
        record.observed.failure = Some(Failure { cause: text.clone(), exit_code: code, log_tail: text, root_cause: None });
        record
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_path_is_its_segments_and_a_glob_for_itself(segments in vec("[A-Za-z0-9][A-Za-z0-9._-]{0,62}", 4)) {
        let text = segments.join("/");
        let path: StatePath = text.parse().unwrap();
        prop_assert_eq!(&path.segments()[..], &segments[..]);
        prop_assert_eq!(&serde_json::from_value::<StatePath>(json!(path)).unwrap(), &path);
        prop_assert_eq!(text.parse::<Glob>().unwrap().as_path(), Some(path));
    }

    #[test]
    fn one_foreign_character_spoils_a_path(path in path(), at in 0..8usize, foreign in "[^A-Za-z0-9._-]|[/ *\n]") {
        let mut text = path.to_string();
        text.insert_str(at, &foreign);
        prop_assert!(text.parse::<StatePath>().is_err());
    }

    #[test]
    fn a_glob_matches_what_trying_every_way_matches(glob in glob(), paths in vec(path(), 10)) {
        let text = glob.to_string();
        let same = |part: &str, segment: &str| naively(&letters(part), &letters(segment), "*", &|a, b| a == b);
        for path in paths {
            let expected = naively(&Vec::from_iter(text.split('/')), &path.segments(), "**", &same);
            prop_assert_eq!(glob.matches(&path), expected, "{}", path);
        }
    }

    #[test]
    fn no_path_contradicts_covering_or_overlapping(one in glob(), other in glob(), paths in vec(path(), 20)) {
        let (covers, overlaps) = (one.covers(&other), one.overlaps(&other));
        prop_assert!(one.covers(&one) && overlaps == other.overlaps(&one));
        for path in paths.iter().filter(|path| other.matches(path)) {
            prop_assert!(if one.matches(path) { overlaps } else { !covers }, "{}", path);
        }
    }

    #[test]
    fn canonical_json_is_one_ascii_line_that_keeps_the_meaning_and_not_the_spelling(value in value()) {
        let text = canonical::to_string(&value);
        prop_assert!(text.bytes().all(|byte| matches!(byte, b' '..=b'~')));
        let read: Value = text.parse().unwrap();
        prop_assert_eq!(meaning(&read), meaning(&value));
        prop_assert_eq!(&canonical::to_string(&read), &text);
        prop_assert_eq!(canonical::to_string(&backwards(&value).parse().unwrap()), text);
    }

    #[test]
    fn a_record_reads_back_equal_and_a_part_of_one_never_reads(record in record(), cut in any::<prop::sample::Index>()) {
        let text = record.encode();
        prop_assert_eq!(Record::decode(&text), Ok(record));
        let part = &text[..text.floor_char_boundary(cut.index(text.len()))];
        prop_assert!(matches!(Record::decode(part), Err(RecordError::Malformed(_))));
    }
}
