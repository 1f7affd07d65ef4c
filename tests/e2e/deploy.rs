//! What is in `deploy/`, but for its Terraform module.

mod chart;
mod comments;
mod monitoring;
#[cfg(feature = "node")]
mod node;
mod packaging;
mod producer;
mod release;

use std::process::Command;

pub(crate) fn file(name: &str) -> String {
    format!("{}/deploy/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Its standard output.
#[track_caller]
pub(crate) fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(
        output.status.success(),
        "{:?} failed:\n{out}{err}",
        command.get_program()
    );
    out
}

/// Its standard error.
#[track_caller]
pub(crate) fn fails(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(
        !output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stdout)
    );
    String::from_utf8(output.stderr).unwrap()
}
