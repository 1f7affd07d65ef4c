//! The one word that says where a resource stands.

use std::fmt;
use std::str::FromStr;

use trimtab_schemas::Invalid;

/// A resource's condition. `docs/reference/concepts.md` defines each phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    Queued,
    Waiting,
    Running,
    Retrying,
    Ready,
    Parked,
    Held,
    Paused,
    Orphaned,
    Blocked,
}

impl Phase {
    const NAMES: [(Self, &str); 10] = [
        (Self::Queued, "queued"),
        (Self::Waiting, "waiting"),
        (Self::Running, "running"),
        (Self::Retrying, "retrying"),
        (Self::Ready, "ready"),
        (Self::Parked, "parked"),
        (Self::Held, "held"),
        (Self::Paused, "paused"),
        (Self::Orphaned, "orphaned"),
        (Self::Blocked, "blocked"),
    ];

    pub fn all() -> [Self; 10] {
        Self::NAMES.map(|(phase, _)| phase)
    }

    /// Whether nothing is under way, either because the resource is ready or because it needs a
    /// person.
    pub fn is_settled(self) -> bool {
        !matches!(
            self,
            Self::Queued | Self::Waiting | Self::Running | Self::Retrying
        )
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(
            Self::NAMES
                .iter()
                .find(|(phase, _)| phase == self)
                .map_or("", |(_, name)| name),
        )
    }
}

impl FromStr for Phase {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let found = Self::NAMES
            .iter()
            .find(|(_, name)| *name == text)
            .map(|(phase, _)| *phase);
        found.ok_or_else(|| {
            format!(
                "the phases are {}",
                Self::NAMES.map(|(_, name)| name).join(", ")
            )
            .into()
        })
    }
}
