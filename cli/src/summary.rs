//! The summary that `up`, `wait` and `apply --wait` print at their end.

use std::collections::BTreeMap;

use console::style;
use trimtab_engine::Phase;
use trimtab_fleet::rows::StatusRow;
use trimtab_fleet::view::Entry;

use crate::args::Format;
use crate::output::{self, coloured, plain};
use crate::progress::Progress;

/// The most unready resources that the summary explains. For more, it points to `status`.
const MOST_EXPLAINED: usize = 50;

/// Whether every followed resource is ready or deleted.
pub(crate) fn all_ready(progress: &Progress) -> bool {
    progress.view.unreadable.is_empty()
        && progress
            .view
            .entries
            .iter()
            .all(|entry| entry.status.phase == Phase::Ready)
}

pub(crate) fn print(progress: &mut Progress, format: Format) {
    progress.clear();
    let entries = &progress.view.entries;
    if format == Format::Json {
        return output::json(&entries.iter().map(StatusRow::from).collect::<Vec<_>>());
    }
    let mut unready: Vec<&Entry> = entries
        .iter()
        .filter(|entry| entry.status.phase != Phase::Ready)
        .collect();
    // Causes come before their consequences.
    unready.sort_by_key(|entry| !matches!(entry.status.phase, Phase::Parked | Phase::Retrying));
    unready
        .iter()
        .take(MOST_EXPLAINED)
        .for_each(|entry| explain(entry));
    if unready.len() > MOST_EXPLAINED {
        output::line(format_args!(
            "and {} more; see `trimtab status --group-by reason`",
            unready.len() - MOST_EXPLAINED
        ));
    }

    let mut with_backlog = entries
        .iter()
        .filter(|entry| entry.status.phase == Phase::Ready && entry.record.backlog.is_some());
    if let Some(first) = with_backlog.next() {
        let more = Some(with_backlog.count())
            .filter(|count| *count > 0)
            .map(|count| format!(" (and {count} more)"));
        output::warning(format_args!(
            "{}{}: {}",
            first.record.path,
            more.unwrap_or_default(),
            plain(&first.status.reason)
        ));
    }

    let mut counts: BTreeMap<Phase, usize> = BTreeMap::new();
    entries
        .iter()
        .for_each(|entry| *counts.entry(entry.status.phase).or_default() += 1);
    let tally = std::mem::take(&mut progress.tally);
    let mut parts: Vec<String> = counts
        .iter()
        .map(|(phase, count)| format!("{count} {}", coloured(*phase)))
        .collect();
    parts.extend((tally.deleted > 0).then(|| format!("{} deleted", tally.deleted)));
    let ran = match tally.ran.len() {
        0 if tally.deleted == 0 && progress.view.is_settled() => "; nothing ran".to_owned(),
        0 => String::new(),
        count => format!("; {count} ran"),
    };
    output::line(if parts.is_empty() {
        "no resources".to_owned()
    } else {
        parts.join(", ") + &ran
    });
}

fn explain(entry: &Entry) {
    let (path, phase) = (&entry.record.path, entry.status.phase);
    output::line(format_args!(
        "{} {path}: {}",
        coloured(phase),
        plain(&entry.status.reason)
    ));
    let failure = entry
        .record
        .observed
        .failure
        .as_ref()
        .filter(|_| matches!(phase, Phase::Parked | Phase::Retrying));
    for line in failure.iter().flat_map(|failure| failure.log_tail.lines()) {
        output::line(format_args!("  {} {}", style("|").dim(), plain(line)));
    }
    if let Some(id) = trimtab_engine::held_plan(&entry.record) {
        output::line(format_args!(
            "  read the plan with `trimtab why {path}`, then `trimtab approve {path} --plan {id}`"
        ));
    }
    if phase == Phase::Orphaned {
        output::line(format_args!(
            "  run `trimtab forget {path}` to leave what it made; to destroy that, declare it with `delete: true`, where its declaration allows one"
        ));
    }
}
