//! `up --watch`: which edits it notices, and that it waits for them to be complete.

use std::fs::{self, File};
use std::io::Write;

use crate::support::{Process, Sandbox, eventually, path, resource};

fn watching(sandbox: &Sandbox) -> Process {
    let up = sandbox.spawn("up source --watch");
    up.await_log("watching source");
    up
}

/// Makes an edit, and waits until the source has been applied again.
#[track_caller]
fn is_noticed(up: &Process, edit: impl FnOnce()) {
    let count = || up.log().matches("watching source").count();
    let before = count();
    edit();
    eventually("the edit is applied", || count() > before);
}

fn generation(sandbox: &Sandbox, path: &str) -> serde_json::Value {
    sandbox
        .column(&format!("status {path}"), "generation")
        .remove(0)
}

#[test]
fn a_file_is_not_read_while_its_writer_has_it_open() {
    let sandbox = Sandbox::local();
    let half = || {
        let mut writer = File::create(sandbox.file("source/resources.yaml")).unwrap();
        write!(writer, "kind: Resource\npath: {}\n", path("db")).unwrap();
        writer
    };
    let mut writer = half();
    let up = sandbox.spawn("up source --watch");
    for size in 1..=2 {
        eventually("it waits", || {
            up.log().matches("to finish writing").count() == size
        });
        writeln!(writer, "spec: {{size: {size}}}").unwrap();
        is_noticed(&up, || drop(writer));
        assert_eq!(
            (sandbox.runs().len(), &sandbox.input("db")["data"]["size"]),
            (size, &size.into())
        );
        writer = half();
    }
}

#[test]
fn a_save_by_rename_is_noticed_although_it_keeps_the_length_and_the_time() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("db", "spec: {size: 1}")]);
    let up = watching(&sandbox);
    let [file, draft] =
        ["source/resources.yaml", "source/resources.yaml.new"].map(|name| sandbox.file(name));
    fs::write(&draft, resource("db", "spec: {size: 2}")).unwrap();
    File::open(&draft)
        .unwrap()
        .set_modified(file.metadata().unwrap().modified().unwrap())
        .unwrap();
    is_noticed(&up, || fs::rename(draft, file).unwrap());
    assert_eq!(sandbox.input("db")["data"]["size"], 2);
}

#[test]
fn nothing_is_read_while_a_git_checkout_is_under_way() {
    let sandbox = Sandbox::local();
    let git = |line: &str| {
        let mut command = sandbox.program("git");
        command
            .args(["-c", "user.name=test", "-c", "user.email=test@example.test"])
            .args(line.split(' '));
        command
    };
    let run = |line| assert!(git(line).status().unwrap().success(), "git {line}");
    run("init -q -b old");
    for (size, then) in [(1, "checkout -q -b new"), (2, "checkout -q old")] {
        for name in ["a", "b"] {
            sandbox.write(
                &format!("source/{name}.yaml"),
                &resource(name, &format!("spec: {{size: {size}}}")),
            );
        }
        ["add source", "commit -qm sizes", then]
            .into_iter()
            .for_each(run);
    }
    let up = watching(&sandbox);

    // The filter stops git after it has written a.yaml, and before it opens b.yaml.
    sandbox.write(".git/info/attributes", "b.yaml filter=slow\n");
    let filter = "for _ in $(seq 2400); do [ -e control/hold-git ] && sleep 0.05; done; cat";
    assert!(
        git("config filter.slow.smudge")
            .arg(filter)
            .status()
            .unwrap()
            .success()
    );
    sandbox.switch("hold-git", true);
    let mut checkout = git("checkout -q new").spawn().unwrap();
    up.await_log("waiting for git to finish");
    assert_eq!(generation(&sandbox, &path("a")), 1);
    is_noticed(&up, || sandbox.switch("hold-git", false));
    assert!(checkout.wait().unwrap().success());
    assert!(
        up.log().contains("2 updated") && !up.log().contains("orphaned"),
        "{}",
        up.log()
    );
}

#[test]
fn edits_to_a_script_that_a_command_names_are_noticed() {
    let sandbox = Sandbox::local();
    sandbox.write(
        "source/module.yaml",
        "{kind: Module, type: test/thing, command: [sh, bin/run.sh, run.log]}",
    );
    sandbox.write("source/bin/run.sh", "true");
    sandbox.declare(&[resource("db", "")]);
    let up = watching(&sandbox);
    // A log that the command names is no code, so its writer holds nothing up.
    let mut log = File::create(sandbox.file("source/run.log")).unwrap();
    writeln!(log, "a line").unwrap();
    is_noticed(&up, || sandbox.write("source/bin/run.sh", "true; true"));
}

#[test]
fn edits_to_terraform_code_and_manifests_outside_the_source_are_applied() {
    let sandbox = Sandbox::new(crate::support::Setup::Sqlite);
    let (terraform, manifests) = ("test/dev/thing/db", "kubernetes/dev/manifests/app");
    let manifest =
        |name: &str| format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}}}");
    sandbox.write("code/main.tf", "# one\n");
    sandbox.write("code/app.tf", r#"module "app" { source = "../common" }"#);
    sandbox.write("common/main.tf", "# one\n");
    sandbox.write("objects/a.yaml", &manifest("a"));
    sandbox.write(
        "source/module.yaml",
        "{kind: Module, type: test/thing, terraform: ../code}",
    );
    sandbox.declare(&[
        resource("db", ""),
        "{kind: Account, name: kubernetes/dev, connection: {context: unused}}\n---\n".to_owned(),
        format!("{{kind: Resource, path: {manifests}, spec: {{namespace: app, kinds: [ConfigMap], files: [../objects]}}}}"),
    ]);
    // Nothing runs, so neither Terraform nor a cluster is needed.
    sandbox.ok("pause **");
    let up = watching(&sandbox);
    for (file, text, path, expected) in [
        ("code/main.tf", "# two\n".to_owned(), terraform, 2),
        ("code/more.tf", "# new\n".to_owned(), terraform, 3),
        ("code/templates/new.tftpl", "new\n".to_owned(), terraform, 4),
        (
            "code/templates/new.tftpl",
            "edited\n".to_owned(),
            terraform,
            5,
        ),
        ("common/main.tf", "# two\n".to_owned(), terraform, 6),
        ("objects/a.yaml", manifest("renamed"), manifests, 2),
        ("objects/b.yaml", manifest("b"), manifests, 3),
    ] {
        is_noticed(&up, || sandbox.write(file, &text));
        assert_eq!(generation(&sandbox, path), expected, "{file}");
    }
}
