//! The JSON of `history`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use trimtab_schemas::{
    Action, Activity, DeclaredChange, Glob, HistoryEntry, HistoryEvent, Id, Lane, QontractStatus,
    Run, RunHalt, StatePath, Timestamp,
};
use utoipa::ToSchema;

/// One run of a resource's module.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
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
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct HistoryRow {
    /// What happened, in one word. It decides which other fields there are.
    #[schema(examples("succeeded", "failed", "held", "approved"))]
    result: String,
    #[schema(value_type = String, format = DateTime)]
    ended_at: Timestamp,
    #[serde(flatten)]
    details: HistoryDetails,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
#[serde(untagged)]
enum HistoryDetails {
    Ran {
        #[serde(flatten)]
        run: RunRow,
        exit_code: Option<i32>,
        error: Option<String>,
        /// Who cancelled the run, and why.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<String>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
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
    Declared {
        /// `create`, `update`, `delete`, `orphan` or `move`.
        change: String,
        source: String,
        generation: u64,
        fields: Vec<String>,
        revision: Option<String>,
        author: Option<String>,
        subject: Option<String>,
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
                    by: run.cancel.as_ref().map(|cancel| cancel.by.clone()),
                    reason: run.cancel.and_then(|cancel| cancel.reason),
                },
            ),
            HistoryEvent::Declared(declared) => {
                let DeclaredChange {
                    change,
                    source,
                    generation,
                    fields,
                    revision,
                    commit_note,
                } = *declared;
                let (author, subject) = commit_note.map(|note| (note.author, note.subject)).unzip();
                (
                    "declared",
                    HistoryDetails::Declared {
                        change,
                        source,
                        generation,
                        fields,
                        revision,
                        author,
                        subject,
                    },
                )
            }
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

/// One thing that happened in the fleet.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ActivityRow {
    /// The resource's path, or the glob that a person acted on.
    #[schema(value_type = String)]
    pub path: Glob,
    #[serde(flatten)]
    pub entry: HistoryRow,
}

impl From<Activity> for ActivityRow {
    fn from(Activity { subject, entry }: Activity) -> Self {
        Self {
            path: subject,
            entry: entry.into(),
        }
    }
}

/// A [`HistoryRow`] in words, for a table. What does not apply is empty.
#[derive(Default)]
pub struct HistoryCells {
    pub ended_at: Timestamp,
    pub run: String,
    pub action: String,
    pub generation: String,
    pub took: Option<Duration>,
    pub cause: String,
    pub result: String,
    pub commit: String,
}

fn commit_in_words(
    revision: &Option<String>,
    author: &Option<String>,
    subject: &Option<String>,
) -> String {
    let revision = revision.as_deref().unwrap_or_default();
    match author.as_ref().zip(subject.as_ref()) {
        Some((author, subject)) => format!("{revision:.12} by {author}: {subject}"),
        None if revision.ends_with("-dirty") => format!("{revision:.12}-dirty"),
        None => format!("{revision:.12}"),
    }
}

impl HistoryRow {
    pub fn cells(&self) -> HistoryCells {
        let (word, ended_at) = (&self.result, self.ended_at);
        let only = |result: String| HistoryCells {
            ended_at,
            result,
            ..HistoryCells::default()
        };
        match &self.details {
            HistoryDetails::Ran { run, error, .. } => HistoryCells {
                run: run.run_id.to_string(),
                action: run.action.to_string(),
                generation: run.generation.to_string(),
                took: Some(ended_at.since(run.started_at)),
                cause: run.cause.clone(),
                commit: commit_in_words(&run.revision, &run.author, &run.subject),
                ..only(match error {
                    None => word.clone(),
                    Some(error) if word == RunHalt::result(Some(RunHalt::Cancelled), true) => {
                        error.clone()
                    }
                    Some(error) => format!("{word}: {error}"),
                })
            },
            HistoryDetails::Refused { generation, error } => HistoryCells {
                generation: generation.to_string(),
                ..only(format!("refused: {error}"))
            },
            HistoryDetails::Declared {
                change,
                source,
                generation,
                fields,
                revision,
                author,
                subject,
            } => HistoryCells {
                generation: generation.to_string(),
                cause: fields.join(", "),
                commit: commit_in_words(revision, author, subject),
                ..only(format!("declared by source {source}: {change}"))
            },
            HistoryDetails::Undelivered { error } => only(format!("delivery failed: {error}")),
            HistoryDetails::Adopted { status } => only(format!("adopted as {status}")),
            HistoryDetails::Consented { what, by, reason } => only(format!(
                "{what} by {by}{}",
                reason
                    .as_ref()
                    .map(|reason| format!(": {reason}"))
                    .unwrap_or_default()
            )),
            HistoryDetails::Moved { from, to } => only(format!("moved from {from} to {to}")),
            HistoryDetails::Forgotten { by, reason } => HistoryCells {
                cause: reason.clone().unwrap_or_default(),
                ..only(format!("forgotten by {by}"))
            },
            HistoryDetails::Nothing {} if word == "delivered" => {
                only("outputs delivered".to_owned())
            }
            HistoryDetails::Nothing {} => only(word.clone()),
        }
    }
}
