//! The checks of `cancel` and `exec`.

use trimtab_schemas::{Record, Timestamp};

use super::Judge;
use crate::faults::MOST_SKEW;
use crate::process::Role;

impl Judge {
    /// Names the event, if it is one that the seeds must not miss.
    pub(super) fn steering_written(
        &mut self,
        by: Role,
        old: &Record,
        new: &Record,
        now: Timestamp,
    ) -> Option<&'static str> {
        let path = &new.path;
        let life = self.lives.get_mut(path)?;
        let (old_run, new_run) = (old.run.as_ref(), new.run.as_ref());
        let is_same_run = old_run.map(|run| run.id) == new_run.map(|run| run.id);
        let mut event = None;
        if matches!(by, Role::Operator(_)) && old.observed.exec != new.observed.exec {
            life.exec_until = new.observed.exec.as_ref().map(|hold| hold.until);
            demand!(
                self,
                life.exec_until.is_none() || new_run.is_none(),
                "an exec began during a run of {path}"
            );
            event = Some("exec");
        }
        if let Some(run) = old_run.filter(|run| !is_same_run && run.cancel.is_some()) {
            let has_failed = self
                .executions
                .get(&run.id)
                .is_none_or(|ran| ran.end.is_some_and(|end| !end.succeeded));
            // A run that its declaration superseded leaves its generation still to be run.
            if has_failed && new.covered.generation != 0 && new.observed.failure.is_some() {
                life.cancelled = Some((old.covered.generation, old.covered.requests));
                event = Some("cancelled run");
            }
        }
        if new_run.is_some() && !is_same_run {
            let wanted = (new.desired.generation, new.requests.count);
            demand!(
                self,
                life.cancelled.take() != Some(wanted),
                "{path} ran after a cancel, with no request or change"
            );
            demand!(
                self,
                life.exec_until.is_none_or(|until| until <= now + MOST_SKEW),
                "{path} began a run during an exec"
            );
        }
        if let Some(run) =
            new_run.filter(|run| run.cancel.is_some() && !self.cut_short.contains(&run.id))
        {
            demand!(
                self,
                self.cancels.contains(&run.id),
                "a cancel hit a later run of {path}"
            );
            self.cut_short.insert(run.id);
        }
        event
    }
}
