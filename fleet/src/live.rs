//! Follows a running module's output, a piece at a time. Each call stands alone, so any server can
//! answer the next.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use trimtab_backends::store::live::{Asking, Piece};
use trimtab_backends::store::records;
use trimtab_backends::{Backends, queue};
use trimtab_engine::Phase;
use trimtab_schemas::{Id, Place, StatePath};
use utoipa::ToSchema;

use crate::error::{FleetError, Result};
use crate::view::{Entry, Scope, View};

const LOOK_INTERVAL: Duration = Duration::from_millis(100);
const MOST_LOOKS: usize = 30;
/// How many looks a worker that is serving the run already gets for its answer.
const USUAL_LOOKS: usize = 9;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum LiveState {
    /// A run is still to come.
    Waiting,
    Running,
    /// The run is going, but no worker that can see it has answered.
    Unanswered,
    /// The run's log is stored now.
    Ended,
}

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct LiveRow {
    pub state: LiveState,
    /// The run to name in the next call.
    #[schema(value_type = Option<String>)]
    pub run_id: Option<Id>,
    /// The new output, masked.
    pub log: String,
    /// The `from` of the next call.
    pub next: u64,
    /// The resource's reason, as in `status`.
    pub reason: String,
}

/// Returns what `run` has printed from the position `from` on. Without a `run`, it takes the one that
/// is going or about to start, or else the last.
pub async fn follow(
    backends: &Backends,
    path: &StatePath,
    run: Option<Id>,
    from: u64,
) -> Result<LiveRow> {
    let entry = View::load(&*backends.store, &Scope::Paths([path.clone()].into()))
        .await?
        .entries
        .pop();
    let reason = entry
        .as_ref()
        .map(|entry| entry.status.reason.clone())
        .unwrap_or_default();
    let row = |state, run_id, Piece { text, end }| LiveRow {
        state,
        run_id,
        log: text,
        next: end,
        reason,
    };
    let nothing = Piece {
        text: String::new(),
        end: from,
    };
    let going = entry.as_ref().and_then(|entry| entry.record.run.as_ref());
    let Some(going) = going.filter(|going| run.is_none_or(|run| run == going.id)) else {
        return match (run, &entry) {
            (Some(_), _) => Ok(row(LiveState::Ended, run, nothing)),
            (None, None) => Err(FleetError::NotFound(format!("there is no resource {path}"))),
            (None, Some(entry)) if awaits_a_run(entry) => {
                Ok(row(LiveState::Waiting, None, nothing))
            }
            (None, Some(entry)) => Ok(row(
                LiveState::Ended,
                entry.record.observed.last_run.as_ref().map(|run| run.id),
                nothing,
            )),
        };
    };
    if let Place::Worker(_) = going.place {
        // A built-in type keeps its masked log in the record.
        let log = going.step.as_ref().map_or("", |step| &step.log);
        let new = log.get(usize::try_from(from).unwrap_or(usize::MAX)..);
        let piece = new.map_or(nothing, |text| Piece {
            text: text.to_owned(),
            end: log.len() as u64,
        });
        return Ok(row(LiveState::Running, Some(going.id), piece));
    }
    let (store, clock) = (&*backends.store, &*backends.clock);
    let asking = Asking::begin(store, clock, path, going.id, from).await?;
    let answer = await_answer(backends, &asking, (path, going.id), run.is_none()).await;
    asking.end(store).await?;
    Ok(match answer? {
        Ok(piece) => row(LiveState::Running, Some(going.id), piece),
        Err(state) => row(state, Some(going.id), nothing),
    })
}

/// Whether a run is still to come, even if a pause or a parent holds it back.
fn awaits_a_run(Entry { record, status }: &Entry) -> bool {
    let is_wanted = record.covered.generation != record.desired.generation
        || record.covered.requests != record.requests.count;
    !status.at_rest || (is_wanted && matches!(status.phase, Phase::Paused | Phase::Blocked))
}

/// Calls for attention until a worker answers. The inner error says why none did.
async fn await_answer(
    backends: &Backends,
    asking: &Asking,
    (path, run): (&StatePath, Id),
    is_first: bool,
) -> Result<Result<Piece, LiveState>> {
    let store = &*backends.store;
    for look in 1..=MOST_LOOKS {
        if is_first || look > USUAL_LOOKS {
            queue::call_attention(&*backends.queue, path, 2).await?;
        }
        tokio::time::sleep(LOOK_INTERVAL).await;
        if let Some(piece) = asking.answer(store).await? {
            return Ok(Ok(piece));
        } else if look % USUAL_LOOKS == 0
            && records::get(store, path)
                .await?
                .and_then(|record| record.run)
                .is_none_or(|going| going.id != run)
        {
            return Ok(Err(LiveState::Ended));
        }
    }
    Ok(Err(LiveState::Unanswered))
}

/// Returns the part of a run's `stored` log that follows what was `shown` while it ran. The two may
/// differ, since the stored one is cut, and masks the run's new secrets too.
pub fn rest_of<'a>(stored: &'a str, shown: &str) -> &'a str {
    let after = |length: usize| {
        let end = &shown[shown.ceil_char_boundary(shown.len().saturating_sub(length))..];
        Some(&stored[stored.rfind(end)? + end.len()..])
    };
    let by_lines = || stored.splitn(shown.matches('\n').count() + 1, '\n').last();
    stored
        .strip_prefix(shown)
        .or_else(|| after(2000))
        .or_else(|| after(200))
        .or_else(by_lines)
        .unwrap_or(stored)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_log_goes_on_where_the_live_one_stopped() {
        assert_eq!(rest_of("a\nb\nc\n", "a\nb"), "\nc\n");
        assert_eq!(rest_of("made ***\ndone\n", "made secret\n"), "done\n");
        let long = "x".repeat(300);
        assert_eq!(
            rest_of(&format!("(cut)\n{long}\nend"), &format!("start\n{long}\n")),
            "end"
        );
    }
}
