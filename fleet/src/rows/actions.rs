//! What the actions answer.

use serde::{Deserialize, Serialize};
use trimtab_schemas::{Id, StatePath};
use utoipa::ToSchema;

use super::{PauseRow, StatusRow};

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Requested {
    #[schema(value_type = Vec<String>)]
    pub requested: Vec<StatePath>,
    /// The orphaned resources that match. They are left alone.
    #[schema(value_type = Vec<String>)]
    pub orphaned: Vec<StatePath>,
    /// In a dry run, those of `requested` whose run a pause, a parent or a rollout would hold back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_back: Vec<StatusRow>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Cancelled {
    /// The resources whose runs have been told to stop.
    #[schema(value_type = Vec<String>)]
    pub cancelled: Vec<StatePath>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Paused {
    /// The new pause's id.
    pub id: String,
    #[schema(value_type = Vec<String>)]
    pub paused: super::PathList,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Resumed {
    /// The resources that were paused and no longer are.
    #[schema(value_type = Vec<String>)]
    pub resumed: Vec<StatePath>,
    pub ended: Vec<PauseRow>,
    /// The pauses that now have an exception.
    pub excepted: Vec<PauseRow>,
    /// The pauses that still hold something that the call named.
    pub still_paused: Vec<PauseRow>,
    /// The rollouts whose halts were lifted.
    pub rollouts: Vec<String>,
    /// What was done, in words.
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Forgot {
    #[schema(value_type = Vec<String>)]
    pub forgotten: Vec<StatePath>,
    pub notes: Vec<String>,
    /// What is left for a person to do.
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Recovered {
    /// The resources whose runs were given up.
    #[schema(value_type = Vec<String>)]
    pub given_up: Vec<StatePath>,
    /// How many runs were left alone, because their files are on the machine that was asked.
    pub in_sight: usize,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Executed {
    pub exit_code: i32,
    /// What the command printed, with the resource's secrets masked.
    pub output: String,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct RunLog {
    #[schema(value_type = String)]
    pub run_id: Id,
    pub log: String,
}
