//! The checks and the printing of changes that `plan`, `apply`, `up` and `follow` share.

use console::style;
use serde_json::{Value, json};
use trimtab_producer::{Change, ChangeKind, Plan, Source};

use crate::exit::UsageError;
use crate::output::{self, counted};
use crate::settings::Settings;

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
    plan.caps.iter().for_each(output::note);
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

/// The summary line of an apply, such as `2 created, 1 unchanged`.
pub(super) fn applied_totals(plan: &Plan<'_>) -> String {
    let words = [
        "created",
        "updated",
        "marked for deletion",
        "orphaned",
        "moved",
    ];
    trimtab_preview::totals(plan, words, &[(plan.unchanged, "unchanged")])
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

pub(super) fn change_json(change: &Change<'_>) -> Value {
    let mut value = json!({"path": change.path, "change": change.kind.as_str()});
    if let Some(from) = change.moved_from() {
        value["moved_from"] = json!(from);
    }
    value
}
