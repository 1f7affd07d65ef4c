//! The routes that list, redrive and purge dead letters.

use std::num::NonZeroU16;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trimtab_fleet::actions::dead_letters::{self, DEFAULT_RATE, Letter, Listing, Selection};
use trimtab_fleet::{FleetError, Who};
use trimtab_schemas::Glob;
use utoipa::{IntoParams, ToSchema};

use crate::actor::Signed;
use crate::app::App;
use crate::caller::Caller;
use crate::dead_letter_summary::DeadLetterSummary;
use crate::error::ApiError;
use crate::input::{self, Parameters};
use crate::operate::audited;
use crate::policy::Role;

/// A listing is reused for this many times as long as it took. Listings must be rare, because each
/// hides the letters from `trimtab dlq` while it runs.
const REST_PER_LISTING: u32 = 30;
const USUAL_LETTERS: usize = 20;
const MOST_LETTERS: usize = 10_000;

/// Chooses the letters for which the caller has `role`.
fn within(caller: &Caller, role: Role) -> Selection {
    Selection {
        within: caller.limits(role),
        ..Selection::default()
    }
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct HowMany {
    /// The most letters to list of each group.
    #[param(minimum = 1, maximum = 10000, default = 20)]
    limit: Option<usize>,
}

/// The 100 largest groups of dead letters, with each resource's latest letter
#[utoipa::path(get, path = "/dead-letters", operation_id = "listDeadLetters", params(HowMany), responses((status = 200, description = "OK", body = DeadLetterSummary)))]
pub(crate) async fn list(
    State(app): State<App>,
    caller: Caller,
    Parameters(HowMany { limit }): Parameters<HowMany>,
) -> Result<Json<DeadLetterSummary>, ApiError> {
    let (reader, most) = (
        app.clone(),
        input::limit(limit, USUAL_LETTERS, MOST_LETTERS)?,
    );
    let read = async move {
        let _turn = reader.dead_letters.turn.lock().await;
        let listing = dead_letters::list(&reader.backends, &Selection::default()).await?;
        Ok::<_, FleetError>((listing, reader.backends.clock.now()))
    };
    let (all, read_at) = &*app.dead_letters.listing.get(REST_PER_LISTING, read).await?;
    let seen = within(&caller, Role::Viewer);
    let letters = all
        .letters
        .iter()
        .filter(|letter| seen.holds(letter))
        .cloned()
        .collect();
    Ok(Json(DeadLetterSummary::of(
        &Listing {
            letters,
            is_whole: all.is_whole,
        },
        *read_at,
        most,
    )))
}

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Letters {
    /// The rows of `trimtab dlq list`.
    #[schema(value_type = Vec<Object>)]
    letters: Vec<Value>,
    /// False if the queue may hold more letters than were read.
    whole: bool,
}

impl From<Listing> for Letters {
    fn from(listing: Listing) -> Self {
        Self {
            letters: listing.letters.iter().map(Letter::row).collect(),
            whole: listing.is_whole,
        }
    }
}

/// Every dead letter, read afresh
#[utoipa::path(get, path = "/dead-letters/letters", operation_id = "listLetters", responses((status = 200, description = "OK", body = Letters)))]
pub(crate) async fn letters(
    State(app): State<App>,
    caller: Caller,
) -> Result<Json<Letters>, ApiError> {
    let _turn = app.dead_letters.turn.lock().await;
    Ok(Json(
        dead_letters::list(&app.backends, &within(&caller, Role::Viewer))
            .await?
            .into(),
    ))
}

/// Which dead letters. Give exactly one of `group`, `ids` and `selection`.
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Which {
    /// The exact `cause` of a group in the listing.
    group: Option<String>,
    ids: Option<Vec<String>>,
    selection: Option<Flags>,
    /// The most letters that a redrive sends each second.
    #[schema(value_type = Option<u16>, minimum = 1, default = 50)]
    rate: Option<NonZeroU16>,
}

/// The flags of `trimtab dlq`. A letter must match all that are set.
#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
struct Flags {
    ids: Vec<String>,
    #[schema(value_type = Option<String>)]
    path: Option<Glob>,
    /// Text that the cause contains.
    cause: Option<String>,
    resolved: bool,
}

type SignedWhich = Signed<Which>;

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Settled {
    redriven: usize,
    /// The letters that were removed and not sent: in a redrive, the resolved ones.
    removed: usize,
    /// The letters themselves, if they were chosen by `selection`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<Object>>)]
    letters: Option<Vec<Value>>,
    /// False if the queue may hold more letters than were read.
    whole: bool,
}

/// Send dead letters back to the queue
#[utoipa::path(post, path = "/dead-letters/redrive", operation_id = "redrive", request_body = SignedWhich, responses((status = 200, description = "OK", body = Settled)))]
pub(crate) async fn redrive(
    State(app): State<App>,
    caller: Caller,
    Signed(which, who): SignedWhich,
) -> Result<Json<Settled>, ApiError> {
    let rate = which.rate.map_or(DEFAULT_RATE, |rate| rate.get().into());
    settle(&app, &caller, which, Some(rate), &who)
        .await
        .map(Json)
}

/// Delete dead letters
#[utoipa::path(post, path = "/dead-letters/purge", operation_id = "purge", request_body = SignedWhich, responses((status = 200, description = "OK", body = Settled)))]
pub(crate) async fn purge(
    State(app): State<App>,
    caller: Caller,
    Signed(which, who): SignedWhich,
) -> Result<Json<Settled>, ApiError> {
    settle(&app, &caller, which, None, &who).await.map(Json)
}

/// Redrives the letters at `rate`, or else purges them. It touches only those of the caller's globs.
async fn settle(
    app: &App,
    caller: &Caller,
    which: Which,
    rate: Option<usize>,
    who: &Who,
) -> Result<Settled, ApiError> {
    let own = within(caller, Role::Operator);
    if own.within.as_ref().is_some_and(Vec::is_empty) {
        caller.need(Role::Operator, &Glob::everything())?;
    }
    let no_match = || ApiError::NotFound("no dead letter matches".to_owned());
    let (what, lists) = (
        format!(
            "{} {which:?}",
            if rate.is_some() { "redrive" } else { "purge" }
        ),
        which.selection.is_some(),
    );
    let selection = match (which.group, which.ids, which.selection) {
        (group @ Some(_), None, None) => Selection { group, ..own },
        // A selection with no ids would choose every letter.
        (None, Some(ids), None) if ids.is_empty() => return Err(no_match()),
        (None, Some(ids), None) => Selection { ids, ..own },
        (
            None,
            None,
            Some(Flags {
                ids,
                path,
                cause,
                resolved,
            }),
        ) => Selection {
            ids,
            path,
            cause,
            only_resolved: resolved,
            ..own
        },
        _ => {
            return Err(ApiError::Invalid(
                "give either `group`, `ids` or `selection`".to_owned(),
            ));
        }
    };
    let _turn = app.dead_letters.turn.lock().await;
    let action = async {
        match rate {
            Some(rate) => dead_letters::redrive(&app.backends, &selection, rate, who).await,
            None => dead_letters::purge(&app.backends, &selection, who).await,
        }
    };
    let listing = audited(app, what, who, action).await;
    app.dead_letters.discard();
    let listing = Some(listing?)
        .filter(|listing| lists || !listing.letters.is_empty())
        .ok_or_else(no_match)?;
    let redriven = listing
        .letters
        .iter()
        .filter(|letter| rate.is_some() && selection.sends(letter))
        .count();
    Ok(Settled {
        redriven,
        removed: listing.letters.len() - redriven,
        whole: listing.is_whole,
        letters: lists.then(|| Letters::from(listing).letters),
    })
}
