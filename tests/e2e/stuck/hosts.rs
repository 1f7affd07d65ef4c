//! A worker's home goes, its host is lost, or it restarts under its processes.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Sandbox, eventually, path, resource, signal};

fn holding(names: &[&str]) -> Sandbox {
    let sandbox = Sandbox::local();
    names
        .iter()
        .for_each(|name| sandbox.switch(&format!("hold-{name}"), true));
    sandbox.declare(&Vec::from_iter(names.iter().map(|name| resource(name, ""))));
    sandbox.ok("apply source");
    sandbox
}

fn readiness(worker: &crate::support::Process) -> String {
    reqwest::blocking::get(worker.url() + "/readyz")
        .unwrap()
        .text()
        .unwrap()
}

#[test]
fn a_run_whose_files_are_removed_is_retried_but_only_after_its_process_has_ended() {
    let sandbox = holding(&["a"]);
    // A daemon is no part of the run. This one ends with the test's folder.
    let daemon = format!(
        "while [ -d {} ]; do sleep 1; done",
        sandbox.file("source").display()
    );
    sandbox.script(
        "a",
        &format!("setsid sh -c '{daemon}' </dev/null >/dev/null 2>&1 & sleep 1"),
    );
    let _worker = sandbox.worker();
    sandbox.await_runs(1);
    std::fs::remove_dir_all(sandbox.file(".trimtab/runs")).unwrap();
    sandbox.ok(&format!("request {}", path("a")));
    sandbox.write("source/more.yaml", &resource("b", ""));
    sandbox.ok("apply source --wait --timeout 120s");
    assert_eq!(
        (sandbox.runs().len(), &sandbox.status("a")["phase"]),
        (2, &json!("running"))
    );

    sandbox.switch("hold-a", false);
    sandbox.wait(0);
    sandbox
        .ok(&format!("history {}", path("a")))
        .says("were removed");
}

#[test]
fn a_worker_is_unready_while_its_store_or_its_home_is_gone() {
    let sandbox = Sandbox::new(crate::support::Setup::Sqlite);
    let worker = sandbox.worker();
    eventually("readiness", || readiness(&worker) == "ok\n");
    std::fs::remove_dir_all(sandbox.file(".trimtab/runs")).unwrap();
    sandbox.write(".trimtab/runs", "not a folder");
    sandbox.declare(&[resource("a", "")]);
    sandbox.ok("apply source");
    eventually("the cause", || {
        readiness(&worker).contains("home") && sandbox.status("a")["phase"] == "retrying"
    });

    std::fs::remove_dir_all(sandbox.file(".trimtab")).unwrap();
    eventually("the store's loss", || readiness(&worker).contains("store"));
    sandbox.ok("apply source --wait --timeout 120s");
    assert_eq!(sandbox.runs(), ["a Apply 1"]);
}

/// Kills what is running, and makes its records say that it ran on another host.
fn lose_host(sandbox: &Sandbox, names: &[&str], overdue: bool) {
    for name in names {
        sandbox
            .pids(name)
            .into_iter()
            .rev()
            .for_each(|pid| signal(pid, Signal::KILL));
        sandbox.switch(&format!("hold-{name}"), false);
        sandbox.age(&path(name), |record| {
            let (run, dir_id) = (record.run.as_mut()?, Default::default());
            run.place = trimtab_schemas::Place::Process {
                host: "lost".into(),
                dir: "/absent".into(),
                dir_id,
                system: None,
            };
            if overdue {
                run.deadline = Default::default();
            }
            Some(())
        });
    }
}

#[test]
fn all_the_runs_of_a_lost_host_are_recovered_in_one_step_and_a_destroy_is_kept() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("a", "")]);
    sandbox.up(0);
    ["hold-a", "hold-b"]
        .iter()
        .for_each(|switch| sandbox.switch(switch, true));
    sandbox.declare(&[resource("a", "delete: true"), resource("b", "")]);
    sandbox.ok("apply source");
    let first = sandbox.worker();
    sandbox.await_runs(3);
    drop(first);
    lose_host(&sandbox, &["a", "b"], false);

    let _second = sandbox.worker();
    eventually("the advice", || {
        sandbox
            .ok(&format!("why {}", path("a")))
            .out
            .contains("`trimtab recover lost`")
    });
    sandbox
        .exits(1, "recover mistyped")
        .says("some are on lost");
    assert_eq!(sandbox.column("recover lost", "path"), ["a", "b"].map(path));
    sandbox.wait(0);
    assert_eq!(sandbox.column("status", "path"), [path("b")]);
    assert!(sandbox.journal().contains(&"end a Destroy 2".to_owned()));
}

#[test]
fn a_run_that_no_worker_can_see_ends_after_its_deadline() {
    let sandbox = holding(&["a"]);
    let first = sandbox.worker();
    sandbox.await_runs(1);
    drop(first);
    lose_host(&sandbox, &["a"], true);
    let _second = sandbox.worker();
    sandbox.wait(0);
    sandbox
        .ok(&format!("history {}", path("a")))
        .says("it is past its deadline");
}

#[test]
fn the_limit_on_processes_holds_across_a_restart() {
    let names = ["a", "b", "c", "d"];
    let sandbox = holding(&names);
    let first = sandbox.spawn("worker --max-processes 2");
    sandbox.await_runs(2);
    drop(first);
    let _second = sandbox.spawn("worker --max-processes 2");
    sandbox.write(
        "source/probe.yaml",
        &resource("probe", &crate::support::after("a")),
    );
    sandbox.ok("request **");
    // Its messages come after theirs, and once it has its edge a worker has been through them.
    sandbox.ok("apply source");
    eventually("the probe's turn", || {
        let record = crate::support::block_on(async {
            sandbox
                .store()
                .await
                .get(&path("probe").parse().unwrap())
                .await
        });
        record.unwrap().unwrap().unwrap().due.is_none()
    });
    assert_eq!(sandbox.column("status --phase running", "path").len(), 2);
    names
        .iter()
        .for_each(|name| sandbox.switch(&format!("hold-{name}"), false));
    sandbox.wait(0);
}

#[test]
fn recover_leaves_a_run_that_a_worker_can_see() {
    let sandbox = holding(&["a"]);
    let _worker = sandbox.worker();
    sandbox.await_runs(1);
    let host = rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned();
    sandbox
        .exits(1, &format!("recover {host}"))
        .says("were left to its workers");
    // As if the command had been run on another machine.
    sandbox.age(&path("a"), |record| {
        record
            .run
            .as_mut()
            .map(|run| run.given_up_by = Some("ann".into()))
    });
    sandbox.switch("hold-a", false);
    sandbox.wait(0);
    assert_eq!(sandbox.runs(), ["a Apply 1"]);
}

#[test]
fn a_run_whose_secrets_cannot_be_read_holds_no_slot_and_uses_no_attempt() {
    let sandbox = Sandbox::local();
    let secrets = r#"{"team": {"password": "hunter2"}}"#;
    sandbox.write(".trimtab/secrets.json", secrets);
    sandbox.write(
        "source/account.yaml",
        "{kind: Account, name: test/dev, max_concurrent_runs: 1}",
    );
    sandbox.script("b", r#"rm -f "$WORK/output.json"; exit 0"#);
    sandbox.declare(&[
        resource("a", "spec: {password: {$secret: team, field: password}}"),
        resource("b", ""),
    ]);
    sandbox.up(0);
    sandbox.write(".trimtab/secrets.json", "{");
    let _worker = sandbox.worker();
    sandbox.ok(&format!("request {}", path("a")));
    eventually("the stall", || {
        sandbox.status("a")["reason"]
            .as_str()
            .unwrap()
            .contains("stalled")
    });
    assert!(
        !sandbox
            .ok(&format!("why {}", path("a")))
            .out
            .contains("recover")
    );
    sandbox.ok(&format!("request {}", path("b")));
    sandbox.ok(&format!("wait {} --timeout 120s", path("b")));

    sandbox.write(".trimtab/secrets.json", secrets);
    sandbox.wait(0);
    assert_eq!(
        sandbox.column(&format!("history {}", path("a")), "result"),
        ["succeeded", "succeeded"]
    );
}
