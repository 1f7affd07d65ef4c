//! Decides whether the stored certificate will do, and when to renew it. Nothing here does I/O.

use trimtab_backends::secrets::Fields;
use trimtab_schemas::{Interval, Timestamp};

use super::bundle::EXPIRATION;

/// Reads a time in Unix seconds. Whoever wrote the entry may have stored the number as text.
pub(super) fn time_in(fields: &Fields, name: &str) -> Option<Timestamp> {
    let seconds: i64 = trimtab_sdk::text_of(fields.get(name)?.clone())
        .parse()
        .ok()?;
    Some(Timestamp::from_millis(seconds.saturating_mul(1000)))
}

pub(super) fn expiry(fields: &Fields) -> Timestamp {
    time_in(fields, EXPIRATION).unwrap_or_default()
}

/// Returns when to renew a certificate that expires at `end`: `before` ahead of that. `start` is
/// when it became valid, if that is known.
///
/// If `before` is 90% of the certificate's life or more, nearly every run would reissue it, so a
/// third of its life is used instead.
pub(super) fn time(start: Option<Timestamp>, end: Timestamp, before: Interval) -> Timestamp {
    match start.map(|start| end.since(start)) {
        Some(life) if before.duration() >= life / 10 * 9 => end - life / 3,
        _ => end - before.duration(),
    }
}
