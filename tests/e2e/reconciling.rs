//! Generations, dependants, deletion, retries and drift, through real workers.

use trimtab_schemas::Lane;

use crate::support::{Sandbox, Setup, after, block_on, eventually, path, resource};

on_every_setup!(
    racing_workers_and_duplicate_messages_make_one_run_at_a_time_with_the_newest_generation,
    a_life_cycle_runs_parents_first_and_destroys_them_last,
);

fn racing_workers_and_duplicate_messages_make_one_run_at_a_time_with_the_newest_generation(
    setup: Setup,
) {
    let sandbox = Sandbox::new(setup);
    let _workers = [(); 3].map(|()| sandbox.worker());
    sandbox.switch("hold-db", true);
    for size in 1..=3 {
        sandbox.declare(&[resource("db", &format!("spec: {{size: {size}}}"))]);
        sandbox.ok("apply source");
        let duplicates = vec![format!(r#"{{"state_path": "{}"}}"#, path("db")).into_bytes(); 10];
        block_on(async {
            sandbox
                .queue()
                .await
                .send(Lane::Foreground, duplicates)
                .await
                .unwrap()
        });
        sandbox.await_runs(1);
    }
    sandbox.switch("hold-db", false);
    sandbox.wait(0);
    assert_eq!(
        sandbox.journal(),
        [
            "start db Apply 1",
            "end db Apply 1",
            "start db Apply 3",
            "end db Apply 3"
        ]
    );
    assert_eq!(sandbox.input("db")["data"]["size"], 3);
}

fn a_life_cycle_runs_parents_first_and_destroys_them_last(setup: Setup) {
    let sandbox = Sandbox::new(setup);
    let _worker = sandbox.worker();
    let declare = |size: u32, rest: &str| {
        let link = format!(
            "{rest}\nspec: {{size: {size}, from: {{$output: {}, key: run}}}}",
            path("db")
        );
        sandbox.declare(&[resource("replica", &link), resource("db", rest)]);
        sandbox.ok("apply source --wait --timeout 120s");
    };
    declare(1, "");
    let created_with = sandbox.input("replica");
    assert_eq!(
        created_with["data"]["from"],
        sandbox.json(&format!("outputs {}", path("db")))["run"]
    );
    declare(2, "delete: true");
    let steps = [
        "db Apply 1",
        "replica Apply 1",
        "replica Destroy 2",
        "db Destroy 2",
    ];
    assert_eq!(
        sandbox.journal(),
        steps
            .map(|run| [format!("start {run}"), format!("end {run}")])
            .concat()
    );
    assert_eq!(sandbox.input("replica"), created_with);
    assert_eq!(sandbox.json("status"), serde_json::json!([]));
    sandbox.ok("apply source").says("no changes");
}

#[test]
fn a_replica_that_was_running_when_its_parent_finished_runs_again() {
    let sandbox = Sandbox::local();
    let _worker = sandbox.worker();
    sandbox.switch("hold-replica", true);
    sandbox.declare(&[resource("db", ""), resource("replica", &after("db"))]);
    sandbox.ok("apply source");
    sandbox.await_runs(2);
    sandbox.ok(&format!("request {}", path("db")));
    sandbox.ok(&format!("wait {}", path("db")));
    sandbox.switch("hold-replica", false);
    sandbox.wait(0);
    assert_eq!(
        sandbox.runs(),
        [
            "db Apply 1",
            "replica Apply 1",
            "db Apply 1",
            "replica Apply 1"
        ]
    );
}

#[test]
fn a_failing_parent_is_parked_starts_nothing_and_is_explained() {
    let sandbox = Sandbox::local();
    sandbox.switch("fail-db", true);
    sandbox.declare(&[resource("db", ""), resource("replica", &after("db"))]);
    let summary = sandbox.up(1).out;
    assert!(
        summary.contains("parked test/dev/thing/db: exit code 3: the quota is used up"),
        "{summary}"
    );
    assert!(
        summary
            .contains("blocked test/dev/thing/replica: needs test/dev/thing/db, which is parked"),
        "{summary}"
    );
    assert_eq!(sandbox.runs(), ["db Apply 1"; 2]);
    assert_eq!(sandbox.column("status", "attempts"), [2, 0]);
    assert_eq!(
        sandbox.json(&format!("why {}", path("replica")))["waiting_on"],
        path("db")
    );

    sandbox.switch("fail-db", false);
    sandbox.declare(&[
        resource("db", "spec: {fixed: true}"),
        resource("replica", &after("db")),
    ]);
    sandbox.up(0);
    assert_eq!(sandbox.runs()[2..], ["db Apply 2", "replica Apply 1"]);
}

#[test]
fn links_stay_within_their_account_when_two_share_identifiers() {
    let sandbox = Sandbox::local();
    let declare = |size: u32| {
        let dev = [
            resource("db", &format!("spec: {{size: {size}}}")),
            resource("replica", &after("db")),
        ];
        let stage = [resource("db", ""), resource("replica", &after("db"))]
            .map(|text| text.replace("/dev/", "/stage/"));
        sandbox.declare(&[dev, stage].concat());
        sandbox.up(0)
    };
    declare(1);
    declare(2).says("2 ran");
    assert_eq!(
        sandbox.column("history test/stage/thing/replica", "result"),
        ["succeeded"]
    );
}

#[test]
fn delete_set_during_an_apply_and_withdrawn_during_the_destroy_ends_created() {
    let sandbox = Sandbox::local();
    let _worker = sandbox.worker();
    sandbox.script(
        "db",
        r#"n=0; while [ -e "$CONTROL/in-$ACTION" ] && [ $((n += 1)) -lt 2400 ]; do sleep 0.05; done"#,
    );
    let apply = |rest| {
        sandbox.declare(&[resource("db", rest)]);
        sandbox.ok("apply source");
    };
    ["in-Apply", "in-Destroy"]
        .into_iter()
        .for_each(|name| sandbox.switch(name, true));
    apply("");
    sandbox.await_runs(1);
    apply("delete: true");
    sandbox.switch("in-Apply", false);
    sandbox.await_runs(2);
    apply("delete: false");
    sandbox.switch("in-Destroy", false);
    sandbox.wait(0);
    assert_eq!(sandbox.runs(), ["db Apply 1", "db Destroy 2", "db Apply 3"]);
    assert_eq!(sandbox.status("db")["applied_generation"], 3);
}

#[test]
fn a_missing_output_parks_the_dependant_until_its_parent_gives_it() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[
        resource("db", ""),
        resource(
            "app",
            &format!("spec: {{h: {{$output: {}, key: host}}}}", path("db")),
        ),
    ]);
    sandbox.up(1).says("has no output `host`; it has run");
    sandbox.script(
        "db",
        r#"echo '{"host": {"value": "db.test"}}' >"$WORK/output.json""#,
    );
    sandbox.ok(&format!("request {}", path("db")));
    sandbox.up(0);
    assert_eq!(sandbox.input("app")["data"]["h"], "db.test");
}

#[test]
fn a_parent_wakes_more_dependants_than_fit_a_page_or_the_workers_room() {
    let sandbox = Sandbox::local();
    let leaves = (0..120).map(|n| resource(&format!("leaf{n}"), &after("root")));
    sandbox.declare(&leaves.chain([resource("root", "")]).collect::<Vec<_>>());
    sandbox.ok("up source --max-processes 4 --timeout 120s");
    sandbox.ok(&format!("request {}", path("root")));
    sandbox.ok("up source --max-processes 4 --timeout 120s");
    let depths = sandbox.journal().into_iter().scan(0, |going, line| {
        *going += if line.starts_with("start") { 1 } else { -1 };
        Some(*going)
    });
    assert!(depths.max() <= Some(4));
    assert_eq!(sandbox.runs().len(), 2 * 121);
}

#[test]
fn a_change_goes_ahead_of_drift_checks_that_fill_their_share() {
    let sandbox = Sandbox::local();
    let mut resources: Vec<String> = (0..6).map(|n| resource(&format!("old{n}"), "")).collect();
    sandbox.declare(&resources);
    sandbox.up(0);
    (0..6).for_each(|n| sandbox.switch(&format!("hold-old{n}"), true));
    sandbox.module("drift_interval: 100ms");
    sandbox.ok("apply source");
    let _worker = sandbox.spawn("worker --max-processes 4");
    sandbox.await_runs(8);

    resources.push(resource("new", ""));
    sandbox.declare(&resources);
    sandbox.ok("apply source");
    eventually("the change has run", || {
        sandbox.journal().contains(&"end new Apply 1".to_owned())
    });
    assert_eq!(
        sandbox
            .runs()
            .iter()
            .filter(|run| run.starts_with("old"))
            .count(),
        8
    );
    let drifting = &sandbox.json(&format!("why {}", path(&sandbox.runs()[6][..4])))["run"];
    assert_eq!(
        [&drifting["cause"], &drifting["lane"]],
        ["drift check", "background"]
    );
}

#[test]
fn a_short_backoff_fires_without_a_sweep() {
    let sandbox = Sandbox::local();
    sandbox.module("retry: {initial: 50ms, attempts: 4}");
    sandbox.switch("fail-db", true);
    sandbox.declare(&[resource("db", "")]);
    sandbox.exits(1, "up source --sweep-interval 1h --timeout 120s");
    assert_eq!(sandbox.runs().len(), 4);
}
