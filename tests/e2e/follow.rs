//! `trimtab follow`, on a repository on disk. `terraform::estate` has it follow a real Gitea.

use serde_json::{Value, json};

use crate::support::git::{AUTHOR, commit_source, git};
use crate::support::{Process, Sandbox, eventually, path, resource};

const FOLLOW: &str = "follow .git --branch main --path ./source/";

#[track_caller]
fn await_report(sandbox: &Sandbox, field: &str, text: &str) -> Value {
    let mut report = Value::Null;
    eventually(&format!("{text} in the follower's {field}"), || {
        report = sandbox.json("status --followers")[0].clone();
        report[field].as_str().is_some_and(|own| own.contains(text))
    });
    report
}

fn status_of(process: &Process, route: &str, token: &str) -> u16 {
    let client = reqwest::blocking::Client::new();
    let request = if route == "/webhook" {
        client.post(process.url() + route)
    } else {
        client.get(process.url() + route)
    };
    request
        .header("x-gitlab-token", token)
        .send()
        .unwrap()
        .status()
        .as_u16()
}

#[test]
fn each_commit_is_applied_and_history_and_status_name_it() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("a", "spec: {size: 1}")]);
    let first = commit_source(&sandbox, "Add a");
    // A tag of the branch's name is not the branch.
    git(&sandbox, "", "tag main");
    let (mut follower, worker) = (
        sandbox.spawn(&format!("{FOLLOW} --interval 1s")),
        sandbox.worker(),
    );
    await_report(&sandbox, "revision", &first);
    sandbox.wait(0);
    sandbox.declare(&[resource("a", "spec: {size: 2}")]);
    let second = commit_source(&sandbox, "Grow <b>a</b>");
    await_report(&sandbox, "revision", &second);
    sandbox.wait(0);

    let history = format!("history {}", path("a"));
    let entry = &sandbox.json(&history)[0];
    assert_eq!(
        json!([entry["revision"], entry["author"], entry["subject"]]),
        json!([second, AUTHOR, "Grow <b>a</b>"])
    );
    sandbox
        .ok(&history)
        .says(&format!("{first:.12} by {AUTHOR}: Add a"));
    sandbox
        .ok("status")
        .says("follows branch main of")
        .says(&format!("applied {second:.12}"));
    worker.await_metric(r#"trimtab_followers{health="ok"} 1"#);
    sandbox
        .exits(1, FOLLOW)
        .says("another `trimtab follow` is using");

    assert_eq!(follower.terminate(), Some(0));
    sandbox.ok("follow .git --branch main --path source --forget");
    assert_eq!(sandbox.json("status --followers"), json!([]));
}

#[test]
fn an_error_shows_until_a_commit_mends_it_and_only_a_signed_webhook_is_heard() {
    let mut sandbox = Sandbox::local();
    sandbox.set("TRIMTAB_WEBHOOK_SECRET", "hunter2");
    sandbox.declare(&[resource("a", ""), resource("b", "specs: {}")]);
    let broken = commit_source(&sandbox, "Add two");
    let follower = sandbox.spawn(&format!("{FOLLOW} --interval 1d --listen 127.0.0.1:0"));
    let report = await_report(&sandbox, "error", "starting with source/resources.yaml:");
    assert_eq!(
        json!([report["health"], report["revision"]]),
        json!(["failing", broken])
    );
    sandbox.ok("status").says("failing since").says(&path("a"));
    assert!(sandbox.ok("status -o json").err.contains("failing since"));
    assert_eq!(
        [
            status_of(&follower, "/healthz", ""),
            status_of(&follower, "/readyz", "")
        ],
        [200, 503]
    );

    sandbox.declare(&[resource("a", ""), resource("b", "")]);
    commit_source(&sandbox, "Mend b");
    assert_eq!(
        [
            status_of(&follower, "/webhook", "wrong"),
            status_of(&follower, "/webhook", "hunter2")
        ],
        [401, 202]
    );
    assert!(await_report(&sandbox, "health", "ok")["error"].is_null());
    eventually("it is ready", || status_of(&follower, "/readyz", "") == 200);
    assert_eq!(follower.log().matches("a webhook arrived").count(), 1);

    git(&sandbox, "", &format!("reset --hard {broken}"));
    status_of(&follower, "/webhook", "hunter2");
    await_report(&sandbox, "error", "is older than the last one applied");
}

#[test]
fn a_failed_fetch_is_reported_without_the_urls_password() {
    let sandbox = Sandbox::local();
    let follower = sandbox.spawn("follow http://user:hunter2@127.0.0.1:1/a.git --branch main");
    let report = await_report(&sandbox, "error", "git fetch failed");
    assert_eq!(report["url"], "http://127.0.0.1:1/a.git");
    assert!(!format!("{report}{}", follower.log()).contains("hunter2"));
    sandbox
        .exits(2, "follow .git --branch a:b")
        .says("not a branch's name");
    sandbox
        .exits(2, "follow .git --branch main --path ../up")
        .says("inside the repository");
}

#[test]
fn a_terraform_state_inside_the_clone_is_refused() {
    let sandbox = Sandbox::local();
    sandbox.write(
        "source/module.yaml",
        "kind: Module\ntype: test/thing\nterraform: ./code",
    );
    sandbox.write(
        "source/code/main.tf",
        "terraform {\n  backend \"local\" {}\n}\n",
    );
    sandbox.declare(&[resource("a", "")]);
    commit_source(&sandbox, "Add a root");
    let _follower = sandbox.spawn(FOLLOW);
    await_report(&sandbox, "error", "give it a remote backend");
    assert_eq!(sandbox.json("status"), json!([]));
}

#[test]
fn the_clone_goes_back_to_the_applied_commit_when_a_later_one_is_refused() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("a", "spec: {size: 1}")]);
    let first = commit_source(&sandbox, "Add a");
    sandbox.write("source/marker.txt", "");
    let second = commit_source(&sandbox, "Add a marker");
    let _follower = sandbox.spawn(&format!("{FOLLOW} --interval 1s"));
    await_report(&sandbox, "revision", &second);
    git(&sandbox, "", &format!("reset --quiet --hard {first}"));
    await_report(&sandbox, "error", "older");
    let clones = std::fs::read_dir(sandbox.file(".trimtab/follow")).unwrap();
    let clones = Vec::from_iter(clones.map(|entry| entry.unwrap().path()));
    eventually("the marker to be back", || {
        clones
            .iter()
            .any(|clone| clone.join("source/marker.txt").exists())
    });
}
