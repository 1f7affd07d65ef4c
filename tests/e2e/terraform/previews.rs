//! `plan --run` through roots that read each other's outputs.

use serde_json::{Value, json};

use super::with_tofu;
use crate::support::Sandbox;

const NETWORK: &str = r#"
variable "cidr" {}
resource "terraform_data" "vpc" {
  triggers_replace = var.cidr
  input            = {subnets = ["a", "b"], port = 5432}
}
output "cidr" { value = var.cidr }
output "id" { value = terraform_data.vpc.id }
output "subnets" { value = terraform_data.vpc.output.subnets }
output "port" { value = terraform_data.vpc.output.port }
output "password" {
  value     = "hunter2-${var.cidr}"
  sensitive = true
}
"#;

/// Declares a root in `source/NAME`, with its state in `states/NAME`.
fn root(sandbox: &Sandbox, name: &str, code: &str, more: &str) {
    let state = sandbox.file("states/{identifier}");
    let module = format!(
        "kind: Module\ntype: aws/root\nterraform: ./{{identifier}}\nretry: {{attempts: 1}}\nbackend: {{local: {{path: {state:?}}}}}"
    );
    sandbox.write("source/module.yaml", &module);
    sandbox.write(&format!("source/{name}/main.tf"), code);
    sandbox.write(
        &format!("source/{name}.yaml"),
        &format!("kind: Resource\npath: aws/dev/root/{name}\n{more}"),
    );
}

fn with_network() -> Sandbox {
    let sandbox = with_tofu();
    root(&sandbox, "network", NETWORK, "spec: {cidr: 10.1.0.0/16}");
    sandbox
}

fn dry_run<'a>(rows: &'a Value, name: &str) -> &'a Value {
    let row = rows
        .as_array()
        .unwrap()
        .iter()
        .find(|row| row["path"] == format!("aws/dev/root/{name}"));
    &row.unwrap_or_else(|| panic!("no {name} in {rows:#}"))["dry_run"]
}

fn verdict(rows: &Value, name: &str) -> Value {
    json!([
        dry_run(rows, name)["result"],
        dry_run(rows, name)["forecast"]
    ])
}

#[test]
fn a_new_environment_is_previewed_with_stand_ins_of_the_types_that_its_variables_ask_for() {
    let sandbox = with_network();
    let code = "variable \"subnets\" { type = set(string) }\nvariable \"port\" { type = number }\n\
                resource \"terraform_data\" \"db\" {\n  for_each = var.subnets\n  input = var.port + 1\n}";
    let spec = "spec: {subnets: {$output: aws/dev/root/network, key: subnets}, port: {$output: aws/dev/root/network, key: port}}";
    root(&sandbox, "database", code, spec);
    let code = "variable \"cidr\" {}\nresource \"terraform_data\" \"rule\" { triggers_replace = var.cidr }";
    root(
        &sandbox,
        "firewall",
        code,
        "spec: {cidr: {$output: aws/dev/root/network, key: cidr}}",
    );
    let rows = sandbox.json("plan source --run");
    assert_eq!(
        ["network", "database", "firewall"].map(|name| verdict(&rows, name)),
        [
            json!(["passed", false]),
            json!(["passed", true]),
            json!(["passed", false])
        ],
        "{rows:#}"
    );
    assert!(!sandbox.file("states").exists());

    sandbox.up(0);
    sandbox.edit("source/network.yaml", "10.1", "10.2");
    sandbox.exits(1, "plan source --run --fail-on held")
        .says("replace terraform_data.rule\n      ~ triggers_replace: \"10.1.0.0/16\" → \"10.2.0.0/16\"")
        .says("forecast: `subnets` of aws/dev/root/network is known only after apply");

    sandbox.edit(
        "source/network/main.tf",
        "output \"cidr\"",
        "output \"range\"",
    );
    sandbox
        .exits(1, "plan source --run")
        .says("aws/dev/root/network would have no output `cidr`");
}

#[test]
fn remote_state_gives_planned_outputs_however_the_code_names_the_state() {
    for tool in ["tofu", "terraform"] {
        let sandbox = with_network();
        let states = sandbox.file("states").display().to_string();
        let reader = format!(
            "data \"terraform_remote_state\" \"all\" {{\n  for_each = toset([\"network\"])\n  backend = \"local\" # a comment\n  config = {{ path = \"{states}/${{each.key}}\" }}\n}}\n\
             output \"network\" {{ value = data.terraform_remote_state.all[\"network\"].outputs }}"
        );
        sandbox.write("source/reader/main.tf", &reader);
        let code = "module \"reader\" { source = \"../reader\" }\n\
                    resource \"terraform_data\" \"db\" {\n  triggers_replace = module.reader.network.id\n  input = {first = module.reader.network.subnets[0], password = module.reader.network.password}\n}";
        root(
            &sandbox,
            "database",
            code,
            "depends_on: [aws/dev/root/network]",
        );
        // The app's parent has no outputs, and it reads its grandparent's from a file in JSON syntax.
        root(&sandbox, "app", "", "depends_on: [aws/dev/root/database]");
        let app = json!({
            "data": {"terraform_remote_state": {"network": {"backend": "local", "config": {"path": format!("${{\"{states}\"}}/network")}}}},
            "resource": {"terraform_data": {"app": {"input": "${data.terraform_remote_state.network.outputs.cidr}"}}},
        });
        sandbox.write("source/app/main.tf.json", &app.to_string());
        sandbox.edit(
            "source/module.yaml",
            "retry:",
            &format!("tool: {tool}\nretry:"),
        );

        let rows = sandbox.json("plan source --run");
        assert_eq!(
            ["database", "app"].map(|name| verdict(&rows, name)),
            [json!(["passed", true]), json!(["passed", true])],
            "{rows:#}"
        );
        sandbox.up(0);
        sandbox.edit("source/network.yaml", "10.1", "10.2");
        let ran = sandbox.ok("plan source --run");
        ran.says("dry run held: its plan would replace terraform_data.db")
            .says("→ (known after apply)  # forces replacement")
            .says("update terraform_data.app\n      ~ input: \"10.1.0.0/16\" → \"10.2.0.0/16\"");
        assert!(
            !ran.out.contains("hunter2") && !ran.out.contains("known-after-apply"),
            "{}",
            ran.out
        );
    }
}

#[test]
fn a_preview_works_while_a_real_run_holds_the_lock_and_makes_no_workspace() {
    let sandbox = with_tofu();
    super::declare_module(&sandbox, "", super::SLOW);
    super::declare(&sandbox, "name: first, key: a", "");
    // Under another path, the preview does not wait for the run's work folder.
    sandbox.edit(
        "source/module.yaml",
        "retry:",
        &format!(
            "backend: {{local: {{path: {:?}}}}}\nretry:",
            sandbox.file("shared.tfstate")
        ),
    );
    let _up = sandbox.spawn("up source");
    crate::support::eventually("the apply", || sandbox.file("control/tofu").exists());
    sandbox.edit("source/resources.yaml", "thing/a", "thing/b");
    let elsewhere = "plan source --run --store sqlite://other.db";
    sandbox.ok(elsewhere).says("create terraform_data.slow");
    crate::support::signal(
        sandbox.read("control/tofu").trim().parse().unwrap(),
        rustix::process::Signal::INT,
    );

    super::declare_module(&sandbox, "workspace: new", "");
    sandbox
        .ok(elsewhere)
        .says("dry run held: its workspace `new` holds no state")
        .says("create terraform_data.thing");
    assert!(
        !sandbox
            .file(".trimtab/terraform/state/aws/dev/thing/b")
            .exists()
    );
}

/// A root that reads the network's state, at `path` below the sandbox, into an object.
fn reader_of(sandbox: &Sandbox, path: &str, output: &str) -> String {
    format!(
        "data \"terraform_remote_state\" \"n\" {{\n  backend = \"local\"\n  config = {{ path = {:?} }}\n}}\n\
         resource \"terraform_data\" \"first\" {{ triggers_replace = data.terraform_remote_state.n.outputs.{output} }}",
        format!("{}/{path}", sandbox.file("").display())
    )
}

#[test]
fn a_takeover_hides_the_sensitive_outputs_of_ancestors_that_are_not_stored_yet() {
    let mut sandbox = with_network();
    root(
        &sandbox,
        "app",
        &reader_of(&sandbox, "states/network", "password"),
        "depends_on: [aws/dev/root/network]",
    );
    sandbox.up(0);
    sandbox.set("TRIMTAB_HOME", sandbox.file("another-home").display());
    sandbox.set(
        "TRIMTAB_STORE",
        format!("sqlite://{}", sandbox.file("another.db").display()),
    );
    sandbox.edit("source/app/main.tf", "\"first\"", "\"second\"");
    let ran = sandbox.exits(1, "plan source --run --fail-on destroy");
    ran.says("create aws/dev/root/network")
        .says("delete terraform_data.first");
    assert!(!ran.out.contains("hunter2"), "{}", ran.out);
}

#[test]
fn a_plan_that_may_read_a_changing_ancestor_in_a_way_that_is_not_followed_is_a_forecast() {
    let sandbox = with_network();
    root(
        &sandbox,
        "between",
        "",
        "depends_on: [aws/dev/root/network]",
    );
    root(
        &sandbox,
        "app",
        &reader_of(&sandbox, "linked/network", "cidr"),
        "depends_on: [aws/dev/root/between]",
    );
    std::os::unix::fs::symlink("states", sandbox.file("linked")).unwrap();
    sandbox.up(0);
    sandbox.edit("source/network.yaml", "10.1", "10.2");
    assert_eq!(
        dry_run(&sandbox.json("plan source --run"), "app")["forecast"],
        true
    );
    sandbox.exits(1, "plan source --run --fail-on forecast");
}

#[test]
fn another_checkout_of_the_same_commit_shows_no_change() {
    let sandbox = with_network();
    sandbox.ok("apply source");
    assert!(
        sandbox
            .program("cp")
            .args(["-R", "source", "elsewhere"])
            .status()
            .unwrap()
            .success()
    );
    assert_eq!(sandbox.json("plan elsewhere"), json!([]));
}
