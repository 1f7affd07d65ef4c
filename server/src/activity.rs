//! `/activity`: changes, runs and people's actions across the fleet.

use axum::Json;
use axum::extract::State;
use axum::response::{AppendHeaders, IntoResponse, Response};
use serde::Deserialize;
use trimtab_fleet::history::activity;
use trimtab_fleet::rows::ActivityRow;
use trimtab_schemas::{Glob, Interval, Timestamp};
use utoipa::IntoParams;

use crate::app::App;
use crate::caller::Caller;
use crate::error::ApiError;
use crate::input::{self, Parameters, Parsed};

const USUAL_ENTRIES: usize = 50;
const MOST_ENTRIES: usize = 1000;
const POSITION_BYTES: usize = 100;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Filter {
    /// Only what concerns the paths that match.
    #[param(value_type = Option<String>, example = "aws/prod/**")]
    glob: Option<Parsed<Glob>>,
    /// Only what happened within this long.
    #[param(value_type = Option<String>, example = "7d")]
    since: Option<Parsed<Interval>>,
    /// The previous page's X-Next-Before.
    before: Option<String>,
    /// The most entries to return.
    #[param(minimum = 1, maximum = 1000, default = 50)]
    limit: Option<usize>,
}

/// Changes, runs and people's actions, newest first
#[utoipa::path(
    get,
    path = "/activity",
    operation_id = "listActivity",
    params(Filter),
    responses((status = 200, description = "OK", body = Vec<ActivityRow>, headers(
        ("X-Next-Before" = String, description = "Present if more may follow, even after a short page; pass it as `before`"),
    ))),
)]
pub(crate) async fn list(
    State(app): State<App>,
    caller: Caller,
    Parameters(filter): Parameters<Filter>,
) -> Result<Response, ApiError> {
    let limit = input::limit(filter.limit, USUAL_ENTRIES, MOST_ENTRIES)?;
    if filter
        .before
        .as_ref()
        .is_some_and(|before| before.is_empty() || before.len() > POSITION_BYTES)
    {
        return Err(ApiError::Invalid(
            "before: pass the value of X-Next-Before".to_owned(),
        ));
    }
    let since = filter.since.map_or(Timestamp::default(), |since| {
        app.backends.clock.now() - since.0.duration()
    });
    let is_wanted = |subject: &Glob| {
        caller.sees_part_of(subject)
            && filter
                .glob
                .as_ref()
                .is_none_or(|glob| glob.0.overlaps(subject))
    };
    let (rows, next) = activity(
        &*app.backends.store,
        is_wanted,
        (since, filter.before),
        limit,
    )
    .await?;
    Ok((
        AppendHeaders(next.map(|next| ("x-next-before", next))),
        Json(rows),
    )
        .into_response())
}
