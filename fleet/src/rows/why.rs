//! The JSON of `why`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use trimtab_schemas::{Id, StatePath, Timestamp};
use utoipa::ToSchema;

use super::history::RunRow;
use super::pause::PauseRow;
use super::review::ReviewRow;
use super::status::StatusRow;
use crate::explain::{self, Explanation};

/// Why a resource is in its phase, and what happens to it next.
#[derive(Debug, Serialize, ToSchema)]
pub struct WhyRow<'a> {
    #[serde(flatten)]
    status: StatusRow,
    /// The name of the source that declares the resource.
    source: &'a str,
    #[schema(value_type = Vec<String>)]
    former_paths: &'a [StatePath],
    /// Where the resource's Terraform state is, in words.
    terraform_state: Option<String>,
    revision: Option<&'a str>,
    /// The author of `revision`.
    author: Option<&'a str>,
    /// The first line of the message of `revision`.
    subject: Option<&'a str>,
    #[schema(value_type = Vec<String>)]
    parents: &'a BTreeSet<StatePath>,
    /// The resource's wave in its rollout, counted from 1.
    wave: Option<usize>,
    /// The run in progress.
    run: Option<RunRow>,
    last_run: Option<RunRow>,
    /// The parents' runs that led to the resource's latest run, nearest first.
    chain: Vec<ParentRunRow<'a>>,
    failure: Option<FailureRow<'a>>,
    /// The reason of the latest request that still waits for its run.
    request: Option<&'a str>,
    /// The step that a built-in type's run has reached.
    step: Option<&'a str>,
    /// The id of the plan that waits for approval.
    plan_id: Option<&'a str>,
    /// The first changes of the plan, a line each, without values.
    plan: &'a [String],
    #[serde(flatten)]
    review: ReviewRow<'a>,
    lock: Option<LockRow<'a>>,
    /// The pauses that hold the resource, oldest first.
    pauses: Vec<PauseRow>,
    #[schema(value_type = Option<String>)]
    waiting_on: Option<&'a StatePath>,
    next: String,
    #[schema(value_type = Option<String>, format = DateTime)]
    next_at: Option<Timestamp>,
}

#[derive(Debug, Serialize, ToSchema)]
struct ParentRunRow<'a> {
    #[schema(value_type = String)]
    path: &'a StatePath,
    #[serde(flatten)]
    run: RunRow,
}

#[derive(Debug, Serialize, ToSchema)]
struct FailureRow<'a> {
    cause: &'a str,
    exit_code: Option<i32>,
    log_tail: &'a str,
}

/// The lock on a Terraform state that keeps the resource from running.
#[derive(Debug, Serialize, ToSchema)]
struct LockRow<'a> {
    id: &'a str,
    who: &'a str,
    #[schema(value_type = String, format = DateTime)]
    created_at: Timestamp,
    /// The ended run of this resource that took the lock, if one did.
    #[schema(value_type = Option<String>)]
    run_id: Option<Id>,
}

impl<'a> From<&'a Explanation> for WhyRow<'a> {
    fn from(explanation: &'a Explanation) -> Self {
        let Explanation {
            entry,
            chain,
            lock,
            pauses,
            ..
        } = explanation;
        let (record, declared) = (&entry.record, &entry.record.desired.declared);
        let note = record.desired.commit_note.as_ref();
        let step = record.run.as_ref().and_then(|run| run.step.as_ref());
        Self {
            status: entry.into(),
            source: &declared.source,
            former_paths: &record.former_paths,
            terraform_state: explain::terraform_state(record),
            revision: record.desired.revision.as_deref(),
            author: note.map(|note| &*note.author),
            subject: note.map(|note| &*note.subject),
            parents: &declared.parents,
            wave: declared.pace.map(|pace| pace.wave + 1),
            run: record.run.as_ref().map(RunRow::from),
            last_run: record.observed.last_run.as_ref().map(RunRow::from),
            chain: chain
                .iter()
                .map(|(path, run)| ParentRunRow {
                    path,
                    run: run.into(),
                })
                .collect(),
            failure: record.observed.failure.as_ref().map(|failure| FailureRow {
                cause: &failure.cause,
                exit_code: failure.exit_code,
                log_tail: &failure.log_tail,
            }),
            request: explain::waiting_request(record),
            step: step.map(|step| step.label.as_str()),
            plan_id: trimtab_engine::held_plan(record),
            plan: explain::plan_summary(record),
            review: (&explanation.review).into(),
            lock: lock.as_ref().map(|(lock, run_id)| LockRow {
                id: &lock.id,
                who: &lock.who,
                created_at: lock.created_at,
                run_id: *run_id,
            }),
            pauses: pauses.iter().map(PauseRow::from).collect(),
            waiting_on: entry.status.waiting_on.as_ref(),
            next: explain::next(entry, pauses, &|at| at.to_string()),
            next_at: entry.status.next_at,
        }
    }
}

/// What `trimtab why` prints for people. Its names and values may change between releases.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct FactsRow {
    pub status: StatusRow,
    /// Pairs of a name and a value. A line that continues a value has no name.
    pub facts: Vec<[String; 2]>,
}
