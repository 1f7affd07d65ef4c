//! Which pauses a `resume` ends, or makes an exception to.

use super::{Author, PauseRule, Pauses};
use crate::{Glob, StatePath, Timestamp};

/// What a `resume` names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ResumeTarget {
    /// A glob. It ends the caller's own pause if there is one, or else makes an exception to a
    /// wider pause, or else resumes halted rollouts.
    Glob(Glob),
    /// One pause, whoever made it. The pause is ended or, if `part` is given, gets an exception for
    /// `part`.
    Pause { id: String, part: Option<Glob> },
    /// The halted rollouts that the glob matches. No pause is touched.
    Rollouts(Glob),
}

/// What a `resume` does to the pauses. It is chosen once, so a pause that is made meanwhile is not
/// affected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Lift {
    /// Ends these pauses.
    End(Vec<PauseRule>),
    /// Frees the part of each pause that the resume's glob matches.
    Except(Vec<PauseRule>),
}

impl Lift {
    pub fn pauses(&self) -> &[PauseRule] {
        let (Self::End(pauses) | Self::Except(pauses)) = self;
        pauses
    }
}

impl Author {
    /// Whether both authors have the same name, wherever they are.
    fn has_name_of(&self, other: &Self) -> bool {
        self.name.is_some() && self.name == other.name
    }

    /// Whether `caller` may be this author, although their names do not show it. That is so if this
    /// author's pause is of format 1, or if both are in one place and either gave no name.
    fn may_be(&self, caller: &Self) -> bool {
        self.place.is_none()
            || (self.place == caller.place && (self.name.is_none() || caller.name.is_none()))
    }
}

fn chosen<'a>(
    pauses: impl IntoIterator<Item = &'a PauseRule>,
    is_chosen: impl Fn(&PauseRule) -> bool,
) -> Option<Vec<PauseRule>> {
    let found = Vec::from_iter(pauses.into_iter().filter(|pause| is_chosen(pause)).cloned());
    (!found.is_empty()).then_some(found)
}

impl Pauses {
    /// Returns the pauses that hold anything within `glob`, oldest first. `paths` are the resources
    /// that `glob` matches now.
    pub fn holding_in(&self, glob: &Glob, paths: &[StatePath]) -> Vec<&PauseRule> {
        let mut found = Vec::from_iter(self.without_exception(|other| other.covers(glob)));
        for pause in paths.iter().flat_map(|path| self.holding(path)) {
            if !found.contains(&pause) {
                found.push(pause);
            }
        }
        let is_inside = |pause: &PauseRule| pause.paused && glob.covers(&pause.glob);
        self.rules
            .iter()
            .filter(|pause| is_inside(pause) || found.contains(pause))
            .collect()
    }

    /// Decides what `resume GLOB` by `caller` does. Returns `None` if it may touch no pause.
    /// `paths` are the resources that `glob` matches now.
    ///
    /// # Errors
    /// Returns the caller's pauses of exactly that glob, if there are several and it is unclear
    /// which is meant.
    pub fn choose_lift(
        &self,
        glob: &Glob,
        caller: &Author,
        paths: &[StatePath],
    ) -> Result<Option<Lift>, Vec<PauseRule>> {
        let holding = self.holding_in(glob, paths);
        let (inside, wider): (Vec<_>, Vec<_>) = holding
            .into_iter()
            .partition(|pause| glob.covers(&pause.glob));
        let is_from_here = |pause: &PauseRule| pause.author.by == caller.by;
        let is_named_alike = |pause: &PauseRule| pause.author.has_name_of(caller);
        let was_spared = |pause: &PauseRule| pause.outlived.as_ref() == Some(glob);

        if let Some(same_glob) = chosen(inside.iter().copied(), |pause| pause.glob.covers(glob)) {
            let own = chosen(&same_glob, is_from_here)
                .or_else(|| chosen(&same_glob, is_named_alike))
                .or_else(|| chosen(&same_glob, |pause| pause.author.may_be(caller)));
            return match own {
                Some(several) if several.len() > 1 => Err(several),
                own => Ok(own.map(Lift::End)),
            };
        }
        // Many people share a login such as `root`, so a glob that is wider than a pause ends it
        // only if the pause was made under the same name and in the same place.
        if inside
            .iter()
            .any(|pause| is_from_here(pause) || is_named_alike(pause))
        {
            return Ok(
                chosen(inside, |pause| is_from_here(pause) && !was_spared(pause)).map(Lift::End),
            );
        }
        let wider = Vec::from_iter(wider.into_iter().filter(|pause| !was_spared(pause)));
        let own = chosen(wider.iter().copied(), |pause| {
            is_from_here(pause) || is_named_alike(pause)
        });
        // A glob that only partly overlaps someone else's pause was not aimed at that pause.
        let is_aimed_at = |pause: &PauseRule| paths.iter().all(|path| pause.glob.matches(path));
        Ok(own.or_else(|| chosen(wider, is_aimed_at)).map(Lift::Except))
    }

    /// Carries out `lift`, which was chosen for `glob`. Doing so again changes nothing.
    pub fn lift(
        &mut self,
        lift: &Lift,
        glob: &Glob,
        author: &Author,
        reason: Option<&str>,
        at: Timestamp,
    ) {
        let ids = Vec::from_iter(lift.pauses().iter().map(PauseRule::id));
        match lift {
            Lift::End(_) => {
                self.rules.retain(|rule| !ids.contains(&rule.id()));
                for rule in &mut self.rules {
                    if rule.paused && rule.glob.overlaps(glob) && !rule.glob.covers(glob) {
                        rule.outlived = Some(glob.clone());
                    }
                }
            }
            Lift::Except(_) => {
                let is_repeat = |rule: &PauseRule| {
                    rule.glob == *glob && rule.exception_to.as_ref() == Some(&ids)
                };
                if !self.rules.iter().any(is_repeat) {
                    let rule = PauseRule::pause(
                        glob.clone(),
                        author.clone(),
                        reason.map(str::to_owned),
                        at,
                    );
                    self.rules.push(PauseRule {
                        paused: false,
                        exception_to: Some(ids),
                        ..rule
                    });
                }
            }
        }
        self.drop_idle_exceptions();
    }
}
