//! Real git, run in a sandbox.

use super::Sandbox;

pub(crate) const AUTHOR: &str = "Test Author <author@example.test>";

/// Runs git in `folder`. `line` is split at spaces, and `_` stands for a space in an argument.
#[track_caller]
pub(crate) fn git(sandbox: &Sandbox, folder: &str, line: &str) -> String {
    let mut command = sandbox.program("git");
    command.args([
        "-c",
        "user.name=Test Author",
        "-c",
        "user.email=author@example.test",
    ]);
    let words = line.split(' ').map(|word| word.replace('_', " "));
    let output = command
        .args(words)
        .current_dir(sandbox.file(folder))
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "git {line}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

/// Commits the sandbox's source on the branch `main`, and returns the commit.
#[track_caller]
pub(crate) fn commit_source(sandbox: &Sandbox, subject: &str) -> String {
    let commit = format!("commit --message {}", subject.replace(' ', "_"));
    for line in ["init --initial-branch main", "add source", &commit] {
        git(sandbox, "", line);
    }
    git(sandbox, "", "rev-parse HEAD")
}
