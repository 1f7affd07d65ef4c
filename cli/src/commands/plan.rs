//! The `plan` command, and the printing of changes that `apply` and `up` share with it.

use anyhow::{Result, anyhow, bail};
use console::style;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use trimtab_backends::{Backends, IfMissing};
use trimtab_producer::{Change, ChangeKind, FieldChange, Plan, Source};
use trimtab_schemas::{canonical, limits};
use trimtab_worker::{DryRun, DryRunner, ProcessLimits};

use super::declarations::load;
use crate::args::{self, Format};
use crate::exit::{Exit, UsageError};
use crate::output::{self, counted, plain};
use crate::settings::Settings;
use crate::signals;

const ROWS_AT_ONCE: usize = 8;
const SHOWN_VALUE_BYTES: usize = 200;

struct Row<'a> {
    change: &'a Change<'a>,
    fields: Vec<FieldChange>,
    dry_run: Option<DryRun>,
}

pub(super) async fn plan(settings: &Settings, args: args::Plan) -> Result<Exit> {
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
    let backends = settings.backends(IfMissing::TreatAsEmpty).await?;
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

    let stop = signals::stop_or_hang_up()?;
    let max_processes = args.processes.max_processes;
    let runner = if args.run {
        Some(
            DryRunner::new(
                &backends,
                settings.jobs.clone(),
                settings.job_start_timeout,
                settings.registry()?,
                ProcessLimits::new(max_processes),
                trimtab_producer::declared_objects(&source),
            )
            .await?,
        )
    } else {
        None
    };
    let rows: Vec<_> = plan
        .changes
        .iter()
        .map(|change| row(&backends, change, runner.as_ref()))
        .collect();
    let at_once = ROWS_AT_ONCE.max(max_processes.unwrap_or(0));
    let rows: Result<Vec<Row<'_>>> = tokio::select! {
        rows = stream::iter(rows).buffered(at_once).try_collect() => rows,
        () = stop => Err(anyhow!("interrupted")),
    };
    if let Some(runner) = &runner {
        runner.stop().await;
    }
    let rows = rows?;
    match settings.format {
        Format::Json => output::json(&rows.iter().map(json_of).collect::<Vec<_>>()),
        Format::Table => {
            rows.iter().for_each(print);
            output::line(totals(
                &plan,
                [
                    "to create",
                    "to update",
                    "to delete",
                    "to orphan",
                    "to move",
                ],
            ));
        }
    }
    let refused: Vec<_> = args
        .fail_on
        .iter()
        .filter(|kind| plan.count_with_deleted_parts(**kind) > 0)
        .collect();
    for kind in &refused {
        output::error(format_args!(
            "--fail-on {}: the plan has {} of that kind",
            kind.as_str(),
            plan.count_with_deleted_parts(**kind)
        ));
    }
    let dry_run_failed = rows
        .iter()
        .any(|row| matches!(row.dry_run, Some(DryRun::Failed { .. })));
    Ok(Exit::success_if(
        source.errors.is_empty() && plan.errors.is_empty() && refused.is_empty() && !dry_run_failed,
    ))
}

/// Fails if the source has modules that run as local processes and `--allow-commands` is off.
pub(super) fn require_commands(settings: &Settings, source: &Source) -> Result<(), UsageError> {
    let is_command = |resource: &trimtab_producer::Resource| resource.module.program.is_process();
    if !settings.allow_commands && source.resources.iter().any(is_command) {
        return Err(UsageError(
            "this would run `command:` or `terraform:` modules here; allow that with --allow-commands"
                .to_owned(),
        ));
    }
    Ok(())
}

pub(super) fn report_problems(source: &Source, plan: &Plan<'_>) {
    plan.warnings.iter().for_each(output::warning);
    plan.errors.iter().for_each(output::error);
    if let Some((former, count)) = plan.former_source() {
        output::note(format_args!(
            "source `{}` takes over {} from its former name `{former}`",
            source.name,
            counted(count, "resource")
        ));
    }
    let left_out = source.left_out.len() + plan.left_out.len();
    if left_out > 0 {
        output::note(format_args!(
            "{} left out, keeping any stored state",
            counted(left_out, "resource")
        ));
    }
    let orphans = plan.count(ChangeKind::Orphan);
    if orphans > 0
        && plan.unchanged == 0
        && plan
            .changes
            .iter()
            .all(|change| change.stored.is_none() || change.wanted.is_none())
    {
        output::warning(format_args!(
            "this folder declares nothing that source `{}` had; if it is a different source, give it a `kind: Source` with a name of its own",
            source.name
        ));
    }
    if !plan.earlier_orphans.is_empty() {
        let count = counted(plan.earlier_orphans.len(), "resource");
        output::warning(format_args!(
            "{count} orphaned earlier; see `trimtab status --phase orphaned`"
        ));
    }
}

/// The summary line, such as `2 to create, 1 unchanged`. `words` has the wording for each kind of
/// change, in the order of [`ChangeKind::ALL`].
pub(super) fn totals(plan: &Plan<'_>, words: [&str; 5]) -> String {
    let counts = ChangeKind::ALL
        .into_iter()
        .map(|kind| plan.count(kind))
        .zip(words);
    let parts = counts
        .chain([(plan.unchanged, "unchanged")])
        .filter(|(count, _)| *count > 0);
    let parts: Vec<String> = parts
        .map(|(count, word)| format!("{count} {word}"))
        .collect();
    if parts.is_empty() {
        "no changes".to_owned()
    } else {
        parts.join(", ")
    }
}

pub(super) fn headline(change: &Change<'_>) -> String {
    let kind = style(change.kind.as_str());
    let kind = match change.kind {
        ChangeKind::Create => kind.green(),
        ChangeKind::Update | ChangeKind::Orphan | ChangeKind::Move => kind.yellow(),
        ChangeKind::Delete => kind.red(),
    };
    let idle = if change.kind == ChangeKind::Update && !change.makes_generation() {
        " (starts no run)"
    } else {
        ""
    };
    let from = match change.moved_from() {
        Some(from) if *from == change.path => " from another source".to_owned(),
        Some(from) => format!(" from {from}"),
        None => String::new(),
    };
    format!("{kind} {}{from}{idle}", change.path)
}

async fn row<'a>(
    backends: &Backends,
    change: &'a Change<'a>,
    runner: Option<&DryRunner>,
) -> Result<Row<'a>> {
    let fields = trimtab_producer::changed_fields(change, &*backends.store).await?;
    let mut dry_run = None;
    if let (Some((resource, declared)), Some(runner), true) =
        (&change.wanted, runner, change.makes_generation())
    {
        let clock = &backends.clock;
        let record = trimtab_engine::declare(
            &change.path,
            change.stored.as_ref(),
            declared,
            &Default::default(),
            clock.now(),
            clock.fresh_id(),
        );
        if let Some(record) = record {
            dry_run = Some(
                runner
                    .run(
                        &record,
                        resource.data.parse()?,
                        resource.code().map(|code| &**code),
                    )
                    .await?,
            );
        }
    }
    Ok(Row {
        change,
        fields,
        dry_run,
    })
}

/// A dry run's result as one word, its cause and its log.
fn outcome(dry_run: &DryRun) -> (&'static str, Option<&str>, &str) {
    match dry_run {
        DryRun::Passed { log } => ("passed", None, log),
        DryRun::Failed { cause, log } => ("failed", Some(cause), log),
        DryRun::Held { cause, log } => ("held", Some(cause), log),
        DryRun::Skipped { cause } => ("skipped", Some(cause), ""),
    }
}

pub(super) fn change_json(change: &Change<'_>) -> Value {
    let mut value = json!({"path": change.path, "change": change.kind.as_str()});
    if let Some(from) = change.moved_from() {
        value["moved_from"] = json!(from);
    }
    value
}

fn json_of(row: &Row<'_>) -> Value {
    let mut value = change_json(row.change);
    value["fields"] = json!(row.fields);
    if let Some((result, cause, log)) = row.dry_run.as_ref().map(outcome) {
        value["dry_run"] = json!({"result": result, "cause": cause, "log": log});
    }
    value
}

fn print(row: &Row<'_>) {
    output::line(headline(row.change));
    let shown = |value: &Value| limits::clip(&canonical::to_string(value), SHOWN_VALUE_BYTES);
    for FieldChange { field, old, new } in &row.fields {
        let (mark, values) = match (old, new) {
            (Some(old), Some(new)) => ('~', format!("{} → {}", shown(old), shown(new))),
            (Some(old), None) => ('-', shown(old)),
            (None, new) => ('+', new.as_ref().map(shown).unwrap_or_default()),
        };
        output::line(format_args!("  {mark} {}: {values}", plain(field)));
    }
    if let Some((result, cause, log)) = row.dry_run.as_ref().map(outcome) {
        output::line(format_args!(
            "  dry run {result}{}",
            cause
                .map(|cause| format!(": {}", plain(cause)))
                .unwrap_or_default()
        ));
        log.lines()
            .for_each(|line| output::line(format_args!("  {} {}", style("|").dim(), plain(line))));
    }
}
