//! A property test over random graphs and events. `World::commit` checks the safety rules at each
//! write, and at the end every resource must become ready and then be destroyed.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use trimtab_schemas::Declared;

use super::world::{World, declared};
use crate::{Phase, orphan};

const NAMES: [&str; 5] = ["a", "b", "c", "d", "e"];

/// Returns the parents that the bits of `mask` choose for `node`. Only earlier names are chosen, so
/// the graph has no cycle.
fn parents(node: usize, mask: u8) -> Vec<&'static str> {
    (0..node)
        .filter(|earlier| mask >> earlier & 1 == 1)
        .map(|earlier| NAMES[earlier])
        .collect()
}

/// Makes one event happen. `kind` chooses the event, `node` the resource, and `detail` the
/// particulars.
fn happen(world: &mut World, kind: u8, node: usize, detail: u8, cap: Option<usize>) {
    let name = NAMES[node];
    let exists = world.get(name).is_some();
    let running = world.running().iter().any(|other| other == name);
    match kind {
        0 | 1 => world.declare(
            name,
            Declared {
                cap,
                ..declared(&(detail % 3).to_string(), &parents(node, detail))
            },
        ),
        2 if exists => world.edit(name, |declared| declared.delete ^= true),
        3 if exists => world.request(name, &detail.to_string()),
        4 if exists => world.put_and_wake(orphan(world.record(name), world.now)),
        5..=7 if running => world.end(name, !detail.is_multiple_of(3)),
        // A wake-up is lost.
        8 => drop(world.wake_ups.pop_front()),
        9 => world.advance(u64::from(detail).pow(2) * 2),
        // The newest wake-up overtakes the others.
        _ => {
            if let Some(path) = world.wake_ups.pop_back() {
                world.deliver(&path, None);
            }
        }
    }
}

/// Lets an hour pass, in steps, with every run succeeding.
fn calm(world: &mut World) {
    for _ in 0..4 {
        world.advance(900);
        world.converge();
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_history_ends_ready_and_can_then_be_destroyed_whole(
        events in prop::collection::vec((0..12u8, 0..NAMES.len(), any::<u8>()), 0..80),
        cap in prop::option::of(1..3usize),
    ) {
        let mut world = World::default();
        for (kind, node, detail) in events {
            happen(&mut world, kind, node, detail, cap);
            prop_assert!(cap.is_none_or(|cap| world.running().len() <= cap));
        }
        // Make every resource declared and not parked. Change as little as possible, because a new
        // generation would hide a lost wake-up.
        for name in NAMES {
            match world.get(name) {
                None => world.declare(name, Declared { cap, ..declared("1", &[]) }),
                Some(_) => world.edit(name, |declared| declared.delete = false),
            }
            if world.record(name).observed.parked {
                world.request(name, "revive");
            }
        }
        calm(&mut world);
        prop_assert_eq!(NAMES.map(|name| world.phase(name)), [Phase::Ready; 5]);

        NAMES.into_iter().for_each(|name| world.edit(name, |declared| declared.delete = true));
        calm(&mut world);
        prop_assert!(world.records.is_empty() && world.edges.is_empty());
        prop_assert!(world.pools.values().all(|pool| pool.holders.is_empty() && pool.line.is_empty()));
    }
}
