//! Which files of a Terraform folder are stored, and how variables reach it.

use serde_json::{Value, json};
use trimtab_backends::store::contents;
use trimtab_schemas::terraform::Code;

use super::{PATH, by_hand, declare, with_tofu};
use crate::support::{Sandbox, block_on};

fn module(sandbox: &Sandbox, fields: &str) {
    sandbox.write(
        "source/module.yaml",
        &format!("kind: Module\ntype: aws/thing\nretry: {{attempts: 1}}\n{fields}"),
    );
}

fn outputs(sandbox: &Sandbox) -> Value {
    sandbox.json(&format!("outputs {PATH}"))
}

fn stored_files(sandbox: &Sandbox) -> Vec<String> {
    block_on(async {
        let store = sandbox.store().await;
        let record = store
            .get(&PATH.parse().unwrap())
            .await
            .unwrap()
            .unwrap()
            .unwrap();
        let code = record
            .desired
            .declared
            .module
            .program
            .terraform()
            .unwrap()
            .code
            .as_ref()
            .unwrap();
        contents::load::<Code>(&*store, code)
            .await
            .unwrap()
            .into_keys()
            .collect()
    })
}

#[test]
fn a_module_above_the_root_brings_its_own_files_and_not_the_rest_of_its_repository() {
    let sandbox = with_tofu();
    let module_code = r#"
        module "inner" { source = "./modules/inner" }
        output "text" { value = "${file("${path.module}/texts/${module.inner.name}")} ${module.inner.name}" }"#;
    let root_code = r#"
        module "whole" { source = "../../" }
        output "text" { value = "${module.whole.text} ${file("../../../${"extra"}/b.json")}" }"#;
    for (file, text) in [
        ("main.tf", module_code),
        ("texts/a.json", "first"),
        (
            "modules/inner/main.tf",
            r#"output "name" { value = "a.json" }"#,
        ),
        ("modules/unused/main.tf", "not even Terraform"),
        ("examples/full/main.tf", root_code),
        ("examples/other/main.tf", ""),
        ("docs/guide.md", ""),
    ] {
        sandbox.write(&format!("source/{file}"), text);
    }
    sandbox.write("extra/b.json", "second");
    module(&sandbox, "terraform: examples/full\nfiles: [../extra]");
    declare(&sandbox, "", "");
    sandbox.up(0);
    assert_eq!(outputs(&sandbox)["text"], "first a.json second");
    let files = [
        "../../../extra/b.json",
        "../../main.tf",
        "../../modules/inner/main.tf",
        "../../texts/a.json",
        "main.tf",
    ];
    assert_eq!(stored_files(&sandbox), files);

    sandbox.edit("source/main.tf", "./modules/inner", "./modules/iner");
    sandbox
        .exits(1, "validate source")
        .says("main.tf:2: cannot read the module ./modules/iner");
}

#[test]
fn what_git_would_commit_is_stored_and_ignored_variables_are_an_error() {
    let sandbox = with_tofu();
    by_hand(&sandbox, "", "git init --quiet");
    sandbox.write(
        ".gitignore",
        "*-key.json\r\n*.tfvars\nbuild/\n*_override.tf\n",
    );
    sandbox.write(
        "source/code/main.tf",
        r#"output "policy" { value = file("${path.module}/../../policy.txt") }"#,
    );
    for file in [
        "gcp-key.json",
        "build/big",
        "site/.well-known/a",
        ".terraform/x",
        "old.tfstate.backup",
        "common.auto.tfvars",
    ] {
        sandbox.write(&format!("source/code/{file}"), "");
    }
    sandbox.write("policy.txt", "");
    sandbox.write("other-key.json", "");
    by_hand(
        &sandbox,
        "source/code",
        "ln -s ../../other-key.json linked.json",
    );
    module(&sandbox, "terraform: code");
    declare(&sandbox, "", "");
    sandbox
        .exits(1, "validate source")
        .says("common.auto.tfvars: git ignores it")
        .says("git add -f");

    by_hand(&sandbox, "", "git add -f source/code/common.auto.tfvars");
    sandbox.ok("apply source");
    assert_eq!(
        stored_files(&sandbox),
        [
            "../../policy.txt",
            "common.auto.tfvars",
            "main.tf",
            "site/.well-known/a"
        ]
    );

    sandbox.write("source/code/backend_override.tf", "");
    sandbox
        .exits(1, "validate source")
        .says("backend_override.tf: git ignores it");
}

#[test]
fn the_spec_wins_over_every_file_of_variables_with_either_tool() {
    for tool in ["tofu", "terraform"] {
        let sandbox = with_tofu();
        let code = r#"
            variable "a" {}
            variable "b" {}
            variable "c" {}
            variable "token" { ephemeral = true }
            resource "terraform_data" "it" {
              provisioner "local-exec" { command = "cat /proc/$PPID/comm >${var.c}; echo ${var.token} >>${var.c}" }
            }
            output "all" { value = "${var.a} ${var.b}" }"#;
        sandbox.write("source/code/main.tf", code);
        sandbox.write(
            "source/code/terraform.tfvars",
            "a = \"default\"\nb = \"default\"",
        );
        sandbox.write("source/code/zz.auto.tfvars", "a = \"auto\"\nb = \"auto\"");
        sandbox.write(
            "source/vars/dev.tfvars.json",
            r#"{"a": "named", "b": "named"}"#,
        );
        module(
            &sandbox,
            &format!(
                "terraform: code\ntool: {tool}\nvar_files: ['../vars/{{account}}.tfvars.json']"
            ),
        );
        declare(
            &sandbox,
            &format!("a: spec, token: t, c: {:?}", sandbox.file("ran")),
            "",
        );
        sandbox.up(0);
        assert_eq!(
            (outputs(&sandbox), sandbox.read("ran")),
            (json!({"all": "spec named"}), format!("{tool}\nt\n"))
        );
    }
}

#[test]
fn a_spec_that_would_not_reach_the_folder_as_written_is_an_error_with_its_line() {
    let sandbox = with_tofu();
    sandbox.write(
        "source/code/variables.tf",
        "variable \"replicas\" { default = 1 }\nvariable \"engine\" {}",
    );
    module(&sandbox, "terraform: code");
    sandbox.declare(&[format!(
        "kind: Resource\npath: {PATH}\nspec:\n  replica: 4\n  engine: {{version: 8.0}}"
    )]);
    let ran = sandbox.exits(1, "validate source");
    ran.says(
        "resources.yaml:4: spec: its Terraform folder has no variable `replica`; did you mean `replicas`?",
    );
    ran.says("resources.yaml:5: spec: Terraform reads `8.0` as 8");
}

#[test]
fn the_working_directory_has_the_folders_name_and_stays_through_a_move_and_a_rename() {
    for tool in ["tofu", "terraform"] {
        let sandbox = with_tofu();
        let code = r#"
            resource "terraform_data" "it" { triggers_replace = [path.cwd, abspath("${path.module}/main.tf")] }
            output "name" { value = "${basename(dirname(path.cwd))}-${basename(path.cwd)}" }"#;
        sandbox.write("source/prod/web/main.tf", code);
        sandbox.write(
            "source/prod/web/common.tf",
            r#"module "common" { source = "../../common" }"#,
        );
        sandbox.write("source/common/main.tf", "");
        module(&sandbox, &format!("terraform: prod/web\ntool: {tool}"));
        declare(&sandbox, "", "");
        sandbox.up(0);
        assert_eq!(outputs(&sandbox)["name"], "prod-web");

        by_hand(&sandbox, "source", "mv prod live");
        sandbox.write("source/live/web/more.tf", "");
        sandbox.edit("source/module.yaml", "prod/web", "live/web");
        sandbox.declare(&[format!(
            "{{kind: Resource, path: aws/dev/thing/b, moved_from: {PATH}}}"
        )]);
        sandbox.ok("plan source --run").says("no changes");
        sandbox.up(0);
        sandbox.ok("logs aws/dev/thing/b").says("no changes");
    }
}
