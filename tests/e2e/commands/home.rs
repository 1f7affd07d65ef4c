//! Which home and store a command uses when none is given, and `wait` on what is not there.

use std::fs;

use crate::support::{Ran, Sandbox, Setup, eventually, path, resource};

on_every_setup!(wait_fails_on_a_glob_that_matches_nothing_present_or_past);

/// Its declarations are in `project/ex`, and it sets no store.
fn project(is_repository: bool) -> Sandbox {
    let mut sandbox = Sandbox::local();
    sandbox.env.retain(|name, _| !name.starts_with("TRIMTAB_"));
    sandbox.declare(&[resource("db", "")]);
    fs::create_dir_all(sandbox.file("project/other/deep")).unwrap();
    fs::rename(sandbox.file("source"), sandbox.file("project/ex")).unwrap();
    if is_repository {
        git(&sandbox, "init -q");
    }
    sandbox
}

fn git(sandbox: &Sandbox, line: &str) {
    let line = format!("-C project -c user.name=test -c user.email=test@example.test {line}");
    let output = sandbox
        .program("git")
        .args(line.split(' '))
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[track_caller]
fn run_in(sandbox: &Sandbox, folder: &str, code: i32, line: &str) -> Ran {
    let mut command = sandbox.program(env!("CARGO_BIN_EXE_trimtab"));
    let output = command
        .current_dir(sandbox.file(folder))
        .args(line.split(' '))
        .output()
        .unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(
        output.status.code(),
        Some(code),
        "in {folder}: trimtab {line}\n{out}{err}"
    );
    Ran {
        code: Some(code),
        out,
        err,
    }
}

fn homes(sandbox: &Sandbox) -> Vec<String> {
    let found = sandbox
        .program("find")
        .args([".", "-name", ".trimtab"])
        .output()
        .unwrap()
        .stdout;
    String::from_utf8(found)
        .unwrap()
        .lines()
        .map(str::to_owned)
        .collect()
}

const WAYS: [(&str, &str); 3] = [
    ("project", "up ex"),
    ("project/ex", "up ."),
    ("project/other/deep", "up ../../ex"),
];

#[test]
fn every_folder_of_a_repository_uses_the_home_that_was_made_first() {
    for (first, line) in WAYS {
        let sandbox = project(true);
        run_in(&sandbox, first, 0, line);
        for (folder, line) in WAYS {
            run_in(&sandbox, folder, 0, line).says("1 ready; nothing ran");
            run_in(&sandbox, folder, 0, "status").says(&path("db"));
        }
        run_in(&sandbox, ".", 0, "up project/ex").says("using the home");
        assert_eq!(
            (sandbox.runs().len(), homes(&sandbox)),
            (1, vec![format!("./{first}/.trimtab")])
        );
    }
}

#[test]
fn a_linked_working_tree_uses_its_repositorys_home() {
    let sandbox = project(true);
    ["add .", "commit -qm first", "worktree add -q ../linked"]
        .into_iter()
        .for_each(|line| git(&sandbox, line));
    run_in(&sandbox, "linked", 0, "up ex");
    run_in(&sandbox, "project", 0, "status").says(&path("db"));
    run_in(&sandbox, "project/ex", 0, "apply .");
    assert_eq!(homes(&sandbox), ["./linked/.trimtab"]);
}

#[test]
fn among_several_homes_a_folder_keeps_its_own_and_any_doubt_is_refused() {
    let sandbox = project(true);
    run_in(&sandbox, "project/ex", 0, "up .");
    run_in(&sandbox, "project/other", 0, "init --home .trimtab");
    run_in(&sandbox, "project/ex", 0, "up .").says("nothing ran");
    run_in(&sandbox, "project", 0, "up ex").says("nothing ran");
    run_in(&sandbox, "project/other/deep", 0, "status").says("nothing to list");
    run_in(&sandbox, "project", 1, "status").says("several homes");
    run_in(&sandbox, "project/other", 1, "up ../ex")
        .says("several homes")
        .says("--home");
    run_in(&sandbox, "project/other", 0, "validate ../ex");
    assert_eq!((sandbox.runs().len(), homes(&sandbox).len()), (1, 2));
}

#[test]
fn outside_a_repository_a_source_keeps_the_home_that_it_was_applied_in() {
    for (first, line) in WAYS {
        let mut sandbox = project(false);
        sandbox.set("HOME", sandbox.file("user").display());
        run_in(&sandbox, first, 0, line);
        for (folder, line) in WAYS {
            run_in(&sandbox, folder, 0, line).says("nothing ran");
        }
        run_in(&sandbox, "project/ex", 0, "status").says(&path("db"));
        assert_eq!((sandbox.runs().len(), homes(&sandbox).len()), (1, 1));
    }
}

#[test]
fn outside_a_repository_a_home_above_or_below_is_neither_taken_nor_doubled() {
    let sandbox = project(false);
    run_in(&sandbox, "project", 0, "up ex");
    run_in(&sandbox, "project/ex", 1, "up .")
        .says("may belong to another project")
        .says("project/.trimtab`");
    run_in(&sandbox, ".", 1, "up .").says("may belong to another project");
    run_in(&sandbox, "project/ex", 0, "up . --home ../.trimtab").says("nothing ran");
    assert_eq!((sandbox.runs().len(), homes(&sandbox).len()), (1, 1));
}

#[test]
fn a_command_that_only_reads_or_steers_makes_no_store() {
    let sandbox = project(true);
    for line in [
        "status",
        "plan ex",
        "plan ex --run",
        "dlq list",
        "dlq purge --all",
        "pause",
    ] {
        run_in(&sandbox, "project", 0, line);
    }
    run_in(&sandbox, "project", 1, "pause **").says("trimtab init");
    run_in(&sandbox, "project", 1, "wait").says("does not exist");
    for command in [
        "why", "history", "logs", "outputs", "forget", "request", "unlock", "release", "wait",
    ] {
        run_in(&sandbox, "project", 1, &format!("{command} {}", path("db")));
    }
    assert_eq!(homes(&sandbox), [""; 0]);
}

#[test]
fn serve_makes_no_store_and_sees_the_one_that_a_later_apply_makes() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("db", "")]);
    let serve = sandbox.spawn("serve --listen 127.0.0.1:0");
    let metrics = || {
        reqwest::blocking::get(serve.url() + "/metrics")
            .unwrap()
            .text()
            .unwrap()
    };
    metrics();
    assert_eq!(homes(&sandbox), [""; 0]);
    sandbox.up(0);
    eventually("the resource is seen", || {
        metrics().contains(r#"trimtab_resources{phase="ready"} 1"#)
    });
}

fn wait_fails_on_a_glob_that_matches_nothing_present_or_past(setup: Setup) {
    let sandbox = Sandbox::new(setup);
    sandbox.declare(&[resource("destroyed", ""), resource("forgotten", "")]);
    sandbox.up(0);
    sandbox.ok(&format!("forget {}", path("forgotten")));
    sandbox.declare(&[resource("destroyed", "delete: true")]);
    sandbox.up(0);
    for glob in ["**/destroy*", "**/forgot*", &path("destroyed"), ""] {
        sandbox.ok(&format!("wait {glob}"));
    }
    for glob in ["tset/**", &path("typo")] {
        sandbox
            .exits(1, &format!("wait {glob}"))
            .says("matches no resource");
    }
}
