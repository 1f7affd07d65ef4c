//! What has happened to a resource. Entries outlive its record.

use serde::{Deserialize, Serialize};

use crate::{Halt, Id, QontractStatus, Run, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub id: Id,
    pub at: Timestamp,
    pub event: HistoryEvent,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HistoryEvent {
    /// A run ended, well unless there is an `error`.
    Ran {
        run: Box<Run>,
        exit_code: Option<i32>,
        error: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        halt: Option<Halt>,
        /// When the run began a command that locks its Terraform state, if it never saw that lock released.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        locked_since: Option<Timestamp>,
    },
    /// A run was due and could not be started.
    Refused {
        generation: u64,
        error: String,
    },
    /// Outputs were delivered, or with an `error` were not. A routine check that passes is left out.
    Delivered {
        error: Option<String>,
    },
    Adopted {
        status: QontractStatus,
    },
    Released,
    /// `moved_from` gave the resource another path. The history of both paths has this entry.
    Moved {
        from: crate::StatePath,
        to: crate::StatePath,
    },
    /// An approval, an unlock, a pause or a resume.
    Consented {
        what: String,
        by: String,
        reason: Option<String>,
    },
    Forgotten {
        by: String,
        reason: Option<String>,
    },
}
