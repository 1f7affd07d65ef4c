//! Listing, grouping, redriving and purging dead letters.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use trimtab_backends::queue::{DeadLetter, DeadLetters};
use trimtab_backends::store::records;
use trimtab_backends::{Backends, Store};
use trimtab_engine::{Phase, generalise_cause};
use trimtab_schemas::{Glob, Id, Lane, Message, Record, StatePath, Timestamp};

use crate::error::{FleetError, Result};
use crate::history::note_action;
use crate::view::{Scope, View};
use crate::who::Who;

/// How many letters a redrive sends each second, unless told otherwise.
pub const DEFAULT_RATE: usize = 50;
/// About how long a redrive holds letters before it fetches them again. A broker takes back letters
/// that are held for minutes.
const SECONDS_HELD: usize = 30;

/// A dead letter, with what its body and the store say about it.
#[derive(Clone, Debug)]
pub struct Letter {
    pub letter: DeadLetter,
    pub path: Option<StatePath>,
    /// The letter's cause with paths, names and ids removed, so that like causes are equal.
    pub group: String,
    /// The letter's resource is now ready, and the letter holds no request that is still to be
    /// carried out.
    pub resolved: bool,
    /// When the letter was made, if that can be told.
    pub at: Option<Timestamp>,
}

impl Letter {
    /// Reads what [`row`](Self::row) wrote.
    pub fn of_row(row: &Value) -> Option<Self> {
        let text = |name: &str| row[name].as_str().map(str::to_owned);
        let exact = text("body_base64").and_then(|body| BASE64_STANDARD.decode(body).ok());
        Some(Self {
            letter: DeadLetter {
                id: text("id")?,
                cause: text("cause")?,
                body: exact.or(text("body").map(Vec::from))?,
            },
            path: text("path").and_then(|path| path.parse().ok()),
            group: text("group")?,
            resolved: row["resolved"] == true,
            at: text("at").and_then(|at| at.parse().ok()),
        })
    }

    pub fn row(&self) -> Value {
        let DeadLetter { id, cause, body } = &self.letter;
        let mut row = json!({"id": id, "path": self.path, "cause": cause, "body": String::from_utf8_lossy(body), "group": self.group, "resolved": self.resolved, "at": self.at});
        if str::from_utf8(body).is_err() {
            row["body_base64"] = BASE64_STANDARD.encode(body).into();
        }
        row
    }
}

#[derive(Clone, Debug)]
pub struct Listing {
    /// The letters, with only one copy of each id.
    pub letters: Vec<Letter>,
    /// False if the queue may hold more letters than were read.
    pub is_whole: bool,
}

impl Listing {
    /// The letters by [`Letter::group`], the largest group first.
    pub fn groups(&self) -> Vec<(&str, Vec<&Letter>)> {
        let mut groups: BTreeMap<&str, Vec<&Letter>> = BTreeMap::new();
        self.letters
            .iter()
            .for_each(|letter| groups.entry(&letter.group).or_default().push(letter));
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, letters)| std::cmp::Reverse(letters.len()));
        groups
    }
}

/// Chooses dead letters. A letter must match every field that is set, so the default chooses all.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    pub ids: Vec<String>,
    pub path: Option<Glob>,
    /// Text that the letter's cause or group must contain.
    pub cause: Option<String>,
    /// Text that the letter's group must equal.
    pub group: Option<String>,
    pub only_resolved: bool,
    /// The globs of which the letter's path must match one, for a caller whose role is limited.
    pub within: Option<Vec<Glob>>,
}

impl Selection {
    /// Whether a redrive sends `letter`. A resolved letter is removed without being sent, unless it
    /// was chosen by its id.
    pub fn sends(&self, letter: &Letter) -> bool {
        !letter.resolved || !self.ids.is_empty()
    }

    pub fn holds(
        &self,
        Letter {
            letter,
            path,
            group,
            resolved,
            ..
        }: &Letter,
    ) -> bool {
        (self.ids.is_empty() || self.ids.contains(&letter.id))
            && (*resolved || !self.only_resolved)
            && self.within.as_ref().is_none_or(|globs| {
                path.as_ref()
                    .is_some_and(|path| globs.iter().any(|glob| glob.matches(path)))
            })
            && self.group.as_ref().is_none_or(|own| own == group)
            && self
                .cause
                .as_ref()
                .is_none_or(|text| letter.cause.contains(text) || group.contains(text))
            && self
                .path
                .as_ref()
                .is_none_or(|glob| path.as_ref().is_some_and(|path| glob.matches(path)))
    }
}

/// Works out each letter's path and group, and whether it is resolved. If the store cannot be read,
/// no letter counts as resolved. That is no error, since dead letters matter most in an outage.
async fn describe(store: &dyn Store, letters: &[DeadLetter]) -> Vec<Letter> {
    let scope = Scope::Paths(letters.iter().filter_map(DeadLetter::path).collect());
    let view = if letters.is_empty() {
        None
    } else {
        Some(View::load(store, &scope).await)
    };
    let view = view.and_then(|view| {
        view.map_err(|error| tracing::warn!("{error}; no letter is marked as resolved"))
            .ok()
    });
    // A parked resource's letter has the id of its last run, which is from when that began.
    let ends = view
        .iter()
        .flat_map(|view| &view.entries)
        .filter_map(|entry| {
            let observed = &entry.record.observed;
            Some((observed.last_run.as_ref()?.id, observed.ended_at?))
        });
    let ends = BTreeMap::from_iter(ends);
    let entries = view
        .iter()
        .flat_map(|view| &view.entries)
        .filter(|entry| entry.status.phase == Phase::Ready || entry.record.is_cancelled());
    // A redrive of many must not undo a cancel.
    let dealt_with: BTreeMap<_, _> = entries
        .map(|entry| (&entry.record.path, &entry.record))
        .collect();
    let describe = |letter: &DeadLetter| {
        let message = Message::parse(&letter.body).ok();
        // A request from another publisher still has to be carried out, unless the record lists its
        // id.
        let is_answered = |message: &Message, record: &Record| {
            message.is_own()
                || !message.is_request()
                || message
                    .id
                    .as_ref()
                    .is_some_and(|id| record.requests.recent.contains(id))
        };
        let resolved = message.as_ref().is_some_and(|message| {
            dealt_with
                .get(&message.state_path)
                .is_some_and(|record| is_answered(message, record))
        });
        let path = message.map(|message| message.state_path);
        Letter {
            letter: letter.clone(),
            group: generalise_cause(&letter.cause, path.as_ref()),
            path,
            resolved,
            at: letter
                .id
                .parse()
                .ok()
                .and_then(|id: Id| ends.get(&id).copied().or(id.made_at())),
        }
    };
    letters.iter().map(describe).collect()
}

async fn choose(
    store: &dyn Store,
    held: &[DeadLetter],
    is_whole: bool,
    selection: &Selection,
) -> Result<Listing> {
    if let Some(id) = selection
        .ids
        .iter()
        .find(|id| held.iter().all(|letter| letter.id != **id))
    {
        return Err(FleetError::NotFound(format!(
            "there is no dead letter {id}; nothing was changed"
        )));
    }
    let (mut letters, mut seen) = (describe(store, held).await, BTreeSet::new());
    letters.retain(|letter| selection.holds(letter) && seen.insert(letter.letter.id.clone()));
    Ok(Listing { letters, is_whole })
}

/// Removes `letters` from the dead-letter queue, including every duplicate of each.
async fn remove(held: &mut dyn DeadLetters, letters: &[Letter]) -> Result<()> {
    let ids: BTreeSet<&str> = letters
        .iter()
        .map(|letter| letter.letter.id.as_str())
        .collect();
    let places = Vec::from_iter(
        (0..held.letters().len()).filter(|place| ids.contains(held.letters()[*place].id.as_str())),
    );
    Ok(held.remove(&places).await?)
}

pub async fn list(backends: &Backends, selection: &Selection) -> Result<Listing> {
    let held = backends.queue.dead_letters().await?;
    let (letters, is_whole) = (held.letters().to_vec(), held.is_whole());
    held.release().await?;
    choose(&*backends.store, &letters, is_whole, selection).await
}

pub async fn purge(backends: &Backends, selection: &Selection, who: &Who) -> Result<Listing> {
    redrive_or_purge(backends, selection, None, who).await
}

/// Sends the chosen letters back to the queue, `rate` of them each second, and removes them from
/// the dead-letter queue.
pub async fn redrive(
    backends: &Backends,
    selection: &Selection,
    rate: usize,
    who: &Who,
) -> Result<Listing> {
    redrive_or_purge(backends, selection, Some(rate.max(1)), who).await
}

/// Removes the chosen letters, after redriving them if `rate` is given. They are chosen only once,
/// so that a letter which fails again meanwhile is not resent in an endless loop.
async fn redrive_or_purge(
    backends: &Backends,
    selection: &Selection,
    rate: Option<usize>,
    who: &Who,
) -> Result<Listing> {
    let mut held = backends.queue.dead_letters().await?;
    let (letters, is_whole) = (held.letters().to_vec(), held.is_whole());
    let listing = match choose(&*backends.store, &letters, is_whole, selection).await {
        Ok(listing) => listing,
        Err(error) => return held.release().await.map_err(Into::into).and(Err(error)),
    };
    let (resent, removed): (Vec<_>, Vec<_>) = listing
        .letters
        .iter()
        .partition(|letter| rate.is_some() && selection.sends(letter));
    note(backends, &resent, "redriven from the dead letters", who).await;
    note(backends, &removed, "purged from the dead letters", who).await;
    let mut seconds = tokio::time::interval(Duration::from_secs(1));
    seconds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    for (round, letters) in listing
        .letters
        .chunks(rate.map_or(usize::MAX, |rate| rate.saturating_mul(SECONDS_HELD)))
        .enumerate()
    {
        if round > 0 {
            held.release().await?;
            held = backends.queue.dead_letters().await?;
        }
        // Letters are sent before they are removed, so a crash in between repeats a letter and
        // loses none.
        let settled = async {
            let wanted = Vec::from_iter(
                letters
                    .iter()
                    .filter(|letter| rate.is_some() && selection.sends(letter)),
            );
            for batch in wanted.chunks(rate.unwrap_or(1)) {
                seconds.tick().await;
                backends
                    .queue
                    .send(
                        Lane::Foreground,
                        batch
                            .iter()
                            .map(|letter| letter.letter.body.clone())
                            .collect(),
                    )
                    .await?;
                if let Err(error) = count_requests(backends, batch).await {
                    tracing::warn!(
                        "{error}; `status` will show the redrive once a worker has handled it"
                    );
                }
            }
            remove(&mut *held, letters).await
        };
        if let Err(error) = settled.await {
            return held.release().await.map_err(Into::into).and(Err(error));
        }
    }
    held.release().await?;
    Ok(listing)
}

/// Adds what is done with `letters` to the fleet's activity. A failure is only logged, since dead
/// letters matter most in an outage.
async fn note(backends: &Backends, letters: &[&Letter], what: &str, who: &Who) {
    let paths = BTreeSet::from_iter(letters.iter().map(|letter| letter.path.as_ref()));
    let subjects = paths
        .into_iter()
        .map(|path| path.map_or_else(Glob::everything, Glob::from));
    if let Err(error) = note_action(
        &*backends.store,
        subjects.collect(),
        &who.did(what.to_owned(), &*backends.clock),
    )
    .await
    {
        tracing::warn!("{error}; the activity will not list this");
    }
}

/// Writes each redriven request to its record now, so that a `wait` right after does not still find
/// the resource parked. The message has the same request id, so a worker does not count it again.
async fn count_requests(backends: &Backends, letters: &[&Letter]) -> Result<()> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    for letter in letters {
        let Some(message) = Message::parse(&letter.letter.body)
            .ok()
            .filter(Message::is_request)
        else {
            continue;
        };
        let Some(id) = message.id.as_ref().filter(|id| !id.is_empty()) else {
            continue;
        };
        if let Some(Ok(record)) = store.get(&message.state_path).await? {
            let count = |record: &Record| {
                trimtab_engine::request(record, id, message.reason.as_deref(), clock.now())
            };
            records::update(store, clock, record, count).await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn causes_that_differ_only_in_names_and_ids_are_one_group() {
        let cause = "exit code 3: orders needs aws/prod/vpc/main (request 7f3a9c21-0b44).";
        assert_eq!(
            generalise_cause(cause, "aws/prod/rds/orders".parse().ok().as_ref()),
            "exit code 3: … needs … (request …)."
        );
    }
}
