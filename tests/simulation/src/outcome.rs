//! What must hold once the faults have stopped and all has settled.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use trimtab_backends::Clock;
use trimtab_backends::store::{pauses, rollouts};
use trimtab_engine::{Controls, Fleet, Known, Phase, Status};
use trimtab_schemas::{Record, StatePath};

use super::declarations::{Declarations, source_of};
use super::faults::MOST_SKEW;
use super::judge::{Execution, inline};
use super::lasting::Call;
use super::moves::first_path;
use super::process::Process;
use super::steps::has_steps;
use super::world::World;

const LOOK_INTERVAL: Duration = Duration::from_secs(15);
/// Six hours.
const MOST_LOOKS: usize = 1440;

pub(super) type Statuses = BTreeMap<StatePath, Status>;

pub(super) fn demand(holds: bool, breach: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(breach()) }
}

/// `None` if something was written while they were being read.
async fn statuses(reader: &Process) -> Option<Statuses> {
    let records = reader.world.lock().tables.records.clone();
    let mut controls = Controls {
        pauses: pauses::get(reader).await.ok()?.0,
        ..Controls::default()
    };
    for name in BTreeSet::from_iter(records.values().map(|record| record.rollout())) {
        controls
            .rollouts
            .insert(name.clone(), rollouts::get(reader, &name).await.ok()?);
    }
    let known: Known = records
        .iter()
        .map(|(path, record)| (path.clone(), Some(record.clone())))
        .collect();
    // What a worker with a fast clock has found due must count as due here.
    let lead = if reader.world.lock().rules.has_drift {
        Duration::ZERO
    } else {
        MOST_SKEW * 2
    };
    let mut fleet = Fleet::new(&known, &controls, reader.now() + lead);
    let statuses = records
        .iter()
        .map(|(path, record)| (first_path(path), fleet.status(record)))
        .collect();
    (records == reader.world.lock().tables.records).then_some(statuses)
}

/// Waits until nothing is left to do. Only drift checks and refused housekeeping may keep a timer, so waiting is seen to be free.
pub(super) async fn settle(reader: &Process) -> Result<Statuses, String> {
    for _ in 0..MOST_LOOKS {
        tokio::time::sleep(LOOK_INTERVAL).await;
        let has_timer = {
            let world = reader.world.lock();
            world.judge.breach.clone().map_or(Ok(()), Err)?;
            let mut timed = world
                .tables
                .records
                .values()
                .filter(|record| record.due.is_some())
                .peekable();
            let has_timer = timed.peek().is_some();
            let may_be_drift = |record: &Record| world.rules.has_drift && record.backlog.is_none();
            if timed
                .any(|record| !may_be_drift(record) && !world.only_retries_what_is_refused(record))
            {
                continue;
            }
            has_timer
        };
        let Some(statuses) = statuses(reader).await else {
            continue;
        };
        match statuses.iter().find(|(_, status)| !status.at_rest) {
            None => {
                return super::index::agrees_with(reader, &statuses)
                    .await
                    .map(|()| statuses);
            }
            Some((path, status)) => demand(has_timer, || {
                format!(
                    "promise 1: nothing will wake {path}, which is {}: {}",
                    status.phase, status.reason
                )
            })?,
        }
    }
    Err(format!("it never settles: {:#?}", statuses(reader).await))
}

impl World {
    fn last_execution(&self, path: &StatePath) -> Option<(String, &Execution)> {
        let run = self.judge.lives.get(path)?.last_executed?;
        Some((run.to_string(), &self.judge.executions[&run]))
    }

    /// For the last apply to begin, if it returned.
    pub(super) fn holds_what_was_accepted(
        &self,
        (accepted, source): &(Declarations, &str),
        left_out: &BTreeSet<StatePath>,
    ) -> Result<(), String> {
        let records = self.records_as_judged();
        let is_own = |path| {
            source_of(path) == *source
                && !left_out.contains(path)
                && !self.judge.forgotten.contains(path)
        };
        for (path, wish) in accepted
            .wishes
            .iter()
            .filter(|(path, wish)| wish.is_declared && is_own(path))
        {
            let is_stored = records.get(path).map_or(wish.delete, |record| {
                let declared = &record.desired.declared;
                declared.delete == wish.delete
                    && (wish.delete
                        || (inline(&declared.input)["edit"] == wish.edit
                            && declared.parents == wish.parents))
            });
            demand(is_stored, || {
                format!("promise 1: {path} is not stored as the last apply declared it")
            })?;
        }
        Ok(())
    }

    /// Whatever is parked, paused or held meanwhile.
    pub(super) fn bears_out(&self, statuses: &Statuses) -> Result<(), String> {
        self.shows_what_is_refused(statuses)?;
        let records = self.records_as_judged();
        for (path, status) in statuses {
            let record = &records[path];
            let has_letter = self
                .broker
                .dead_letters
                .iter()
                .any(|letter| letter.path().is_some_and(|own| first_path(&own) == *path));
            demand(
                status.phase != Phase::Parked
                    || has_letter
                    || record.observed.is_cancelled
                    || self.refuses(Call::SendDeadLetter, path),
                || format!("{path} is parked with no dead letter"),
            )?;
            if status.phase != Phase::Ready {
                continue;
            }
            let (run, last) = self
                .last_execution(path)
                .ok_or_else(|| format!("promise 4: {path} is ready and never ran"))?;
            let end = last
                .end
                .filter(|end| end.succeeded && last.generation == record.desired.generation);
            let end = end.ok_or_else(|| {
                format!("promise 4: {path} is ready, but its last run did not make it so")
            })?;
            let requested_at = self.judge.lives[path].requested_at;
            demand(requested_at <= Some(last.started_at), || {
                format!("promise 1: a request for {path} started no run")
            })?;
            let entry = record
                .observed
                .success
                .as_ref()
                .and_then(|success| self.vault.get(success.sensitive_outputs.as_ref()?));
            let is_kept =
                entry.is_some_and(|fields| fields["key"].as_str().unwrap().ends_with(&run));
            demand(is_kept == end.has_outputs, || {
                format!("promise 4: {path} lacks its sensitive output")
            })?;
            for parent in record.desired.declared.parents.iter().filter(|parent| {
                statuses
                    .get(*parent)
                    .is_some_and(|status| status.phase == Phase::Ready)
            }) {
                // An apply that died just after a rename leaves the dependants' edges to the next one.
                let stored = &self.tables.records[&self.present_path(path)];
                if !stored
                    .desired
                    .declared
                    .parents
                    .contains(&self.present_path(parent))
                {
                    continue;
                }
                let (run, of_parent) = self.last_execution(parent).unwrap();
                let has_followed = of_parent.end.is_some_and(|end| end.at <= last.started_at)
                    && (!self.rules.reads_outputs || last.spec[parent.as_str()] == run);
                demand(has_followed, || {
                    format!("promise 6: {path} has not followed {parent}")
                })?;
            }
        }
        Ok(())
    }

    pub(super) fn has_converged(
        &self,
        wanted: &Declarations,
        statuses: &Statuses,
    ) -> Result<(), String> {
        let (records, held_up) = (self.records_as_judged(), self.held_up(wanted));
        for (path, wish) in wanted
            .wishes
            .iter()
            .filter(|(path, _)| !held_up.contains(*path))
        {
            let status = statuses.get(path);
            let is_made = status.is_some_and(|status| status.phase == Phase::Ready)
                && records
                    .get(path)
                    .is_some_and(|record| record.desired.declared.parents == wish.parents)
                && (!has_steps(path) || self.object_of(path) == wish.edit)
                && self.last_execution(path).is_some_and(|(_, last)| {
                    last.spec["edit"] == wish.edit && last.image == wanted.image_of(path)
                });
            // Only its record knows of the secrets that are still to be removed.
            let is_gone = records.get(path).is_none_or(|record| {
                record.snapshot.is_none() && self.only_retries_what_is_refused(record)
            }) && (self.rules.has_forgetting || self.object_of(path).is_null());
            demand(if wish.delete { is_gone } else { is_made }, || {
                format!("{path} did not converge: {status:?}")
            })?;
        }
        if self.refusal.is_some() {
            Ok(())
        } else {
            self.has_nothing_left_over(wanted)
        }
    }
}
