//! Tests of how dependants wait for their ancestors, and run again after them.

use trimtab_schemas::Lane;

use super::world::{World, declared};
use crate::{Phase, forget, make_due, orphan};

#[test]
fn a_parent_and_its_dependant_added_together_run_in_order() {
    let mut world = World::default();
    world.declare("connector", declared("1", &["cluster"]));
    world.declare("cluster", declared("1", &[]));
    world.drain();
    let waiting = world.record("connector");
    assert_eq!(
        (
            world.phase("connector"),
            waiting.due,
            waiting.observed.attempts
        ),
        (Phase::Waiting, None, 0)
    );
    world.converge();
    assert_eq!(world.started, ["cluster Apply 1", "connector Apply 1"]);
}

#[test]
fn a_replica_that_was_running_when_its_parent_finished_runs_again() {
    let mut world = World::ready(&[("db", &[]), ("replica", &["db"])]);
    world.change("replica");
    world.drain();
    world.change("db");
    world.succeed("db");
    world.converge();
    assert_eq!(
        world.started,
        ["replica Apply 2", "db Apply 2", "replica Apply 2"]
    );
}

#[test]
fn a_failed_parent_starts_nothing_and_blocks_what_waits_once_parked() {
    let mut world = World::ready(&[("db", &[]), ("replica", &["db"]), ("cache", &["replica"])]);
    world.change("db");
    world.change("cache");
    world.fail("db");
    assert_eq!(world.phase("cache"), Phase::Waiting);
    for _ in 0..2 {
        world.advance(60);
        world.fail("db");
    }
    assert_eq!(
        ["db", "replica", "cache"].map(|name| world.phase(name)),
        [Phase::Parked, Phase::Ready, Phase::Blocked]
    );
    assert_eq!(world.started, ["db Apply 2"; 3]);
}

#[test]
fn the_last_node_of_an_uneven_diamond_runs_once() {
    let mut world = World::ready(&[
        ("a", &[]),
        ("b", &["a"]),
        ("y", &["a"]),
        ("z", &["y"]),
        ("d", &["b", "z"]),
    ]);
    world.change("a");
    world.converge();
    assert_eq!(
        world.started,
        [
            "a Apply 2",
            "b Apply 1",
            "y Apply 1",
            "z Apply 1",
            "d Apply 1"
        ]
    );
}

#[test]
fn what_follows_from_a_drift_check_stays_in_the_background() {
    let mut world = World::ready(&[("db", &[]), ("replica", &["db"])]);
    world.edit("replica", |declared| declared.policy.drift_interval = None);
    world.advance(200_000);
    world.succeed("db");
    assert_eq!(
        world.record("replica").run.as_ref().unwrap().lane,
        Lane::Background
    );
}

#[test]
fn an_ancestor_that_becomes_ready_without_a_run_frees_a_distant_dependant() {
    let mut world = World::ready(&[("a", &[]), ("b", &["a"]), ("c", &["b"])]);
    world.put_and_wake(orphan(world.record("a"), world.now));
    world.request("c", "r");
    world.drain();
    assert_eq!(world.phase("c"), Phase::Blocked);
    world.edit("a", |_| {});
    world.drain();
    assert_eq!(world.started, ["c Apply 1"]);
}

#[test]
fn a_dependant_of_a_forgotten_parent_follows_when_it_is_declared_again() {
    let mut world = World::ready(&[("db", &[]), ("replica", &["db"])]);
    world.put_and_wake(Some(forget(world.record("db"), world.now)));
    world.change("replica");
    world.drain();
    assert_eq!(
        (world.get("db"), world.phase("replica")),
        (None, Phase::Blocked)
    );
    world.declare("db", declared("1", &[]));
    world.converge();
    assert_eq!(world.started, ["db Apply 1", "replica Apply 2"]);
}

#[test]
fn more_parents_than_fit_one_transaction_are_all_linked() {
    let names: Vec<String> = (0..200).map(|n| format!("p{n}")).collect();
    let parents: Vec<&str> = names.iter().map(String::as_str).collect();
    let mut graph: Vec<(&str, &[&str])> = parents.iter().map(|name| (*name, &[][..])).collect();
    graph.push(("bundle", &parents));
    let world = World::ready(&graph);
    assert_eq!(
        (world.edges.len(), world.phase("bundle")),
        (200, Phase::Ready)
    );
}

#[test]
fn a_stored_cycle_is_blocked_and_does_not_hang() {
    let mut world = World::default();
    world.declare("a", declared("1", &["b"]));
    world.declare("b", declared("1", &["a"]));
    world.drain();
    assert_eq!((world.phase("a"), world.started.len()), (Phase::Blocked, 0));
}

#[test]
fn a_change_brings_the_runs_that_it_waits_for_into_the_foreground() {
    let mut world = World::ready(&[
        ("a", &[]),
        ("b", &["a"]),
        ("aside", &["a"]),
        ("c", &["b"]),
        ("d", &["c"]),
    ]);
    world.advance(200_000);
    world.change("d");
    world.succeed("a");
    let lanes = ["b", "aside"].map(|name| world.record(name).run.as_ref().unwrap().lane);
    assert_eq!(lanes, [Lane::Foreground, Lane::Background]);
    world.converge();
    assert_eq!(world.started.len(), 5);
}

#[test]
fn a_change_that_waits_for_a_drift_check_is_woken_in_the_foreground() {
    let mut world = World::ready(&[("a", &[]), ("changed", &["a"]), ("aside", &["a"])]);
    world.advance(200_000);
    world.change("changed");
    world.drain();
    let now = world.record("a").run.as_ref().unwrap().started_at;
    let lanes = ["changed", "aside"].map(|name| {
        make_due(world.record(name), Lane::Background, None, now)
            .due
            .unwrap()
            .lane
    });
    assert_eq!(lanes, [Lane::Foreground, Lane::Background]);
}
