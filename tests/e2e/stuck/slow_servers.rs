//! Servers and clients that never finish what they began.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use crate::support::proxy::{authority, listen, read_http};
use crate::support::{Sandbox, Setup, eventually, resource};

on_every_setup!(a_silent_cluster_keeps_no_other_change_waiting);

fn secrets_on(server: &str, count: usize) -> String {
    let account = json!({"kind": "Account", "name": "kubernetes/c", "connection": {"server": format!("http://{server}"), "token": "t"}});
    let module = json!({"kind": "Module", "type": "kubernetes/secret", "retry": {"attempts": 1}});
    let secret = |number| {
        let spec = json!({"namespace": "n", "name": format!("s{number}"), "data": {"a": "b"}});
        json!({"kind": "Resource", "path": format!("kubernetes/c/secret/s{number}"), "spec": spec})
    };
    json!(Vec::from_iter(
        [account, module].into_iter().chain((0..count).map(secret))
    ))
    .to_string()
}

/// The cluster's calls time out in rounds, and the change must not have waited for the last of them.
fn a_silent_cluster_keeps_no_other_change_waiting(setup: Setup) {
    let (sandbox, calls) = (Sandbox::new(setup), Arc::new(AtomicUsize::new(0)));
    let counter = calls.clone();
    let server = listen(move |mut stream| {
        counter.fetch_add(1, Ordering::SeqCst);
        drop(stream.read_to_end(&mut Vec::new()));
    });
    sandbox.write("source/secrets.json", &secrets_on(&server, 20));
    let _worker = sandbox.spawn("worker --concurrency 2");
    sandbox.ok("apply source");
    eventually("a call", || calls.load(Ordering::SeqCst) > 0);
    sandbox.declare(&[resource("urgent", "")]);
    sandbox.ok("apply source");
    sandbox.await_runs(1);
    assert!(calls.load(Ordering::SeqCst) < 10);
}

#[test]
fn an_endless_reply_fails_one_run() {
    let server = listen(|mut stream| {
        read_http(&stream);
        let _ = write!(stream, "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n");
        while stream.write_all(&[b' '; 65_536]).is_ok() {}
    });
    let sandbox = Sandbox::local();
    sandbox.write("source/secrets.json", &secrets_on(&server, 1));
    sandbox.write(
        ".trimtab/secrets.json",
        r#"{"team": {"password": "hunter2"}}"#,
    );
    let (url, password) = (
        format!("http://{server}"),
        json!({"$secret": "team", "field": "password"}),
    );
    let others = json!([
        {"kind": "Account", "name": "rhcs/c", "connection": {"issuer_url": url, "ca_cert_url": url}},
        {"kind": "Module", "type": "rhcs/certificate", "retry": {"attempts": 1}},
        {"kind": "Resource", "path": "rhcs/c/certificate/a", "spec": {"service_account_name": "n", "service_account_password": password}},
        {"kind": "Account", "name": "ocm/c", "connection": {"url": url, "token_url": url, "client_id": "i", "client_secret": password}},
        {"kind": "Module", "type": "ocm/cluster-upgrade", "retry": {"attempts": 1}},
        {"kind": "Resource", "path": "ocm/c/cluster-upgrade/a", "spec": {"version": "4.19.7"}},
    ]);
    sandbox.write("source/others.json", &others.to_string());
    sandbox.up(1).says("3 parked");
    for reason in sandbox.column("status", "reason") {
        assert!(
            reason
                .as_str()
                .unwrap()
                .contains("its reply is more than 16 MiB"),
            "{reason}"
        );
    }
}

#[test]
fn a_client_that_stalls_is_dropped() {
    let sandbox = Sandbox::new(Setup::Sqlite);
    let servers = [
        sandbox.spawn("serve --listen 127.0.0.1:0"),
        sandbox.worker(),
    ];
    let head = "POST /api/v1/pause HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: 9\r\n\r\n{";
    let clients = servers.iter().flat_map(|server| {
        ["", "GET / HTTP/1.1\r\nHo", head].map(|beginning| {
            let mut client = TcpStream::connect(authority(&server.url())).unwrap();
            client.write_all(beginning.as_bytes()).unwrap();
            client
                .set_read_timeout(Some(std::time::Duration::from_secs(100)))
                .unwrap();
            client
        })
    });
    for mut client in Vec::from_iter(clients) {
        client.read_to_end(&mut Vec::new()).unwrap();
    }
}
