//! Several people pause and resume, and each change that they make to the pauses is judged.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use trimtab_backends::Clock;
use trimtab_schemas::{Author, Glob, PauseRule, Pauses, ResumeTarget, StatePath};

use super::declarations::CAPPED_ACCOUNT;
use super::process::{Process, Role};

const PEOPLE: [&str; 2] = ["ann", "bob"];

/// A `pause` or a `resume`, by the person named.
#[derive(Clone, Debug)]
pub(super) enum Order {
    Pause(&'static str, Glob),
    Resume(&'static str, ResumeTarget),
}

#[derive(Default)]
pub(super) struct PauseJudge {
    pub(super) stored: Pauses,
    orders: BTreeMap<Role, Order>,
    /// The ids of the pauses whose command has returned.
    returned: BTreeSet<String>,
}

impl Order {
    pub(super) fn draw(path: &StatePath, stored: &Pauses, rng: &mut Rng) -> Self {
        let (person, account) = (PEOPLE[rng.usize(..2)], format!("{CAPPED_ACCOUNT}/**"));
        let glob: Glob = [path.as_str(), &account, "**"][rng.usize(..3)]
            .parse()
            .unwrap();
        let target = match (rng.u8(..8), rng.choice(&stored.rules)) {
            (0..4, _) => return Self::Pause(person, glob),
            (4, Some(rule)) => ResumeTarget::Pause {
                id: rule.id(),
                part: rng.bool().then_some(glob),
            },
            (5, Some(rule)) => ResumeTarget::Glob(rule.glob.clone()),
            _ => ResumeTarget::Glob(glob),
        };
        Self::Resume(person, target)
    }

    pub(super) async fn give(self, process: &Process) {
        process
            .world
            .lock()
            .judge
            .pauses
            .orders
            .insert(process.role, self.clone());
        let (Self::Pause(person, _) | Self::Resume(person, _)) = self;
        let author = Author {
            by: person.into(),
            name: Some(person.into()),
            place: Some("sim".into()),
        };
        match self {
            Self::Pause(_, glob) => {
                let rule = PauseRule::pause(glob, author, None, process.now());
                if trimtab_fleet::pause::pause(&process.backends(), rule.clone())
                    .await
                    .is_ok()
                {
                    process.world.lock().judge.pauses.returned.insert(rule.id());
                }
            }
            Self::Resume(_, target) => drop(
                trimtab_fleet::pause::resume(&process.backends(), &target, &author, None).await,
            ),
        }
    }
}

impl PauseJudge {
    /// Whether a pause that has returned, and that no one has lifted there, holds `path`.
    pub(super) fn holds(&self, path: &StatePath) -> bool {
        self.stored
            .holding(path)
            .any(|pause| self.returned.contains(&pause.id()))
    }

    pub(super) fn may_lift_a_halt(&self, by: Role) -> bool {
        !matches!(
            self.orders.get(&by),
            Some(Order::Pause(..) | Order::Resume(_, ResumeTarget::Pause { .. }))
        )
    }

    /// Names the event, if it is one that the seeds must not miss, or the breach.
    pub(super) fn written(
        &mut self,
        by: Role,
        new: Pauses,
        paths: &[StatePath],
    ) -> Result<Option<&'static str>, String> {
        let old = std::mem::replace(&mut self.stored, new);
        let new = &self.stored;
        if matches!(by, Role::Apply(_)) {
            let is_kept = (&old.rules, &old.resuming) == (&new.rules, &new.resuming);
            return is_kept
                .then_some(None)
                .ok_or(format!("{by:?} changed the pauses"));
        } else if old.caps_version != new.caps_version {
            return Err(format!("{by:?} changed the version of the caps"));
        }
        let order = &self.orders[&by];
        let holds = |pauses: &Pauses, pause: &PauseRule, path| {
            pauses.holding(path).any(|one| one.id() == pause.id())
        };
        let is_ended = |pause: &PauseRule| pause.paused && new.find(&pause.id()).is_none();
        let ended = Vec::from_iter(old.rules.iter().filter(|pause| is_ended(pause)));
        for pause in &old.rules {
            let mut freed = paths
                .iter()
                .filter(|path| holds(&old, pause, *path) && !holds(new, pause, *path))
                .peekable();
            let is_allowed = match order {
                _ if !is_ended(pause) && freed.peek().is_none() => true,
                Order::Pause(person, glob) => pause.author.by == *person && pause.glob == *glob,
                Order::Resume(_, ResumeTarget::Pause { id, part }) => {
                    *id == pause.id()
                        && freed.all(|path| part.as_ref().is_none_or(|part| part.matches(path)))
                }
                Order::Resume(person, ResumeTarget::Glob(glob)) if is_ended(pause) => {
                    let is_alone =
                        ended.len() == 1 || ended.iter().all(|pause| pause.glob != *glob);
                    pause.author.by == *person && glob.covers(&pause.glob) && is_alone
                }
                Order::Resume(_, ResumeTarget::Glob(glob)) => {
                    ended.is_empty()
                        && !glob.covers(&pause.glob)
                        && freed.all(|path| glob.matches(path))
                }
                Order::Resume(_, ResumeTarget::Rollouts(_)) => false,
            };
            if !is_allowed {
                return Err(format!(
                    "{order:?} removed or overrode another pause: {pause}"
                ));
            }
        }
        let Some(added) = new
            .rules
            .last()
            .filter(|rule| old.rules.iter().all(|one| one.id() != rule.id()))
        else {
            return Ok(None);
        };
        if added.paused
            && paths
                .iter()
                .any(|path| added.glob.matches(path) && !holds(new, added, path))
        {
            return Err(format!(
                "an earlier exception reaches into a new pause: {added}"
            ));
        }
        let is_stacked = paths.iter().any(|path| new.holding(path).count() > 1);
        Ok(if added.paused {
            is_stacked.then_some("stacked pause")
        } else {
            Some("exception to a pause")
        })
    }
}
