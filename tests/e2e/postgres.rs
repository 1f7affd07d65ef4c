//! What is particular to PostgreSQL. The conformance suites and the storm cover the rest.

use std::process::Command;

use crate::support::{Sandbox, Setup, path, resource, server_variable};

#[track_caller]
fn tool(name: &str, arguments: &[&str]) -> String {
    let ran = Command::new(format!("{}/{name}", server_variable("TEST_POSTGRES_DIR")))
        .args(arguments)
        .output()
        .unwrap();
    assert!(ran.status.success(), "{ran:?}");
    String::from_utf8(ran.stdout).unwrap().trim().to_owned()
}

#[track_caller]
pub(crate) fn psql(url: &str, sql: &str) -> String {
    tool("psql", &["-XAtc", sql, url])
}

#[test]
fn tls_checks_the_certificate_and_no_failure_shows_the_password() {
    let mut sandbox = Sandbox::uninitialised(Setup::Postgres);
    let url = sandbox.env["TRIMTAB_STORE"].clone();
    let trusting = format!("{url}&sslrootcert={}", server_variable("TEST_CA_FILE"));
    let failures = [
        (url.clone(), "run `trimtab init`"),
        (format!("{url}&sslmode=require"), "sslrootcert=FILE"),
        (format!("{url}&sslrootcert=absent.pem"), "absent.pem"),
        (format!("{url}&sslmdoe=require"), "unknown"),
        (
            url.replace("hunter2-test", "hunter2-wrong"),
            "password authentication failed",
        ),
    ];
    for (address, cause) in failures {
        sandbox.set("TRIMTAB_STORE", address);
        let ran = sandbox.run("status");
        assert!(
            ran.says(cause).code != Some(0) && !ran.err.contains("hunter2"),
            "{ran:?}"
        );
    }
    assert!(!sandbox.ok("status --help").out.contains("hunter2"));

    sandbox.set("PGPASSWORD", "hunter2-test");
    for name in ["TRIMTAB_STORE", "TRIMTAB_QUEUE"] {
        sandbox.set(name, trusting.replace(":hunter2-test", ""));
    }
    sandbox.ok("init");
    sandbox.declare(&[resource("a", "")]);
    sandbox.up(0);
}

#[test]
fn a_user_who_owns_only_a_schema_runs_a_fleet_that_others_wake_with_sql() {
    let (mut sandbox, admin) = (
        Sandbox::uninitialised(Setup::Postgres),
        server_variable("TEST_POSTGRES_URL"),
    );
    let name = sandbox.name.clone();
    psql(
        &admin,
        &format!(r#"CREATE USER "{name}" PASSWORD 'own'; CREATE SCHEMA AUTHORIZATION "{name}""#),
    );
    let url = sandbox.env.remove("TRIMTAB_QUEUE").unwrap();
    sandbox.set(
        "TRIMTAB_STORE",
        url.replace("test:hunter2-test", &format!("{name}:own")),
    );
    sandbox.ok("init");
    sandbox.declare(&[resource("a", "")]);
    sandbox.up(0);
    let _worker = sandbox.worker();
    let message = format!(r#"{{"state_path": "{}", "request": true}}"#, path("a"));
    psql(
        &admin,
        &format!(
            r#"INSERT INTO "{name}".messages (body) VALUES (convert_to('{message}', 'UTF8'))"#
        ),
    );
    sandbox.await_runs(2);
}

#[test]
fn a_dump_that_is_taken_beside_a_worker_restores_the_fleet() {
    let (sandbox, admin) = (
        Sandbox::new(Setup::Postgres),
        server_variable("TEST_POSTGRES_URL"),
    );
    sandbox.declare(&[resource("a", "")]);
    let worker = sandbox.worker();
    sandbox.ok("apply source --wait --timeout 120s");
    let (before, dump) = (
        sandbox.json("history"),
        sandbox.file("trimtab.dump").display().to_string(),
    );
    tool(
        "pg_dump",
        &[
            "--format=custom",
            "--schema",
            &sandbox.name,
            "--file",
            &dump,
            &admin,
        ],
    );
    drop(worker);
    psql(
        &admin,
        &format!(r#"DROP SCHEMA "{}" CASCADE"#, sandbox.name),
    );
    tool("pg_restore", &["--dbname", &admin, &dump]);
    sandbox.up(0).says("nothing ran");
    assert_eq!(sandbox.json("history"), before);
}
