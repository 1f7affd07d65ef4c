//! The JSON that commands print with `-o json` and that the API answers with.
//!
//! Users' programs read these, so a field may be added but never renamed or removed. Doc comments
//! on the fields become descriptions in the API's OpenAPI document.

mod actions;
mod follower;
mod history;
mod names;
mod path_list;
mod pause;
mod review;
mod status;
mod why;

pub use self::actions::{
    Cancelled, Executed, Forgot, Paused, Recovered, Requested, Resumed, RunLog,
};
pub use self::follower::FollowerRow;
pub use self::history::{ActivityRow, HistoryCells, HistoryRow};
pub use self::names::{PhaseName, ReasonCodeName};
pub use self::path_list::PathList;
pub use self::pause::PauseRow;
pub use self::review::{ChangesRow, ReviewRow};
pub use self::status::{GroupRow, StatusRow};
pub use self::why::{FactsRow, WhyRow};
