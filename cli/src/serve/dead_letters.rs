//! Dead letters by cause, and their redrive.

use std::num::NonZeroU16;

use anyhow::{Result, bail};
use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use trimtab_backends::Backends;
use trimtab_schemas::limits;

use super::App;
use super::actor::Signed;
use super::error::ApiError;
use super::operate::audited;
use crate::actions::Refusal;
use crate::actions::dead_letters::{self, DEFAULT_RATE, Letter, Listing, Selection};
use crate::shared_reading::SharedReading;

/// A listing hides the letters from `trimtab dlq` while it lasts, so it is made seldom.
const REST_PER_LISTING: u32 = 30;
const MOST_GROUPS: usize = 100;
const LETTERS_PER_GROUP: usize = 20;
const BODY_BYTES: usize = 1000;

#[derive(Default)]
pub(super) struct DeadLetterDesk {
    listing: SharedReading<Value>,
    /// Two who read the queue at once would each get only some of its letters.
    turn: Mutex<()>,
}

pub(super) async fn list(State(app): State<App>) -> Result<Json<Value>, ApiError> {
    let reader = app.clone();
    let read = async move {
        let _turn = reader.dead_letters.turn.lock().await;
        let mut summary = summary(&dead_letters::list(&reader.backends, &Selection::default()).await?);
        summary["read_at"] = json!(reader.backends.clock.now());
        Ok(summary)
    };
    let summary = app.dead_letters.listing.get(REST_PER_LISTING, read).await.map_err(anyhow::Error::from)?;
    Ok(Json(Value::clone(&summary)))
}

fn summary(listing: &Listing) -> Value {
    let letter = |Letter { letter, path, resolved, .. }: &Letter| {
        let body = limits::clip(&String::from_utf8_lossy(&letter.body), BODY_BYTES);
        json!({"id": letter.id, "path": path, "cause": letter.cause, "body": body, "resolved": resolved})
    };
    let group = |(cause, letters): &(&str, Vec<&Letter>)| {
        json!({
            "cause": cause,
            "count": letters.len(),
            "resolved": letters.iter().filter(|letter| letter.resolved).count(),
            "letters": Vec::from_iter(letters.iter().copied().take(LETTERS_PER_GROUP).map(letter)),
        })
    };
    let groups = listing.groups();
    json!({
        "total": listing.letters.len(),
        "whole": listing.is_whole && groups.len() <= MOST_GROUPS,
        "groups": Vec::from_iter(groups.iter().take(MOST_GROUPS).map(group)),
    })
}

/// Exactly one of `group` and `ids`, so that no omission can mean "all".
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Which {
    group: Option<String>,
    ids: Option<Vec<String>>,
    rate: Option<NonZeroU16>,
}

pub(super) async fn redrive(
    State(app): State<App>,
    Signed(which, who): Signed<Which>,
) -> Result<Json<Value>, ApiError> {
    if which.group.is_some() == which.ids.is_some() {
        return Err(ApiError::Invalid("give either `group` or `ids`".to_owned()));
    }
    let desk = &app.dead_letters;
    let _turn = desk.turn.lock().await;
    let outcome = audited(&app, format!("redrive {which:?}"), &who, settle(&app.backends, which)).await;
    desk.listing.discard();
    outcome.map(Json)
}

async fn settle(backends: &Backends, Which { group, ids, rate }: Which) -> Result<Value> {
    let selection = Selection { ids: ids.unwrap_or_default(), group, ..Selection::default() };
    let rate = rate.map_or(DEFAULT_RATE, |rate| rate.get().into());
    // A selection with neither would be every letter.
    let letters = match selection.ids.is_empty() && selection.group.is_none() {
        true => Vec::new(),
        false => dead_letters::redrive(backends, &selection, rate).await?.letters,
    };
    if letters.is_empty() {
        bail!(Refusal::NotFound("no dead letter matches".to_owned()));
    }
    let redriven = letters.iter().filter(|letter| selection.sends(letter)).count();
    Ok(json!({"redriven": redriven, "removed": letters.len() - redriven}))
}
