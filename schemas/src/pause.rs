//! Which resources may start no run. The rules name paths, so they cover those declared later too.
//!
//! Pauses stack: a path is paused while any pause holds it. An exception frees part of the pauses that it
//! names, and of no other.

mod resume;
#[cfg(test)]
mod tests;

use serde::{Deserialize, Serialize};

pub use self::resume::{Lift, ResumeTarget};
use crate::canonical::sha256_hex;
use crate::{Glob, Id, StatePath, Timestamp};

const ID_DIGITS: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pauses {
    /// Pauses and exceptions, oldest first.
    pub rules: Vec<PauseRule>,
    /// Resumes that have begun. What they match stays due, so one that dies strands nothing.
    pub resuming: Vec<(Id, Glob)>,
}

/// Who pauses or resumes. None of it is verified: it keeps colleagues from undoing each other's work by accident.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Author {
    /// The name and the place, as people are shown them.
    pub by: String,
    /// The login, or the name given to the API, which may be left out there.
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
    /// The ids of the pauses that an exception applies to. One of format 1 has no list, and applies to every
    /// pause before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exception_to: Option<Vec<String>>,
    /// The glob of the latest overlapping pause that was ended while this one stayed. Repeating that `resume`
    /// must not take this pause for the one that it means.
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

    /// Derived from the rule, so that the rules of format 1 have one too. Exceptions store it: never change it.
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

    /// Whether this is an exception to `earlier`, a rule that stands before it.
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

    /// The pauses whose glob is `relevant`, unless the glob of one of their exceptions is too.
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

    /// Adds a pause. It replaces only a repeat of itself: one with the same glob, author and reason.
    pub fn add(&mut self, pause: PauseRule) {
        self.rules.retain(|old| {
            !old.paused
                || (&old.glob, &old.author.by, &old.reason)
                    != (&pause.glob, &pause.author.by, &pause.reason)
        });
        self.drop_idle_exceptions();
        self.rules.push(pause);
    }

    /// The ids of the pauses that the rule at `place` is an exception to.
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

    /// An exception lasts as long as one of its pauses does.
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
