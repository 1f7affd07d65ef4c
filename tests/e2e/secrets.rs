//! Secret values reach modules. `leaks` shows that they reach nothing else.

#[cfg(feature = "servers")]
mod aws_identity;
mod digests;

use serde_json::json;

use crate::support::{Sandbox, Setup, path, resource};

const PASSWORD: &str = "marker-password-5c1e";
const TOKEN: &str = "marker-token-77ab";
const GENERATED: &str = "marker-generated-90fd";

pub(crate) fn sandbox(setup: Setup) -> Sandbox {
    let mut sandbox = Sandbox::new(setup);
    sandbox.set("TRIMTAB_SECRETS", "file://secrets.json");
    sandbox.write(
        "secrets.json",
        &json!({"team/db": {"password": PASSWORD, "token": TOKEN, "unused": "1"}}).to_string(),
    );
    sandbox.module("  TOKEN: {$secret: team/db, field: token}");
    sandbox.declare(&[
        resource(
            "db",
            "spec: {password: {$secret: team/db, field: password}}",
        ),
        resource(
            "app",
            &format!("spec: {{key: {{$output: {}, key: key}}}}", path("db")),
        ),
    ]);
    let outputs = json!({"key": {"value": GENERATED, "sensitive": true}, "url": {"value": format!("db://u:{PASSWORD}@h")}, "port": {"value": 5432}});
    sandbox.script(
        "db",
        &format!(r#"cat "$INPUT_FILE"; echo "$TOKEN"; echo '{outputs}' | tee "$WORK/output.json""#),
    );
    sandbox.script("app", r#"cat "$INPUT_FILE"; [ "$ACTION" = Destroy ]"#);
    sandbox
}

#[test]
fn values_reach_the_modules_and_are_shown_only_when_asked_for() {
    let sandbox = sandbox(Setup::Sqlite);
    let (db, app) = (path("db"), path("app"));
    sandbox.up(1);
    assert_eq!(
        (
            &sandbox.input("db")["data"]["password"],
            &sandbox.input("app")["data"]["key"]
        ),
        (&json!(PASSWORD), &json!(GENERATED))
    );
    sandbox.ok(&format!("logs {app}")).says(r#"{"key": "***"}"#);
    assert_eq!(
        sandbox.json(&format!("outputs {db}")),
        json!({"key": "<sensitive>", "url": "<sensitive>", "port": 5432})
    );
    assert_eq!(
        sandbox.json(&format!("outputs {db} --show-secrets"))["key"],
        GENERATED
    );
    sandbox.ok("render source --show-secrets").says(PASSWORD);
}

#[test]
fn a_changed_value_makes_a_new_generation_and_an_unread_one_does_not() {
    let sandbox = sandbox(Setup::Sqlite);
    sandbox.script("app", "");
    sandbox.up(0);
    let edit = |from: &str, to: &str| {
        sandbox.write(
            "secrets.json",
            &sandbox.read("secrets.json").replace(from, to),
        )
    };
    edit(r#""unused": "1""#, r#""unused": "2""#);
    assert_eq!(sandbox.json("plan source"), json!([]));
    edit(
        &format!(r#""password": "{PASSWORD}""#),
        r#""password": "rotated""#,
    );
    assert_eq!(sandbox.column("plan source", "path"), [path("db")]);
    sandbox.up(0);
    assert_eq!(sandbox.column("status", "generation"), [1, 2]);
    assert_eq!(sandbox.input("db")["data"]["password"], "rotated");
    assert_eq!(
        sandbox
            .read("secrets.json")
            .matches("trimtab/outputs/")
            .count(),
        1,
        "an earlier run's entry was kept"
    );
}

#[test]
fn a_missing_secret_stops_its_resource_at_apply_or_fails_its_run() {
    let sandbox = sandbox(Setup::Sqlite);
    let whole = sandbox.read("secrets.json");
    let without = whole.replace("\"password\"", "\"renamed\"");
    sandbox.write("secrets.json", &without);
    sandbox
        .exits(1, "apply source")
        .says("resources.yaml:2: test/dev/thing/db needs field `password` of secret `team/db`");
    assert_eq!(sandbox.json("status"), json!([]));

    sandbox.write("secrets.json", &whole);
    sandbox.ok("apply source");
    sandbox.write("secrets.json", &without);
    let _worker = sandbox.worker();
    sandbox
        .wait(1)
        .says("parked test/dev/thing/db: field `password` of secret `team/db` is not in");
    assert!(sandbox.runs().is_empty());
}

#[test]
fn a_destroy_still_gets_a_sensitive_output_that_its_parent_no_longer_gives() {
    let sandbox = sandbox(Setup::Sqlite);
    sandbox.script("app", "");
    sandbox.up(0);
    sandbox.script("db", "");
    sandbox.ok(&format!("request {}", path("db")));
    sandbox.up(1).says("has no output `key`");
    sandbox.declare(&[resource("db", ""), resource("app", "delete: true")]);
    sandbox.up(0).says("1 deleted");
    assert_eq!(sandbox.input("app")["data"]["key"], GENERATED);
    assert!(!sandbox.read("secrets.json").contains(GENERATED));
}
