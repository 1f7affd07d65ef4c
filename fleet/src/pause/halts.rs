//! The part of `resume` that lets halted rollouts go on.

use std::sync::atomic::{AtomicBool, Ordering};

use std::collections::BTreeMap;

use trimtab_backends::store::{history, records, rollouts};
use trimtab_backends::{Backends, Result};
use trimtab_engine as engine;
use trimtab_schemas::{Glob, Record, RolloutState, StatePath};

use super::{Act, Resumed, commit_fresh, wake};

/// Lets a halted rollout go on if the glob matches every resource that the halt holds. Without
/// `may_lift`, it only reports the halts.
pub(super) async fn resume(
    backends: &Backends,
    paced: Vec<Record>,
    act: &Act<'_>,
    may_lift: bool,
    resumed: &mut Resumed,
) -> Result<()> {
    let (store, clock) = (&*backends.store, &*backends.clock);
    let mut by_rollout: BTreeMap<String, Vec<Record>> = BTreeMap::new();
    for record in paced {
        by_rollout.entry(record.rollout()).or_default().push(record);
    }
    let matches = |glob: &Glob, record: &Record| glob.matches(&record.path);
    for (name, records) in by_rollout {
        let named = Vec::from_iter(records.iter().filter(|record| matches(act.glob, record)));
        let Some(mut carrier) = named.first().copied() else {
            continue;
        };
        let state = rollouts::get(store, &name).await?;
        if let Some(held) = records
            .iter()
            .find(|record| engine::is_halted(record, &state) && !matches(act.glob, record))
        {
            let held = &held.path;
            resumed.still_halted.push(format!(
                "the rollout of {name} stays halted: it also holds {held}, which the glob does not match"
            ));
            continue;
        } else if !may_lift {
            let stays =
                format!("the rollout of {name} stays halted; `resume --rollout` lets it go on");
            resumed.still_halted.extend(state.halted_by.map(|_| stays));
            continue;
        }
        // Failed members keep their wave from ending even if they are too few to halt the rollout,
        // so they are skipped in that case too.
        let is_failed = |record: &&Record| record.member.is_some_and(|member| member.failed);
        let failed = Vec::from_iter(
            records
                .iter()
                .filter(is_failed)
                .filter(|record| state.halted_by.is_some() || matches(act.glob, record)),
        );
        for record in &failed {
            change_rollout(backends, &record.path, act, |record, state| {
                engine::skip_failed_member(record, state, clock.now())
            })
            .await?;
        }
        for next in named.into_iter().filter(|_| state.halted_by.is_some()) {
            carrier = next;
            let exists = change_rollout(backends, &carrier.path, act, |record, state| {
                state
                    .halted_by
                    .as_ref()
                    .map(|_| engine::lift_halt(record, state, clock.now()))
            })
            .await?;
            // The halt is lifted in a write to one of the rollout's records. If this record was
            // removed meanwhile, the halt may still stand, so try the next.
            if exists {
                break;
            }
        }
        if state.halted_by.is_some() || !failed.is_empty() {
            wake(
                backends,
                failed
                    .into_iter()
                    .chain([carrier])
                    .map(|record| &record.path)
                    .collect(),
            )
            .await;
            resumed.rollouts.push(name);
        }
    }
    Ok(())
}

/// Writes a change to a rollout together with the record at `path`. Returns whether that record
/// exists.
async fn change_rollout(
    backends: &Backends,
    path: &StatePath,
    act: &Act<'_>,
    change: impl Fn(&Record, &RolloutState) -> Option<(Record, RolloutState)>,
) -> Result<bool> {
    let (store, clock, id) = (
        &*backends.store,
        &*backends.clock,
        backends.clock.fresh_id(),
    );
    let exists = AtomicBool::new(false);
    commit_fresh(backends, path.as_str(), || async {
        let found = records::get(store, path).await?;
        exists.store(found.is_some(), Ordering::Relaxed);
        let Some(record) = found else { return Ok(None) };
        let Some((mut next, state)) =
            change(&record, &rollouts::get(store, &record.rollout()).await?)
        else {
            return Ok(None);
        };
        let mut own = records::replace(&mut next, clock);
        own.push(rollouts::replace(
            &record.rollout(),
            &state,
            clock.fresh_id(),
        ));
        Ok(Some(
            [
                own,
                rollouts::membership(record.member, &next),
                history::add(path, &act.entry(id), ""),
            ]
            .concat(),
        ))
    })
    .await?;
    Ok(exists.into_inner())
}
