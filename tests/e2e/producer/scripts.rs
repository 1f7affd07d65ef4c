//! Editing a script that a Module's `command` names makes a new generation.

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::{Sandbox, resource};

/// Each run of the script adds a line to `source/runs.log`.
fn with_script(command: &str, more: &str) -> Sandbox {
    let sandbox = Sandbox::local();
    sandbox.write(
        "source/module.yaml",
        &format!("kind: Module\ntype: test/thing\ncommand: {command}\n{more}"),
    );
    sandbox.write("source/run", "echo first >>runs.log\n");
    set_permissions(sandbox.file("source/run"), Permissions::from_mode(0o755)).unwrap();
    sandbox.declare(&[resource("db", "")]);
    sandbox.up(0);
    sandbox
}

#[test]
fn an_edited_script_runs_again_and_a_file_that_it_writes_starts_nothing() {
    for command in ["[./run, runs.log]", "[sh, ./run, runs.log]"] {
        let sandbox = with_script(command, "");
        sandbox.ok("plan source").says("1 unchanged");
        sandbox.edit("source/run", "first", "second");
        sandbox.ok("plan source").says("~ module.scripts");
        sandbox.up(0);
        assert_eq!(
            sandbox.read("source/runs.log"),
            "first\nsecond\n",
            "{command}"
        );
    }
}

#[test]
fn a_record_with_no_digest_of_its_scripts_gets_one_without_a_run_or_a_rollout() {
    let sandbox = with_script("[./run]", "rollout: {waves: ['**/db']}");
    let database = rusqlite::Connection::open(sandbox.file(".trimtab/trimtab.db")).unwrap();
    let as_format_1 = "UPDATE records SET body = \
        json_remove(body, '$.desired.declared.module.scripts', '$.snapshot.module.scripts')";
    database.execute(as_format_1, []).unwrap();

    sandbox.ok("apply source").says("(starts no run)");
    let body: String = database
        .query_row("SELECT body FROM records", [], |row| row.get(0))
        .unwrap();
    let record = trimtab_schemas::Record::decode(&body).unwrap();
    assert_eq!((record.desired.generation, record.member), (1, None));
    sandbox.up(0);
    assert_eq!(sandbox.read("source/runs.log"), "first\n");

    sandbox.edit("source/run", "first", "second");
    sandbox.up(0);
    assert_eq!(sandbox.read("source/runs.log"), "first\nsecond\n");
}
