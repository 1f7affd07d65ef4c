//! The UUIDs that name runs, writes and the like.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// The identity of a run, a write or a dead letter.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Id(Uuid);

impl Id {
    pub(crate) fn bits(self) -> u128 {
        self.0.as_u128()
    }

    /// Returns when the id was made, by the clock of the process that made it. Returns `None` for a
    /// kind of UUID that holds no time.
    pub fn made_at(self) -> Option<crate::Timestamp> {
        let (seconds, _) = self.0.get_timestamp()?.to_unix();
        Some(crate::Timestamp::from_millis(
            i64::try_from(seconds).ok()?.saturating_mul(1000),
        ))
    }

    /// Returns the id's last 64 bits, which are mostly random, as a seed for jitter.
    pub fn seed(self) -> u64 {
        self.0.as_u64_pair().1
    }
}

impl From<Uuid> for Id {
    fn from(uuid: Uuid) -> Self {
        Self(uuid)
    }
}

impl FromStr for Id {
    type Err = uuid::Error;

    fn from_str(text: &str) -> Result<Self, uuid::Error> {
        text.parse().map(Self)
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
