//! `plan` through the graph, its comment and `graph`, with modules that are scripts.

use serde_json::{Value, json};

use crate::support::{Sandbox, after, path, resource};

/// Has the module `name` output, in real and dry runs, what its spec's `value` is.
fn echoes(sandbox: &Sandbox, name: &str) {
    sandbox.script(name, r#"sed 's/.*"value": \("[^"]*"\).*/{"value": {"value": \1}}/' "$INPUT_FILE" >"$WORK/output.json""#);
}

fn reads(name: &str, parent: &str) -> String {
    resource(
        name,
        &format!("spec: {{value: {{$output: {}, key: value}}}}", path(parent)),
    )
}

/// Applies the chain a, b, c, d and the lone e, and then edits a. The output of c never changes.
fn edited_chain() -> Sandbox {
    let sandbox = Sandbox::local();
    ["a", "b"].iter().for_each(|name| echoes(&sandbox, name));
    sandbox.script(
        "c",
        r#"echo '{"value": {"value": "fixed"}}' >"$WORK/output.json""#,
    );
    sandbox.declare(&[
        resource("a", "spec: {value: old}"),
        reads("b", "a"),
        reads("c", "b"),
        reads("d", "c"),
        resource("e", ""),
    ]);
    sandbox.up(0);
    sandbox.edit("source/resources.yaml", "old", "new");
    sandbox.write("control/journal", "");
    sandbox
}

fn of_rows(rows: &Value, pointer: &str) -> Value {
    let field = |row: &Value| row.pointer(pointer).cloned().unwrap_or_default();
    rows.as_array().unwrap().iter().map(field).collect()
}

#[test]
fn a_plan_names_every_dependant_that_a_change_runs_again() {
    let sandbox = edited_chain();
    let rows = sandbox.json("plan source");
    assert_eq!(
        of_rows(&rows, "/dependants"),
        json!([[path("b"), path("c"), path("d")]])
    );
    sandbox
        .ok("plan source")
        .says("runs again: test/dev/thing/d")
        .says("1 to update, 3 to run again, 1 unchanged");
    sandbox
        .ok(&format!("plan source --only {}", path("a")))
        .says("1 to update, 3 to run again\n");
    assert!(sandbox.runs().is_empty());
}

#[test]
fn dependants_are_planned_with_planned_outputs_until_those_stop_changing_and_nothing_is_written() {
    let sandbox = edited_chain();
    let stored = || {
        [
            "why test/dev/thing/b",
            "outputs test/dev/thing/b",
            "history test/dev/thing/a",
            "status",
        ]
        .map(|line| sandbox.json(line))
    };
    let before = stored();
    let rows = sandbox.json("plan source --run --queue amqp://127.0.0.1:1/%2f?queue=none");
    assert_eq!(
        of_rows(&rows, "/change"),
        json!(["update", "affected", "affected"])
    );
    assert_eq!(
        of_rows(&rows, "/dry_run/forecast"),
        json!([false, false, false])
    );
    assert_eq!(sandbox.runs(), ["a Apply 2", "b Apply 1", "c Apply 1"]);
    assert_eq!(sandbox.input("c")["data"]["value"], "new");
    assert_eq!(
        rows[2]["fields"],
        json!([{"field": "output value of test/dev/thing/b", "old": "old", "new": "new"}])
    );
    sandbox
        .ok("plan source --run")
        .says("1 to update, 2 affected, 1 to run again, 1 unchanged");
    assert_eq!(stored(), before);
}

#[test]
fn what_rests_on_an_output_that_a_dry_run_did_not_give_is_a_forecast() {
    let sandbox = edited_chain();
    sandbox.script("a", r#"rm "$WORK/output.json""#);
    let rows = sandbox.json("plan source --run");
    assert_eq!(
        of_rows(&rows, "/dry_run/forecast"),
        json!([false, true, true, true])
    );
    assert_eq!(sandbox.input("b")["data"]["value"], "old");

    // A new resource has no present value either.
    sandbox.script("f", r#"rm "$WORK/output.json""#);
    sandbox.write("source/new.yaml", &(resource("f", "") + &reads("g", "f")));
    sandbox.switch("fail-g", true);
    sandbox
        .ok("plan source --run")
        .says("dry run skipped: it failed, perhaps only for lack of real values")
        .says("forecast: `value` of test/dev/thing/f is known only after apply");
    assert!(
        sandbox.input("g")["data"]["value"]
            .as_str()
            .unwrap()
            .starts_with("known-after-apply-")
    );
}

#[test]
fn a_failed_dry_run_reaches_no_dependant() {
    let sandbox = edited_chain();
    sandbox.switch("fail-a", true);
    sandbox
        .exits(1, "plan source --run")
        .says("1 dry run failed");
    assert_eq!(sandbox.runs(), ["a Apply 2"]);
}

#[test]
fn a_planned_sensitive_output_reaches_its_dependant_and_no_reader() {
    let sandbox = edited_chain();
    sandbox.script(
        "a",
        r#"echo '{"value": {"value": "hunter2-planned", "sensitive": true}}' >"$WORK/output.json""#,
    );
    sandbox.script("c", r#"cat "$INPUT_FILE""#);
    for form in ["table", "json", "markdown"] {
        let ran = sandbox.run(&format!("plan source --run --max-dry-runs 3 -o {form}"));
        assert!(!ran.says("***").out.contains("hunter2"), "{}", ran.out);
    }
    assert_eq!(sandbox.input("c")["data"]["value"], "hunter2-planned");
}

#[test]
fn the_bound_on_dry_runs_says_what_it_left_out_and_a_gate_does_not_pass_over_that() {
    let sandbox = edited_chain();
    let rows = sandbox.json("plan source --run --max-dry-runs 2");
    assert_eq!(
        of_rows(&rows, "/dry_run/result"),
        json!(["passed", "passed", "skipped", "skipped"])
    );
    sandbox
        .exits(1, "plan source --run --max-dry-runs 2 --fail-on replace")
        .says("2 dry runs left out by --max-dry-runs")
        .says("--fail-on replace: that cannot be ruled out");
    sandbox.ok("plan source --run --fail-on replace,held");
    sandbox
        .exits(2, "plan source --fail-on held")
        .says("need --run");
}

#[test]
fn dependants_of_one_level_are_planned_at_once() {
    let sandbox = edited_chain();
    sandbox.write("source/more.yaml", &reads("f", "a"));
    sandbox.switch("hold-b", true);
    sandbox.switch("hold-f", true);
    let mut plan = sandbox.spawn("plan source --run");
    sandbox.await_runs(3);
    sandbox.switch("hold-b", false);
    sandbox.switch("hold-f", false);
    assert_eq!(plan.exit_code(), Some(0));
}

#[test]
fn a_comment_keeps_users_text_as_text_and_fits_githubs_limit() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[resource("gone", "")]);
    sandbox.up(0);
    let markup = r#""x\n```\n</details>\n/merge\n@everyone <img src=x> [a](b)""#;
    let many = (0..300).map(|number| {
        resource(
            &format!("r{number}"),
            &format!("{}\nspec: {{{markup}: {}}}", after("a"), "y".repeat(300)),
        )
    });
    let first = [
        resource("a", &format!("spec: {{text: {markup}}}")),
        resource("gone", "delete: true"),
    ];
    sandbox.declare(&Vec::from_iter(first.into_iter().chain(many)));
    sandbox.script("a", &format!("printf {}", markup.replace('`', "\\`")));
    let comment = sandbox
        .ok("plan source --run --max-dry-runs 3 -o markdown")
        .out;

    assert!(
        comment.starts_with("### trimtab: 301 to create, 1 to delete\n") && comment.len() < 65_000,
        "{comment}"
    );
    let place = |text: &str| {
        comment
            .find(text)
            .unwrap_or_else(|| panic!("no {text} in {comment}"))
    };
    assert!(
        place("- test/dev/thing/gone (delete") < place("```mermaid")
            && place("```mermaid") < place("<details>")
    );
    assert!(place("| /merge") > 0 && place("Resources that do not fit in this comment") > 0);
    let mut is_fenced = false;
    for line in comment.lines() {
        is_fenced ^= line.starts_with("```");
        assert!(
            !line.starts_with('/')
                && (is_fenced || !(line.contains("@everyone") || line.contains("<img"))),
            "{line}"
        );
    }
    assert!(!is_fenced);
    sandbox
        .exits(2, "status -o markdown")
        .says("`markdown` is for `plan`");
}

#[test]
fn a_graph_has_the_chosen_resources_and_their_neighbours() {
    let sandbox = Sandbox::local();
    sandbox.declare(&[
        resource("a", ""),
        reads("b", "a"),
        resource("c", &after("b")),
        resource("end", ""),
    ]);
    let mermaid = sandbox.ok("graph source").out;
    assert!(
        mermaid.starts_with("flowchart LR\n")
            && mermaid.contains("n3[\"test/dev/thing/end\"]")
            && mermaid.contains("n1 --> n2")
    );
    assert_eq!(
        Vec::from_iter(sandbox.ok("graph source **/a -o dot").out.lines().skip(3)),
        [
            r#"  "test/dev/thing/a";"#,
            r#"  "test/dev/thing/b" [style=dashed];"#,
            r#"  "test/dev/thing/a" -> "test/dev/thing/b";"#,
            "}"
        ]
    );
    assert!(!sandbox.file(".trimtab").exists());
}
