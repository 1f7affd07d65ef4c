//! The `plan` command.

use std::collections::HashSet;

use anyhow::{Result, anyhow, bail};
use clap::ValueEnum;
use console::style;
use serde_json::{Value, json};
use trimtab_backends::Backends;
use trimtab_fleet::rows::ChangesRow;
use trimtab_preview::{DryResult, DryRun, DryRuns, Preview, Row, markdown};
use trimtab_producer::{ChangeKind, Plan, Source};
use trimtab_schemas::StatePath;
use trimtab_schemas::changes::ObjectAction;
use trimtab_worker::{DryRunner, ProcessLimits};

use super::changes::{change_json, headline, report_problems, require_commands};
use super::declarations::load;
use crate::args::{self, FailOn, OutputForm};
use crate::exit::{Exit, UsageError};
use crate::output::{self, counted, plain};
use crate::settings::Settings;
use crate::signals;

const DRY_RUNS_AT_ONCE: usize = 8;
/// The most dependants that the table names under one change.
const MOST_NAMED: usize = 20;

pub(super) async fn plan(settings: &Settings, args: args::Plan) -> Result<Exit> {
    if !args.run && args.fail_on.iter().any(|kind| needs_dry_runs(*kind)) {
        return Err(
            UsageError("--fail-on replace and --fail-on held need --run".to_owned()).into(),
        );
    }
    let source = load(settings, &args.dir)?;
    source.check_store(&settings.store)?;
    if !source.is_identified {
        bail!(
            "the Source declaration is broken, or may be in a file that cannot be read, so there can be no plan"
        );
    }
    if args.run {
        require_commands(settings, &source)?;
    }
    let backends = settings.backends_without_queue().await?;
    let plan = trimtab_producer::plan(
        &source,
        args.only.as_ref(),
        &*backends.store,
        &*backends.secrets,
    )
    .await?;
    report_problems(&source, &plan);
    if let Some(only) = args
        .only
        .as_ref()
        .filter(|only| !source.declares_any(only) && plan.changes.is_empty())
    {
        output::warning(format_args!(
            "--only {only} matches nothing that is declared"
        ));
    }

    let preview = if args.run {
        with_dry_runs(settings, &args, &source, &plan, &backends).await?
    } else {
        trimtab_preview::preview(&plan, &backends, None).await?
    };
    match settings.form {
        OutputForm::Json => output::json(&Vec::from_iter(preview.rows.iter().map(json_of))),
        OutputForm::Markdown => output::raw(markdown::comment(&source, &preview).as_bytes()),
        _ => {
            let with_rows = HashSet::from_iter(preview.rows.iter().map(|row| row.path));
            preview.rows.iter().for_each(|row| print(row, &with_rows));
            preview.findings().iter().for_each(output::line);
            output::line(preview.totals());
        }
    }
    let refusals = Vec::from_iter(
        args.fail_on
            .iter()
            .filter_map(|kind| refusal(*kind, &preview)),
    );
    refusals.iter().for_each(output::error);
    let has_errors = !source.errors.is_empty()
        || !plan.errors.is_empty()
        || preview.count(DryResult::Failed) > 0;
    Ok(Exit::success_if(!has_errors && refusals.is_empty()))
}

async fn with_dry_runs<'a>(
    settings: &Settings,
    args: &args::Plan,
    source: &Source,
    plan: &'a Plan<'a>,
    backends: &Backends,
) -> Result<Preview<'a>> {
    let (stop, max_processes) = (signals::stop_or_hang_up()?, args.processes.max_processes);
    let runner = DryRunner::new(
        backends,
        settings.jobs.clone(),
        settings.job_start_timeout,
        settings.registry()?,
        settings
            .allow_commands
            .then(|| ProcessLimits::new(max_processes)),
        trimtab_producer::declared_objects(source),
    )
    .await?;
    let dry_runs = DryRuns {
        runner: &runner,
        at_once: DRY_RUNS_AT_ONCE.max(max_processes.unwrap_or(0)),
        most: args.max_dry_runs,
    };
    let preview = tokio::select! {
        preview = trimtab_preview::preview(plan, backends, Some(dry_runs)) => preview.map_err(Into::into),
        () = stop => Err(anyhow!("interrupted")),
    };
    runner.stop().await;
    preview
}

fn needs_dry_runs(kind: FailOn) -> bool {
    matches!(
        kind,
        FailOn::Replace | FailOn::Destroy | FailOn::Held | FailOn::Forecast
    )
}

/// Says why `--fail-on kind` refuses the preview, if it does. A dry run that was not done may hide a
/// replacement or a hold, so it fails those kinds too.
fn refusal(kind: FailOn, preview: &Preview<'_>) -> Option<String> {
    let changes = |kind| preview.plan.count_with_deleted_parts(kind);
    let count = match kind {
        FailOn::Create => changes(ChangeKind::Create),
        FailOn::Update => changes(ChangeKind::Update),
        FailOn::Delete => changes(ChangeKind::Delete),
        FailOn::Orphan => changes(ChangeKind::Orphan),
        FailOn::Move => changes(ChangeKind::Move),
        FailOn::Replace => preview.count_objects(ObjectAction::Replace),
        FailOn::Destroy => {
            preview.count_objects(ObjectAction::Replace)
                + preview.count_objects(ObjectAction::Delete)
        }
        FailOn::Held => preview.count(DryResult::Held),
        FailOn::Forecast => preview.rows.iter().filter(|row| row.is_forecast()).count(),
    };
    let unseen = preview.count(DryResult::Skipped) + preview.count(DryResult::LeftOut);
    let cause = if count > 0 {
        format!("the plan has {count} of that kind")
    } else if unseen > 0 && needs_dry_runs(kind) {
        format!(
            "that cannot be ruled out, with {} skipped",
            counted(unseen, "dry run")
        )
    } else {
        return None;
    };
    Some(format!(
        "--fail-on {}: {cause}",
        kind.to_possible_value()?.get_name()
    ))
}

fn json_of(row: &Row<'_>) -> Value {
    let mut value = row.change.map_or_else(
        || json!({"path": row.path, "change": row.kind()}),
        change_json,
    );
    value["fields"] = json!(row.fields);
    if row.change.is_some() && !row.dependants.is_empty() {
        value["dependants"] = json!(row.dependants);
        value["more_dependants"] = json!(row.has_more_dependants);
    }
    if let Some(dry_run) = &row.dry_run {
        value["dry_run"] = json!({
            "result": dry_run.result.as_str(),
            "cause": dry_run.cause,
            "log": dry_run.log,
            "changes": dry_run.changes.as_ref().map(ChangesRow::from),
            "forecast": row.is_forecast(),
            "forecast_reasons": dry_run.forecast,
        });
    }
    value
}

/// `with_rows` holds the resources that have a row of their own, which need no mention as dependants.
fn print(row: &Row<'_>, with_rows: &HashSet<&StatePath>) {
    output::line(row.change.map_or_else(
        || format!("{} {}", style(row.kind()).cyan(), row.path),
        headline,
    ));
    for line in row.fields.iter().flat_map(|field| field.lines()) {
        output::line(format_args!("  {}", plain(line)));
    }
    row.dry_run.iter().for_each(print_dry_run);
    let others = Vec::from_iter(
        row.dependants
            .iter()
            .filter(|path| !with_rows.contains(**path)),
    );
    for path in others.iter().take(MOST_NAMED) {
        output::line(format_args!("  runs again: {path}"));
    }
    if let Some(rest @ 1..) = others.len().checked_sub(MOST_NAMED) {
        let over = if row.has_more_dependants { "over " } else { "" };
        output::line(format_args!(
            "  runs again: {over}{rest} more, which `-o json` lists"
        ));
    }
}

fn print_dry_run(dry_run: &DryRun) {
    let cause = dry_run
        .cause
        .as_ref()
        .map(|cause| format!(": {}", plain(cause)));
    output::line(format_args!(
        "  dry run {}{}",
        dry_run.result.as_str(),
        cause.unwrap_or_default()
    ));
    for reason in &dry_run.forecast {
        output::line(format_args!(
            "  {} {}",
            style("forecast:").yellow(),
            plain(reason)
        ));
    }
    for line in dry_run.changes.iter().flat_map(|changes| changes.lines()) {
        output::line(format_args!("    {}", plain(line)));
    }
    for line in dry_run.log_lines() {
        output::line(format_args!("  {} {}", style("|").dim(), plain(line)));
    }
}
