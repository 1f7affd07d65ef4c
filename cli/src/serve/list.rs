//! `/resources`: the `status` rows, filtered and paged.

use axum::Json;
use axum::extract::State;
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde::Deserialize;
use trimtab_engine::Phase;
use trimtab_schemas::{Glob, StatePath};

use super::App;
use super::error::ApiError;
use super::input::{self, Parameters, Parsed};
use crate::view::Entry;

const LARGEST_PAGE: usize = 10_000;
const SEARCH_BYTES: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Filter {
    glob: Option<Parsed<Glob>>,
    #[serde(default, deserialize_with = "input::comma_separated")]
    phase: Vec<Phase>,
    reason: Option<String>,
    #[serde(default)]
    search: String,
    after: Option<StatePath>,
    limit: Option<usize>,
}

pub(super) async fn resources(
    State(app): State<App>,
    Parameters(filter): Parameters<Filter>,
) -> Result<Response, ApiError> {
    let limit = input::limit(filter.limit, usize::MAX, LARGEST_PAGE)?;
    if filter.search.len() > SEARCH_BYTES {
        return Err(ApiError::Invalid(format!("search: it is longer than {SEARCH_BYTES} bytes")));
    }
    let search = filter.search.to_lowercase();
    let words: Vec<&str> = search.split_whitespace().collect();
    let is_wanted = |entry: &&Entry| {
        (filter.phase.is_empty() || filter.phase.contains(&entry.status.phase))
            && filter.reason.as_ref().is_none_or(|reason| {
                *reason == entry.status.reason || *reason == crate::causes::general_reason(entry)
            })
            && filter.glob.as_ref().is_none_or(|glob| glob.0.matches(&entry.record.path))
            && (words.is_empty() || mentions(entry, &words))
    };
    let view = app.fleet.view().await?;
    let matching: Vec<&Entry> = view.entries.iter().filter(is_wanted).collect();
    let start = filter.after.map_or(0, |after| matching.partition_point(|entry| entry.record.path <= after));
    let rest = &matching[start..];
    let page = &rest[..rest.len().min(limit)];

    let mut headers =
        vec![("x-total-count", matching.len().to_string()), ("x-read-at", view.now.to_string())];
    let last = page.last().filter(|_| page.len() < rest.len());
    headers.extend(last.map(|last| ("x-next-after", last.record.path.to_string())));
    Ok((AppendHeaders(headers), Json(page.iter().map(|entry| entry.row()).collect::<Vec<_>>()))
        .into_response())
}

fn mentions(Entry { record, status }: &Entry, words: &[&str]) -> bool {
    let text = format!("{} {} {}", record.path, status.phase, status.reason).to_lowercase();
    words.iter().all(|word| text.contains(word))
}
