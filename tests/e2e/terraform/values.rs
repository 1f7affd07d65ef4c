//! The values in a Terraform plan: what is shown, what is hidden, and what an approval covers.

use serde_json::{Value, json};

use super::{PATH, approve, declare, declare_module, why, with_tofu};

#[test]
fn a_held_plan_shows_its_values_and_the_edits_since_the_last_apply() {
    let sandbox = with_tofu();
    declare_module(&sandbox, "", "");
    declare(&sandbox, "name: first, key: a", "");
    sandbox.up(0);
    declare(&sandbox, "name: first, key: b", "");
    sandbox.write(
        "source/code/extra.tf",
        "resource \"terraform_data\" \"added\" { input = 7 }",
    );
    let replaced = "replace terraform_data.thing\n      ~ triggers_replace: \"a\" → \"b\"  # forces replacement";
    sandbox
        .exits(1, "plan source --run --fail-on replace")
        .says(replaced)
        .says("~ module.terraform: extra.tf is added");
    sandbox.up(1);
    declare(&sandbox, "name: first, key: c", "");
    sandbox.up(1);

    let row = why(&sandbox);
    assert_eq!(
        row["changes"]["objects"][0]["attributes"][0],
        json!({"name": "triggers_replace", "old": "\"a\"", "new": "\"c\"", "forces_replacement": true})
    );
    assert_eq!(
        row["since_applied"][1]["files"],
        json!({"extra.tf": "added"})
    );
    sandbox
        .ok(&format!("why {PATH}"))
        .says("~ spec.key: \"a\" → \"c\"")
        .says("+ input: 7")
        .says("~ id: \"");
    let server = sandbox.spawn("serve --listen 127.0.0.1:0");
    let plans: Value = reqwest::blocking::get(server.url() + "/api/v1/plans")
        .unwrap()
        .json()
        .unwrap();
    assert_eq!(
        [&plans[0]["changes"], &plans[0]["since_applied"]],
        [&row["changes"], &row["since_applied"]]
    );

    approve(&sandbox);
    sandbox.up(0);
    assert_eq!(
        json!([why(&sandbox)["changes"], why(&sandbox)["since_applied"]]),
        json!([null, []])
    );
    declare_module(&sandbox, "approval: always", "");
    declare(&sandbox, "name: first, key: c", "delete: true");
    sandbox.up(1);
    sandbox
        .ok(&format!("why {PATH}"))
        .says("delete terraform_data.thing")
        .says("- triggers_replace: \"c\"");
}

#[test]
fn a_plan_with_values_that_differ_each_time_can_be_approved_but_not_for_other_actions_or_values() {
    let sandbox = with_tofu();
    let code = |marker: &str| {
        format!(
            "resource \"terraform_data\" \"clock\" {{ input = [plantimestamp(), timestamp(), uuid()] }}\n\
         resource \"terraform_data\" \"read\" {{\n  count = length(file({marker:?}))\n  input = file({marker:?})\n}}\n\
         output \"at\" {{ value = \"${{plantimestamp()}} ${{var.key}}\" }}"
        )
    };
    let outside = sandbox.file("control/outside");
    declare_module(
        &sandbox,
        "approval: always",
        &code(outside.to_str().unwrap()),
    );
    declare(&sandbox, "name: first, key: a", "");
    sandbox.write("control/outside", "x");
    sandbox.up(1);
    for changed in ["y", "yy"] {
        approve(&sandbox);
        sandbox.write("control/outside", changed);
        sandbox.up(1).says("the approved plan is out of date");
    }
    approve(&sandbox);
    sandbox.up(0);
}

#[test]
fn a_cut_plan_keeps_every_destructive_line() {
    let sandbox = with_tofu();
    let code = "resource \"terraform_data\" \"many\" {\n  count = 150\n  triggers_replace = var.key\n  input = [for n in range(3) : {text = format(\"%900s\", var.key)}]\n}";
    declare_module(&sandbox, "", code);
    declare(&sandbox, "name: first, key: a", "");
    sandbox.up(0);
    declare(&sandbox, "name: first, key: b", "");
    sandbox.up(1);
    let text = sandbox
        .ok(&format!("why {PATH}"))
        .says("attributes cut from this plan")
        .out
        .clone();
    assert_eq!(
        ["| replace ", "# forces replacement"].map(|part| text.matches(part).count()),
        [151, 151]
    );
    assert!(why(&sandbox)["changes"].to_string().len() < 400_000);
}

#[test]
fn an_approval_covers_the_stable_part_of_a_value_that_also_holds_a_time() {
    let sandbox = with_tofu();
    let outside = sandbox.file("control/outside");
    let code = format!(
        "resource \"terraform_data\" \"policy\" {{ input = jsonencode({{at = plantimestamp(), role = file({outside:?}), key = var.key}}) }}"
    );
    declare_module(&sandbox, "approval: always", &code);
    declare(&sandbox, "name: first, key: a", "");
    sandbox.write("control/outside", "reader");
    sandbox.up(1);
    approve(&sandbox);
    sandbox.write("control/outside", "admin");
    sandbox.up(1).says("the approved plan is out of date");
    approve(&sandbox);
    sandbox.up(0);
}
