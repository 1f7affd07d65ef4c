//! Tests of a single resource's life: changes, retries, parking, drift checks and sweeps.

use trimtab_schemas::{Interval, Lane, Record, RecordError};

use super::world::{World, declared, path};
use crate::{Phase, orphan, sweep};

const DAY: u64 = 86_400;

/// Returns a world in which `db` has failed all three of its attempts.
fn parked() -> World {
    let mut world = World::default();
    world.declare("db", declared("1", &[]));
    for _ in 0..3 {
        world.advance(60);
        world.fail("db");
    }
    world.started.clear();
    world
}

#[test]
fn a_needless_wake_up_writes_nothing() {
    let mut world = World::ready(&[("net", &[]), ("db", &["net"])]);
    let before = world.writes;
    world.wake_ups.extend([path("net"), path("db")]);
    world.drain();
    assert_eq!((world.writes, world.started.len()), (before, 0));
}

#[test]
fn changes_in_mid_run_earn_one_more_run_with_the_newest_generation() {
    let mut world = World::default();
    world.declare("db", declared("1", &[]));
    world.drain();
    world.change("db");
    world.change("db");
    world.request("db", "r");
    world.succeed("db");
    assert_eq!(world.record("db").observed.applied_generation, 1);
    world.converge();
    assert_eq!(world.started, ["db Apply 1", "db Apply 3"]);
}

#[test]
fn an_older_runs_success_does_not_hide_the_next_runs_failure() {
    let mut world = World::default();
    world.declare("db", declared("1", &[]));
    world.drain();
    world.change("db");
    world.succeed("db");
    world.fail("db");
    assert_eq!(
        (
            world.phase("db"),
            world.record("db").observed.applied_generation
        ),
        (Phase::Retrying, 1)
    );
}

#[test]
fn an_older_runs_failure_costs_the_new_generation_no_attempt() {
    let mut world = World::default();
    world.declare("db", declared("1", &[]));
    world.drain();
    world.change("db");
    world.fail("db");
    assert_eq!(
        world
            .record("db")
            .run
            .as_ref()
            .map(|run| (run.generation, run.attempt)),
        Some((2, 1))
    );
}

#[test]
fn a_redelivered_request_counts_once() {
    let mut world = World::ready(&[("db", &[])]);
    for id in ["same", "same", &"long".repeat(100), &"long".repeat(100)] {
        world.request("db", id);
        world.converge();
    }
    assert_eq!(world.started.len(), 2);
}

#[test]
fn a_failure_is_retried_only_after_its_backoff_unless_a_new_generation_comes() {
    let mut world = World::default();
    world.declare("db", declared("1", &[]));
    world.fail("db");
    world.advance(7);
    assert_eq!(
        (world.phase("db"), world.started.len()),
        (Phase::Retrying, 1)
    );
    world.advance(3);
    world.fail("db");
    world.change("db");
    world.drain();
    assert_eq!(world.started, ["db Apply 1", "db Apply 1", "db Apply 2"]);
    assert_eq!(world.record("db").observed.attempts, 0);
}

#[test]
fn a_module_that_always_fails_is_parked_with_one_dead_letter() {
    let mut world = parked();
    world.advance(DAY / 2);
    assert_eq!((world.phase("db"), world.started.len()), (Phase::Parked, 0));
    assert_eq!(
        world.dead_letters,
        ["Apply failed after 3 attempts: exit code 3: boom"]
    );
}

#[test]
fn the_drift_interval_gives_a_parked_resource_one_attempt_and_no_second_dead_letter() {
    let mut world = parked();
    world.advance(2 * DAY);
    world.fail("db");
    world.advance(3600);
    assert_eq!(
        (
            world.phase("db"),
            world.started.len(),
            world.dead_letters.len()
        ),
        (Phase::Parked, 1, 1)
    );
}

#[test]
fn a_request_gives_a_parked_resource_all_its_attempts_back() {
    let mut world = parked();
    world.request("db", "r");
    world.fail("db");
    assert_eq!(
        (world.phase("db"), world.record("db").observed.attempts),
        (Phase::Retrying, 1)
    );
}

#[test]
fn a_refusal_parks_at_once_and_leaves_nothing_to_destroy() {
    let mut world = World::default();
    world.refusal = Some("not here".into());
    world.declare("db", declared("1", &[]));
    world.drain();
    assert_eq!(
        (world.phase("db"), &world.dead_letters[..]),
        (Phase::Parked, &["not here".to_owned()][..])
    );
    world.edit("db", |declared| declared.delete = true);
    world.drain();
    assert!(world.get("db").is_none() && world.started.is_empty());
}

#[test]
fn drift_checks_of_resources_made_together_are_spread_out_in_the_background() {
    let names: Vec<String> = (0..100).map(|n| format!("db{n}")).collect();
    let mut world = World::ready(
        &names
            .iter()
            .map(|name| (name.as_str(), &[][..]))
            .collect::<Vec<_>>(),
    );
    world.advance(DAY - 1);
    assert!(world.started.is_empty());
    world.advance(DAY / 20);
    assert!(
        (30..70).contains(&world.started.len()),
        "{} started",
        world.started.len()
    );
    world.advance(DAY / 20 + 1);
    assert!(
        names
            .iter()
            .all(|name| world.record(name).run.as_ref().unwrap().lane == Lane::Background)
    );
}

#[test]
fn a_new_policy_moves_the_timer_and_starts_no_run() {
    let mut world = World::ready(&[("db", &[])]);
    world.edit("db", |declared| {
        declared.policy.drift_interval = None;
        declared.policy.timeout = Interval::from_secs(5);
    });
    world.drain();
    assert_eq!(
        (
            world.record("db").desired.generation,
            world.record("db").due,
            world.started.len()
        ),
        (1, None, 0)
    );
}

#[test]
fn an_orphan_is_left_alone_and_comes_back_without_a_run() {
    let mut world = World::ready(&[("db", &[])]);
    world.put_and_wake(orphan(world.record("db"), world.now));
    world.drain();
    assert_eq!(
        (world.phase("db"), world.record("db").due),
        (Phase::Orphaned, None)
    );
    world.edit("db", |_| {});
    world.drain();
    assert_eq!((world.phase("db"), world.started.len()), (Phase::Ready, 0));
}

#[test]
fn a_lost_wake_up_is_replaced_by_one_sweep() {
    let mut world = World::default();
    world.declare("db", declared("1", &[]));
    world.wake_ups.clear();
    let swept = sweep(world.record("db"), world.now).unwrap();
    assert_eq!(sweep(&swept, world.now), None);
    world.advance(0);
    assert_eq!(world.started, ["db Apply 1"]);
}

#[test]
fn a_record_reads_back_equal_and_a_newer_format_is_refused() {
    let mut world = parked();
    world.request("db", "r");
    world.drain();
    let record = world.record("db");
    assert_eq!(Record::decode(&record.encode()).as_ref(), Ok(record));
    assert_eq!(
        Record::decode(
            &Record {
                format: 3,
                ..record.clone()
            }
            .encode()
        ),
        Err(RecordError::NewerFormat(3))
    );
    assert_eq!(
        Record::decode(r#"{"format": 9, "shape": "new"}"#),
        Err(RecordError::NewerFormat(9))
    );
}
