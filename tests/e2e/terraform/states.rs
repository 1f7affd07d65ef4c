//! Promise 10 for Terraform: a resource finds the state that it has, wherever that is, and shares it with no other.

use serde_json::{Value, json};

use super::{PATH, STATE, approve, by_hand, declare, id, new_bucket, with_tofu};
use crate::support::{Sandbox, Setup, server_variable};

const CODE: &str = r#"
variable "size" { default = 1 }
resource "terraform_data" "it" { input = var.size }
output "id" { value = terraform_data.it.id }
"#;

/// With S3 within reach, and a bucket there.
fn with_bucket() -> (Sandbox, String) {
    let (mut sandbox, url) = (with_tofu(), server_variable("AWS_ENDPOINT_URL_SQS"));
    sandbox.set("AWS_ENDPOINT_URL", &url);
    let account = "{kind: Account, name: aws/dev, connection: {region: us-east-1, credentials: {$secret: aws, field: credentials}}}";
    sandbox.write("source/account.yaml", account);
    sandbox.write("source/code/main.tf", CODE);
    module(&sandbox, "");
    declare(&sandbox, "", "");
    (sandbox, new_bucket(&url))
}

fn module(sandbox: &Sandbox, more: &str) {
    sandbox.write(
        "source/module.yaml",
        &format!("kind: Module\ntype: aws/thing\nterraform: code\nretry: {{attempts: 1}}\n{more}"),
    );
}

fn own_backend(sandbox: &Sandbox, kind: &str, settings: &[(&str, &str)]) {
    let style = if kind == "s3" {
        "region = \"us-east-1\"\nuse_path_style = true\n"
    } else {
        ""
    };
    let settings = String::from_iter(
        settings
            .iter()
            .map(|(name, value)| format!("{name} = \"{value}\"\n")),
    );
    sandbox.write(
        "source/code/backend.tf",
        &format!("terraform {{\nbackend \"{kind}\" {{\n{style}{settings}}}\n}}\n"),
    );
}

fn in_bucket(bucket: &str) -> String {
    format!("backend: {{s3: {{bucket: {bucket}, region: us-east-1, use_path_style: true}}}}")
}

/// Applies the folder without trimtab, and gives the id of what that made.
fn made_by_hand(sandbox: &Sandbox, init: &str) -> Value {
    by_hand(sandbox, "source/code", init);
    by_hand(sandbox, "source/code", "tofu apply -auto-approve");
    by_hand(sandbox, "source/code", "tofu output -raw id").into()
}

#[test]
fn a_partial_block_is_completed_by_the_module_and_without_a_key_nothing_is_created() {
    let (sandbox, bucket) = with_bucket();
    own_backend(&sandbox, "s3", &[]);
    let first = made_by_hand(
        &sandbox,
        &format!("tofu init -backend-config=bucket={bucket} -backend-config=key=dev/a"),
    );
    sandbox
        .exits(1, "validate source")
        .says("its folder's s3 backend names no bucket");
    module(&sandbox, &format!("backend: {{s3: {{bucket: {bucket}}}}}"));
    sandbox.up(1).says("held").says("give its `key`");
    module(
        &sandbox,
        &format!("backend: {{s3: {{bucket: {bucket}, key: '{{account}}/{{identifier}}'}}}}"),
    );
    sandbox.up(0);
    assert_eq!(id(&sandbox), first);

    own_backend(&sandbox, "s3", &[("key", "another")]);
    sandbox.up(1).says("give different values for `key`");
}

#[test]
fn the_spec_reaches_a_variable_in_the_block() {
    let (sandbox, bucket) = with_bucket();
    own_backend(
        &sandbox,
        "s3",
        &[("bucket", &bucket), ("key", "size-${var.size}")],
    );
    sandbox.declare(&["a", "b"].map(|name| {
        format!("{{kind: Resource, path: aws/dev/thing/{name}, spec: {{size: {name}}}}}\n---\n")
    }));
    sandbox.up(0);
    by_hand(&sandbox, "source/code", "tofu init -var=size=a");
    assert_eq!(
        id(&sandbox),
        by_hand(&sandbox, "source/code", "tofu output -var=size=a -raw id")
    );
}

#[test]
fn two_resources_are_refused_one_state_also_across_sources() {
    let (sandbox, bucket) = with_bucket();
    own_backend(&sandbox, "s3", &[("bucket", &bucket), ("key", "one")]);
    let second = "{kind: Resource, path: aws/dev/thing/b, spec: {size: 2}}";
    sandbox.write("source/second.yaml", second);
    sandbox
        .exits(1, "validate source")
        .says("it would share one Terraform state with aws/dev/thing/b");
    sandbox.exits(1, "apply source");
    assert_eq!(sandbox.json("status"), json!([]));

    sandbox.write("source/second.yaml", "");
    sandbox.ok("apply source");
    let module = "{kind: Module, type: aws/thing, terraform: ../source/code}";
    sandbox.write(
        "other/all.yaml",
        &format!("[{{kind: Source, name: other}}, {module}, {second}]"),
    );
    sandbox
        .exits(1, "apply other")
        .says(&format!("where that of {PATH} is"));
}

#[test]
fn a_state_in_the_folder_is_used_where_it_is_and_refused_if_workers_could_not_share_it() {
    for path in [None, Some("../kept/a.tfstate")] {
        let (sandbox, _) = with_bucket();
        path.iter()
            .for_each(|path| own_backend(&sandbox, "local", &[("path", path)]));
        let first = made_by_hand(&sandbox, "tofu init");
        declare(&sandbox, "size: large", "");
        sandbox.up(0);
        assert_eq!(id(&sandbox), first);
        by_hand(
            &sandbox,
            "source/code",
            "tofu plan -detailed-exitcode -var=size=large",
        );

        let shared = Sandbox::new(Setup::Sqs);
        sandbox.write("source/account.yaml", "");
        shared
            .exits(1, &format!("apply {}", sandbox.file("source").display()))
            .says("workers cannot share");
    }
}

#[test]
fn a_state_follows_each_change_of_backend_with_either_tool() {
    for tool in ["tofu", "terraform"] {
        let (sandbox, bucket) = with_bucket();
        let set = |backend: &str, size: u8| {
            module(&sandbox, &format!("tool: {tool}\n{backend}"));
            declare(&sandbox, &format!("size: {size}"), "");
        };
        set("", 1);
        sandbox.up(0);
        let (first, local) = (id(&sandbox), sandbox.read(STATE));

        set(&in_bucket(&bucket), 2);
        sandbox
            .ok("plan source --run")
            .says("a run would carry it")
            .says("update terraform_data.it");
        assert_eq!(sandbox.read(STATE), local);
        sandbox.up(0);
        assert_eq!(id(&sandbox), first);
        sandbox
            .ok(&format!("why {PATH}"))
            .says(&format!("the s3 backend, bucket {bucket}"));

        set("", 3);
        sandbox.up(0);
        assert_eq!(id(&sandbox), first);
        assert!(sandbox.read(STATE).contains(first.as_str().unwrap()));
    }
}

#[test]
fn a_state_that_no_record_names_is_carried_to_a_new_backend() {
    let (sandbox, bucket) = with_bucket();
    let first = made_by_hand(&sandbox, "tofu init");
    module(&sandbox, &in_bucket(&bucket));
    sandbox.up(0);
    assert_eq!(id(&sandbox), first);

    let (sandbox, bucket) = with_bucket();
    sandbox.up(0);
    let first = id(&sandbox);
    sandbox.ok(&format!("forget {PATH}"));
    module(&sandbox, &in_bucket(&bucket));
    sandbox.up(0);
    assert_eq!(id(&sandbox), first);
}

#[test]
fn a_backend_that_holds_another_state_is_refused() {
    let (sandbox, bucket) = with_bucket();
    sandbox.up(0);
    own_backend(&sandbox, "s3", &[("bucket", &bucket), ("key", "taken")]);
    let other = made_by_hand(&sandbox, "tofu init");
    sandbox.up(1).says("which holds another state");
    assert_eq!(
        other,
        by_hand(&sandbox, "source/code", "tofu output -raw id")
    );
}

#[test]
fn a_root_that_people_ran_in_a_workspace_or_with_a_var_file_is_held_until_the_module_says_so() {
    let (sandbox, bucket) = with_bucket();
    own_backend(&sandbox, "s3", &[("bucket", &bucket), ("key", "state")]);
    sandbox.write("source/code/env/dev.tfvars", "size = 4");
    for line in [
        "tofu init",
        "tofu workspace new dev",
        "tofu apply -auto-approve -var-file=env/dev.tfvars",
    ] {
        by_hand(&sandbox, "source/code", line);
    }
    sandbox.up(1).says("its backend has other workspaces (dev)");
    module(&sandbox, "workspace: dve");
    sandbox
        .ok("plan source --run")
        .says("there is no workspace `dve`");
    assert!(!by_hand(&sandbox, "source/code", "tofu workspace list").contains("dve"));
    sandbox.up(1).says("its workspace `dve` holds no state");
    module(&sandbox, "workspace: '{account}'");
    sandbox.up(1).says("dev.tfvars is not read");
    module(
        &sandbox,
        "workspace: '{account}'\nvar_files: [env/dev.tfvars]",
    );
    sandbox.up(0);
    sandbox.ok(&format!("logs {PATH}")).says("no changes");
    assert_eq!(
        id(&sandbox),
        by_hand(&sandbox, "source/code", "tofu output -raw id")
    );
}

#[test]
fn a_renamed_resource_takes_its_state_along_and_leaves_none_for_the_next_at_its_path() {
    for is_in_s3 in [false, true] {
        let (sandbox, bucket) = with_bucket();
        module(
            &sandbox,
            &if is_in_s3 {
                in_bucket(&bucket)
            } else {
                String::new()
            },
        );
        sandbox.up(0);
        let first = id(&sandbox);
        let moved = format!("{{kind: Resource, path: aws/dev/thing/b, moved_from: {PATH}}}\n---\n");
        sandbox.declare(std::slice::from_ref(&moved));
        sandbox.ok("apply source");
        sandbox.declare(&[
            moved,
            format!("{{kind: Resource, path: {PATH}, spec: {{size: 2}}}}"),
        ]);
        sandbox.up(1).says("where that of aws/dev/thing/b is");
        sandbox.up(0);
        assert_eq!(sandbox.json("outputs aws/dev/thing/b")["id"], first);
        assert_ne!(id(&sandbox), first);
        assert_eq!(
            sandbox
                .json(&format!("outputs {PATH}"))
                .as_object()
                .unwrap()
                .len(),
            1
        );
    }
}

#[test]
fn a_person_may_approve_a_new_state_at_the_default_key() {
    let (sandbox, bucket) = with_bucket();
    own_backend(&sandbox, "s3", &[("bucket", &bucket)]);
    sandbox.up(1).says("held");
    approve(&sandbox);
    sandbox.up(0);
    by_hand(
        &sandbox,
        "source/code",
        &format!("tofu init -backend-config=key={PATH}/terraform.tfstate"),
    );
    assert_eq!(
        id(&sandbox),
        by_hand(&sandbox, "source/code", "tofu output -raw id")
    );
}

#[test]
fn a_destroy_removes_the_local_state_under_each_path_and_no_other() {
    for is_carried in [false, true] {
        let (sandbox, _) = with_bucket();
        let declared = |name: &str, rest: &str| {
            format!("{{kind: Resource, path: aws/dev/thing/{name}, {rest}}}\n---\n")
        };
        let up = |own: String| {
            sandbox.declare(&[own, declared("kept", "spec: {size: 3}")]);
            sandbox.up(0);
        };
        up(declared("old", ""));
        up(declared("new", "moved_from: aws/dev/thing/old"));
        if is_carried {
            sandbox.ok("request aws/dev/thing/new");
            sandbox.up(0);
        }
        up(declared("new", "delete: true"));
        let left =
            std::fs::read_dir(sandbox.file(".trimtab/terraform/state/aws/dev/thing")).unwrap();
        assert_eq!(
            Vec::from_iter(left.map(|entry| entry.unwrap().file_name())),
            ["kept"]
        );
    }
}

#[test]
fn a_new_resource_is_refused_the_stale_copy_that_a_rename_left() {
    let (sandbox, bucket) = with_bucket();
    module(
        &sandbox,
        &in_bucket(&bucket).replace("region", "key: '{account}/{identifier}', region"),
    );
    sandbox.up(0);
    let moved = format!("{{kind: Resource, path: aws/dev/thing/b, moved_from: {PATH}}}\n---\n");
    sandbox.declare(std::slice::from_ref(&moved));
    sandbox.up(0);
    sandbox.declare(&[
        moved,
        format!("{{kind: Resource, path: {PATH}, spec: {{size: 2}}}}"),
    ]);
    sandbox
        .up(1)
        .says("holds a stale copy of the state of aws/dev/thing/b");
}

#[test]
fn a_state_is_followed_if_the_run_that_carried_it_could_not_say_so() {
    for next in [PATH, "aws/dev/thing/c"] {
        let (sandbox, _) = with_bucket();
        sandbox.up(0);
        let (first, between) = (id(&sandbox), "aws/dev/thing/b");
        let memory = crate::support::block_on(async {
            sandbox
                .store()
                .await
                .get(&PATH.parse().unwrap())
                .await
                .unwrap()
                .unwrap()
                .unwrap()
                .observed
                .memory
        });
        sandbox.declare(&[format!(
            "{{kind: Resource, path: {between}, moved_from: {PATH}}}"
        )]);
        sandbox.up(0);
        sandbox.age(between, |record| {
            record.observed.memory = memory.clone();
            Some(())
        });
        sandbox.declare(&[format!(
            "{{kind: Resource, path: {next}, moved_from: {between}}}"
        )]);
        sandbox.up(0);
        assert_eq!(sandbox.json(&format!("outputs {next}"))["id"], first);
    }
}

#[test]
fn a_state_that_is_put_in_the_folder_after_a_failed_run_is_found() {
    let (sandbox, _) = with_bucket();
    let first = made_by_hand(&sandbox, "tofu init");
    by_hand(&sandbox, "source/code", "mv terraform.tfstate ../../aside");
    sandbox.write("source/code/more.tf", "variable \"needed\" {}");
    sandbox.up(1);
    by_hand(&sandbox, "source/code", "mv ../../aside terraform.tfstate");
    declare(&sandbox, "needed: here", "");
    sandbox.up(0);
    assert_eq!(id(&sandbox), first);
}

#[test]
fn a_state_in_a_folder_that_serves_several_resources_goes_to_one_of_them() {
    let (sandbox, bucket) = with_bucket();
    let first = made_by_hand(&sandbox, "tofu init");
    module(&sandbox, &in_bucket(&bucket));
    sandbox.write(
        "source/second.yaml",
        "{kind: Resource, path: aws/dev/thing/b, spec: {size: 2}}",
    );
    sandbox.up(1).says("nothing shows whose that is");
    let _worker = sandbox.worker();
    sandbox.ok(&format!("apply source --only {PATH} --wait --timeout 120s"));
    sandbox.ok("apply source --wait --timeout 120s");
    assert_eq!(id(&sandbox), first);
    assert_ne!(sandbox.json("outputs aws/dev/thing/b")["id"], first);
}

#[test]
fn a_state_under_any_name_is_not_stored_as_code() {
    let (sandbox, _) = with_bucket();
    own_backend(&sandbox, "local", &[("path", "state/prod.json")]);
    sandbox.up(0);
    sandbox.up(0).says("1 unchanged");
}

#[test]
fn a_workspaces_state_goes_to_a_new_backend_and_back_over_the_copy_that_it_left() {
    let (sandbox, bucket) = with_bucket();
    by_hand(&sandbox, "source/code", "tofu workspace new dev");
    let first = made_by_hand(&sandbox, "tofu init");
    for (size, backend) in [
        String::new(),
        in_bucket(&bucket),
        in_bucket(&bucket),
        String::new(),
    ]
    .iter()
    .enumerate()
    {
        module(&sandbox, &format!("workspace: dev\n{backend}"));
        declare(&sandbox, &format!("size: {size}"), "");
        sandbox.up(0);
        assert_eq!(id(&sandbox), first);
    }
}

#[test]
fn an_ignored_state_is_found_from_another_working_tree() {
    let (sandbox, _) = with_bucket();
    sandbox.write("source/.gitignore", "*.tfstate*\n.terraform\n");
    let first = made_by_hand(&sandbox, "tofu init");
    let commit = "git -c user.name=a -c user.email=a@example.test commit -qm all";
    for line in [
        "git init -q",
        "git add .",
        commit,
        "git worktree add -q ../other",
    ] {
        by_hand(&sandbox, "source", line);
    }
    sandbox.ok("up other");
    assert_eq!(id(&sandbox), first);
}
