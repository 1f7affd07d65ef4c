//! `/overview` and `/plans`: the fleet in a few kilobytes, whatever its size.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use trimtab_engine::{Phase, RootCause};
use trimtab_fleet::causes::{self, Group};
use trimtab_fleet::review::review;
use trimtab_fleet::rows::{FollowerRow, PhaseName, ReasonCodeName, ReviewRow};
use trimtab_fleet::view::Entry;
use trimtab_schemas::{AccountName, Glob, StatePath, Timestamp};
use utoipa::ToSchema;

use crate::app::App;
use crate::caller::Caller;
use crate::error::ApiError;
use crate::policy::Role;

const MOST_PROBLEMS: usize = 20;
/// How many accounts, and how many types, a problem names.
const MOST_NAMED: usize = 20;
const MOST_PLANS: usize = 200;
/// Only this many held plans are listed with their values, and only until those reach this size.
const MOST_REVIEWS: usize = 50;
const REVIEW_BYTES: usize = 2 << 20;

/// The phases that may need a person, causes before their effects.
pub(crate) const TROUBLE: [Phase; 5] = [
    Phase::Parked,
    Phase::Held,
    Phase::Retrying,
    Phase::Blocked,
    Phase::Orphaned,
];

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Overview {
    store: String,
    #[schema(value_type = String, format = DateTime)]
    read_at: Timestamp,
    total: usize,
    phases: PhaseCounts,
    accounts: Vec<AccountCounts>,
    /// Up to 20 groups of resources that share a root cause, the most serious first.
    problems: Vec<Problem>,
    /// The number of groups that `problems` leaves out.
    more_problems: usize,
    held_plans: usize,
    /// The broker's count of dead letters. Null if it does not answer, or the caller sees only a part
    /// of the fleet.
    dead_letters: Option<u32>,
    followers: Vec<FollowerRow>,
    /// The first 20 rows that this version cannot read.
    unreadable: Vec<String>,
}

/// The number of resources in each phase. A phase with none is left out.
#[derive(Debug, Default, Serialize, ToSchema)]
struct PhaseCounts(BTreeMap<String, usize>);

impl PhaseCounts {
    fn add(&mut self, phase: Phase, count: usize) {
        *self.0.entry(phase.to_string()).or_default() += count;
    }

    fn total(&self) -> usize {
        self.0.values().sum()
    }
}

#[derive(Debug, Serialize, ToSchema)]
struct AccountCounts {
    account: String,
    total: usize,
    phases: PhaseCounts,
}

#[derive(Debug, Serialize, ToSchema)]
struct Problem {
    phase: PhaseName,
    reason: String,
    reason_code: ReasonCodeName,
    /// The resource that the whole group waits for, directly or through others.
    #[schema(value_type = Option<String>)]
    behind: Option<StatePath>,
    count: usize,
    #[schema(value_type = String)]
    example: StatePath,
    /// The first 20 of the group's accounts, and of its types.
    accounts: Vec<String>,
    types: Vec<String>,
    /// How many other resources wait for the group, directly or through others.
    waiting: usize,
}

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct HeldPlan<'a> {
    #[schema(value_type = String)]
    path: StatePath,
    reason: String,
    plan_id: String,
    /// The first changes of the plan, a line each, without values.
    plan: Vec<String>,
    /// Left out once the answer is large. The resource's own route always has it.
    #[serde(flatten)]
    review: Option<ReviewRow<'a>>,
    #[schema(value_type = Option<String>, format = DateTime)]
    held_at: Option<Timestamp>,
}

/// Counts by phase and account, and the commonest problems
#[utoipa::path(
    get,
    path = "/overview",
    operation_id = "getOverview",
    responses((status = 200, description = "OK", body = Overview)),
)]
pub(crate) async fn overview(
    State(app): State<App>,
    caller: Caller,
) -> Result<Json<Overview>, ApiError> {
    let selection = caller.selection(Glob::everything());
    let (census, sees_all) = (
        app.fleet.census(&selection).await?,
        caller.has(Role::Viewer, &Glob::everything()),
    );
    let entries = Vec::from_iter(
        census
            .entries
            .iter()
            .filter(|entry| caller.sees(&entry.record.path)),
    );
    let read = entries
        .iter()
        .map(|entry| (entry.record.path.account(), entry.status.phase, 1));
    let unread = census
        .unread(&selection)
        .map(|(account, phase, count)| (account.clone(), phase, count));
    let (mut phases, mut accounts) = (PhaseCounts::default(), BTreeMap::<_, PhaseCounts>::new());
    for (account, phase, count) in read.chain(unread) {
        phases.add(phase, count);
        accounts.entry(account).or_default().add(phase, count);
    }
    let account = |(name, phases): (AccountName, PhaseCounts)| AccountCounts {
        account: name.to_string(),
        total: phases.total(),
        phases,
    };
    let unreadable = census.rest.unreadable.iter().filter(|_| sees_all).cloned();
    let (problems, more_problems) = problems(&entries);
    Ok(Json(Overview {
        store: app.backends.store.name().to_string(),
        read_at: census.now,
        total: phases.total(),
        phases,
        accounts: accounts.into_iter().map(account).collect(),
        problems,
        more_problems,
        held_plans: held(&census.entries, &caller).count(),
        dead_letters: if sees_all {
            app.dead_letters.count(&app.backends).await
        } else {
            None
        },
        followers: app
            .fleet
            .followers()
            .await?
            .iter()
            .filter(|_| sees_all)
            .map(|follower| FollowerRow::new(follower, census.now))
            .collect(),
        unreadable: unreadable.collect(),
    }))
}

/// The most serious groups of resources that share a reason, and how many groups are left out.
fn problems(entries: &[&Entry]) -> (Vec<Problem>, usize) {
    let mut groups = causes::by_reason(
        entries
            .iter()
            .copied()
            .filter(|entry| TROUBLE.contains(&entry.status.phase)),
    );
    groups.sort_by_key(|group| TROUBLE.iter().position(|phase| *phase == group.phase));
    let mut behind = HashMap::<_, usize>::new();
    for entry in entries {
        if let Some(RootCause::Resource(root)) = &entry.status.root_cause {
            *behind.entry(root).or_default() += 1;
        }
    }
    let named = |group: &Group<'_>, name: fn(&StatePath) -> String| {
        BTreeSet::from_iter(group.paths.iter().map(|path| name(path)))
            .into_iter()
            .take(MOST_NAMED)
            .collect()
    };
    let row = |group: &Group<'_>| Problem {
        accounts: named(group, |path| path.account().to_string()),
        types: named(group, |path| path.module_type().to_string()),
        waiting: group.paths.iter().filter_map(|path| behind.get(path)).sum(),
        phase: PhaseName(group.phase),
        reason: group.reason.clone(),
        reason_code: ReasonCodeName(group.code),
        behind: group.behind.cloned(),
        count: group.paths.len(),
        example: group.paths[0].clone(),
    };
    (
        groups.iter().take(MOST_PROBLEMS).map(row).collect(),
        groups.len().saturating_sub(MOST_PROBLEMS),
    )
}

fn held<'a>(
    entries: &'a [Entry],
    caller: &'a Caller,
) -> impl Iterator<Item = (&'a Entry, &'a str)> {
    let held = entries
        .iter()
        .filter(|entry| entry.status.phase == Phase::Held && caller.sees(&entry.record.path));
    held.filter_map(|entry| Some((entry, trimtab_engine::held_plan(&entry.record)?)))
}

/// The first 200 plans that wait for approval
#[utoipa::path(
    get,
    path = "/plans",
    operation_id = "listPlans",
    responses((status = 200, description = "OK", body = Vec<HeldPlan>)),
)]
pub(crate) async fn plans(State(app): State<App>, caller: Caller) -> Result<Response, ApiError> {
    let census = app.fleet.whole().await?;
    let (mut reviews, mut bytes) = (Vec::new(), 0);
    for (entry, _) in held(&census.entries, &caller).take(MOST_REVIEWS) {
        if bytes < REVIEW_BYTES {
            let review = review(&*app.backends.store, &entry.record).await?;
            bytes += serde_json::json!(ReviewRow::from(&review))
                .to_string()
                .len();
            reviews.push(review);
        }
    }
    let plans = held(&census.entries, &caller).take(MOST_PLANS).enumerate();
    let rows = plans.map(|(place, (Entry { record, status }, id))| HeldPlan {
        path: record.path.clone(),
        reason: status.reason.clone(),
        plan_id: id.to_owned(),
        plan: trimtab_fleet::explain::plan_summary(record).to_vec(),
        review: reviews.get(place).map(ReviewRow::from),
        held_at: record.observed.ended_at,
    });
    Ok(Json(Vec::from_iter(rows)).into_response())
}
