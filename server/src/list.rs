//! `/resources`: the `status` rows, filtered and paged.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde::Deserialize;
use trimtab_engine::{Phase, ReasonCode};
use trimtab_fleet::causes;
use trimtab_fleet::rows::{GroupRow, PhaseName, ReasonCodeName, StatusRow};
use trimtab_fleet::view::{Entry, Scope, View};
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
    let view = view_for(&app, &filter).await?;
    let matching = matching(&view, &filter, &caller);
    let start = filter.after.map_or(0, |after| {
        matching.partition_point(|entry| entry.record.path.sort_key() <= after.sort_key())
    });
    let rest = &matching[start..];
    let page = &rest[..rest.len().min(limit)];

    let mut headers = vec![
        ("x-total-count", matching.len().to_string()),
        ("x-read-at", view.now.to_string()),
    ];
    let last = page.last().filter(|_| page.len() < rest.len());
    headers.extend(last.map(|last| ("x-next-after", last.record.path.to_string())));
    Ok((
        AppendHeaders(headers),
        Json(
            page.iter()
                .map(|entry| StatusRow::from(*entry))
                .collect::<Vec<_>>(),
        ),
    )
        .into_response())
}

/// The groups of `trimtab status --group-by reason`, the largest first
#[utoipa::path(get, path = "/groups", operation_id = "listGroups", params(Filter), responses((status = 200, description = "OK", body = Vec<GroupRow>)))]
pub(crate) async fn groups(
    State(app): State<App>,
    caller: Caller,
    Parameters(filter): Parameters<Filter>,
) -> Result<Json<Vec<GroupRow>>, ApiError> {
    let view = view_for(&app, &filter).await?;
    Ok(Json(
        causes::by_reason(matching(&view, &filter, &caller))
            .into_iter()
            .map(GroupRow::from)
            .collect(),
    ))
}

async fn view_for(app: &App, filter: &Filter) -> Result<Arc<View>, ApiError> {
    if filter.search.len() > SEARCH_BYTES {
        return Err(ApiError::Invalid(format!(
            "search: it is longer than {SEARCH_BYTES} bytes"
        )));
    }
    if filter.fresh {
        let scope = Scope::of(filter.glob.as_ref().map(|glob| glob.0.clone()));
        return Ok(Arc::new(View::load(&*app.backends.store, &scope).await?));
    }
    Ok(app.fleet.view().await?)
}

fn matching<'a>(view: &'a View, filter: &Filter, caller: &Caller) -> Vec<&'a Entry> {
    let search = filter.search.to_lowercase();
    let words: Vec<&str> = search.split_whitespace().collect();
    let with_reason = filter
        .reason
        .as_ref()
        .map(|reason| causes::with_reason(&view.entries, reason));
    let is_wanted = |entry: &&Entry| {
        caller.sees(&entry.record.path)
            && (filter.phase.is_empty() || filter.phase.contains(&entry.status.phase))
            && filter
                .reason_code
                .is_none_or(|code| code == entry.status.code)
            && with_reason
                .as_ref()
                .is_none_or(|paths| paths.contains(&entry.record.path))
            && filter
                .glob
                .as_ref()
                .is_none_or(|glob| glob.0.matches(&entry.record.path))
            && (words.is_empty() || mentions(entry, &words))
    };
    view.entries.iter().filter(is_wanted).collect()
}

fn mentions(Entry { record, status }: &Entry, words: &[&str]) -> bool {
    let text = format!("{} {} {}", record.path, status.phase, status.reason).to_lowercase();
    words.iter().all(|word| text.contains(word))
}
