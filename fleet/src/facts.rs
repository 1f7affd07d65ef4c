//! Puts a resource's [`Explanation`] into the lines that `trimtab why` prints.

use trimtab_schemas::{Cause, Run, Timestamp, secret_claim};

use crate::explain::{
    Explanation, latest_run, next, plan_summary, terraform_state, waiting_request,
};
use crate::rows::FactsRow;

fn cause(run: &Run) -> String {
    let mut text = run.cause.to_string();
    text.extend(
        run.origin
            .first_cause
            .iter()
            .map(|first| format!(", after: {first}")),
    );
    text.extend(
        (!run.origin.fields.is_empty()).then(|| format!(" ({})", run.origin.fields.join(", "))),
    );
    let is_change = matches!(
        run.first_cause(),
        Cause::Created | Cause::Changed | Cause::Deleted
    );
    text.extend(
        run.revision
            .iter()
            .filter(|_| is_change)
            .map(|commit| format!(" in commit {commit}")),
    );
    text
}

/// `when` formats a time.
pub fn facts(explanation: &Explanation, when: &dyn Fn(Timestamp) -> String) -> FactsRow {
    let Explanation {
        entry,
        chain,
        lock,
        pauses,
        review,
        ..
    } = explanation;
    let (record, status) = (&entry.record, &entry.status);
    let (desired, observed) = (&record.desired, &record.observed);
    let commit = desired
        .revision
        .as_ref()
        .map(|revision| format!(", commit {revision}"))
        .unwrap_or_default();
    let describe = |run: &Run| {
        format!(
            "{} of generation {}, attempt {}, at {}",
            run.action,
            run.generation,
            run.attempt,
            when(run.started_at)
        )
    };
    let mut rows = vec![(
        "generation",
        format!(
            "{} (applied: {}), from source `{}`{commit}",
            desired.generation, observed.applied_generation, desired.declared.source
        ),
    )];
    rows.extend(
        desired
            .commit_note
            .iter()
            .map(|note| ("commit", note.to_string())),
    );
    rows.extend(
        record
            .former_paths
            .last()
            .map(|former| ("moved from", former.to_string())),
    );
    rows.extend(terraform_state(record).map(|state| ("state", state)));
    rows.extend(
        desired
            .declared
            .parents
            .iter()
            .map(|parent| ("depends on", parent.to_string())),
    );
    if let Some(run) = latest_run(entry) {
        rows.push((
            if record.run.is_some() {
                "running"
            } else {
                "last run"
            },
            describe(run),
        ));
        rows.extend([("run id", run.id.to_string()), ("caused by", cause(run))]);
        rows.extend(
            chain
                .iter()
                .map(|(parent, run)| ("", format!("{parent}: {}", cause(run)))),
        );
    }
    rows.extend(
        record
            .run
            .iter()
            .map(|run| ("runs as", run.place.to_string())),
    );
    if let Some(step) = record.run.as_ref().and_then(|run| run.step.as_ref()) {
        rows.push((
            "step",
            format!("{}, since {}", step.label, when(step.since)),
        ));
        rows.extend(step.job.iter().map(|job| {
            (
                "in",
                trimtab_schemas::Place::Job(job.place.clone()).to_string(),
            )
        }));
        rows.extend(step.log.lines().map(|line| ("", format!("| {line}"))));
    }
    rows.extend(desired.declared.delivery.iter().map(|to| {
        (
            "delivers to",
            secret_claim(&to.cluster, &to.namespace, &to.secret_name),
        )
    }));
    if let Some(failure) = &observed.failure {
        rows.push(("last failure", failure.cause.clone()));
        rows.extend(
            failure
                .log_tail
                .lines()
                .map(|line| ("", format!("| {line}"))),
        );
    }
    if observed.failure.is_some()
        && desired.declared.delete
        && trimtab_engine::next_module(record) != desired.declared.module
    {
        rows.push((
            "module",
            "its Destroy uses the Module of its last Apply; any edit to the Module switches to the declared one"
                .to_owned(),
        ));
    }
    rows.extend(
        desired
            .declared
            .pace
            .map(|pace| ("wave", (pace.wave + 1).to_string())),
    );
    rows.extend(lock.iter().map(|(lock, run)| match run {
        Some(run) => (
            "lock",
            format!(
                "{} was left by run {run}, which has ended; `trimtab unlock {}` frees it",
                lock.id, record.path
            ),
        ),
        None => (
            "lock",
            format!(
                "{} was taken by no run that is known to have ended, so it may still be in use",
                lock.id
            ),
        ),
    }));
    rows.extend(trimtab_engine::held_plan(record).map(|id| ("plan", id.to_owned())));
    let lines = review.changes.as_ref().map_or_else(
        || plan_summary(record).to_vec(),
        |changes| changes.lines().collect(),
    );
    rows.extend(lines.iter().map(|line| ("", format!("| {line}"))));
    let edits = review.since_applied.iter().flat_map(|field| field.lines());
    rows.extend(
        ["since applied"]
            .into_iter()
            .chain(std::iter::repeat(""))
            .zip(edits),
    );
    rows.extend(
        status
            .waiting_on
            .iter()
            .map(|other| ("waits for", other.to_string())),
    );
    rows.extend(
        pauses
            .iter()
            .map(|pause| ("pause", format!("{}: {pause}", pause.id()))),
    );
    rows.extend(waiting_request(record).map(|reason| ("requested", reason.to_owned())));
    rows.push(("next", next(entry, pauses, when)));
    FactsRow {
        status: entry.into(),
        facts: rows
            .into_iter()
            .map(|(name, value)| [name.to_owned(), value])
            .collect(),
    }
}
