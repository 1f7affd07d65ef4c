//! Tests of Destroys: their order, their input and module, and `forget`.

use trimtab_schemas::Content;

use super::world::{World, declared, module};
use crate::{Phase, forget, orphan};

fn delete(world: &mut World, name: &str) {
    world.edit(name, |declared| declared.delete = true);
    world.drain();
}

#[test]
fn delete_set_during_an_apply_is_followed_by_a_destroy() {
    let mut world = World::default();
    world.declare("db", declared("1", &[]));
    world.drain();
    delete(&mut world, "db");
    world.converge();
    assert_eq!(world.started, ["db Apply 1", "db Destroy 2"]);
    assert!(world.get("db").is_none());
}

#[test]
fn delete_withdrawn_during_a_destroy_creates_the_resource_again() {
    let mut world = World::ready(&[("db", &[])]);
    delete(&mut world, "db");
    world.edit("db", |declared| declared.delete = false);
    world.succeed("db");
    assert_eq!(world.record("db").observed.success, None);
    world.converge();
    assert_eq!(world.started, ["db Destroy 2", "db Apply 3"]);
}

#[test]
fn delete_set_on_a_requested_resource_destroys_it() {
    let mut world = World::ready(&[("db", &[])]);
    world.request("db", "r");
    delete(&mut world, "db");
    world.converge();
    assert_eq!(world.started, ["db Destroy 2"]);
}

#[test]
fn a_resource_whose_only_apply_failed_is_still_destroyed() {
    let mut world = World::default();
    world.declare("db", declared("1", &[]));
    world.fail("db");
    delete(&mut world, "db");
    assert_eq!(world.started, ["db Apply 1", "db Destroy 2"]);
}

#[test]
fn dependants_are_destroyed_before_their_parents() {
    let mut world = World::ready(&[("a", &[]), ("b", &["a"]), ("c", &["b"])]);
    ["a", "b", "c"]
        .into_iter()
        .for_each(|name| delete(&mut world, name));
    assert_eq!(
        (world.phase("a"), world.record("a").due),
        (Phase::Waiting, None)
    );
    world.converge();
    assert_eq!(world.started, ["c Destroy 2", "b Destroy 2", "a Destroy 2"]);
    assert!(world.records.is_empty() && world.edges.is_empty());
}

#[test]
fn a_former_parent_is_destroyed_only_after_its_dependant_has_moved_off_it() {
    let mut world = World::ready(&[("old", &[]), ("app", &["old"])]);
    world.declare("app", declared("2", &[]));
    delete(&mut world, "old");
    world.fail("app");
    world.advance(60);
    world.converge();
    assert_eq!(
        world.started,
        ["app Apply 2", "app Apply 2", "old Destroy 2"]
    );
}

#[test]
fn a_dependency_that_was_being_reversed_does_not_deadlock_the_destroys() {
    let mut world = World::ready(&[("b", &[]), ("a", &["b"])]);
    world.declare("a", declared("2", &[]));
    world.declare("b", declared("2", &["a"]));
    world.fail("a");
    ["a", "b"]
        .into_iter()
        .for_each(|name| delete(&mut world, name));
    world.converge();
    assert_eq!(world.started, ["a Apply 2", "a Destroy 3", "b Destroy 3"]);
}

#[test]
fn a_destroy_gets_the_input_and_module_last_run_until_the_module_is_edited() {
    let mut world = World::ready(&[("db", &[])]);
    world.edit("db", |declared| {
        declared.input = Content::of("never run");
        declared.module = module("newer", "/here");
    });
    delete(&mut world, "db");
    let snapshot = |world: &World| {
        world
            .record("db")
            .snapshot
            .clone()
            .map(|s| (s.input, s.module))
            .unwrap()
    };
    assert_eq!(snapshot(&world), (Content::of("1"), module("run", "/here")));
    world.fail("db");
    world.edit("db", |declared| declared.module = module("mended", "/here"));
    world.drain();
    assert_eq!(
        snapshot(&world),
        (Content::of("1"), module("mended", "/here"))
    );
}

#[test]
fn a_destroy_follows_a_checkout_that_has_moved() {
    let mut world = World::ready(&[("db", &[])]);
    world.edit("db", |declared| declared.module = module("run", "/there"));
    delete(&mut world, "db");
    assert_eq!(
        world.record("db").snapshot.as_ref().unwrap().module,
        module("run", "/there")
    );
}

#[test]
fn removing_a_deleted_resources_declaration_does_not_stop_its_destroy() {
    let mut world = World::ready(&[("db", &[])]);
    world.edit("db", |declared| declared.delete = true);
    assert_eq!(orphan(world.record("db"), world.now), None);
}

#[test]
fn forgetting_a_dependant_destroys_nothing_of_it_and_frees_its_parent() {
    let mut world = World::ready(&[("db", &[]), ("replica", &["db"])]);
    delete(&mut world, "db");
    assert_eq!(world.phase("db"), Phase::Blocked);
    world.put_and_wake(Some(forget(world.record("replica"), world.now)));
    world.converge();
    assert_eq!(world.started, ["db Destroy 2"]);
    assert!(world.records.is_empty());
}

#[test]
fn an_input_whose_module_never_executed_is_not_the_one_destroyed() {
    let mut world = World::ready(&[("db", &[])]);
    world.cannot_start = true;
    world.change("db");
    world.declare("never", declared("1", &[]));
    for name in ["db", "never"] {
        world.fail(name);
        delete(&mut world, name);
    }
    assert_eq!(
        world.record("db").snapshot.as_ref().unwrap().input,
        Content::of("1")
    );
    assert!(world.get("never").is_none());
}

#[test]
fn a_destroy_whose_old_module_cannot_be_started_turns_to_the_declared_one() {
    let mut world = World::ready(&[("db", &[])]);
    world.edit("db", |declared| {
        declared.module = module("renamed", "/here")
    });
    delete(&mut world, "db");
    world.cannot_start = true;
    world.fail("db");
    world.advance(60);
    assert_eq!(
        world.record("db").snapshot.as_ref().unwrap().module,
        module("renamed", "/here")
    );
}
