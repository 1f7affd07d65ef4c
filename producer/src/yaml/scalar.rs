//! Decides whether an unquoted YAML scalar is null, a boolean, a number or text.

use std::sync::LazyLock;

use num_bigint::BigInt;
use regex_lite::Regex;
use serde_json::{Number, Value};
use trimtab_schemas::{Invalid, canonical, limits};

use super::{Body, Dialect};

/// The longest integer that is read, since converting between bases takes quadratic time.
const MOST_DIGITS: usize = 4300;
/// How much of a number an error repeats.
const SHOWN_BYTES: usize = 80;

pub(super) const NO_BREAK_SPACE: &str =
    "a no-break space (U+00A0) is not a space to YAML; type a plain one, or quote the text";

struct Patterns {
    integer: Regex,
    float: Regex,
    date: Option<Regex>,
}

fn whole(pattern: &str) -> Regex {
    Regex::new(&format!("^(?:{pattern})$")).expect("the patterns are fixed")
}

static NATIVE: LazyLock<Patterns> = LazyLock::new(|| Patterns {
    integer: whole(r"[-+]?(?:0[0-7]*|[1-9]\d*|0o[0-7]+|0x[\da-fA-F]+)"),
    float: whole(r"[-+]?(?:(?:\.\d+|\d+\.\d*)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)"),
    date: None,
});

static TREE: LazyLock<Patterns> = LazyLock::new(|| Patterns {
    integer: whole(r"[-+]?(?:0[0-7_]*|0b[01_]+|0x[\da-fA-F_]+|[1-9][\d_]*(?::[0-5]?\d)*)"),
    float: whole(
        r"(?:[-+]?\d[\d_]*\.[\d_]*|\.\d[\d_]*)(?:[eE][-+]\d+)?|[-+]?\d[\d_]*(?::[0-5]?\d)+\.[\d_]*",
    ),
    date: Some(whole(
        r"\d{4}-\d\d-\d\d|\d{4}-\d\d?-\d\d?(?:[Tt]|[ \t]+)\d\d?:\d\d:\d\d(?:\.\d*)?(?:[ \t]*(?:Z|[-+]\d\d?(?::\d\d)?))?",
    )),
});

static JSON_NUMBER: LazyLock<Regex> =
    LazyLock::new(|| whole(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?"));

/// What a scalar with no quotes and no tag stands for.
///
/// A native number that a module would get in another spelling is unusable, because nothing shows
/// whether it was meant as a number at all: `1.10` may be a version, `012345670123` an account and
/// `12e3456` a commit.
pub(super) fn bare(text: &str, dialect: Dialect) -> Result<Body, Invalid> {
    let shown = || limits::clip(text, SHOWN_BYTES);
    match plain(text, dialect) {
        Ok(number @ Value::Number(_)) if dialect.is_native() => {
            let arriving = canonical::to_string(&number);
            if arriving == text
                || (dialect == Dialect::Json && is_same_json_number(text, &arriving))
            {
                return Ok(Body::Scalar(number));
            }
            let (typed, arriving) = (shown(), limits::clip(&arriving, SHOWN_BYTES));
            Ok(Body::Unusable(format!(
                "`{typed}` would be read as {arriving}; quote it as \"{typed}\" to keep it as typed, or write {arriving} for that number"
            )))
        }
        Err(_) if dialect.is_native() && NATIVE.float.is_match(text) => {
            Ok(Body::Unusable(format!(
                "`{0}` would be read as a number, and is too large for one; quote it as \"{0}\"",
                shown()
            )))
        }
        other => other.map(Body::Scalar),
    }
}

/// Whether `typed` is a JSON number with the same significant digits as `arriving`. JSON quotes all
/// text, so `1.50` or `1e5` is surely a number, and only a lost digit would change its meaning.
fn is_same_json_number(typed: &str, arriving: &str) -> bool {
    let significant_digits = |number: &str| {
        let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
        mantissa
            .replace(['-', '.'], "")
            .trim_matches('0')
            .to_owned()
    };
    JSON_NUMBER.is_match(typed) && significant_digits(typed) == significant_digits(arriving)
}

/// The value of an unquoted scalar, or why JSON cannot hold it.
fn plain(text: &str, dialect: Dialect) -> Result<Value, Invalid> {
    let patterns: &Patterns = if dialect.is_native() { &NATIVE } else { &TREE };
    Ok(match (text, dialect) {
        ("" | "~" | "null" | "Null" | "NULL", _) => Value::Null,
        ("true" | "True" | "TRUE", _)
        | ("yes" | "Yes" | "YES" | "on" | "On" | "ON", Dialect::Tree | Dialect::Manifest) => {
            true.into()
        }
        ("false" | "False" | "FALSE", _)
        | ("no" | "No" | "NO" | "off" | "Off" | "OFF", Dialect::Tree | Dialect::Manifest) => {
            false.into()
        }
        ("NaN" | "Infinity" | "-Infinity", Dialect::Json) => return Err(not_finite(text).into()),
        _ if dialect.is_native() && is_misspaced(text) => {
            return Err(NO_BREAK_SPACE.to_owned().into());
        }
        // Most numbers are plain integers, so try that before the slow patterns.
        _ if let Some(small) = text
            .parse::<u64>()
            .ok()
            .filter(|_| !text.starts_with(['0', '+'])) =>
        {
            small.into()
        }
        _ if !text.starts_with(|c: char| c.is_ascii_digit() || "+-.".contains(c)) => text.into(),
        _ if matches!(
            unsigned(text),
            ".inf" | ".Inf" | ".INF" | ".nan" | ".NaN" | ".NAN"
        ) =>
        {
            return Err(not_finite(text).into());
        }
        _ if patterns.integer.is_match(text) => integer(text)?,
        _ if patterns.float.is_match(text) => float(text)?,
        _ if dialect == Dialect::Tree
            && patterns
                .date
                .as_ref()
                .is_some_and(|date| date.is_match(text)) =>
        {
            return Err(format!("`{text}` is a date, which JSON cannot hold; quote it").into());
        }
        _ => text.into(),
    })
}

/// A scalar under one of YAML's own tags, such as `!!str`.
pub(super) fn tagged(text: &str, tag: &str, dialect: Dialect) -> Result<Value, Invalid> {
    match (tag, plain(text, dialect)) {
        ("str", _) => Ok(text.into()),
        ("float", _) => float(text),
        ("int", Ok(Value::Number(number))) if !number.is_f64() => Ok(number.into()),
        ("bool", Ok(value @ Value::Bool(_))) | ("null", Ok(value @ Value::Null)) => Ok(value),
        _ => Err(format!("`{text}` cannot be read as !!{tag}").into()),
    }
}

/// Whether a no-break space stands where a plain one would have been syntax.
pub(super) fn is_misspaced(text: &str) -> bool {
    !text.is_ascii()
        && (text.strip_prefix('-').unwrap_or(text).starts_with('\u{a0}')
            || text.contains(":\u{a0}"))
}

fn unsigned(text: &str) -> &str {
    text.strip_prefix(['-', '+']).unwrap_or(text)
}

fn not_finite(text: &str) -> String {
    format!("`{text}` is not a number that JSON can hold; quote it")
}

fn integer(text: &str) -> Result<Value, Invalid> {
    if text.len() > MOST_DIGITS {
        return Err(format!("a number is limited to {MOST_DIGITS} digits; quote it").into());
    }
    let digits = unsigned(text).replace('_', "");
    let prefixed = [("0x", 16), ("0b", 2), ("0o", 8)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((digits.strip_prefix(prefix)?, radix)));
    let (digits, radix) =
        prefixed.unwrap_or((&digits, if digits.starts_with('0') { 8 } else { 10 }));
    let size = digits.split(':').try_fold(BigInt::ZERO, |sum, part| {
        Some(sum * 60 + BigInt::parse_bytes(part.as_bytes(), radix)?)
    });
    let signed = size.map(|size: BigInt| if text.starts_with('-') { -size } else { size });
    signed
        .and_then(|number| number.to_string().parse().ok())
        .ok_or_else(|| format!("`{text}` has no digits; quote it").into())
}

fn float(text: &str) -> Result<Value, Invalid> {
    let digits = unsigned(text).replace('_', "");
    let size = digits
        .rsplit(':')
        .zip(0..)
        .map(|(part, place)| Some(part.parse::<f64>().ok()? * 60f64.powi(place)));
    let signed = size
        .sum::<Option<f64>>()
        .map(|size| if text.starts_with('-') { -size } else { size });
    signed
        .and_then(Number::from_f64)
        .map(Value::Number)
        .ok_or_else(|| not_finite(text).into())
}
