//! The line that a worker logs for each commit.

use tracing::{debug, info};
use trimtab_schemas::{HistoryEntry, HistoryEvent, Record, Run};

pub(crate) fn log_commit(old: &Record, new: &Record, entry: Option<&HistoryEntry>) {
    match (entry.map(|entry| &entry.event), &old.run, &new.run) {
        (
            Some(HistoryEvent::Ran {
                run, error: None, ..
            }),
            ..,
        ) => {
            info!(run_id = %run.id, action = %run.action, generation = run.generation, "run succeeded");
        }
        (
            Some(HistoryEvent::Ran {
                run,
                error: Some(reason),
                halt: Some(halt),
                ..
            }),
            ..,
        ) => {
            info!(run_id = %run.id, action = %run.action, generation = run.generation, ?halt, reason, "run stopped");
        }
        (
            Some(HistoryEvent::Ran {
                run,
                error: Some(error),
                ..
            }),
            ..,
        ) => {
            let parked = new.observed.parked;
            info!(run_id = %run.id, action = %run.action, generation = run.generation, attempt = run.attempt, parked, error, "run failed");
        }
        (Some(HistoryEvent::Refused { generation, error }), ..) => {
            info!(generation, parked = true, error, "run refused")
        }
        (Some(HistoryEvent::Delivered { error: None }), ..) => info!("outputs delivered"),
        (Some(HistoryEvent::Delivered { error: Some(error) }), ..) => {
            info!(error, "delivery failed")
        }
        (_, None, Some(run)) => {
            info!(run_id = %run.id, action = %run.action, generation = run.generation, attempt = run.attempt, cause = run.cause.to_string(), "run started");
        }
        (
            _,
            Some(before),
            Some(
                run @ Run {
                    step: Some(step), ..
                },
            ),
        ) if before
            .step
            .as_ref()
            .is_none_or(|last| last.label != step.label) =>
        {
            info!(run_id = %run.id, step = step.label, "run reached a new step");
        }
        _ => debug!(due_at = ?new.due.map(|due| due.at), "record updated"),
    }
}
