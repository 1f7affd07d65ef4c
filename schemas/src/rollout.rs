//! The pacing of one Module's changes.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Glob, Id, Interval, StatePath, Timestamp};

/// Paces the changes of a Module's resources.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rollout {
    /// The waves, in order. A resource is in the first wave whose glob matches it, or else in a
    /// last wave after them all.
    #[serde(default)]
    pub waves: Vec<Glob>,
    /// How long a wave waits after the earlier waves are ready.
    pub soak: Option<Interval>,
    /// How many resources at once may have started their change and not yet be ready.
    pub max_concurrent: Option<NonZeroU16>,
    /// Once this many resources are parked, the rest are held until `trimtab resume`. Default 1.
    pub max_failures: Option<NonZeroU16>,
}

impl Rollout {
    pub fn pace_of(&self, path: &StatePath) -> Pace {
        Pace {
            wave: self
                .waves
                .iter()
                .position(|wave| wave.matches(path))
                .unwrap_or(self.waves.len()),
            soak: self.soak,
            max_concurrent: self.max_concurrent.map(|most| most.get().into()),
            max_failures: self.max_failures.map_or(1, |most| most.get().into()),
        }
    }
}

/// A [`Rollout`]'s settings as they apply to one resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pace {
    /// The resource's wave, counted from 0.
    pub wave: usize,
    pub soak: Option<Interval>,
    pub max_concurrent: Option<usize>,
    pub max_failures: usize,
}

/// A resource's membership of a rollout, which lasts until its change is ready. The rollout has a
/// row for each member, written in the same transaction as the record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub wave: usize,
    /// Whether the change has begun. From then on, its retries wait only for slots, and not for
    /// waves or halts.
    pub started: bool,
    /// Whether the member is counted in [`RolloutState::failures`].
    pub failed: bool,
}

/// The state that a rollout's members share.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolloutState {
    /// For each wave, when a change in it last became ready. Soaks count from here.
    pub ready_at: BTreeMap<usize, Timestamp>,
    pub failures: usize,
    /// The resource whose failure halted the rollout, while the halt lasts.
    pub halted_by: Option<StatePath>,
    /// The version that was read. `None` if the state has never been written.
    #[serde(skip)]
    pub version: Option<Id>,
    /// The earliest wave that has members, and one of those members.
    #[serde(skip)]
    pub first: Option<(usize, StatePath)>,
    /// Whether the rollout is halted and has more than one member.
    #[serde(skip)]
    pub has_several: bool,
}

/// An order to wake the members of a rollout's earliest wave that has any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WakeWave {
    /// Wake them in any case.
    Always,
    /// Wake them only if their wave is later than this wave, which has just lost a member.
    IfAfter(usize),
}
