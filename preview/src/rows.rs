//! The result of a preview.

use trimtab_engine::diff::FieldChange;
use trimtab_producer::{Change, ChangeKind, Plan};
use trimtab_schemas::StatePath;
use trimtab_schemas::changes::{ObjectAction, ObjectChange, PlanChanges};

#[derive(Debug)]
pub struct Preview<'a> {
    pub plan: &'a Plan<'a>,
    /// Parents first, orphans last.
    pub rows: Vec<Row<'a>>,
    /// The dependants that would run again and have no row. In a preview with dry runs, none of
    /// their parents' outputs would change.
    pub reruns: Vec<&'a StatePath>,
    /// How many of the plan's unchanged resources would not run at all.
    pub untouched: usize,
    /// Each parent with its dependant, among `rows` and `reruns`.
    pub edges: Vec<(&'a StatePath, &'a StatePath)>,
    pub has_dry_runs: bool,
}

#[derive(Debug)]
pub struct Row<'a> {
    pub path: &'a StatePath,
    /// `None` for a resource that is only affected: its declaration stays as it is.
    pub change: Option<&'a Change<'a>>,
    /// The changed fields of the declaration, and the changed outputs that it reads.
    pub fields: Vec<FieldChange>,
    /// The unchanged resources, direct or not, that run again after this change.
    pub dependants: Vec<&'a StatePath>,
    /// Whether `dependants` was cut short.
    pub has_more_dependants: bool,
    pub dry_run: Option<DryRun>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DryResult {
    Passed,
    Failed,
    /// The real run would wait for a person.
    Held,
    /// The dry run was not done, or failed in a way that a stand-in may have caused.
    Skipped,
    /// The dry run was not done, since it is beyond the bound on dry runs.
    LeftOut,
    /// The resource is to be deleted, and has never run.
    NothingToDestroy,
}

impl DryResult {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Failed => "failed",
            Self::Held => "held",
            Self::Skipped | Self::LeftOut | Self::NothingToDestroy => "skipped",
        }
    }
}

#[derive(Debug)]
pub struct DryRun {
    pub result: DryResult,
    pub cause: Option<String>,
    pub log: String,
    /// `None` if the module cannot list its changes, or made no plan.
    pub changes: Option<PlanChanges>,
    /// Why the real run may do otherwise. If there is any reason, the dry run is only a forecast.
    pub forecast: Vec<String>,
}

impl DryRun {
    pub(crate) fn not_done(result: DryResult, cause: impl Into<String>) -> Self {
        Self {
            result,
            cause: Some(cause.into()),
            log: String::new(),
            changes: None,
            forecast: Vec::new(),
        }
    }

    /// The log's lines, less those that only repeat `changes`.
    pub fn log_lines(&self) -> impl Iterator<Item = &str> {
        let objects = self.changes.iter().flat_map(|changes| &changes.objects);
        let listed: std::collections::HashSet<_> = objects
            .map(|object| format!("{} {}", object.action.as_str(), object.address))
            .collect();
        self.log.lines().filter(move |line| {
            let mut starts = line
                .match_indices([':', ' '])
                .map(|(end, _)| &line[..end])
                .chain([*line]);
            !starts.any(|start| listed.contains(start))
                && (*line != "no changes" || self.forecast.is_empty())
        })
    }
}

impl Row<'_> {
    /// The row's `change` in JSON.
    pub fn kind(&self) -> &'static str {
        self.change
            .map_or("affected", |change| change.kind.as_str())
    }

    pub fn result(&self) -> Option<DryResult> {
        self.dry_run.as_ref().map(|dry_run| dry_run.result)
    }

    pub fn is_forecast(&self) -> bool {
        self.dry_run
            .as_ref()
            .is_some_and(|dry_run| !dry_run.forecast.is_empty())
    }

    pub fn is_deletion(&self) -> bool {
        self.change
            .is_some_and(|change| change.kind == ChangeKind::Delete)
    }

    /// The objects that the dry run would delete or replace.
    pub fn destructive(&self) -> impl Iterator<Item = &ObjectChange> {
        let changes = self.dry_run.iter().flat_map(|dry_run| &dry_run.changes);
        changes.flat_map(PlanChanges::destructive)
    }
}

impl Preview<'_> {
    pub fn count(&self, result: DryResult) -> usize {
        self.rows
            .iter()
            .filter(|row| row.result() == Some(result))
            .count()
    }

    /// Counts the objects on which the dry runs would take a destructive `action`.
    pub fn count_objects(&self, action: ObjectAction) -> usize {
        let objects = self.rows.iter().flat_map(Row::destructive);
        objects.filter(|object| object.action == action).count()
    }

    /// The line that counts resources, such as `1 to update, 2 affected, 5 unchanged`.
    pub fn totals(&self) -> String {
        let words = [
            "to create",
            "to update",
            "to delete",
            "to orphan",
            "to move",
        ];
        let affected = self.rows.iter().filter(|row| row.change.is_none()).count();
        totals(
            self.plan,
            words,
            &[
                (affected, "affected"),
                (self.reruns.len(), "to run again"),
                (self.untouched, "unchanged"),
            ],
        )
    }

    /// The line that counts what the dry runs found, if they found anything of note.
    pub fn findings(&self) -> Option<String> {
        let forecasts = self.rows.iter().filter(|row| row.is_forecast()).count();
        let counts = [
            (
                self.count_objects(ObjectAction::Delete),
                "object",
                " to delete",
            ),
            (
                self.count_objects(ObjectAction::Replace),
                "object",
                " to replace",
            ),
            (self.count(DryResult::Held), "plan", " to approve"),
            (self.count(DryResult::Failed), "dry run", " failed"),
            (self.count(DryResult::Skipped), "dry run", " skipped"),
            (
                self.count(DryResult::LeftOut),
                "dry run",
                " left out by --max-dry-runs",
            ),
            (forecasts, "forecast", ""),
        ];
        let parts = counts.into_iter().filter(|(count, ..)| *count > 0);
        let parts = parts.map(|(count, noun, rest)| {
            format!("{count} {noun}{}{rest}", if count == 1 { "" } else { "s" })
        });
        Some(Vec::from_iter(parts).join(", ")).filter(|line| !line.is_empty())
    }
}

/// Counts a plan's changes by kind, followed by the `others`. `words` has the wording for each kind,
/// in the order of [`ChangeKind::ALL`].
pub fn totals(plan: &Plan<'_>, words: [&str; 5], others: &[(usize, &str)]) -> String {
    let counts = ChangeKind::ALL
        .into_iter()
        .map(|kind| plan.count(kind))
        .zip(words);
    let counts = counts
        .chain(others.iter().copied())
        .filter(|(count, _)| *count > 0);
    let parts = Vec::from_iter(counts.map(|(count, word)| format!("{count} {word}")));
    if parts.is_empty() && !plan.caps.is_empty() {
        "no changes to resources".to_owned()
    } else if parts.is_empty() {
        "no changes".to_owned()
    } else {
        parts.join(", ")
    }
}
