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
    /// A resource is in the first that matches it, or else after them all.
    #[serde(default)]
    pub waves: Vec<Glob>,
    /// How long after the earlier waves are ready a wave starts.
    pub soak: Option<Interval>,
    /// How many may be between the start of their change and being ready.
    pub max_concurrent: Option<NonZeroU16>,
    /// Once this many are parked, the rest are held until `trimtab resume`. Default 1.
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

/// A [`Rollout`], as it is for one resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pace {
    /// From 0.
    pub wave: usize,
    pub soak: Option<Interval>,
    pub max_concurrent: Option<usize>,
    pub max_failures: usize,
}

/// A resource whose change is not yet ready. Its rollout has a row for it, written in the same transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub wave: usize,
    /// Its change has begun, so nothing but a slot holds up its retries.
    pub started: bool,
    /// It is counted in [`RolloutState::failures`].
    pub failed: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolloutState {
    /// By wave: when a change in it last became ready.
    pub ready_at: BTreeMap<usize, Timestamp>,
    pub failures: usize,
    /// The failure that was one too many.
    pub halted_by: Option<StatePath>,
    /// `None` if it has never been written.
    #[serde(skip)]
    pub version: Option<Id>,
    /// A member of its earliest wave that has any.
    #[serde(skip)]
    pub first: Option<(usize, StatePath)>,
    /// It is halted, and has more than one member.
    #[serde(skip)]
    pub has_several: bool,
}

/// Which members are to look again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaveCall {
    /// Those of the earliest wave.
    Always,
    /// The same, if that is later than this one, which has lost a member.
    IfAfter(usize),
}
