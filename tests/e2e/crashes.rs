//! Workers and supervisors that die or freeze, and messages that never arrive.

use rustix::process::Signal;
use trimtab_schemas::Lane;

use crate::support::{Sandbox, Setup, block_on, eventually, path, resource, signal};

on_every_setup!(
    work_happens_although_every_message_is_lost,
    a_supervisor_whose_worker_is_gone_sends_the_wake_up_itself
);

fn held(setup: Setup) -> Sandbox {
    let sandbox = Sandbox::new(setup);
    sandbox.switch("hold-db", true);
    sandbox.declare(&[resource("db", "")]);
    sandbox.ok("apply source");
    sandbox
}

fn is_alive(sandbox: &Sandbox, pid: u32) -> bool {
    let state = sandbox
        .program("ps")
        .args(["-o", "stat=", "-p", &pid.to_string()])
        .output()
        .unwrap()
        .stdout;
    !state.is_empty() && !state.trim_ascii().starts_with(b"Z")
}

fn work_happens_although_every_message_is_lost(setup: Setup) {
    let sandbox = held(setup);
    sandbox.switch("hold-db", false);
    block_on(async {
        let queue = sandbox.queue().await;
        let deliveries = queue
            .consumer(Lane::Foreground, 1)
            .receive(10, std::time::Duration::from_secs(20))
            .await
            .unwrap();
        assert_eq!(deliveries.len(), 1);
        deliveries[0].receipt.ack().await.unwrap();
        queue.close().await;
    });
    let _worker = sandbox.worker();
    sandbox.wait(0);
    assert_eq!(sandbox.runs(), ["db Apply 1"]);
}

fn a_supervisor_whose_worker_is_gone_sends_the_wake_up_itself(setup: Setup) {
    let sandbox = held(setup);
    let mut worker = sandbox.spawn("worker --sweep-interval 1h");
    sandbox.await_runs(1);
    assert_eq!(worker.terminate(), Some(0));
    let _next = sandbox.spawn("worker --sweep-interval 1h");
    sandbox.switch("hold-db", false);
    sandbox.wait(0);
    assert_eq!(sandbox.journal(), ["start db Apply 1", "end db Apply 1"]);
}

#[test]
fn a_run_that_ends_while_no_worker_lives_is_recorded_once_by_a_worker_with_another_home() {
    let sandbox = held(Setup::Sqlite);
    let worker = sandbox.worker();
    sandbox.await_runs(1);
    drop(worker);
    sandbox.switch("hold-db", false);
    eventually("the supervisor has gone", || {
        !is_alive(&sandbox, sandbox.pids("db")[1])
    });
    assert_eq!(sandbox.status("db")["phase"], "running");

    let _worker = sandbox.spawn("worker --home elsewhere");
    sandbox.wait(0);
    assert_eq!(
        sandbox.column(&format!("history {}", path("db")), "result"),
        ["succeeded"]
    );
    assert_eq!(sandbox.runs().len(), 1);
}

#[test]
fn a_killed_supervisors_module_is_dead_before_the_retry_starts() {
    for worker_dies_too in [false, true] {
        let sandbox = held(Setup::Sqlite);
        let mut worker = sandbox.worker();
        sandbox.await_runs(1);
        let first = sandbox.pids("db");
        if worker_dies_too {
            drop(worker);
            worker = sandbox.worker();
        }
        signal(first[1], Signal::KILL);
        sandbox.await_runs(2);
        assert!(!is_alive(&sandbox, first[0]));
        sandbox.switch("hold-db", false);
        sandbox.wait(0);
        assert_eq!(
            sandbox.journal(),
            ["start db Apply 1", "start db Apply 1", "end db Apply 1"]
        );
        assert_eq!(
            sandbox.column(&format!("history {}", path("db")), "error")[1],
            "interrupted: its supervisor died"
        );
        assert_eq!(worker.terminate(), Some(0));
    }
}

#[test]
fn interrupting_up_leaves_the_run_going_for_the_next_up() {
    let sandbox = held(Setup::Sqlite);
    let mut up = sandbox.spawn("up source");
    sandbox.await_runs(1);
    up.signal(Signal::INT);
    assert_eq!(up.exit_code(), Some(1));
    assert!(is_alive(&sandbox, sandbox.pids("db")[0]));
    sandbox.switch("hold-db", false);
    sandbox.up(0);
    assert_eq!(sandbox.runs().len(), 1);
}

#[test]
fn a_long_run_holds_no_delivery() {
    let sandbox = held(Setup::Sqlite);
    let _worker = sandbox.spawn("worker --concurrency 1");
    sandbox.await_runs(1);
    sandbox.declare(&[resource("db", ""), resource("other", "")]);
    sandbox.ok("apply source --wait --timeout 120s");
    assert_eq!(sandbox.column("status", "phase"), ["running", "ready"]);
}

#[test]
fn a_run_that_is_out_of_sight_is_never_called_interrupted_and_can_be_forgotten_by_force() {
    let sandbox = held(Setup::Sqlite);
    let worker = sandbox.worker();
    sandbox.await_runs(1);
    drop(worker);
    sandbox.write(".trimtab/runs/id", "00000000-0000-0000-0000-000000000001");
    // A worker of the run's own home would find its supervisor among this machine's processes.
    let database = "sqlite://.trimtab/trimtab.db";
    let worker = sandbox.spawn(&format!(
        "worker --home other --store {database} --queue {database}"
    ));
    worker.await_log("a worker cannot see its run");
    assert_eq!(
        (sandbox.runs().len(), &sandbox.status("db")["phase"]),
        (1, &"running".into())
    );
    sandbox
        .exits(1, &format!("forget {}", path("db")))
        .says("is running");
    sandbox.ok(&format!("forget {} --force", path("db")));
    assert!(sandbox.status("db").is_null());
}

/// A stopped process could hold SQLite's write lock, so these freeze workers on DynamoDB.
#[cfg(feature = "servers")]
mod frozen {
    use std::sync::atomic::{AtomicUsize, Ordering};
    use std::sync::{Arc, Mutex};

    use super::*;
    use crate::support::proxy::tamper;

    /// Holds back the reply to one store call of the first worker, until a second has applied two generations.
    /// `is_the_call` also gets the number of earlier calls for the record. With `loses_reply`, the run's
    /// commit is sent twice, so the worker takes it for a conflict and then finds the run committed.
    fn a_worker_frozen_at(loses_reply: bool, is_the_call: fn(&str, usize) -> bool) {
        let mut sandbox = held(Setup::RabbitMq);
        sandbox.switch("hold-db", false);
        let direct = sandbox.env["AWS_ENDPOINT_URL_DYNAMODB"].clone();
        let (gate, reached, calls) = (
            Arc::new(Mutex::new(())),
            Arc::new(AtomicUsize::new(0)),
            AtomicUsize::new(0),
        );
        let closed = gate.lock().unwrap();
        let (own_gate, own_reached) = (gate.clone(), reached.clone());
        let slow = tamper(&direct, move |call| {
            if loses_reply && call.operation == "PutItem" {
                call.forward();
            }
            let reply = call.forward();
            if call.body.to_string().contains("thing/db")
                && is_the_call(&call.operation, calls.fetch_add(1, Ordering::SeqCst))
            {
                own_reached.fetch_add(1, Ordering::SeqCst);
                drop(own_gate.lock());
            }
            reply
        });
        sandbox.set("AWS_ENDPOINT_URL_DYNAMODB", slow);
        let mut frozen = sandbox.spawn("worker --sweep-interval 1h --concurrency 1");
        eventually("the first worker is at that call", || {
            reached.load(Ordering::SeqCst) > 0
        });
        frozen.signal(Signal::STOP);
        drop(closed);

        sandbox.set("AWS_ENDPOINT_URL_DYNAMODB", direct);
        let _second = sandbox.worker();
        sandbox.wait(0);
        sandbox.declare(&[resource("db", "spec: {size: 2}")]);
        sandbox.ok("apply source --wait --timeout 120s");
        frozen.signal(Signal::CONT);
        assert_eq!(frozen.terminate(), Some(0));
        assert_eq!(
            sandbox.journal(),
            [
                "start db Apply 1",
                "end db Apply 1",
                "start db Apply 2",
                "end db Apply 2"
            ]
        );
    }

    #[test]
    fn after_its_read_starts_nothing_later() {
        a_worker_frozen_at(false, |operation, _| operation == "GetItem");
    }

    #[test]
    fn after_committing_its_run_starts_nothing_later() {
        a_worker_frozen_at(false, |operation, _| operation == "PutItem");
    }

    #[test]
    fn while_its_supervisor_holds_the_lock_starts_nothing_later() {
        // The first read, the commit, the read after the conflict, and then the fence.
        a_worker_frozen_at(true, |operation, earlier| {
            operation == "GetItem" && earlier == 3
        });
    }
}

#[test]
fn a_run_is_still_recorded_after_its_home_has_moved() {
    let sandbox = held(Setup::Sqlite);
    let worker = sandbox.spawn("worker --home before");
    sandbox.await_runs(1);
    drop(worker);
    sandbox.switch("hold-db", false);
    eventually("the supervisor has gone", || {
        !is_alive(&sandbox, sandbox.pids("db")[1])
    });
    std::fs::rename(sandbox.file("before"), sandbox.file("after")).unwrap();
    sandbox.ok("up source --home after --timeout 120s");
    assert_eq!(sandbox.runs().len(), 1);
}

#[test]
fn rows_that_cannot_be_read_do_not_keep_the_sweep_from_the_others() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("a", "")]);
    sandbox.ok("apply source");
    // More than one sweep reads, and all due before the healthy record, whose message is lost.
    let damage = r#"
        WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 4500)
        INSERT INTO records SELECT 'new/er/format/' || n, '', 'foreground', 1, '{"format": 99}' FROM numbers;
        DELETE FROM messages;"#;
    rusqlite::Connection::open(sandbox.file(".trimtab/trimtab.db"))
        .unwrap()
        .execute_batch(damage)
        .unwrap();
    let worker = sandbox.worker();
    sandbox.await_runs(1);
    worker.await_log("4500 rows are due and cannot be read");
    worker.await_metric(r#"trimtab_unreadable_due_rows{lane="foreground"} 4500"#);
}
