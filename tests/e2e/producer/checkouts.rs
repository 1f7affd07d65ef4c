//! A clean checkout is applied only if it descends from the last one that was.

use crate::support::{Sandbox, resource};

fn git(sandbox: &Sandbox, line: &str) {
    let mut git = sandbox.program("git");
    git.args(["-c", "user.name=test", "-c", "user.email=test@example.test"])
        .args(line.split(' '));
    let output = git.output().unwrap();
    assert!(
        output.status.success(),
        "git {line}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
}

fn commit(sandbox: &Sandbox, size: u32) {
    sandbox.declare(&[resource("db", &format!("spec: {{size: {size}}}"))]);
    git(sandbox, "-C source add .");
    git(sandbox, "-C source commit -m change");
}

/// `source` has one commit on `main`. Its Module is an image, so that all clones declare the same.
fn repository() -> Sandbox {
    let sandbox = Sandbox::local();
    sandbox.write(
        "source/module.yaml",
        "kind: Module\ntype: test/thing\nimage: db\nversion: '1'",
    );
    git(&sandbox, "init --initial-branch main source");
    commit(&sandbox, 1);
    sandbox
}

#[test]
fn an_older_commit_is_refused_unless_it_is_forced() {
    let sandbox = repository();
    commit(&sandbox, 2);
    sandbox.ok("apply source");
    git(&sandbox, "-C source checkout HEAD~1");
    sandbox
        .exits(1, "apply source")
        .says("is older than the last one applied");
    assert_eq!(sandbox.status("db")["generation"], 1);
    sandbox.ok("apply source --force");
    assert_eq!(sandbox.status("db")["generation"], 2);
    git(&sandbox, "-C source checkout main");
    sandbox.ok("apply source").says("1 updated");
}

#[test]
fn a_stale_branch_neither_sets_a_resource_back_nor_locks_main_out() {
    let sandbox = repository();
    git(&sandbox, "clone source stale");
    commit(&sandbox, 2);
    sandbox.ok("apply source");
    git(&sandbox, "-C stale commit --allow-empty -m newest");
    sandbox
        .exits(1, "apply stale")
        .says("this clone does not have the last commit applied");
    git(&sandbox, "-C stale fetch");
    sandbox
        .exits(1, "apply stale")
        .says("has diverged from the last one applied");
    sandbox.ok("apply source").says("1 unchanged");

    git(&sandbox, "-C stale merge --no-edit origin/main");
    sandbox.ok("apply stale").says("1 unchanged");
    assert_eq!(sandbox.status("db")["generation"], 1);
}

#[test]
fn a_shallow_clone_is_told_to_fetch_its_history_and_then_applies() {
    let sandbox = repository();
    sandbox.ok("apply source");
    commit(&sandbox, 2);
    git(
        &sandbox,
        &format!(
            "clone --depth 1 file://{} ci",
            sandbox.file("source").display()
        ),
    );
    sandbox
        .exits(1, "apply ci")
        .says("this clone is shallow")
        .says("git fetch --unshallow");
    git(&sandbox, "-C ci fetch --unshallow");
    sandbox.ok("apply ci").says("1 updated");
}

#[test]
fn rewritten_history_needs_force_only_once() {
    let sandbox = repository();
    sandbox.ok("apply source");
    git(&sandbox, "-C source commit --amend -m reworded");
    sandbox
        .exits(1, "apply source")
        .says("use --force if it was amended");
    sandbox.ok("apply source --force");
    commit(&sandbox, 2);
    sandbox.ok("apply source").says("1 updated");
}
