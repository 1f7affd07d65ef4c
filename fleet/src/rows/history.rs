//! The JSON of `history`.

use serde::Serialize;
use trimtab_schemas::{
    Action, HistoryEntry, HistoryEvent, Id, Lane, QontractStatus, Run, RunHalt, StatePath,
    Timestamp,
};
use utoipa::ToSchema;

/// One run of a resource's module.
#[derive(Debug, Serialize, ToSchema)]
pub(super) struct RunRow {
    #[schema(value_type = String)]
    run_id: Id,
    /// `Apply` or `Destroy`.
    #[schema(value_type = String)]
    action: Action,
    generation: u64,
    attempt: u32,
    cause: String,
    /// For a retry, what caused the first attempt.
    first_cause: String,
    /// The fields of the declaration that changed.
    fields: Vec<String>,
    /// The git revision of the declaration.
    revision: Option<String>,
    /// The author of `revision`.
    author: Option<String>,
    /// The first line of the message of `revision`.
    subject: Option<String>,
    #[schema(value_type = String)]
    lane: Lane,
    #[schema(value_type = String, format = DateTime)]
    started_at: Timestamp,
}

impl From<&Run> for RunRow {
    fn from(run: &Run) -> Self {
        Self {
            run_id: run.id,
            action: run.action,
            generation: run.generation,
            attempt: run.attempt,
            cause: run.cause.to_string(),
            first_cause: run.first_cause().to_string(),
            fields: run.origin.fields.clone(),
            revision: run.revision.clone(),
            author: run.commit_note.as_ref().map(|note| note.author.clone()),
            subject: run.commit_note.as_ref().map(|note| note.subject.clone()),
            lane: run.lane,
            started_at: run.started_at,
        }
    }
}

/// One thing that happened to a resource.
#[derive(Debug, Serialize, ToSchema)]
pub struct HistoryRow {
    /// What happened, in one word. It decides which other fields there are.
    #[schema(examples("succeeded", "failed", "held", "approved"))]
    result: String,
    #[schema(value_type = String, format = DateTime)]
    ended_at: Timestamp,
    #[serde(flatten)]
    details: HistoryDetails,
}

#[derive(Debug, Serialize, ToSchema)]
#[serde(untagged)]
enum HistoryDetails {
    Ran {
        #[serde(flatten)]
        run: RunRow,
        exit_code: Option<i32>,
        error: Option<String>,
    },
    Refused {
        generation: u64,
        error: String,
    },
    Undelivered {
        error: String,
    },
    Adopted {
        #[schema(value_type = String)]
        status: QontractStatus,
    },
    Consented {
        what: String,
        by: String,
        reason: Option<String>,
    },
    Moved {
        #[schema(value_type = String)]
        from: StatePath,
        #[schema(value_type = String)]
        to: StatePath,
    },
    Forgotten {
        by: String,
        reason: Option<String>,
    },
    Nothing {},
}

impl From<HistoryEntry> for HistoryRow {
    fn from(entry: HistoryEntry) -> Self {
        let verb;
        let (result, details) = match entry.event {
            HistoryEvent::Ran {
                run,
                exit_code,
                error,
                halt,
                ..
            } => (
                RunHalt::result(halt, error.is_some()),
                HistoryDetails::Ran {
                    run: RunRow::from(&*run),
                    exit_code,
                    error,
                },
            ),
            HistoryEvent::Refused { generation, error } => {
                ("refused", HistoryDetails::Refused { generation, error })
            }
            HistoryEvent::Delivered { error: None } => ("delivered", HistoryDetails::Nothing {}),
            HistoryEvent::Delivered { error: Some(error) } => {
                ("undelivered", HistoryDetails::Undelivered { error })
            }
            HistoryEvent::Adopted { status } => ("adopted", HistoryDetails::Adopted { status }),
            HistoryEvent::Consented { what, by, reason } => {
                verb = what.split(' ').next().unwrap_or_default().to_owned();
                (
                    verb.as_str(),
                    HistoryDetails::Consented { what, by, reason },
                )
            }
            HistoryEvent::Moved { from, to } => ("moved", HistoryDetails::Moved { from, to }),
            HistoryEvent::Released => ("released", HistoryDetails::Nothing {}),
            HistoryEvent::Forgotten { by, reason } => {
                ("forgotten", HistoryDetails::Forgotten { by, reason })
            }
        };
        Self {
            result: result.to_owned(),
            ended_at: entry.at,
            details,
        }
    }
}
