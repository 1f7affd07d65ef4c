//! Pauses: the rules that say which resources may start no run. A rule holds a glob, so it also
//! covers resources that are declared later.
//!
//! Pauses stack: a path is paused while any pause holds it. An exception frees some paths from the
//! pauses that it names, and from no other pause.

mod resume;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};
use serde_json::json;

pub use self::resume::{Lift, ResumeTarget};
use crate::canonical::sha256_hex;
use crate::{Glob, Id, StatePath, Timestamp};

const ID_DIGITS: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pauses {
    /// Pauses and exceptions, oldest first.
    pub rules: Vec<PauseRule>,
    /// The id and glob of each `resume` that is under way. The records that such a glob matches
    /// stay due, so a `resume` that dies halfway leaves none waiting for a wake-up.
    pub resuming: Vec<(Id, Glob)>,
    /// Changes whenever a source changes a [cap](crate::Cap). It is kept here because workers read
    /// the pauses before each run anyway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caps_version: Option<Id>,
}

/// The person who pauses or resumes. None of this is verified: it only keeps colleagues from
/// undoing each other's work by accident.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Author {
    /// The name and the place together, for display.
    pub by: String,
    /// The user's login, or the name given to the API, where a name is optional.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The host, or the API caller's address. Format 1 stored neither this nor `name`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub place: Option<String>,
}

/// A pause, or an exception to some pauses.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PauseRule {
    pub glob: Glob,
    /// False for an exception.
    pub paused: bool,
    #[serde(flatten)]
    pub author: Author,
    pub reason: Option<String>,
    pub at: Timestamp,
    /// For an exception, the ids of the pauses that it applies to. An exception of format 1 has no
    /// list, and applies to every pause before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exception_to: Option<Vec<String>>,
    /// The glob of the latest `resume` that ended an overlapping pause and left this one. If that
    /// `resume` is repeated, it must not end this pause instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outlived: Option<Glob>,
}

impl PauseRule {
    pub fn pause(glob: Glob, author: Author, reason: Option<String>, at: Timestamp) -> Self {
        Self {
            glob,
            paused: true,
            author,
            reason,
            at,
            exception_to: None,
            outlived: None,
        }
    }

    /// Returns the rule's id. It is computed from the rule, so that rules of format 1 have one too.
    /// Exceptions store these ids, so the formula must never change.
    pub fn id(&self) -> String {
        let identity = json!([
            self.glob,
            self.paused,
            self.author.by,
            self.reason,
            self.at.millis()
        ]);
        sha256_hex(identity.to_string().as_bytes())[..ID_DIGITS].to_owned()
    }

    /// Whether this rule is an exception to `earlier`, which comes before it in the list.
    fn is_exception_to(&self, earlier: &Self) -> bool {
        !self.paused
            && earlier.paused
            && self.glob.overlaps(&earlier.glob)
            && self
                .exception_to
                .as_ref()
                .is_none_or(|ids| ids.contains(&earlier.id()))
    }
}

impl Pauses {
    /// The pauses that hold `path`, oldest first.
    pub fn holding(&self, path: &StatePath) -> impl DoubleEndedIterator<Item = &PauseRule> {
        self.without_exception(move |glob| glob.matches(path))
    }

    /// Returns the pauses whose glob is `relevant`, except those that have an exception whose glob
    /// is also `relevant`.
    fn without_exception(
        &self,
        relevant: impl Fn(&Glob) -> bool,
    ) -> impl DoubleEndedIterator<Item = &PauseRule> {
        self.rules
            .iter()
            .enumerate()
            .filter_map(move |(place, pause)| {
                let frees = |later: &PauseRule| {
                    !later.paused && relevant(&later.glob) && later.is_exception_to(pause)
                };
                (pause.paused && relevant(&pause.glob) && !self.rules[place..].iter().any(frees))
                    .then_some(pause)
            })
    }

    /// Whether a pause holds the paths that match exactly the `relevant` globs.
    pub fn holds_by(&self, relevant: impl Fn(&Glob) -> bool) -> bool {
        self.without_exception(relevant).next().is_some()
    }

    /// The latest pause that holds `path`.
    pub fn of(&self, path: &StatePath) -> Option<&PauseRule> {
        self.holding(path).next_back()
    }

    /// The pause with this id.
    pub fn find(&self, id: &str) -> Option<&PauseRule> {
        self.rules
            .iter()
            .find(|rule| rule.paused && rule.id() == id)
    }

    pub fn is_resuming(&self, path: &StatePath) -> bool {
        self.resuming.iter().any(|(_, glob)| glob.matches(path))
    }

    /// Adds a pause. It replaces an earlier pause only if that has the same glob, author and
    /// reason.
    pub fn add(&mut self, pause: PauseRule) {
        self.rules.retain(|old| {
            !old.paused
                || (&old.glob, &old.author.by, &old.reason)
                    != (&pause.glob, &pause.author.by, &pause.reason)
        });
        self.drop_idle_exceptions();
        self.rules.push(pause);
    }

    /// Returns the ids of the pauses to which the rule at index `place` is an exception.
    pub fn excepted_by(&self, place: usize) -> Vec<String> {
        let Some(rule) = self.rules.get(place) else {
            return Vec::new();
        };
        self.rules[..place]
            .iter()
            .filter(|earlier| rule.is_exception_to(earlier))
            .map(PauseRule::id)
            .collect()
    }

    /// Removes each exception whose pauses have all ended.
    fn drop_idle_exceptions(&mut self) {
        for rule in std::mem::take(&mut self.rules) {
            if rule.paused
                || self
                    .rules
                    .iter()
                    .any(|earlier| rule.is_exception_to(earlier))
            {
                self.rules.push(rule);
            }
        }
    }
}

impl std::fmt::Display for PauseRule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} was paused by {} at {:.0}",
            self.glob, self.author.by, self.at
        )?;
        self.reason
            .iter()
            .try_for_each(|reason| write!(f, ": {reason}"))
    }
}
