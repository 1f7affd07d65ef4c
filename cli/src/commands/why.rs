//! `why`.

use anyhow::{Result, anyhow};
use console::style;
use serde_json::{Value, json};
use trimtab_engine::Phase;
use trimtab_schemas::{Run, StatePath, Timestamp, secret_claim};

use super::resource::no_record;
use crate::Exit;
use crate::args::Format;
use crate::output::{self, coloured, moment, plain};
use crate::settings::Settings;
use crate::view::{Entry, Scope, View};

pub(super) async fn why(settings: &Settings, path: StatePath) -> Result<Exit> {
    let store = settings.store().await?;
    let view = View::load(&*store, &Scope::Paths([path.clone()].into())).await?;
    let missing =
        || view.unreadable.first().map_or_else(|| no_record(settings, &path), |row| anyhow!(row.clone()));
    let entry = view.entries.first().ok_or_else(missing)?;
    let lock = super::consent::lock_of(&*store, &entry.record).await?;
    match settings.format {
        Format::Json => {
            let mut value = json_of(entry);
            value["lock"] = json!(lock.map(|(lock, run)| json!({"id": lock.id, "who": lock.who, "created_at": lock.created_at, "run_id": run})));
            output::json(&value);
        }
        Format::Table => {
            let lock = lock.map(|(lock, run)| match run {
                Some(run) => format!(
                    "{} was left by run {run}, which has ended; `trimtab unlock {path}` frees it",
                    lock.id
                ),
                None => format!("{} is of no run that is known to have ended", lock.id),
            });
            print(entry, lock, view.now);
        }
    }
    Ok(Exit::Success)
}

pub(super) fn run_json(run: &Run) -> Value {
    json!({
        "run_id": run.id,
        "action": run.action,
        "generation": run.generation,
        "attempt": run.attempt,
        "cause": run.cause.to_string(),
        "revision": run.revision,
        "lane": run.lane,
        "started_at": run.started_at,
    })
}

fn plan_summary(record: &trimtab_schemas::Record) -> &[String] {
    record
        .observed
        .findings
        .as_ref()
        .filter(|_| record.run.is_none())
        .map_or(&[], |findings| &findings.summary)
}

fn json_of(entry: &Entry) -> Value {
    let Entry { record, status } = entry;
    let mut value = json!(entry.row());
    let details = [
        ("source", json!(record.desired.declared.source)),
        ("revision", json!(record.desired.revision)),
        ("parents", json!(record.desired.declared.parents)),
        ("run", json!(record.run.as_ref().map(run_json))),
        ("last_run", json!(record.observed.last_run.as_ref().map(run_json))),
        ("failure", json!(record.observed.failure)),
        ("step", json!(record.run.as_ref().and_then(|run| Some(&run.step.as_ref()?.label)))),
        ("plan_id", json!(trimtab_engine::held_plan(record))),
        ("plan", json!(plan_summary(record))),
        ("waiting_on", json!(status.waiting_on)),
        ("next", json!(next(entry, &|at| at.to_string()))),
        ("next_at", json!(status.next_at)),
    ];
    details.into_iter().for_each(|(name, detail)| value[name] = detail);
    value
}

fn next(Entry { record, status }: &Entry, when: &dyn Fn(Timestamp) -> String) -> String {
    let timer = status.next_at.map(when);
    match (status.phase, &record.run, timer) {
        (_, Some(Run { step: Some(_), .. }), Some(timer)) => format!("its next step, at {timer}"),
        (_, Some(Run { step: Some(_), .. }), None) => "its next step, when its turn comes".to_owned(),
        (Phase::Held, ..) if let Some(id) = trimtab_engine::held_plan(record) => {
            format!("`trimtab approve {} --plan {id}` applies it", record.path)
        }
        (Phase::Held, ..) => {
            format!("a change, or `trimtab request {}` once the cause has gone", record.path)
        }
        (Phase::Waiting, ..) if status.waiting_on.is_none() => "it starts when a slot is free".to_owned(),
        (_, Some(run), _) => format!("the run ends by {}", when(run.deadline)),
        (Phase::Queued, ..) | (Phase::Retrying, _, None) => {
            "a worker takes it up as soon as one has room".to_owned()
        }
        (Phase::Retrying, _, Some(timer)) => format!("attempt {} at {timer}", status.attempts + 1),
        (Phase::Parked, _, timer) => {
            let drift = timer.map(|timer| format!("; otherwise one attempt at {timer}")).unwrap_or_default();
            format!("a change, `trimtab request {}` or `trimtab dlq redrive` revives it{drift}", record.path)
        }
        (Phase::Orphaned, ..) => "nothing, until it is declared again or forgotten".to_owned(),
        (Phase::Ready, _, Some(timer))
            if record.observed.success.as_ref().is_some_and(|success| success.renew_at == status.next_at) =>
        {
            format!("a renewal at {timer}")
        }
        (Phase::Ready, _, Some(timer)) => format!("a drift check at {timer}"),
        _ => match &status.waiting_on {
            Some(other) => format!("it follows by itself; see `trimtab why {other}`"),
            None => "nothing, until something changes".to_owned(),
        },
    }
}

fn print(entry: &Entry, lock: Option<String>, now: Timestamp) {
    let Entry { record, status } = entry;
    let (desired, observed) = (&record.desired, &record.observed);
    output::line(format_args!(
        "{} is {}: {}",
        style(&record.path).bold(),
        coloured(status.phase),
        plain(&status.reason)
    ));

    let commit = desired.revision.as_ref().map(|revision| format!(", commit {revision}")).unwrap_or_default();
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
    rows.extend(desired.declared.parents.iter().map(|parent| ("depends on", parent.to_string())));
    if let Some(run) = record.run.as_ref().or(observed.last_run.as_ref()) {
        rows.push((if record.run.is_some() { "running" } else { "last run" }, describe(run)));
        rows.extend([("run id", run.id.to_string()), ("caused by", run.cause.to_string())]);
    }
    rows.extend(record.run.iter().map(|run| ("runs as", run.place.to_string())));
    if let Some(step) = record.run.as_ref().and_then(|run| run.step.as_ref()) {
        rows.push(("step", format!("{}, since {}", step.label, moment(step.since, now))));
        rows.extend(
            step.job.iter().map(|job| ("in", trimtab_schemas::Place::Job(job.place.clone()).to_string())),
        );
        rows.extend(step.log.lines().map(|line| ("", format!("| {line}"))));
    }
    rows.extend(
        desired
            .declared
            .delivery
            .iter()
            .map(|to| ("delivers to", secret_claim(&to.cluster, &to.namespace, &to.secret_name))),
    );
    if let Some(failure) = &observed.failure {
        rows.push(("last failure", failure.cause.clone()));
        rows.extend(failure.log_tail.lines().map(|line| ("", format!("| {line}"))));
    }
    if observed.failure.is_some()
        && desired.declared.delete
        && trimtab_engine::next_module(record) != desired.declared.module
    {
        rows.push((
            "module",
            "that of its last Apply; any edit to the Module switches to the declared one".to_owned(),
        ));
    }
    rows.extend(lock.map(|lock| ("lock", lock)));
    rows.extend(trimtab_engine::held_plan(record).map(|id| ("plan", id.to_owned())));
    rows.extend(plan_summary(record).iter().map(|line| ("", format!("| {line}"))));
    rows.extend(status.waiting_on.iter().map(|other| ("waits for", other.to_string())));
    rows.push(("next", next(entry, &|at| moment(at, now))));
    output::table(["", ""], rows.into_iter().map(|(name, value)| [format!("  {name}"), plain(value)]));
}
