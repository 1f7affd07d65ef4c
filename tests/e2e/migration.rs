//! `migrate`.

use serde_json::Value;
use trimtab_backends::store::WriteOutcome;
use trimtab_backends::store::residence::{self, Stay};
use trimtab_backends::{Clock, IfMissing, StoreAddress, SystemClock};

use crate::support::{Sandbox, Setup, after, block_on, path, resource};

/// The address of a store that nothing has used.
fn fresh_store(setup: Setup, sandbox: &Sandbox) -> String {
    let name = format!("test-{}", SystemClock.fresh_id());
    setup.addresses(&sandbox.file(&name), &name).0
}

fn all_that_shows(sandbox: &Sandbox) -> Vec<Value> {
    let of_each = ["why", "history", "logs"]
        .into_iter()
        .flat_map(|command| ["net", "db"].map(|name| format!("{command} {}", path(name))));
    let lines = ["status", "pause", "history --since 1d"]
        .map(str::to_owned)
        .into_iter()
        .chain(of_each);
    lines.map(|line| sandbox.json(&line)).collect()
}

on_every_store!(a_fleet_moves_there_and_back_whole_and_a_freeze_still_holds);

fn a_fleet_moves_there_and_back_whole_and_a_freeze_still_holds(setup: Setup) {
    let mut sandbox = Sandbox::local();
    sandbox.env.extend(
        Sandbox::uninitialised(setup)
            .env
            .into_iter()
            .filter(|(name, _)| name.starts_with("AWS_")),
    );
    let declare = |sandbox: &Sandbox, size: usize| {
        let many = (0..120).map(|number| resource(&format!("r{number}"), &after("db")));
        let big = format!("{}\nspec: {{text: {}}}", after("net"), "x".repeat(20_000));
        sandbox.declare(&Vec::from_iter(
            [
                resource("net", &format!("spec: {{size: {size}}}")),
                resource("db", &big),
            ]
            .into_iter()
            .chain(many),
        ));
    };
    declare(&sandbox, 1);
    sandbox.switch("fail-db", true);
    sandbox.up(1);
    sandbox.ok("pause **/net --reason freeze");
    declare(&sandbox, 2);
    sandbox.up(1);
    let (before, runs) = (all_that_shows(&sandbox), sandbox.runs());
    let (old, new) = (
        sandbox.env["TRIMTAB_STORE"].clone(),
        fresh_store(setup, &sandbox),
    );
    let old_worker = sandbox.worker();
    old_worker.await_log("worker started");
    sandbox
        .ok(&format!("migrate --to {new}"))
        .says("122 records");
    old_worker.await_log("its fleet has moved to");
    for line in [
        "init",
        "status",
        "apply source",
        "request **",
        "resume **/net",
        "migrate --undo",
    ] {
        assert!(!sandbox.exits(1, line).says("test-").err.contains("hunter2"));
    }
    sandbox
        .exits(1, &format!("migrate --to {new}"))
        .says("has moved to");
    drop(old_worker);

    sandbox.set("TRIMTAB_STORE", &new);
    assert_eq!(all_that_shows(&sandbox), before);
    sandbox.up(1).says("122 unchanged");
    assert_eq!(sandbox.runs(), runs);
    sandbox.ok("resume **/net");
    sandbox.up(1);
    assert_eq!(sandbox.runs()[runs.len()], "net Apply 2");

    let before = all_that_shows(&sandbox);
    sandbox.ok(&format!("migrate --to {old}"));
    sandbox.set("TRIMTAB_STORE", &old);
    assert_eq!(all_that_shows(&sandbox), before);
}

#[test]
fn a_run_in_flight_or_a_store_in_use_is_refused_and_work_goes_on() {
    let (sandbox, other) = (Sandbox::local(), Sandbox::local());
    other.declare(&[resource("theirs", "")]);
    other.ok("apply source");
    sandbox.declare(&[resource("a", "")]);
    sandbox.switch("hold-a", true);
    let _worker = sandbox.worker();
    sandbox.ok("apply source");
    sandbox.await_runs(1);
    sandbox
        .exits(1, "migrate --to sqlite://new.db")
        .says("is going on in test/dev/thing/a");
    sandbox.switch("hold-a", false);
    sandbox.wait(0);
    sandbox
        .exits(1, &format!("migrate --to {}", other.env["TRIMTAB_STORE"]))
        .says("is not empty");
    sandbox
        .exits(1, "migrate --to sqlite://.trimtab/trimtab.db")
        .says("already");
    assert_eq!(
        (
            sandbox.status("a")["phase"].clone(),
            other.column("status", "path").len()
        ),
        ("ready".into(), 1)
    );
}

#[test]
fn a_migration_that_died_is_undone_or_repeated_and_never_leaves_two_stores_open() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("a", "")]);
    sandbox.up(0);
    let die_midway = || {
        let _killed = sandbox.spawn("migrate --to sqlite://new.db");
        let store = block_on(
            StoreAddress::parse(&sandbox.env["TRIMTAB_STORE"], &sandbox.file(""))
                .unwrap()
                .open_for_migration(IfMissing::Await),
        )
        .unwrap();
        crate::support::eventually("the store closes", || {
            block_on(residence::get(&*store)).unwrap().0.stay != Stay::Here
        });
    };
    die_midway();
    sandbox.exits(1, "status").says("migrate --undo");
    sandbox.ok("migrate --undo");
    sandbox.ok("status");
    sandbox
        .exits(1, "status --store sqlite://new.db")
        .says("unfinished copy");
    die_midway();
    sandbox.ok("migrate --to sqlite://new.db");
    sandbox.ok("status --store sqlite://new.db").says("ready");
}

#[test]
fn a_write_that_was_decided_before_the_move_cannot_land_after_it() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("a", "")]);
    sandbox.up(0);
    block_on(async {
        let store = StoreAddress::parse(&sandbox.env["TRIMTAB_STORE"], &sandbox.file(""))
            .unwrap()
            .open_for_migration(IfMissing::Await)
            .await
            .unwrap();
        let mut record = store
            .get(&path("a").parse().unwrap())
            .await
            .unwrap()
            .unwrap()
            .unwrap();
        let (_, epoch) = trimtab_backends::store::sources::get(&*store, "default")
            .await
            .unwrap()
            .unwrap();
        sandbox.ok("migrate --to sqlite://new.db");
        let late = [
            trimtab_backends::store::records::replace(&mut record, &SystemClock),
            vec![trimtab_backends::store::sources::unchanged(
                "default", epoch,
            )],
        ];
        for writes in late {
            assert_eq!(store.commit(writes).await.unwrap(), WriteOutcome::Conflict);
        }
    });
}

#[cfg(feature = "servers")]
#[test]
fn a_local_terraform_state_must_move_to_a_backend_first() {
    use crate::terraform::{declare, declare_module, in_s3, with_tofu};
    let mut sandbox = with_tofu();
    declare_module(&sandbox, "", "");
    declare(&sandbox, "name: one, key: a", "");
    sandbox.up(0);
    let new = fresh_store(Setup::Postgres, &sandbox);
    sandbox
        .exits(1, &format!("migrate --to {new}"))
        .says("a remote `backend`");
    declare_module(
        &sandbox,
        &in_s3(&crate::support::server_variable("AWS_ENDPOINT_URL_SQS")),
        "",
    );
    sandbox.ok("apply source");
    sandbox
        .exits(1, &format!("migrate --to {new}"))
        .says("run `trimtab up`");
    sandbox.up(0);
    sandbox
        .ok(&format!("migrate --to {new}"))
        .says("secrets were not moved")
        .says("--allow-commands");
    sandbox.set("TRIMTAB_STORE", new);
    let outputs = sandbox.json("outputs aws/dev/thing/a --show-secrets");
    sandbox.ok("request **");
    sandbox.up(0).says("1 ran");
    assert_eq!(
        sandbox.json("outputs aws/dev/thing/a --show-secrets"),
        outputs
    );
}

#[test]
fn a_lost_and_recreated_store_cannot_erase_the_one_that_it_came_from() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("a", "")]);
    sandbox.up(0);
    assert!(
        !sandbox
            .exits(2, "migrate postgres://u:hunter2@h/d")
            .err
            .contains("hunter2")
    );
    sandbox.ok("migrate --to sqlite://lost/new.db");
    std::fs::remove_dir_all(sandbox.file("lost")).unwrap();
    sandbox.exits(1, "migrate --to sqlite://lost/new.db");
    sandbox.ok("init --store sqlite://lost/new.db");
    sandbox
        .exits(
            1,
            "migrate --store sqlite://lost/new.db --to sqlite://.trimtab/trimtab.db",
        )
        .says("is not empty");
    sandbox.exits(1, "migrate --undo").says("--force");
    sandbox.ok("migrate --undo --force");
    assert_eq!(sandbox.status("a")["phase"], "ready");
}
