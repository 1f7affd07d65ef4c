//! Tests of the delivery of outputs, which is retried without running the module.

use trimtab_schemas::{Content, Declared, OutputDelivery};

use super::world::{World, declared, path};
use crate::{Decision, Need, Observations, Phase, decide, lease};

/// Returns a declaration whose outputs are delivered to a Secret in `namespace`.
pub(super) fn delivered_to(namespace: &str) -> Declared {
    let delivery = OutputDelivery {
        secret_store_path: "p".into(),
        cluster: "c".into(),
        connection: None,
        skips_cluster: false,
        namespace: namespace.into(),
        secret_name: "s".into(),
        annotations: Default::default(),
        templates: None,
    };
    Declared {
        delivery: Some(delivery),
        ..declared("1", &[])
    }
}

/// Returns a world in which `db` and its dependant `replica` have run, and the delivery of `db` has
/// failed once.
fn in_an_outage() -> World {
    let mut world = World::default();
    world.outage = Some("the cluster is down".into());
    world.declare("db", delivered_to("orders"));
    world.declare("replica", declared("1", &["db"]));
    world.converge();
    world
}

#[test]
fn an_outage_retries_the_delivery_alone_and_stops_no_dependant() {
    let mut world = in_an_outage();
    assert_eq!(
        (world.phase("db"), world.phase("replica")),
        (Phase::Retrying, Phase::Ready)
    );
    (0..3).for_each(|_| world.advance(60));
    assert_eq!((world.phase("db"), world.deliveries), (Phase::Parked, 3));
    assert_eq!(
        world.dead_letters,
        ["cannot deliver its outputs: the cluster is down"]
    );
    world.outage = None;
    world.advance(3600);
    assert_eq!(world.phase("db"), Phase::Ready);
    assert_eq!(world.started, ["db Apply 1", "replica Apply 1"]);
}

#[test]
fn redriving_a_deliverys_dead_letter_runs_no_module() {
    let mut world = in_an_outage();
    (0..2).for_each(|_| world.advance(60));
    world.outage = None;
    let letter = world
        .record("db")
        .observed
        .delivery
        .as_ref()
        .unwrap()
        .dead_letter
        .unwrap();
    world.request("db", &letter.to_string());
    world.drain();
    assert_eq!((world.phase("db"), world.started.len()), (Phase::Ready, 2));
}

#[test]
fn a_delivery_does_not_hide_the_next_runs_failure() {
    let mut world = World::default();
    world.declare("db", delivered_to("orders"));
    world.drain();
    world.edit("db", |declared| declared.input = Content::of("2"));
    world.succeed("db");
    world.fail("db");
    world.advance(1);
    assert_eq!((world.phase("db"), world.deliveries), (Phase::Retrying, 1));
}

#[test]
fn delete_set_while_the_delivery_is_pending_destroys() {
    let mut world = in_an_outage();
    ["replica", "db"]
        .into_iter()
        .for_each(|name| world.edit(name, |declared| declared.delete = true));
    world.converge();
    assert!(world.records.is_empty() && world.deliveries == 1);
}

#[test]
fn a_new_target_and_the_routine_check_deliver_without_a_run() {
    let mut world = World::default();
    world.declare("db", delivered_to("orders"));
    world.converge();
    world.declare("db", delivered_to("billing"));
    world.drain();
    world.advance(3600);
    assert_eq!(
        (world.deliveries, world.started.len(), world.phase("db")),
        (3, 1, Phase::Ready)
    );
}

#[test]
fn another_workers_lease_is_respected_until_it_ends() {
    let mut world = in_an_outage();
    world.advance(1);
    let (holder, other) = (
        uuid::Uuid::from_u128(7).into(),
        uuid::Uuid::from_u128(8).into(),
    );
    let mut record = crate::redeliver(world.records[&path("db")].as_ref().unwrap(), world.now);
    let lease = lease::fresh(holder, world.now);
    record.observed.delivery.as_mut().unwrap().lease = Some(lease);
    let seen = |holder| Observations {
        holder,
        may_call: Some(crate::Callee::Cluster("c".into())),
        ..Default::default()
    };
    let decision = |holder, now| decide(&record, &seen(holder), now, holder);
    assert_eq!(decision(holder, world.now), Decision::Need(Need::Deliver));
    assert_eq!(decision(other, world.now), Decision::Rest);
    let Decision::Commit(taken) = decision(other, lease.until) else {
        panic!("the lease was not taken over")
    };
    assert_eq!(
        taken
            .record
            .observed
            .delivery
            .unwrap()
            .lease
            .unwrap()
            .holder,
        other
    );
}
