//! A resource can always be deleted.

use serde_json::json;

use crate::support::{Sandbox, path, resource};

#[test]
fn a_destroy_whose_input_is_rejected_turns_to_the_last_good_one() {
    let sandbox = Sandbox::local();
    sandbox.script("a", r#"! grep -q huge "$INPUT_FILE" || exit 3"#);
    for (size, code) in [("small", 0), ("huge", 1), ("huger", 1)] {
        sandbox.declare(&[resource("a", &format!("spec: {{size: {size}}}"))]);
        sandbox.up(code);
    }
    sandbox.declare(&[resource("a", "delete: true")]);
    sandbox.up(0).says("1 deleted");
    assert_eq!(sandbox.input("a")["data"], json!({"size": "small"}));
    assert_eq!(
        sandbox
            .runs()
            .iter()
            .filter(|run| run.contains("Destroy"))
            .count(),
        3
    );
}

#[test]
fn a_destroy_that_fails_for_another_cause_keeps_the_input_of_the_apply_that_failed() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("a", "spec: {name: first}")]);
    sandbox.up(0);
    sandbox.script("a", "echo unhealthy; exit 1");
    sandbox.declare(&[resource("a", "spec: {name: second}")]);
    sandbox.up(1);
    sandbox.script(
        "a",
        r#"! grep -q second "$INPUT_FILE" || { echo throttled; exit 1; }"#,
    );
    sandbox.declare(&[resource("a", "delete: true")]);
    sandbox.up(1).says("throttled");

    sandbox.script("a", "");
    sandbox.ok(&format!("request {}", path("a")));
    sandbox.up(0).says("1 deleted");
    assert_eq!(sandbox.input("a")["data"], json!({"name": "second"}));
}

#[test]
fn why_gives_the_way_when_a_secret_has_gone_and_an_edit_of_the_spec_is_enough() {
    let sandbox = Sandbox::local();
    sandbox.write(
        ".trimtab/secrets.json",
        r#"{"team": {"password": "hunter2"}}"#,
    );
    let spec = "spec: {password: {$secret: team, field: password}}";
    sandbox.declare(&[resource("a", spec)]);
    sandbox.up(0);
    sandbox.write(".trimtab/secrets.json", "{}");
    sandbox.declare(&[resource("a", &format!("delete: true\n{spec}"))]);
    sandbox.up(1);
    sandbox
        .ok(&format!("why {}", path("a")))
        .says("of secret `team`")
        .says("or edit the spec");

    sandbox.declare(&[resource("a", "delete: true")]);
    sandbox.up(1);
    sandbox.declare(&[resource("a", "delete: true\nspec: {password: none}")]);
    sandbox.up(0).says("1 deleted");
    assert_eq!(sandbox.input("a")["data"], json!({"password": "none"}));
}

#[test]
fn up_waits_for_a_deletion_after_a_dependency_was_reversed() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[
        resource("a", &crate::support::after("b")),
        resource("b", ""),
    ]);
    sandbox.up(0);
    sandbox.switch("fail-a", true);
    sandbox.declare(&[
        resource("a", ""),
        resource("b", &crate::support::after("a")),
    ]);
    sandbox.up(1);
    sandbox.switch("fail-a", false);
    sandbox.declare(&["a", "b"].map(|name| resource(name, "delete: true")));
    sandbox.up(0).says("2 deleted");
}
