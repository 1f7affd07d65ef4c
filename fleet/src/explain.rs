//! Explains one resource's status and what comes next, for `why` and the API.

use trimtab_backends::Store;
use trimtab_backends::store::history;
use trimtab_engine::{Phase, ReasonCode};
use trimtab_schemas::terraform::{Memory, StateLock};
use trimtab_schemas::{
    Cause, HistoryEvent, Id, PauseRule, Place, Run, StatePath, Timestamp, limits,
};

use crate::error::Result;
use crate::review::{Review, review};
use crate::view::{Entry, Scope, View};

/// How many entries of a parent's history are searched for the run that caused a dependant's.
const ENTRIES_SEARCHED: usize = 200;

pub struct Explanation {
    pub entry: Entry,
    /// The parent's run that caused the resource's latest run, the run that caused that one, and so
    /// on.
    pub chain: Vec<(StatePath, Run)>,
    /// The Terraform state lock that the last run met, with the ended run that took it, if known.
    pub lock: Option<(StateLock, Option<Id>)>,
    /// The pauses that hold the resource, oldest first.
    pub pauses: Vec<PauseRule>,
    pub review: Review,
    pub now: Timestamp,
}

/// Gathers what `why` shows for `path`. Returns `None` if there is no such resource.
pub async fn explain(store: &dyn Store, path: &StatePath) -> Result<Option<Explanation>> {
    let mut view = View::load(store, &Scope::Paths([path.clone()].into())).await?;
    let Some(entry) = view.entries.pop() else {
        return view
            .unreadable
            .pop()
            .map_or(Ok(None), |row| Err(row.into()));
    };
    let mut chain: Vec<(StatePath, Run)> = Vec::new();
    while let Some(run) = chain
        .last()
        .map(|(_, run)| run)
        .or(latest_run(&entry))
        .filter(|_| chain.len() < limits::DEPTH)
        && let (Cause::Parent(parent), Some(id)) =
            (run.first_cause().clone(), run.origin.parent_run)
        && let Some(found) = history::list(store, &parent, ENTRIES_SEARCHED)
            .await?
            .into_iter()
            .find(|entry| entry.id == id)
        && let HistoryEvent::Ran { run, .. } = found.event
    {
        chain.push((parent, *run));
    }
    Ok(Some(Explanation {
        lock: crate::state_lock::lock_of(store, &entry.record).await?,
        review: review(store, &entry.record).await?,
        entry,
        chain,
        pauses: view.pauses.holding(path).cloned().collect(),
        now: view.now,
    }))
}

pub fn latest_run(entry: &Entry) -> Option<&Run> {
    entry
        .record
        .run
        .as_ref()
        .or(entry.record.observed.last_run.as_ref())
}

/// Returns the reason of the latest request, if that still waits for its run.
pub fn waiting_request(record: &trimtab_schemas::Record) -> Option<&str> {
    let reason = record
        .requests
        .last_reason
        .as_deref()
        .unwrap_or("by a message");
    (record.covered.requests != record.requests.count).then_some(reason)
}

pub fn plan_summary(record: &trimtab_schemas::Record) -> &[String] {
    record
        .observed
        .findings
        .as_ref()
        .filter(|_| record.run.is_none())
        .map_or(&[], |findings| &findings.summary)
}

/// Where the resource's Terraform state was last seen, or else where it is declared to be.
pub fn terraform_state(record: &trimtab_schemas::Record) -> Option<String> {
    let wanted = &record.desired.declared.module.program.terraform()?.state;
    Some(
        Memory::of(record)
            .and_then(|memory| memory.location)
            .as_ref()
            .unwrap_or(wanted)
            .to_string(),
    )
}

/// Says in words what happens to the resource next, or what a person must do. `when` formats a
/// time.
pub fn next(
    Entry { record, status }: &Entry,
    pauses: &[PauseRule],
    when: &dyn Fn(Timestamp) -> String,
) -> String {
    let timer = status.next_at.map(when);
    match (status.phase, &record.run, timer) {
        (
            _,
            Some(Run {
                place: Place::Process { host, .. },
                deadline,
                ..
            }),
            _,
        ) if record
            .stall
            .as_ref()
            .is_some_and(|stall| stall.is_out_of_sight) =>
        {
            format!(
                "workers keep trying, and give the run up soon after {}. If its host is lost for good, `trimtab recover {host}` does so now",
                when(*deadline)
            )
        }
        _ if let Some(stall) = &record.stall => {
            format!("workers keep trying, next at {}", when(stall.retry_at))
        }
        _ if status.code == ReasonCode::Cancelling => {
            "its run is interrupted, and killed if it does not stop".to_owned()
        }
        _ if status.code == ReasonCode::Cancelled => format!(
            "nothing, until a change or `trimtab request {}`",
            record.path
        ),
        _ if status.code == ReasonCode::WaitingForExec => {
            "its run starts when that command ends".to_owned()
        }
        _ if status.code == ReasonCode::ParentForbidden => {
            "nothing, until the parent's source is applied with that `readable_by`".to_owned()
        }
        (Phase::Blocked, ..) if record.backlog.is_some() && status.waiting_on.is_none() => {
            format!(
                "its record goes once the housekeeping works, or with `trimtab forget {}`",
                record.path
            )
        }
        (Phase::Parked | Phase::Retrying, None, _)
            if record.desired.declared.delete && record.observed.failure.is_some() =>
        {
            format!(
                "{}. Its Destroy reads the spec and the Module of its last Apply, with today's secrets. Put back a secret that has gone, or edit the spec or the Module and keep `delete: true`. An empty spec counts as no edit. `trimtab forget {}` gives up",
                status
                    .next_at
                    .filter(|_| status.phase == Phase::Retrying)
                    .map_or_else(
                        || format!(
                            "nothing, until `trimtab request {}` or an edit",
                            record.path
                        ),
                        |at| format!("attempt {} at {}", status.attempts + 1, when(at))
                    ),
                record.path
            )
        }
        (Phase::Paused, ..) => {
            let commands = pauses
                .iter()
                .map(|pause| format!("`trimtab resume --id {}`", pause.id()));
            format!(
                "nothing, until each of its pauses is ended: {}",
                Vec::from_iter(commands).join(", ")
            )
        }
        (Phase::Held, ..) if status.waiting_on.is_some() => {
            let [provider, _, kind, _] = record.path.segments();
            format!(
                "fix the failed resource, then `trimtab resume '{provider}/*/{kind}/*' --rollout` lets the rollout go on"
            )
        }
        (Phase::Waiting, None, Some(timer)) => format!("its wave starts at {timer}"),
        (_, Some(Run { step: Some(_), .. }), Some(timer)) => format!("its next step, at {timer}"),
        (_, Some(Run { step: Some(_), .. }), None) => {
            "its next step, when its turn comes".to_owned()
        }
        (Phase::Held, ..) if let Some(id) = trimtab_engine::held_plan(record) => {
            format!(
                "nothing is applied until `trimtab approve {} --plan {id}`",
                record.path
            )
        }
        (Phase::Held, ..) => {
            format!(
                "a change, or `trimtab request {}` once the cause has gone",
                record.path
            )
        }
        (Phase::Waiting, ..) if status.waiting_on.is_none() => {
            "it starts when a slot is free".to_owned()
        }
        (_, Some(run), _) => format!("the run ends by {}", when(run.deadline)),
        (Phase::Queued, ..) | (Phase::Retrying, _, None) => {
            "a worker starts it as soon as one is free".to_owned()
        }
        (Phase::Retrying, _, Some(timer)) => format!("attempt {} at {timer}", status.attempts + 1),
        (Phase::Parked, _, timer) => {
            let drift = timer
                .map(|timer| format!("; otherwise one attempt at {timer}"))
                .unwrap_or_default();
            format!(
                "a change, `trimtab request {}` or `trimtab dlq redrive` revives it{drift}",
                record.path
            )
        }
        (Phase::Orphaned, ..) => "nothing, until it is declared again or forgotten".to_owned(),
        (Phase::Ready, _, Some(timer))
            if record
                .observed
                .success
                .as_ref()
                .is_some_and(|success| success.renew_at == status.next_at) =>
        {
            format!("a renewal at {timer}")
        }
        (Phase::Ready, _, Some(timer)) => format!("a drift check at {timer}"),
        _ => match &status.waiting_on {
            Some(other) => format!(
                "it goes on by itself once what it waits for is done; see `trimtab why {other}`"
            ),
            None => "nothing, until something changes".to_owned(),
        },
    }
}
