//! The history of what has happened to a resource. Its entries outlive the resource's record.

use serde::{Deserialize, Serialize};

use crate::{CommitNote, Glob, Id, QontractStatus, Run, RunHalt, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub id: Id,
    pub at: Timestamp,
    pub event: HistoryEvent,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HistoryEvent {
    /// A run ended. It succeeded unless there is an `error`.
    Ran {
        run: Box<Run>,
        exit_code: Option<i32>,
        error: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        halt: Option<RunHalt>,
        /// When the run began a command that locks its Terraform state, if it never saw that lock
        /// released.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        locked_since: Option<Timestamp>,
    },
    /// A run was due and could not be started.
    Refused {
        generation: u64,
        error: String,
    },
    /// Outputs were delivered, or the delivery failed with `error`. A routine check that passes
    /// gets no entry.
    Delivered {
        error: Option<String>,
    },
    /// `trimtab adopt` took the resource over from qontract-reconcile, whose row had this `status`.
    Adopted {
        status: QontractStatus,
    },
    /// `trimtab release` handed the resource back to qontract-reconcile.
    Released,
    /// `moved_from` gave the resource another path. The history of both paths has this entry.
    Moved {
        from: crate::StatePath,
        to: crate::StatePath,
    },
    /// A person's action, such as an approval or a pause.
    Consented {
        /// What was done, such as `approved plan 1f2e`. Its first word is the `result` in the JSON
        /// of `history`, so it must not be reworded.
        what: String,
        by: String,
        reason: Option<String>,
    },
    Forgotten {
        by: String,
        reason: Option<String>,
    },
    /// `apply` stored a change. Only the fleet's [`Activity`] has these.
    Declared(Box<DeclaredChange>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeclaredChange {
    /// `create`, `update`, `delete`, `orphan` or `move`, as in a plan.
    pub change: String,
    pub source: String,
    pub generation: u64,
    pub fields: Vec<String>,
    pub revision: Option<String>,
    pub commit_note: Option<CommitNote>,
}

/// An entry in the history of the whole fleet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Activity {
    /// A resource's path, or the glob that a person acted on.
    pub subject: Glob,
    pub entry: HistoryEntry,
}
