//! Summarises the dead letters in a response of bounded size, however many there are.

use std::collections::HashMap;

use serde::Serialize;
use trimtab_fleet::actions::dead_letters::{Letter, Listing};
use trimtab_schemas::{StatePath, Timestamp, limits};
use utoipa::ToSchema;

const MOST_GROUPS: usize = 100;
const BODY_BYTES: usize = 1000;

#[derive(Clone, Debug, Serialize, ToSchema)]
pub(crate) struct DeadLetterSummary {
    #[schema(value_type = String, format = DateTime)]
    read_at: Timestamp,
    total: usize,
    /// False if there may be more groups or letters.
    whole: bool,
    groups: Vec<DeadLetterGroup>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
struct DeadLetterGroup {
    cause: String,
    count: usize,
    /// The number of the group's letters whose resource has since become ready.
    resolved: usize,
    /// How many resources, and messages without one, the letters are of.
    resources: usize,
    /// The latest letter of each, newest first.
    letters: Vec<DeadLetter>,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
struct DeadLetter {
    id: String,
    #[schema(value_type = Option<String>)]
    path: Option<StatePath>,
    cause: String,
    /// The first 1000 bytes of the message.
    body: String,
    resolved: bool,
    #[schema(value_type = Option<String>, format = DateTime)]
    at: Option<Timestamp>,
    /// How many letters of the group the resource has.
    times: usize,
}

/// Returns each resource's latest letter, newest first, with the number of its letters.
fn latest_of_each<'a>(letters: &[&'a Letter]) -> Vec<(&'a Letter, usize)> {
    let mut latest = HashMap::<_, (&Letter, usize)>::new();
    for letter in letters {
        let whose = letter
            .path
            .as_ref()
            .map_or(letter.letter.id.as_str(), StatePath::as_str);
        let (kept, times) = latest.entry(whose).or_insert((letter, 0));
        (*kept, *times) = (if letter.at > kept.at { letter } else { *kept }, *times + 1);
    }
    let mut latest = Vec::from_iter(latest.into_values());
    latest.sort_by_key(|(letter, _)| (std::cmp::Reverse(letter.at), &letter.letter.id));
    latest
}

impl DeadLetterSummary {
    /// `most` is the most letters to list of each group.
    pub(crate) fn of(listing: &Listing, read_at: Timestamp, most: usize) -> Self {
        let letter = |(found, times): (&Letter, usize)| DeadLetter {
            id: found.letter.id.clone(),
            path: found.path.clone(),
            cause: found.letter.cause.clone(),
            body: limits::clip(&String::from_utf8_lossy(&found.letter.body), BODY_BYTES),
            resolved: found.resolved,
            at: found.at,
            times,
        };
        let group = |(cause, letters): &(&str, Vec<&Letter>)| {
            let latest = latest_of_each(letters);
            DeadLetterGroup {
                cause: (*cause).to_owned(),
                count: letters.len(),
                resolved: letters.iter().filter(|letter| letter.resolved).count(),
                resources: latest.len(),
                letters: latest.into_iter().take(most).map(letter).collect(),
            }
        };
        let groups = listing.groups();
        Self {
            read_at,
            total: listing.letters.len(),
            whole: listing.is_whole && groups.len() <= MOST_GROUPS,
            groups: groups.iter().take(MOST_GROUPS).map(group).collect(),
        }
    }
}
