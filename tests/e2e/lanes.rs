//! A change does not wait behind drift checks.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use crate::support::proxy::{listen, read_http};
use crate::support::{Sandbox, after, block_on, eventually, path, resource};

const SECRET: &str = "kubernetes/dev/secret/stuck";

#[test]
fn a_change_follows_its_parents_drift_check_while_the_background_lane_is_stuck() {
    let [hangs, is_hanging] = [(); 2].map(|()| Arc::new(AtomicBool::new(false)));
    let flags = (hangs.clone(), is_hanging.clone());
    let cluster = listen(move |mut client| {
        read_http(&client);
        if flags.0.load(SeqCst) {
            flags.1.store(true, SeqCst);
            let _ = io::copy(&mut client, &mut io::sink());
        }
        let _ =
            client.write_all(b"HTTP/1.1 403 X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
    });
    let sandbox = Sandbox::local();
    sandbox.module("drift_interval: 1s");
    let declare = |size| {
        sandbox.declare(&[
            resource("db", ""),
            resource("app", &format!("{}\nspec: {{size: {size}}}", after("db"))),
        ]);
        sandbox.ok("apply source");
    };
    let secret = [
        format!(
            "- {{kind: Account, name: kubernetes/dev, connection: {{server: 'http://{cluster}', token: dummy}}}}"
        ),
        "- {kind: Module, type: kubernetes/secret, drift_interval: 1s, retry: {attempts: 1}}"
            .to_owned(),
        format!(
            "- {{kind: Resource, path: {SECRET}, spec: {{namespace: n, name: stuck, data: {{a: b}}}}}}"
        ),
    ];
    sandbox.write("source/secret.yaml", &secret.join("\n"));
    declare(1);
    // The background lane gets one delivery at a time.
    let _worker = sandbox.spawn("worker --concurrency 4");
    let steps = || sandbox.column(&format!("history {SECRET}"), "result").len();
    eventually("the first runs", || {
        steps() > 0 && sandbox.runs().len() >= 2
    });

    sandbox.switch("hold-db", true);
    eventually("a drift check of db", || {
        sandbox
            .journal()
            .iter()
            .rfind(|line| line.contains(" db "))
            .is_some_and(|line| line.starts_with("start"))
    });
    hangs.store(true, SeqCst);
    eventually("a stuck step", || is_hanging.load(SeqCst));
    let steps_before = steps();
    declare(2);
    eventually("the change to wait", || {
        block_on(async {
            let db = sandbox
                .store()
                .await
                .get(&path("db").parse().unwrap())
                .await;
            db.unwrap().unwrap().unwrap().observed.priority_boosted
        })
    });
    sandbox.switch("hold-db", false);
    eventually("the change", || {
        sandbox.runs().contains(&"app Apply 2".to_owned())
    });
    assert_eq!(steps(), steps_before);
}
