//! A clock that ran fast, and an apply that must be tried again.

use std::time::Duration;

use trimtab_backends::store::Write;
use trimtab_backends::{Clock, SystemClock};

use crate::support::{Sandbox, Setup, block_on, eventually, path, resource};

on_every_setup!(what_a_fast_clock_has_written_does_not_wait_for_the_true_time);

fn what_a_fast_clock_has_written_does_not_wait_for_the_true_time(setup: Setup) {
    let sandbox = Sandbox::new(setup);
    sandbox.module("retry: {initial: 1s, attempts: 100}");
    sandbox.switch("fail-retried", true);
    sandbox.declare(&[resource("retried", "")]);
    sandbox.exits(1, "up source --timeout 2s");
    sandbox.switch("fail-retried", false);
    // Its message goes to a queue that no one reads.
    sandbox.declare(&[resource("retried", ""), resource("new", "")]);
    sandbox.ok("apply source --queue sqlite://unread.db");
    block_on(async {
        let (store, step) = (sandbox.store().await, Duration::from_secs(3600));
        for name in ["new", "retried"] {
            let mut record = store
                .get(&path(name).parse().unwrap())
                .await
                .unwrap()
                .unwrap()
                .unwrap();
            let times = [&mut record.observed.ended_at, &mut record.observed.retry_at]
                .into_iter()
                .flatten();
            times
                .chain(record.due.as_mut().map(|due| &mut due.at))
                .for_each(|time| *time = *time + step);
            let id = format!(
                "{:012x}70008000000000000000",
                (SystemClock.now() + step).millis()
            );
            let read = std::mem::replace(&mut record.write_id, id.parse().unwrap());
            let stored = store
                .commit(vec![Write::PutRecord(Box::new(record), Some(read))])
                .await
                .unwrap();
            assert_eq!(stored, trimtab_backends::store::WriteOutcome::Written);
        }
    });
    sandbox.up(0);
}

#[test]
fn watching_tries_an_apply_again_without_another_edit() {
    let sandbox = Sandbox::local();
    sandbox.write(".trimtab/secrets.json", "{}");
    sandbox.declare(&[resource("a", "")]);
    let watch = sandbox.spawn("up source --watch");
    watch.await_log("watching");
    sandbox.write(".trimtab/secrets.json", "not JSON");
    sandbox.declare(&[resource(
        "a",
        "spec: {password: {$secret: team, field: password}}",
    )]);
    watch.await_log("trying again in");
    sandbox.write(
        ".trimtab/secrets.json",
        r#"{"team": {"password": "hunter2"}}"#,
    );
    eventually("its run", || sandbox.runs().len() == 2);
}
