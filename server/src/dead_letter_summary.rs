//! Summarises the dead letters in a response of bounded size, however many there are.

use serde::Serialize;
use trimtab_fleet::actions::dead_letters::{Letter, Listing};
use trimtab_schemas::{StatePath, Timestamp, limits};
use utoipa::ToSchema;

const MOST_GROUPS: usize = 100;
const LETTERS_PER_GROUP: usize = 20;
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
}

impl DeadLetterSummary {
    pub(crate) fn of(listing: &Listing, read_at: Timestamp) -> Self {
        let letter = |found: &Letter| DeadLetter {
            id: found.letter.id.clone(),
            path: found.path.clone(),
            cause: found.letter.cause.clone(),
            body: limits::clip(&String::from_utf8_lossy(&found.letter.body), BODY_BYTES),
            resolved: found.resolved,
        };
        let group = |(cause, letters): &(&str, Vec<&Letter>)| DeadLetterGroup {
            cause: (*cause).to_owned(),
            count: letters.len(),
            resolved: letters.iter().filter(|letter| letter.resolved).count(),
            letters: letters
                .iter()
                .copied()
                .take(LETTERS_PER_GROUP)
                .map(letter)
                .collect(),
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
