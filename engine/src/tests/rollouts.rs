//! Tests of rollouts (waves, soaks and halts) and of pauses.

use trimtab_schemas::*;

use super::world::{World, declared};
use crate::{Phase, lift_halt, skip_failed_member};

const DAY: u64 = 86_400;
const WAVES: [(&str, usize); 4] = [("a", 0), ("b", 0), ("c", 1), ("d", 1)];

/// Returns a world in which the four resources of [`WAVES`] were ready and have just been changed
/// under one rollout. `soak` is in seconds.
fn changed(soak: u64, max_concurrent: Option<usize>) -> World {
    let mut world = World::ready(&WAVES.map(|(name, _)| (name, &[][..])));
    for (name, wave) in WAVES {
        let pace = Pace {
            wave,
            soak: Some(Interval::from_secs(soak)),
            max_concurrent,
            max_failures: 1,
        };
        world.declare(
            name,
            Declared {
                pace: Some(pace),
                ..declared("2", &[])
            },
        );
    }
    world.drain();
    world
}

/// Fails all three attempts of the resource `name`.
fn park(world: &mut World, name: &str) {
    for _ in 0..3 {
        world.fail(name);
        world.advance(100);
    }
}

#[test]
fn a_wave_starts_once_the_earlier_ones_are_ready_and_soaked_and_waits_with_no_timer_of_its_own() {
    let mut world = changed(600, None);
    assert_eq!(
        (world.running(), world.phase("c")),
        (vec!["a".into(), "b".into()], Phase::Waiting)
    );
    assert_eq!(world.record("c").due.unwrap().lane, Lane::Background);
    world.converge();
    world.advance(599);
    assert!(world.running().is_empty());
    world.advance(1);
    assert_eq!(world.running(), ["c", "d"]);
}

#[test]
fn drift_checks_keep_the_old_version_while_the_change_waits() {
    let mut world = changed(3 * DAY, None);
    world.converge();
    world.advance(2 * DAY);
    assert_eq!(
        world.record("c").snapshot.as_ref().unwrap().input,
        Content::of("1")
    );
    world.converge();
    world.advance(DAY);
    assert_eq!(
        Vec::from_iter(world.started.iter().filter(|run| run.starts_with('c'))),
        ["c Apply 1", "c Apply 2"]
    );
}

#[test]
fn a_retrying_change_keeps_its_slot_and_a_parked_one_holds_the_rest_until_they_are_resumed() {
    let mut world = changed(0, Some(1));
    park(&mut world, "a");
    assert_eq!(world.started, ["a Apply 2"; 3]);
    assert_eq!(
        WAVES.map(|(name, _)| world.phase(name)),
        [Phase::Parked, Phase::Held, Phase::Held, Phase::Held]
    );

    let (record, state) = skip_failed_member(world.record("a"), &world.rollout, world.now).unwrap();
    let (record, state) = lift_halt(&record, &state, world.now);
    world.rollout = state;
    world.put_and_wake(Some(record));
    world.converge();
    assert_eq!(world.started[3..], ["b Apply 2", "c Apply 2", "d Apply 2"]);
}

#[test]
fn a_fix_runs_on_the_failed_member_while_the_rest_stay_halted() {
    let mut world = changed(0, Some(1));
    park(&mut world, "a");
    WAVES.iter().for_each(|(name, _)| world.change(name));
    world.converge();
    assert_eq!(
        [world.phase("a"), world.phase("b")],
        [Phase::Ready, Phase::Held]
    );
}

#[test]
fn new_credentials_alone_are_not_held_up() {
    let mut world = changed(0, None);
    world.converge();
    WAVES.iter().for_each(|(name, _)| {
        world.edit(name, |declared| {
            declared.secrets_digest = Some("new".into())
        })
    });
    world.drain();
    assert_eq!(world.running().len(), 4);
}

#[test]
fn a_paused_resource_starts_nothing_and_holds_its_dependants_only_if_it_has_something_pending() {
    let mut world = World::ready(&[("a", &[]), ("b", &["a"])]);
    world.pauses.add(PauseRule::pause(
        "**/a".parse().unwrap(),
        Default::default(),
        None,
        world.now,
    ));
    world.change("b");
    world.converge();
    world.change("a");
    world.change("b");
    world.advance(2 * DAY);
    assert_eq!(
        (&world.started[..], [world.phase("a"), world.phase("b")]),
        (
            &["b Apply 2".to_owned()][..],
            [Phase::Paused, Phase::Blocked]
        )
    );
    assert_eq!(world.record("a").due, None);
}

#[test]
fn a_fix_to_the_member_that_caused_the_halt_does_not_wait_for_earlier_waves() {
    let mut world = changed(0, Some(1));
    for name in ["a", "b"] {
        world.succeed(name);
    }
    park(&mut world, "c");
    WAVES.iter().for_each(|(name, _)| world.change(name));
    world.converge();
    assert_eq!(
        WAVES.map(|(name, _)| world.phase(name)),
        [Phase::Held, Phase::Held, Phase::Ready, Phase::Held]
    );
}

#[test]
fn a_halt_that_holds_no_other_member_ends_when_the_failed_one_recovers() {
    let mut world = changed(0, None);
    world.converge();
    world.change("a");
    park(&mut world, "a");
    for name in ["a", "c"] {
        world.change(name);
        world.converge();
        assert_eq!(world.phase(name), Phase::Ready);
    }
}
