//! The real producer, engine and worker over a simulated store, queue, cluster and clock.
//!
//! One seed decides everything, so `SEEDS=17 cargo test -p trimtab-simulation -- --nocapture` replays seed 17 and prints each
//! step. `SEEDS=0..100000` runs a range.

#![cfg(test)]

mod cluster;
mod cluster_api;
mod declarations;
mod faults;
mod index;
mod judge;
mod lasting;
mod leftovers;
mod moves;
mod outcome;
mod pauses;
mod process;
mod queue;
mod scenario;
mod secrets;
mod steering;
mod steps;
mod store;
mod world;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Once;

use self::world::Shared;

/// From this seed on, stories are short and nearly the only fault is a write that lands, or is answered, late.
/// That finds races which the general mix reaches too seldom.
const FIRST_POINTED_SEED: u64 = 1_000_000;
const QUICK_SEEDS: Range<u64> = FIRST_POINTED_SEED - 150..FIRST_POINTED_SEED + 50;

/// How often each kind of event happened.
type Tally = BTreeMap<&'static str, u64>;

thread_local!(static PANICKED: Cell<bool> = const { Cell::new(false) });

/// tokio keeps a task's panic to itself.
fn notice_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICKED.set(true);
            usual(panic);
        }));
    });
}

/// Gives what happened, or the first promise that was broken.
fn simulate(seed: u64, is_verbose: bool) -> Result<Tally, String> {
    notice_panics();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    tokio::task::LocalSet::new().block_on(&runtime, async {
        let shared = Shared::new(seed, is_verbose);
        let ended = scenario::tell(&shared).await;
        let mut world = shared.lock();
        world.judge.breach.take().map_or(ended, Err)?;
        if PANICKED.take() {
            Err("a task panicked".to_owned())
        } else {
            Ok(std::mem::take(&mut world.tally))
        }
    })
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = std::env::var("SEEDS").ok()?;
    let number = |text: &str| {
        text.parse::<u64>()
            .expect("SEEDS is a number, or a range such as 0..1000")
    };
    Some(text.split_once("..").map_or_else(
        || number(&text)..number(&text) + 1,
        |(from, to)| number(from)..number(to),
    ))
}

#[test]
fn the_promises_hold_under_faults_and_all_converges_once_they_stop() {
    let seeds = chosen_seeds().unwrap_or(QUICK_SEEDS);
    let (count, mut total) = (seeds.clone().count(), Tally::new());
    let _logs = (count == 1).then(|| {
        tracing::subscriber::set_default(
            tracing_subscriber::fmt()
                .without_time()
                .with_ansi(false)
                .with_target(false)
                .with_test_writer()
                .finish(),
        )
    });
    for seed in seeds.clone() {
        let tally = simulate(seed, count == 1)
            .unwrap_or_else(|breach| panic!("SEEDS={seed} fails: {breach}"));
        tally
            .into_iter()
            .for_each(|(event, times)| *total.entry(event).or_default() += times);
    }
    println!("{count} seeds: {total:#?}");
    if seeds == QUICK_SEEDS {
        let rare = [
            "crash",
            "freeze",
            "late call",
            "lost reply",
            "lost message",
            "overtaken apply",
            "Destroy",
            "withdrawn deletion",
            "halt",
            "wait for a slot",
            "wait under a foreign cap",
            "timeout",
            "stacked pause",
            "exception to a pause",
            "removed copy",
            "move",
            "forget",
            "step",
            "write in mid-step",
            "missing secret",
            "refused call",
            "postponed run",
            "unreadable record",
            "cancelled run",
            "exec",
            "parent in another source",
            "census by the index",
        ];
        assert_eq!(
            rare.iter().find(|event| !total.contains_key(*event)),
            None,
            "no seed had this"
        );
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..10 {
        assert_eq!(simulate(seed, false), simulate(seed, false), "seed {seed}");
    }
}
