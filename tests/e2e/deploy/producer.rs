//! The chart's producer: its installed arguments, run on this machine.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::release::{Release, expanded};
use crate::support::git::{commit_source, git};
use crate::support::proxy::{listen, read_http};
use crate::support::{Process, Sandbox, eventually, resource};

/// Returns the process, and the URL of its readiness probe.
fn start(sandbox: &mut Sandbox, mut values: Value) -> (Process, String) {
    (values["path"], values["fetchSeconds"]) = (json!("source"), json!(1));
    let container = Release::install(sandbox, json!({"producer": values})).container("producer");
    let on_this_machine = |word: String| {
        word.replace("/etc/", &format!("{}/", sandbox.file("pod/etc").display()))
            .replace("0.0.0.0:8080", "127.0.0.1:0")
    };
    let mut command = sandbox.program(env!("CARGO_BIN_EXE_trimtab"));
    command.args(
        container["args"]
            .as_array()
            .unwrap()
            .iter()
            .map(expanded)
            .map(on_this_machine),
    );
    let producer = sandbox.start(command);
    let probe = producer.url()
        + container["readinessProbe"]["httpGet"]["path"]
            .as_str()
            .unwrap();
    (producer, probe)
}

#[track_caller]
fn await_readiness((producer, probe): &(Process, String), is_ready: bool, said: &str) {
    producer.await_log(said);
    eventually(said, || {
        reqwest::blocking::get(probe).unwrap().status().is_success() == is_ready
    });
}

fn commit(sandbox: &Sandbox, resources: &[String]) -> String {
    sandbox.declare(resources);
    let commit = commit_source(sandbox, "Change");
    git(sandbox, "", "update-server-info");
    commit
}

#[test]
fn it_applies_each_commit_with_the_charts_arguments_and_is_unready_while_one_is_refused() {
    let mut sandbox = Sandbox::local();
    let first = commit(&sandbox, &[resource("a", "spec: {size: 1}")]);
    let values = json!({"repository": sandbox.file(".git"), "args": ["--max-deletes", "0"]});
    let producer = start(&mut sandbox, values);
    await_readiness(&producer, true, &format!("applied {first}"));

    commit(&sandbox, &[resource("a", "delete: true")]);
    await_readiness(&producer, false, "more than --max-deletes 0");
    let mended = commit(&sandbox, &[resource("a", "spec: {size: 2}")]);
    await_readiness(&producer, true, &format!("applied {mended}"));
    assert_eq!(sandbox.status("a")["generation"], 2);
}

/// git's "dumb" HTTP, behind a password.
fn serve(repository: PathBuf, login: &str) -> String {
    let wanted = format!("Authorization: Basic {}", BASE64_STANDARD.encode(login));
    let address = listen(move |mut stream| {
        let Some((head, _)) = read_http(&stream) else {
            return;
        };
        let (status, body) =
            match fs::read(repository.join(&head[0].split([' ', '?']).nth(1).unwrap()[1..])) {
                _ if !head.contains(&wanted) => (401, Vec::new()),
                Ok(body) => (200, body),
                Err(_) => (404, Vec::new()),
            };
        let headers = format!(
            "www-authenticate: Basic\r\nconnection: close\r\ncontent-length: {}",
            body.len()
        );
        let _ = write!(stream, "HTTP/1.1 {status} X\r\n{headers}\r\n\r\n")
            .and_then(|()| stream.write_all(&body));
    });
    format!("http://{address}/")
}

#[test]
fn it_takes_up_a_rotated_password_and_a_changed_secret_with_no_new_commit() {
    let mut sandbox = Sandbox::local();
    let password = "hunter2 $(id) \\n '\"";
    sandbox.write(
        ".trimtab/secrets.json",
        r#"{"team": {"key": "first-value"}}"#,
    );
    sandbox.write("pod/etc/trimtab/git/username", "reader");
    sandbox.write("pod/etc/trimtab/git/password", "hunter2-expired");
    let head = commit(
        &sandbox,
        &[resource("a", "spec: {key: {$secret: team, field: key}}")],
    );
    let repository = serve(sandbox.file(".git"), &format!("reader:{password}"));
    let values = json!({"repository": repository, "credentialsSecret": "git", "reapplySeconds": 1});
    let producer = start(&mut sandbox, values);
    await_readiness(&producer, false, "git fetch failed");

    sandbox.write("pod/etc/trimtab/git/password", password);
    await_readiness(&producer, true, &format!("applied {head}"));
    sandbox.edit(".trimtab/secrets.json", "first-value", "second-value");
    eventually("a new generation", || {
        sandbox.status("a")["generation"] == 2
    });
    assert!(!producer.0.log().contains("hunter2"));
}
