//! Instants and lengths of time, both to the millisecond.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, de};

use crate::limits;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Timestamp(jiff::Timestamp);

impl Timestamp {
    pub fn from_millis(millis: i64) -> Self {
        let bound = if millis < 0 {
            jiff::Timestamp::MIN
        } else {
            jiff::Timestamp::MAX
        };
        Self(jiff::Timestamp::from_millisecond(millis).unwrap_or(bound))
    }

    pub fn millis(self) -> i64 {
        self.0.as_millisecond()
    }

    /// The time since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(u64::try_from(self.millis() - earlier.millis()).unwrap_or(0))
    }
}

impl FromStr for Timestamp {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, jiff::Error> {
        text.parse().map(Self)
    }
}

fn millis_of(length: Duration) -> i64 {
    i64::try_from(length.as_millis()).unwrap_or(i64::MAX)
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, length: Duration) -> Self {
        Self::from_millis(self.millis().saturating_add(millis_of(length)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, length: Duration) -> Self {
        Self::from_millis(self.millis().saturating_sub(millis_of(length)))
    }
}

/// RFC 3339 in UTC. The precision, as in `{:.0}`, sets the digits after the second.
impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A length of time as people write it: `90s`, `1h30m`, `7d`, `5 minutes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "String")]
pub struct Interval(Duration);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{found}` is not a duration: {cause}")]
pub struct IntervalError {
    found: String,
    cause: &'static str,
}

impl Interval {
    const LONGEST: Duration = Duration::from_secs(3650 * 86_400);

    pub const fn from_millis(millis: u64) -> Self {
        Self(Duration::from_millis(millis))
    }

    pub const fn from_secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub const fn duration(self) -> Duration {
        self.0
    }
}

impl FromStr for Interval {
    type Err = IntervalError;

    fn from_str(text: &str) -> Result<Self, IntervalError> {
        let error = |cause| IntervalError {
            found: limits::clip(text, 60),
            cause,
        };
        let span: jiff::Span = text.trim().parse().map_err(|_| {
            error("write a number and a lower-case unit, as in 30s, 15m, 1h30m or 7d")
        })?;
        let length = span
            .to_duration(jiff::SpanRelativeTo::days_are_24_hours())
            .map_err(|_| error("months and years have no fixed length; use days"))?;
        match u64::try_from(length.as_millis()).map(Self::from_millis) {
            Ok(interval) if !interval.0.is_zero() && interval.0 <= Self::LONGEST => Ok(interval),
            _ => Err(error("it must be between 1ms and 3650d")),
        }
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut left = self.0.as_millis();
        if left == 0 {
            return f.write_str("0s");
        }
        for (unit, size) in [("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)] {
            if left >= size {
                write!(f, "{}{unit}", left / size)?;
                left %= size;
            }
        }
        Ok(())
    }
}

impl From<Interval> for String {
    fn from(interval: Interval) -> Self {
        interval.to_string()
    }
}

/// Reads any scalar as text, so that the error for `timeout: 30` is about the missing unit and not
/// about types.
pub(crate) fn scalar_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Ok(match serde_json::Value::deserialize(deserializer)? {
        serde_json::Value::String(text) => text,
        other => other.to_string(),
    })
}

impl<'de> Deserialize<'de> for Interval {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        scalar_text(deserializer)?
            .parse()
            .map_err(de::Error::custom)
    }
}

impl JsonSchema for Interval {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "examples": ["30s", "15m", "1h30m", "7d"]})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_as_people_type_them_and_written_back_equal() {
        for (text, millis) in [
            ("250ms", 250),
            ("90s", 90_000),
            ("1h30m", 5_400_000),
            ("1.5h", 5_400_000),
            (" 5 minutes ", 300_000),
            ("7d", 604_800_000),
            ("3650d", 315_360_000_000),
        ] {
            let interval: Interval = text.parse().unwrap();
            assert_eq!(interval, Interval::from_millis(millis), "{text}");
            assert_eq!(interval.to_string().parse(), Ok(interval));
        }
    }

    #[test]
    fn a_duration_without_one_clear_length_is_refused() {
        for text in ["30", "", "0s", "-5m", "1 month", "soon", "4000d"] {
            assert!(text.parse::<Interval>().is_err(), "{text:?} was accepted");
        }
    }
}
