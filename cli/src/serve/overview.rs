//! `/overview` and `/plans`: the fleet in a few kilobytes, whatever its size.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};
use trimtab_engine::Phase;

use super::App;
use super::error::ApiError;
use crate::causes::{self, Group};
use crate::view::Entry;

const MOST_PROBLEMS: usize = 20;
const MOST_UNREADABLE: usize = 20;
const MOST_PLANS: usize = 200;

/// The phases that may need a person, causes before their effects.
pub(super) const TROUBLE: [Phase; 5] =
    [Phase::Parked, Phase::Held, Phase::Retrying, Phase::Blocked, Phase::Orphaned];

pub(super) async fn overview(State(app): State<App>) -> Result<Json<Value>, ApiError> {
    let view = app.fleet.view().await?;
    let mut accounts: BTreeMap<_, Vec<&Entry>> = BTreeMap::new();
    for entry in &view.entries {
        accounts.entry(entry.record.path.account()).or_default().push(entry);
    }
    let account = |(name, entries): (_, Vec<&Entry>)| json!({"account": name, "total": entries.len(), "phases": count_phases(entries)});
    let unreadable = view.unreadable.iter().take(MOST_UNREADABLE).map(ToString::to_string);
    let (problems, more_problems) = problems(&view.entries);
    Ok(Json(json!({
        "store": app.backends.store.name(),
        "read_at": view.now,
        "total": view.entries.len(),
        "phases": count_phases(&view.entries),
        "accounts": accounts.into_iter().map(account).collect::<Vec<_>>(),
        "problems": problems,
        "more_problems": more_problems,
        "held_plans": held(&view.entries).count(),
        "unreadable": unreadable.collect::<Vec<_>>(),
    })))
}

fn count_phases<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    entries.into_iter().for_each(|entry| *counts.entry(entry.status.phase).or_default() += 1);
    counts.into_iter().map(|(phase, count)| (phase.to_string(), count)).collect()
}

/// The worst groups of resources with one reason, and how many groups are left out.
fn problems(entries: &[Entry]) -> (Vec<Value>, usize) {
    let mut groups = causes::by_reason(entries.iter().filter(|entry| TROUBLE.contains(&entry.status.phase)));
    groups.sort_by_key(|group| TROUBLE.iter().position(|phase| *phase == group.phase));
    let row = |Group { phase, reason, paths }: &Group<'_>| json!({"phase": phase.to_string(), "reason": reason, "count": paths.len(), "example": paths[0]});
    (groups.iter().take(MOST_PROBLEMS).map(row).collect(), groups.len().saturating_sub(MOST_PROBLEMS))
}

fn held(entries: &[Entry]) -> impl Iterator<Item = (&Entry, &str)> {
    let held = entries.iter().filter(|entry| entry.status.phase == Phase::Held);
    held.filter_map(|entry| Some((entry, trimtab_engine::held_plan(&entry.record)?)))
}

pub(super) async fn plans(State(app): State<App>) -> Result<Json<Vec<Value>>, ApiError> {
    let view = app.fleet.view().await?;
    let row = |(Entry { record, status }, id): (&Entry, &str)| {
        json!({
            "path": record.path,
            "reason": status.reason,
            "plan_id": id,
            "plan": record.observed.findings.as_ref().map(|findings| &findings.summary),
            "held_at": record.observed.ended_at,
        })
    };
    Ok(Json(held(&view.entries).take(MOST_PLANS).map(row).collect()))
}
