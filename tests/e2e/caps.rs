//! An account's cap on concurrent runs.

use trimtab_backends::store::pools;

use crate::support::{Sandbox, Setup, block_on, eventually, path, resource};

on_every_setup!(a_cap_holds_across_workers_that_are_being_killed_and_delays_no_other_account);

fn a_cap_holds_across_workers_that_are_being_killed_and_delays_no_other_account(setup: Setup) {
    let sandbox = Sandbox::new(setup);
    let names: Vec<String> = (0..8).map(|n| format!("r{n}")).collect();
    let mut resources: Vec<String> = names.iter().map(|name| resource(name, "")).collect();
    resources.push("kind: Account\nname: test/dev\nmax_concurrent_runs: 2\n---\nkind: Resource\npath: test/other/thing/free\n".to_owned());
    names
        .iter()
        .for_each(|name| sandbox.switch(&format!("hold-{name}"), true));
    sandbox.declare(&resources);
    let mut workers = [(); 3].map(|()| sandbox.worker());
    sandbox.ok("apply source");
    eventually("a full account", || {
        sandbox.column("status --phase waiting", "reason")
            == ["waiting for a slot in account test/dev"; 6]
    });
    sandbox.ok("wait test/other/** --timeout 120s");

    for ended in 0..names.len() {
        let started = || {
            sandbox
                .runs()
                .into_iter()
                .filter(|run| run.starts_with('r'))
                .collect::<Vec<_>>()
        };
        eventually("the next run", || started().len() > ended);
        sandbox.switch(&format!("hold-{}", &started()[ended][..2]), false);
        workers[ended % 3] = sandbox.worker();
    }
    sandbox.wait(0);
    let steps = sandbox
        .journal()
        .into_iter()
        .filter(|line| !line.contains("free"))
        .map(|line| if line.starts_with("start") { 1 } else { -1 });
    let running = steps.scan(0, |running, step| {
        *running += step;
        Some(*running)
    });
    assert_eq!((running.max(), sandbox.runs().len()), (Some(2), 9));
}

#[test]
fn a_waiter_that_still_has_to_wake_its_own_line_gets_the_slot() {
    let sandbox = Sandbox::local();
    let account = "kind: Account\nname: test/dev\nmax_concurrent_runs: 1\n---\n".to_owned();
    sandbox.switch("hold-first", true);
    sandbox.declare(&[account.clone(), resource("first", "")]);
    let _worker = sandbox.worker();
    sandbox.ok("apply source");
    sandbox.await_runs(1);
    sandbox.declare(&[account, resource("first", ""), resource("second", "")]);
    sandbox.ok("apply source");
    sandbox.await_phase(&path("second"), "waiting");
    // This is left over if it gave a slot back, failed to wake the line, and joined the line again.
    sandbox.age(&path("second"), |record| {
        record.outbox.pools.insert("account test/dev".to_owned());
        Some(())
    });

    sandbox.switch("hold-first", false);
    sandbox.wait(0);
    assert_eq!(sandbox.runs(), ["first Apply 1", "second Apply 1"]);
}

on_every_store!(a_large_cap_is_used_to_the_last_slot_and_holds_when_it_is_lowered);

fn a_large_cap_is_used_to_the_last_slot_and_holds_when_it_is_lowered(setup: Setup) {
    let sandbox = Sandbox::new(setup);
    let declare = |cap: usize, count: usize| {
        let account = format!("kind: Account\nname: test/dev\nmax_concurrent_runs: {cap}\n---\n");
        let resources = (0..count).map(|n| resource(&format!("r{n}"), ""));
        sandbox.declare(&Vec::from_iter(resources.chain([account])));
        sandbox.ok("apply source");
    };
    let hold = |numbers: std::ops::Range<usize>, is_held| {
        numbers.for_each(|n| sandbox.switch(&format!("hold-r{n}"), is_held))
    };
    let settles_at = |started: usize, waiting: usize| {
        eventually("each has a slot or waits for one", || {
            sandbox.runs().len() >= started
                && sandbox.column("status --phase waiting", "path").len() >= waiting
        });
        assert_eq!(sandbox.runs().len(), started);
    };
    let is_split = || {
        let read = async {
            let path = path("r0").parse().unwrap();
            pools::get_share(&*sandbox.store().await, "account test/dev", None, &path).await
        };
        block_on(read).unwrap().is_some()
    };
    hold(0..45, true);
    let _workers = [(); 2].map(|()| sandbox.worker());
    declare(32, 4);
    settles_at(4, 0);
    assert!(is_split());
    declare(32, 36);
    settles_at(32, 4);
    assert!(!is_split());

    hold(0..36, false);
    sandbox.wait(0);
    declare(32, 41);
    settles_at(41, 0);
    assert!(is_split());
    declare(6, 45);
    settles_at(42, 3);
    hold(36..45, false);
    sandbox.wait(0);
    assert_eq!(sandbox.runs().len(), 45);
}

#[test]
fn a_lowered_cap_binds_the_runs_that_waited_for_room_in_a_worker() {
    let sandbox = Sandbox::local();
    let declare = |cap: usize| {
        let account = format!("kind: Account\nname: test/dev\nmax_concurrent_runs: {cap}\n---\n");
        let resources = (0..6).map(|n| resource(&format!("r{n}"), ""));
        sandbox.declare(&Vec::from_iter(resources.chain([account])));
        sandbox.ok("apply source");
    };
    (0..6).for_each(|n| sandbox.switch(&format!("hold-r{n}"), true));
    declare(6);
    let worker = sandbox.spawn("worker --max-processes 2 --listen 127.0.0.1:0");
    worker.await_metric(r#"result="acked"} 6"#);
    sandbox.await_runs(2);
    declare(1);
    sandbox.switch(&format!("hold-{}", &sandbox.runs()[0][..2]), false);
    eventually("the others wait for the one slot", || {
        sandbox.column("status --phase waiting", "path").len() == 4
    });
    assert_eq!(sandbox.runs().len(), 2);
}

on_every_store!(a_cap_binds_other_sources_until_its_own_source_drops_it);

fn a_cap_binds_other_sources_until_its_own_source_drops_it(setup: Setup) {
    let sandbox = Sandbox::new(setup);
    let declare = |source: &str, account: &str| {
        let text = format!(
            "{{kind: Source, {source}}}\n---\n{{kind: Account, name: test/dev, {account}}}\n"
        );
        sandbox.write("platform/all.yaml", &text);
    };
    let settles_at = |started: usize, source: &str| {
        let reason =
            format!("waiting for a slot in account test/dev, under the cap of source `{source}`");
        eventually("the others wait for a slot", || {
            sandbox.runs().len() >= started
                && sandbox.column("status --phase waiting", "reason")
                    == vec![reason.as_str(); 5 - started]
        });
        assert_eq!(sandbox.runs().len(), started);
    };
    (0..5).for_each(|n| sandbox.switch(&format!("hold-r{n}"), true));
    sandbox.declare(&Vec::from_iter(
        (0..5).map(|n| resource(&format!("r{n}"), "")),
    ));
    let _workers = [(); 2].map(|()| sandbox.worker());
    declare("name: platform", "max_concurrent_runs: 1");
    sandbox
        .ok("plan platform -o markdown")
        .says("! source `platform` caps the runs of account test/dev at 1");
    sandbox.ok("apply platform");
    sandbox.ok("apply source");
    settles_at(1, "platform");

    for broken in [
        "kind: Account, name: test/dev, max_concurrent_runs: many",
        "kind: Account, name: test/dev, max_concurrent_runs: [",
        "kind: Account, name: dev, max_concurrent_runs: 1",
        "kind: Acount, name: test/dev, max_concurrent_runs: 1",
    ] {
        sandbox.write("platform/source.yaml", "{kind: Source, name: platform}");
        sandbox.write("platform/all.yaml", &format!("{{{broken}}}"));
        sandbox.exits(1, "apply platform");
    }
    sandbox.write("platform/source.yaml", "");
    declare("name: platform", "max_concurrent_runs: 1");
    sandbox.ok("plan platform").says("no changes\n");

    declare("name: core, moved_from: platform", "max_concurrent_runs: 4");
    sandbox.ok("apply platform");
    settles_at(4, "core");
    declare("name: core", "");
    sandbox
        .ok("apply platform")
        .says("source `core` no longer caps account test/dev");
    sandbox.await_runs(5);
    (0..5).for_each(|n| sandbox.switch(&format!("hold-r{n}"), false));
    sandbox.wait(0);
}

#[test]
fn a_cap_binds_the_resources_that_its_apply_left_out_and_says_when_it_has_no_effect() {
    let sandbox = Sandbox::local();
    let account = |name: &str, cap: u8| {
        format!("kind: Account\nname: {name}\nmax_concurrent_runs: {cap}\n---\n")
    };
    let mut declared = Vec::from_iter((0..3).map(|n| resource(&format!("r{n}"), "")));
    (0..3).for_each(|n| sandbox.switch(&format!("hold-r{n}"), true));
    sandbox.declare(&declared);
    sandbox.ok("apply source");
    declared.push(account("test/dev", 1));
    sandbox.declare(&declared);
    sandbox.ok(&format!("apply source --only {}", path("r0")));
    let _worker = sandbox.worker();
    eventually("two wait for the one slot", || {
        sandbox.column("status --phase waiting", "path").len() == 2
    });

    let other = [
        account("test/dev", 2),
        account("test/dve", 2),
        "kind: Source\nname: other\n".to_owned(),
    ];
    sandbox.write("other/all.yaml", &other.concat());
    sandbox
        .ok("plan other")
        .says("test/dev at 2; source `default` still caps it at 1")
        .says("test/dve at 2; that account has no resources");
    (0..3).for_each(|n| sandbox.switch(&format!("hold-r{n}"), false));
    sandbox.wait(0);
}
