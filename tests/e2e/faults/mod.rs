//! Real processes under real faults. The modules' own journal is the judge, not what trimtab says of itself.

mod broker;
mod estate;
mod full_disk;
mod judge;
mod storm;
mod workers;

use std::time::{Duration, Instant};

use serde_json::json;

use self::estate::Estate;
use crate::support::Sandbox;

/// Longer than any of trimtab's timers for lost work.
const STALL: Duration = Duration::from_secs(240);

fn use_the_judged_module(sandbox: &Sandbox) {
    sandbox.module("retry: {initial: 50ms, max: 100ms, attempts: 10}");
    sandbox.edit(
        "source/module.yaml",
        "support/module.sh",
        "faults/module.sh",
    );
}

/// Whether it came to hold. Only a journal that stands still ends the wait, so no size or machine is too slow.
fn while_runs_go_on(sandbox: &Sandbox, mut holds: impl FnMut() -> bool) -> bool {
    let (mut length, mut grew_at) = (0, Instant::now());
    while !holds() {
        let now = sandbox.journal().len();
        if now > length {
            (length, grew_at) = (now, Instant::now());
        } else if grew_at.elapsed() > STALL {
            return false;
        }
        // Judging a long journal is work, and must leave the workers their processor.
        std::thread::sleep(Duration::from_millis(100 + length as u64 / 2));
    }
    true
}

/// With the faults over, all that was accepted must get done unprompted, and no rule may have been broken.
#[track_caller]
fn demand_a_clean_verdict(sandbox: &Sandbox, estate: &Estate) {
    // `wait` cannot know of a request that is still in the queue.
    if while_runs_go_on(sandbox, || {
        judge::lost(&sandbox.journal(), estate).is_empty()
    }) {
        sandbox.ok("wait --timeout 600s");
    }
    assert_eq!(judge::verdict(&sandbox.journal(), estate), [""; 0]);
    let kept = estate
        .things
        .values()
        .filter(|thing| !thing.is_deleted)
        .count();
    assert_eq!(sandbox.column("status", "phase"), vec!["ready"; kept]);
    assert_eq!(sandbox.json("dlq list"), json!([]));
}
