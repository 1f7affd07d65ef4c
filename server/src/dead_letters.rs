//! The routes that list dead letters by cause and redrive them.

use std::num::NonZeroU16;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use trimtab_backends::Backends;
use trimtab_fleet::actions::dead_letters::{self, DEFAULT_RATE, Selection};
use trimtab_fleet::{FleetError, Result};
use utoipa::ToSchema;

use crate::actor::Signed;
use crate::app::App;
use crate::dead_letter_summary::DeadLetterSummary;
use crate::error::ApiError;
use crate::operate::audited;

/// A listing is reused for this many times as long as it took. Listings must be rare, because each
/// hides the letters from `trimtab dlq` while it runs.
const REST_PER_LISTING: u32 = 30;

/// The 100 largest groups of dead letters, with 20 letters of each
#[utoipa::path(
    get,
    path = "/dead-letters",
    operation_id = "listDeadLetters",
    responses((status = 200, description = "OK", body = DeadLetterSummary)),
)]
pub(crate) async fn list(State(app): State<App>) -> Result<Json<DeadLetterSummary>, ApiError> {
    let reader = app.clone();
    let read = async move {
        let _turn = reader.dead_letters.turn.lock().await;
        let listing = dead_letters::list(&reader.backends, &Selection::default()).await?;
        Ok::<_, FleetError>(DeadLetterSummary::of(&listing, reader.backends.clock.now()))
    };
    let summary = app.dead_letters.listing.get(REST_PER_LISTING, read).await?;
    Ok(Json(DeadLetterSummary::clone(&summary)))
}

/// The dead letters to redrive. Give exactly one of `group` and `ids`. There is no way to say
/// "all".
#[derive(Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Which {
    /// The exact `cause` of a group in the listing.
    group: Option<String>,
    ids: Option<Vec<String>>,
    /// The most letters to send each second.
    #[schema(value_type = Option<u16>, minimum = 1, default = 50)]
    rate: Option<NonZeroU16>,
}

type SignedWhich = Signed<Which>;

#[derive(Debug, Serialize, ToSchema)]
pub(crate) struct Redriven {
    redriven: usize,
    /// The group's resolved letters, which are removed and not sent.
    removed: usize,
}

/// Send dead letters back to the queue
#[utoipa::path(
    post,
    path = "/dead-letters/redrive",
    operation_id = "redrive",
    request_body = SignedWhich,
    responses((status = 200, description = "OK", body = Redriven)),
)]
pub(crate) async fn redrive(
    State(app): State<App>,
    Signed(which, who): SignedWhich,
) -> Result<Json<Redriven>, ApiError> {
    if which.group.is_some() == which.ids.is_some() {
        return Err(ApiError::Invalid("give either `group` or `ids`".to_owned()));
    }
    let desk = &app.dead_letters;
    let _turn = desk.turn.lock().await;
    let outcome = audited(
        &app,
        format!("redrive {which:?}"),
        &who,
        redrive_chosen(&app.backends, which),
    )
    .await;
    desk.listing.discard();
    outcome.map(Json)
}

async fn redrive_chosen(
    backends: &Backends,
    Which { group, ids, rate }: Which,
) -> Result<Redriven> {
    let selection = Selection {
        ids: ids.unwrap_or_default(),
        group,
        ..Selection::default()
    };
    let rate = rate.map_or(DEFAULT_RATE, |rate| rate.get().into());
    // A selection with no ids and no group would choose every letter.
    let letters = match selection.ids.is_empty() && selection.group.is_none() {
        true => Vec::new(),
        false => {
            dead_letters::redrive(backends, &selection, rate)
                .await?
                .letters
        }
    };
    if letters.is_empty() {
        return Err(FleetError::NotFound("no dead letter matches".to_owned()));
    }
    let redriven = letters
        .iter()
        .filter(|letter| selection.sends(letter))
        .count();
    Ok(Redriven {
        redriven,
        removed: letters.len() - redriven,
    })
}
