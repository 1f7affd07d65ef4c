//! The `why` command, which prints one resource's status, the cause of its run and what comes next.

use anyhow::Result;
use console::style;
use trimtab_fleet::explain::{
    Explanation, explain, latest_run, next, plan_summary, terraform_state,
};
use trimtab_fleet::rows::WhyRow;
use trimtab_fleet::view::Entry;
use trimtab_schemas::{Cause, Run, StatePath, secret_claim};

use super::resource::no_record;
use crate::args::Format;
use crate::exit::Exit;
use crate::output::{self, coloured, moment, plain};
use crate::settings::Settings;

pub(super) async fn why(settings: &Settings, path: StatePath) -> Result<Exit> {
    let explanation = explain(&*settings.store().await?, &path)
        .await?
        .ok_or_else(|| no_record(settings, &path))?;
    match settings.format {
        Format::Json => output::json(&WhyRow::from(&explanation)),
        Format::Table => print(&explanation),
    }
    Ok(Exit::Success)
}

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

fn print(
    Explanation {
        entry,
        chain,
        lock,
        pauses,
        review,
        now,
    }: &Explanation,
) {
    let now = *now;
    let Entry { record, status } = entry;
    let (desired, observed) = (&record.desired, &record.observed);
    output::line(format_args!(
        "{} is {}: {}",
        style(&record.path).bold(),
        coloured(status.phase),
        plain(&status.reason)
    ));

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
            moment(run.started_at, now)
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
            format!("{}, since {}", step.label, moment(step.since, now)),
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
    rows.push(("next", next(entry, pauses, &|at| moment(at, now))));
    output::table(
        ["", ""],
        rows.into_iter()
            .map(|(name, value)| [format!("  {name}"), plain(value)]),
    );
}
