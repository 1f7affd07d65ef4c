//! The chart's producer: its installed script, arguments and variables, run on this machine.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Child;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::release::{Release, expanded, variables};
use super::succeeds;
use crate::support::proxy::{listen, read_http};
use crate::support::{Sandbox, eventually, path, resource, signal};

struct Producer(Child);

impl Drop for Producer {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn start(sandbox: &mut Sandbox, mut values: Value) -> Producer {
    (values["path"], values["fetchSeconds"]) = (json!("source"), json!(1));
    let release = Release::install(sandbox, json!({"producer": values}));
    let script = release.own.get("configmaps/trimtab-producer")["data"]["follow.sh"].take();
    sandbox.write("pod/etc/trimtab/script/follow.sh", script.as_str().unwrap());
    let in_pod =
        |text: String| text.replace("/etc/", &format!("{}/", sandbox.file("pod/etc").display()));
    let container = release.container("producer");
    let mut words = container["command"]
        .as_array()
        .unwrap()
        .iter()
        .map(expanded)
        .map(in_pod);
    let own = variables(&container)
        .into_iter()
        .filter(|(name, _)| name.starts_with("FOLLOW_"));
    let bin = Path::new(env!("CARGO_BIN_EXE_trimtab")).parent().unwrap();
    let log = File::create(sandbox.file("producer.log")).unwrap();
    let mut command = sandbox.program(words.next().unwrap());
    command
        .args(words)
        .envs(own.map(|(name, value)| (name, in_pod(value))));
    command
        .env("PATH", format!("{}:{}", bin.display(), sandbox.env["PATH"]))
        .env("TMPDIR", sandbox.file("pod/tmp"));
    assert_eq!(
        container["readinessProbe"]["exec"]["command"],
        json!(["test", "-e", "/tmp/follow/applied"])
    );
    Producer(
        command
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap(),
    )
}

#[track_caller]
fn await_readiness(sandbox: &Sandbox, is_ready: bool, said: &str) {
    eventually(said, || {
        sandbox.read("producer.log").contains(said)
            && sandbox.file("pod/tmp/follow/applied").exists() == is_ready
    });
}

fn git(sandbox: &Sandbox, line: &str) -> String {
    let identity = ["-c", "user.name=test", "-c", "user.email=test@example.test"];
    succeeds(sandbox.program("git").args(identity).args(line.split(' ')))
        .trim()
        .to_owned()
}

fn commit(sandbox: &Sandbox, resources: &[String]) -> String {
    sandbox.declare(resources);
    for line in [
        "init --initial-branch main",
        "add source",
        "commit --message change",
        "update-server-info",
    ] {
        git(sandbox, line);
    }
    git(sandbox, "rev-parse HEAD")
}

#[test]
fn it_applies_each_commit_and_is_unready_while_one_is_broken_or_older() {
    let mut sandbox = Sandbox::local();
    let first = commit(&sandbox, &[resource("a", "spec: {size: 1}")]);
    let values = json!({"repository": sandbox.file(".git"), "args": ["--max-deletes", "0"]});
    let mut producer = start(&mut sandbox, values);
    await_readiness(&sandbox, true, &format!("applied {first}"));
    assert_eq!(
        sandbox.json(&format!("why {}", path("a")))["revision"],
        first
    );

    commit(&sandbox, &[resource("a", "delete: true")]);
    await_readiness(&sandbox, false, "more than --max-deletes 0");
    let mended = commit(&sandbox, &[resource("a", "spec: {size: 2}")]);
    await_readiness(&sandbox, true, &format!("applied {mended}"));
    git(&sandbox, &format!("reset --hard {first}"));
    await_readiness(&sandbox, false, "is older than the last one applied");
    assert_eq!(sandbox.status("a")["generation"], 2);
    assert_eq!(
        sandbox
            .read("producer.log")
            .matches(&format!("applied {first}"))
            .count(),
        1
    );

    signal(producer.0.id(), Signal::TERM);
    eventually("its exit", || producer.0.try_wait().unwrap().is_some());
    assert!(producer.0.wait().unwrap().success());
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
    let _producer = start(&mut sandbox, values);
    await_readiness(&sandbox, false, "cannot fetch main");

    sandbox.write("pod/etc/trimtab/git/password", password);
    await_readiness(&sandbox, true, &format!("applied {head}"));
    sandbox.edit(".trimtab/secrets.json", "first-value", "second-value");
    eventually("a new generation", || {
        sandbox.status("a")["generation"] == 2
    });
    assert!(!sandbox.read("producer.log").contains("hunter2"));
}
