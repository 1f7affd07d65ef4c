//! A person's `cancel` and `exec`.

use std::time::Duration;

use trimtab_backends::store::records;
use trimtab_backends::{Clock, queue};
use trimtab_engine as engine;
use trimtab_fleet::{Who, actions};
use trimtab_schemas::{ExecHold, Lane, Record, StatePath};

use super::process::Process;

const HOLD: Duration = Duration::from_secs(120);
const LONGEST_WAIT_FOR_A_RUN: usize = 60;

/// Waits a little for a run to be going, and cancels it.
pub(super) async fn cancel_a_run(process: &Process) {
    for _ in 0..LONGEST_WAIT_FOR_A_RUN {
        let chosen = {
            let world = &mut *process.world.lock();
            let going = Vec::from_iter(
                world
                    .tables
                    .records
                    .values()
                    .filter_map(|record| Some((record.path.clone(), record.run.as_ref()?.id))),
            );
            world
                .rng
                .choice(going)
                .inspect(|(_, run)| world.judge.cancels.extend([*run]))
        };
        if let Some((path, run)) = chosen {
            let _ = actions::cancel(
                &process.backends(),
                &(&path).into(),
                Some(run),
                &Who::new("eve", None, "", None),
            )
            .await;
            return;
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Takes the hold of an `exec`, and gives it back after a while.
pub(super) async fn hold_for_a_while(process: &Process, path: &StatePath) {
    let path = process.world.lock().present_path(path);
    let hold = ExecHold {
        id: process.fresh_id(),
        by: "eve".to_owned(),
        until: process.now() + HOLD,
    };
    let change = async |change: &(dyn Fn(&Record) -> Option<Record> + Sync)| {
        if let Ok(Some(record)) = records::get(process, &path).await {
            let _ = records::update(process, process, record, change).await;
        }
    };
    let now = process.now();
    change(&|record| engine::hold_for_exec(record, &hold, now)).await;
    let work = process.world.lock().a_while(HOLD * 2);
    tokio::time::sleep(work).await;
    let now = process.now();
    change(&|record| engine::release_exec(record, hold.id, now)).await;
    let _ = queue::wake(process, Lane::Foreground, [&path], "exec ended").await;
}
