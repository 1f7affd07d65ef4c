//! `/resources`: the `status` rows, filtered and paged.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::{AppendHeaders, IntoResponse, Response};
use futures::TryStreamExt;
use serde::Deserialize;
use trimtab_engine::{Phase, ReasonCode};
use trimtab_fleet::causes;
use trimtab_fleet::census::{Census, Selection};
use trimtab_fleet::rows::{GroupRow, PhaseName, ReasonCodeName, StatusRow};
use trimtab_fleet::view::{self, Entry, Scope, View};
use trimtab_schemas::{Glob, StatePath};
use utoipa::IntoParams;

use crate::app::App;
use crate::caller::Caller;
use crate::error::ApiError;
use crate::input::{self, Parameters, Parsed};

const LARGEST_PAGE: usize = 10_000;
const SEARCH_BYTES: usize = 1000;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    /// Only the paths that match.
    #[param(value_type = Option<String>, example = "aws/prod/**")]
    glob: Option<Parsed<Glob>>,
    /// Only the resources in these phases.
    #[serde(default, deserialize_with = "input::comma_separated")]
    #[param(value_type = Option<Vec<PhaseName>>, explode = false)]
    phase: Vec<Phase>,
    /// Only the resources with exactly this reason, or in the overview's problem with this reason.
    reason: Option<String>,
    /// Only the resources with this reason code.
    #[param(value_type = Option<ReasonCodeName>)]
    reason_code: Option<ReasonCode>,
    /// Words that must all appear in the path, phase or reason, ignoring case.
    #[serde(default)]
    #[param(required = false, max_length = 1000)]
    search: String,
    /// The previous page's X-Next-After.
    #[param(value_type = Option<String>)]
    after: Option<StatePath>,
    /// The most rows to return.
    #[param(minimum = 1, maximum = 10000)]
    limit: Option<usize>,
    /// Read the store now, instead of using a recent reading.
    #[serde(default)]
    #[param(required = false)]
    fresh: bool,
}

/// The rows of `trimtab status`, sorted by path; with no parameters, all of them
#[utoipa::path(
    get,
    path = "/resources",
    operation_id = "listResources",
    params(Filter),
    responses((status = 200, description = "OK", body = Vec<StatusRow>, headers(
        ("X-Total-Count" = usize, description = "The number of rows that match, on all pages"),
        ("X-Next-After" = String, description = "Present if more rows follow; pass it as `after`"),
        ("X-Read-At" = String, description = "When the table was read"),
    ))),
)]
pub(crate) async fn resources(
    State(app): State<App>,
    caller: Caller,
    Parameters(filter): Parameters<Filter>,
) -> Result<Response, ApiError> {
    let limit = input::limit(filter.limit, usize::MAX, LARGEST_PAGE)?;
    let (selection, census) = census_for(&app, &filter, &caller).await?;
    let wanted = Wanted::new(&filter, &selection, &census.entries);
    let read = Vec::from_iter(census.entries.iter().filter(|entry| wanted.holds(entry)));
    let (unread, after) = (
        wanted.unread_in(&census),
        filter.after.as_ref().map(StatePath::sort_key),
    );
    let is_beyond = |entry: &Entry| {
        after
            .as_ref()
            .is_none_or(|after| entry.record.path.sort_key() > *after)
    };
    // One row more than the page shows whether another page follows.
    let (mut rows, most, mut total) = (Vec::new(), limit.saturating_add(1), read.len());
    if unread == 0 {
        let start = read.partition_point(|entry| !is_beyond(entry));
        rows.extend(
            read[start..]
                .iter()
                .take(most)
                .map(|entry| StatusRow::from(*entry)),
        );
    } else {
        // The census has no reasons for what it did not read. So a filter on those reads the whole
        // selection, to count the matches.
        let counts_afresh = wanted.needs_reasons();
        let is_sparse = counts_afresh || !filter.phase.is_empty() || selection.within.is_some();
        let (from, size) = (
            filter.after.as_ref().filter(|_| !counts_afresh),
            if is_sparse { usize::MAX } else { most },
        );
        let mut pages = view::in_order(&*app.backends.store, &selection.glob, from, size).await?;
        total = if counts_afresh { 0 } else { total + unread };
        while (counts_afresh || rows.len() < most)
            && let Some(page) = pages.try_next().await?
        {
            for entry in page.entries.iter().filter(|entry| wanted.holds(entry)) {
                total += usize::from(counts_afresh);
                rows.extend(
                    (rows.len() < most && is_beyond(entry)).then(|| StatusRow::from(entry)),
                );
            }
        }
    }

    let mut headers = vec![
        ("x-total-count", total.to_string()),
        ("x-read-at", census.now.to_string()),
    ];
    if rows.len() > limit {
        rows.truncate(limit);
        headers.extend(
            rows.last()
                .map(|last| ("x-next-after", last.path.to_string())),
        );
    }
    Ok((AppendHeaders(headers), Json(rows)).into_response())
}

/// The groups of `trimtab status --group-by reason`, the largest first
#[utoipa::path(get, path = "/groups", operation_id = "listGroups", params(Filter), responses((status = 200, description = "OK", body = Vec<GroupRow>)))]
pub(crate) async fn groups(
    State(app): State<App>,
    caller: Caller,
    Parameters(filter): Parameters<Filter>,
) -> Result<Json<Vec<GroupRow>>, ApiError> {
    let (selection, census) = census_for(&app, &filter, &caller).await?;
    let view = match Wanted::new(&filter, &selection, &[]).unread_in(&census) {
        0 => None,
        _ => Some(
            View::load(
                &*app.backends.store,
                &Scope::of(Some(selection.glob.clone())),
            )
            .await?,
        ),
    };
    let entries = view.as_ref().map_or(&census.entries, |view| &view.entries);
    let wanted = Wanted::new(&filter, &selection, entries);
    let groups = causes::by_reason(entries.iter().filter(|entry| wanted.holds(entry)));
    Ok(Json(groups.into_iter().map(GroupRow::from).collect()))
}

async fn census_for(
    app: &App,
    filter: &Filter,
    caller: &Caller,
) -> Result<(Selection, Arc<Census>), ApiError> {
    if filter.search.len() > SEARCH_BYTES {
        return Err(ApiError::Invalid(format!(
            "search: it is longer than {SEARCH_BYTES} bytes"
        )));
    }
    let selection = caller.selection(
        filter
            .glob
            .as_ref()
            .map_or_else(Glob::everything, |glob| glob.0.clone()),
    );
    let census = match filter.fresh {
        true => Arc::new(Census::take(&*app.backends.store, &selection).await?),
        false => app.fleet.census(&selection).await?,
    };
    Ok((selection, census))
}

/// A [`Filter`], ready to test entries.
struct Wanted<'a> {
    filter: &'a Filter,
    selection: &'a Selection,
    words: Vec<String>,
    /// The members of the problems that have the filter's reason.
    with_reason: BTreeSet<&'a StatePath>,
}

impl<'a> Wanted<'a> {
    fn new(filter: &'a Filter, selection: &'a Selection, entries: &'a [Entry]) -> Self {
        Self {
            filter,
            selection,
            words: filter
                .search
                .split_whitespace()
                .map(str::to_lowercase)
                .collect(),
            with_reason: filter
                .reason
                .as_ref()
                .map(|reason| causes::with_reason(entries, reason))
                .unwrap_or_default(),
        }
    }

    fn has_phase(&self, phase: Phase) -> bool {
        self.filter.phase.is_empty() || self.filter.phase.contains(&phase)
    }

    fn needs_reasons(&self) -> bool {
        self.filter.reason.is_some() || self.filter.reason_code.is_some() || !self.words.is_empty()
    }

    /// How many of the resources that `census` did not read may be wanted.
    fn unread_in(&self, census: &Census) -> usize {
        let chosen = census
            .unread(self.selection)
            .filter(|(_, phase, _)| self.has_phase(*phase));
        chosen.map(|(.., count)| count).sum()
    }

    fn holds(&self, entry: &Entry) -> bool {
        let (path, status) = (&entry.record.path, &entry.status);
        self.selection.holds(path)
            && self.has_phase(status.phase)
            && self
                .filter
                .reason_code
                .is_none_or(|code| code == status.code)
            && self
                .filter
                .reason
                .as_ref()
                .is_none_or(|reason| *reason == status.reason || self.with_reason.contains(path))
            && (self.words.is_empty() || mentions(entry, &self.words))
    }
}

fn mentions(Entry { record, status }: &Entry, words: &[String]) -> bool {
    let text = format!("{} {} {}", record.path, status.phase, status.reason).to_lowercase();
    words.iter().all(|word| text.contains(word))
}
