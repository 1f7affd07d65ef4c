//! Which resources may start no run. The rules name paths, so they cover those declared later too.

use serde::{Deserialize, Serialize};

use crate::{Glob, Id, StatePath, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pauses {
    /// The last that matches a path decides.
    pub rules: Vec<PauseRule>,
    /// Resumes that have begun. What they match stays due, so one that dies strands nothing.
    pub resuming: Vec<(Id, Glob)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PauseRule {
    pub glob: Glob,
    /// False for a resume of part of an earlier pause.
    pub paused: bool,
    pub by: String,
    pub reason: Option<String>,
    pub at: Timestamp,
}

impl Pauses {
    pub fn of(&self, path: &StatePath) -> Option<&PauseRule> {
        self.rules.iter().rfind(|rule| rule.glob.matches(path)).filter(|rule| rule.paused)
    }

    pub fn is_resuming(&self, path: &StatePath) -> bool {
        self.resuming.iter().any(|(_, glob)| glob.matches(path))
    }

    pub fn touches(&self, glob: &Glob) -> bool {
        self.rules.iter().any(|rule| rule.paused && rule.glob.overlaps(glob))
    }

    /// Rules that no longer decide anything go.
    pub fn add(&mut self, rule: PauseRule) {
        let mut rules = std::mem::take(&mut self.rules);
        rules.retain(|earlier| !rule.glob.covers(&earlier.glob));
        for rule in rules.into_iter().chain([rule]) {
            if rule.paused || self.touches(&rule.glob) {
                self.rules.push(rule);
            }
        }
    }
}

impl std::fmt::Display for PauseRule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} was paused by {} at {:.0}", self.glob, self.by, self.at)?;
        self.reason.iter().try_for_each(|reason| write!(f, ": {reason}"))
    }
}
