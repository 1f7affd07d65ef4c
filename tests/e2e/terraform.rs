//! `terraform:` modules with real OpenTofu, whose `terraform_data` needs no provider.

mod estate;
mod folders;
mod interruptions;
mod on_call;
mod previews;
mod states;
mod upgrade;
mod values;

use rustix::process::Signal;
use serde_json::{Value, json};
use trimtab_backends::{Clock, SystemClock};

use crate::support::{Sandbox, eventually, server_variable, signal};

pub(crate) const PATH: &str = "aws/dev/thing/a";
pub(crate) const CREDENTIALS: &str =
    "[default]\naws_access_key_id = test\naws_secret_access_key = hunter2-key\n";
const STATE: &str = ".trimtab/terraform/state/aws/dev/thing/a/terraform.tfstate";
const CODE: &str = r#"
variable "name" {}
variable "key" {}
resource "terraform_data" "thing" {
  input            = var.name
  triggers_replace = var.key
}
output "key" { value = var.key }
output "id" { value = terraform_data.thing.id }
output "password" {
  value     = "hunter2-${var.name}"
  sensitive = true
}
"#;
/// Its first creation says which process OpenTofu is, and hangs.
const SLOW: &str = r#"
resource "terraform_data" "slow" {
  depends_on = [terraform_data.thing]
  provisioner "local-exec" {
    command = "[ -e $CONTROL/tofu ] || { echo $PPID >$CONTROL/pid; mv $CONTROL/pid $CONTROL/tofu; exec sleep 600; }"
  }
}
"#;

pub(crate) fn with_tofu() -> Sandbox {
    let mut sandbox = Sandbox::local();
    let [tofu, terraform] = ["TEST_TOFU_DIR", "TEST_TERRAFORM_DIR"].map(server_variable);
    sandbox.set(
        "PATH",
        format!("{tofu}:{terraform}:{}", sandbox.env["PATH"]),
    );
    sandbox.write(
        ".trimtab/secrets.json",
        &json!({"aws": {"credentials": CREDENTIALS}, "team": {"name": "hunter2-name"}}).to_string(),
    );
    sandbox
}

/// `more` may start with more of `env`.
pub(crate) fn declare_module(sandbox: &Sandbox, more: &str, more_code: &str) {
    let env = if more.contains("env:") {
        String::new()
    } else {
        format!("env:\n  CONTROL: {:?}", sandbox.file("control"))
    };
    sandbox.write(
        "source/module.yaml",
        &format!("kind: Module\ntype: aws/thing\nterraform: ./code\nretry: {{attempts: 1}}\n{env}\n{more}"),
    );
    sandbox.write("source/code/main.tf", &format!("{CODE}{more_code}"));
}

/// Runs a program in a folder of the sandbox, as a person would without trimtab.
#[track_caller]
fn by_hand(sandbox: &Sandbox, folder: &str, line: &str) -> String {
    let mut words = line.split(' ');
    let mut command = sandbox.program(words.next().unwrap());
    command
        .args(words)
        .current_dir(sandbox.file(folder))
        .env("CHECKPOINT_DISABLE", "1")
        .env("TF_INPUT", "0");
    let output = command
        .envs([
            ("AWS_ACCESS_KEY_ID", "test"),
            ("AWS_SECRET_ACCESS_KEY", "test"),
        ])
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{line}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn new_bucket(url: &str) -> String {
    let bucket = format!("state-{}", SystemClock.fresh_id());
    reqwest::blocking::Client::new()
        .put(format!("{url}/{bucket}"))
        .send()
        .unwrap()
        .error_for_status()
        .unwrap();
    bucket
}

/// Makes a bucket, and gives the end of a Module that keeps its state there.
pub(crate) fn in_s3(url: &str) -> String {
    let bucket = new_bucket(url);
    format!(
        "backend: {{s3: {{bucket: {bucket}, region: us-east-1, use_path_style: true}}}}
env:\n  AWS_ENDPOINT_URL: {url}\n  AWS_EC2_METADATA_DISABLED: true\n---
kind: Account\nname: aws/dev\nconnection: {{region: us-east-1, credentials: {{$secret: aws, field: credentials}}}}"
    )
}

pub(crate) fn declare(sandbox: &Sandbox, spec: &str, more: &str) {
    sandbox.declare(&[format!(
        "kind: Resource\npath: {PATH}\nspec: {{{spec}}}\n{more}"
    )]);
}

fn why(sandbox: &Sandbox) -> Value {
    sandbox.json(&format!("why {PATH}"))
}

pub(crate) fn approve(sandbox: &Sandbox) {
    sandbox.ok(&format!(
        "approve {PATH} --plan {} --reason agreed",
        why(sandbox)["plan_id"].as_str().unwrap()
    ));
}

fn id(sandbox: &Sandbox) -> Value {
    sandbox.json(&format!("outputs {PATH}"))["id"].clone()
}

fn state(sandbox: &Sandbox) -> Value {
    sandbox.read(STATE).parse().unwrap()
}

fn created(more: &str) -> (Sandbox, Value) {
    let sandbox = with_tofu();
    declare_module(&sandbox, more, "");
    declare(&sandbox, "name: one, key: a", "");
    sandbox.up(0);
    let id = id(&sandbox);
    (sandbox, id)
}

#[test]
fn it_creates_moves_and_destroys_and_an_empty_plan_is_not_applied() {
    let (sandbox, first) = created("");
    assert_eq!(
        sandbox.json(&format!("outputs {PATH}")),
        json!({"id": first, "key": "a", "password": "<sensitive>"})
    );
    assert_eq!(
        sandbox.json(&format!("outputs {PATH} --show-secrets"))["password"],
        "hunter2-one"
    );
    sandbox.ok("request **");
    sandbox.up(0);
    sandbox.ok(&format!("logs {PATH}")).says("no changes");

    let moved = "moved {\n from = terraform_data.thing\n to = terraform_data.renamed\n}";
    sandbox.write(
        "source/code/main.tf",
        &(CODE
            .replace(".thing", ".renamed")
            .replace("\"thing\"", "\"renamed\"")
            + moved),
    );
    sandbox
        .ok("plan source --run")
        .says("move terraform_data.renamed (was terraform_data.thing)");
    assert_eq!(state(&sandbox)["resources"][0]["name"], "thing");
    sandbox.up(0);
    assert_eq!(
        (&state(&sandbox)["resources"][0]["name"], id(&sandbox)),
        (&json!("renamed"), first)
    );

    sandbox.edit("source/code/main.tf", "output \"key\"", "output \"other\"");
    sandbox.up(0);
    assert_eq!(sandbox.json(&format!("outputs {PATH}"))["other"], "a");

    declare(&sandbox, "name: one, key: a", "delete: true");
    sandbox.up(0);
    assert_eq!(
        (sandbox.file(STATE).exists(), sandbox.json("status")),
        (false, json!([]))
    );
}

#[test]
fn a_replacement_is_held_until_that_very_plan_is_approved_and_shows_no_value() {
    let (sandbox, first) = created("");
    declare(&sandbox, "name: {$secret: team, field: name}, key: b", "");
    let dry = sandbox.run("plan source --run");
    sandbox
        .up(1)
        .says("held")
        .says("its plan would replace terraform_data.thing");
    let shown = sandbox.ok(&format!("why {PATH}"));
    shown
        .says("| replace terraform_data.thing")
        .says("trimtab approve");
    assert!(
        !format!("{shown:?}{:?}", dry.says("replace terraform_data.thing")).contains("hunter2")
    );
    sandbox
        .exits(1, &format!("approve {PATH} --plan 0123456789abcdef"))
        .says("is not the one that is held");
    assert_eq!(id(&sandbox), first);

    approve(&sandbox);
    sandbox.up(0);
    assert_ne!(id(&sandbox), first);
    assert!(
        sandbox
            .column(&format!("history {PATH}"), "reason")
            .contains(&json!("agreed"))
    );
}

#[test]
fn new_inputs_code_or_state_void_an_approval() {
    let (sandbox, first) = created("");
    declare(&sandbox, "name: one, key: b", "");
    sandbox.up(1);
    let changes: [&dyn Fn(); 3] = [
        &|| declare(&sandbox, "name: two, key: b", ""),
        &|| declare_module(&sandbox, "", "# A comment."),
        &|| {
            let mut state = state(&sandbox);
            state["serial"] = json!(99);
            sandbox.write(STATE, &state.to_string());
        },
    ];
    for change in changes {
        let approved = why(&sandbox)["plan_id"].clone();
        approve(&sandbox);
        change();
        sandbox.up(1).says("held");
        assert_ne!(why(&sandbox)["plan_id"], approved);
        assert_eq!(state(&sandbox)["outputs"]["id"]["value"], first);
    }
    declare(
        &sandbox,
        "name: two, key: b",
        "deletion_approvals: [{type: terraform_data, name: thing, expiration: 2020-01-01}]",
    );
    sandbox.up(1).says("held");
    sandbox.edit("source/resources.yaml", "2020", "2120");
    sandbox.up(0);
}

#[test]
fn drift_is_reported_or_mended_and_held_if_mending_would_replace() {
    let (sandbox, first) = created("drift: report\ndrift_interval: 1s");
    let _worker = sandbox.worker();
    let mut tainted = state(&sandbox);
    tainted["resources"][0]["instances"][0]["status"] = json!("tainted");
    // A drift check may be reading it.
    sandbox.write("state.json", &tainted.to_string());
    std::fs::rename(sandbox.file("state.json"), sandbox.file(STATE)).unwrap();
    eventually("a report", || {
        sandbox.json("status")[0]["reason"]
            .as_str()
            .unwrap()
            .contains("1 to replace")
    });
    assert_ne!(sandbox.json("status")[0]["phase"], "held");

    declare_module(&sandbox, "drift_interval: 1s", "");
    sandbox.ok("apply source");
    sandbox.await_phase(PATH, "held");
    assert_eq!(id(&sandbox), first);
    declare_module(
        &sandbox,
        "drift_interval: 1s\ndeletion: {allow_types: [terraform_data]}",
        "",
    );
    sandbox.ok("apply source");
    eventually("its replacement", || id(&sandbox) != first);
}

#[test]
fn a_missing_backend_or_an_invalid_cidr_is_refused_before_anything_is_stored() {
    let sandbox = Sandbox::new(crate::support::Setup::Sqs);
    declare_module(&sandbox, "", "");
    declare(&sandbox, "name: one, key: a", "");
    sandbox.exits(1, "apply source").says("backend");
    assert_eq!(sandbox.json("status"), json!([]));
    let spec = "{tags: {a: b}, cluster: {account: aws/dev, region: us-east-1, vpc_cidr: 10.1.0.0/16}, cidr_blocks: [10.0.0.1/8]}";
    sandbox.declare(&[format!("kind: Account\nname: aws/dev\nconnection: {{}}\n---\nkind: Resource\npath: aws/dev/tgw-attachment/a\nspec: {spec}")]);
    sandbox
        .exits(1, "validate source")
        .says("resources.yaml:7")
        .says("write 10.0.0.0/8");
}

#[test]
fn state_that_is_missing_is_refused() {
    let (sandbox, _) = created("");
    std::fs::remove_file(sandbox.file(STATE)).unwrap();
    sandbox.edit("source/module.yaml", "attempts: 1", "attempts: 5");
    declare(&sandbox, "name: one, key: a", "delete: true");
    sandbox.up(1).says("is missing or was replaced");
    assert_eq!(sandbox.json("status")[0]["attempts"], 1);
}

#[test]
fn approval_always_holds_a_destroy_too() {
    let (sandbox, _) = created("");
    declare_module(&sandbox, "approval: always", "");
    declare(&sandbox, "name: one, key: a", "delete: true");
    sandbox
        .ok("plan source --run")
        .says("dry run held: its Destroy needs approval");
    sandbox.up(1).says("its Destroy needs approval");
    assert_eq!(why(&sandbox)["plan"][0], "delete terraform_data.thing");
    assert!(!sandbox.ok(&format!("logs {PATH}")).out.contains("verdict"));
    assert_eq!(state(&sandbox)["resources"].as_array().unwrap().len(), 1);
    approve(&sandbox);
    sandbox.up(0);
    assert_eq!(
        (sandbox.file(STATE).exists(), sandbox.json("status")),
        (false, json!([]))
    );
}

#[test]
fn a_new_region_is_held_although_the_plan_is_empty() {
    let account =
        |region| format!("---\n{{kind: Account, name: aws/dev, connection: {{region: {region}}}}}");
    let (sandbox, first) = created(&account("us-east-1"));
    declare_module(&sandbox, &account("eu-west-1"), "");
    sandbox
        .up(1)
        .says("its region is now eu-west-1, but what it made stands in us-east-1");
    sandbox.ok("request **");
    sandbox.up(1).says("held");
    declare_module(&sandbox, &account("us-east-1"), "");
    sandbox.up(0);
    assert_eq!(id(&sandbox), first);
}

#[test]
fn the_store_holds_no_digest_of_its_variables_that_a_guess_could_be_tested_against() {
    let sandbox = with_tofu();
    declare_module(&sandbox, "", "");
    declare(&sandbox, "name: {$secret: team, field: name}, key: a", "");
    sandbox.up(0);
    let guess =
        trimtab_schemas::canonical::to_string(&json!([PATH, {"name": "hunter2-name", "key": "a"}]));
    let record =
        crate::support::block_on(async { sandbox.store().await.get(&PATH.parse().unwrap()).await });
    let inputs = trimtab_schemas::terraform::Memory::of(&record.unwrap().unwrap().unwrap())
        .unwrap()
        .inputs;
    assert_ne!(
        inputs.unwrap(),
        trimtab_schemas::canonical::sha256_hex(guess.as_bytes())
    );
}

#[test]
fn the_example_runs() {
    let sandbox = with_tofu();
    sandbox
        .ok(&format!(
            "up {}/examples/terraform",
            env!("CARGO_MANIFEST_DIR")
        ))
        .says("2 ready");
}

#[test]
fn an_error_that_no_retry_can_change_parks_at_once_and_the_resource_can_still_be_deleted() {
    let (sandbox, _) = created("");
    let rule = "variable \"size\" {\n validation {\n condition = var.size < 9\n error_message = \"Too large.\"\n }\n}";
    for tool in ["tofu", "terraform"] {
        for (code, size) in [
            (rule, ", size: 9"),
            (rule, ""),
            ("output \"o\" { value = local.absent }", ""),
            ("nonsense {}", ""),
        ] {
            declare_module(&sandbox, &format!("tool: {tool}"), code);
            sandbox.edit("source/module.yaml", "attempts: 1", "initial: 1h");
            declare(&sandbox, &format!("name: one, key: a{size}"), "");
            sandbox.up(1).says("1 parked");
        }
    }
    declare(&sandbox, "name: one, key: a", "delete: true");
    sandbox.up(0).says("1 deleted");
    assert!(!sandbox.file(STATE).exists());
}

#[test]
fn a_null_output_reaches_its_dependant() {
    let sandbox = with_tofu();
    sandbox.write("source/code/main.tf", "output \"none\" { value = null }");
    sandbox.declare(&[
        format!(
            "[{{kind: Module, type: aws/thing, terraform: code}}, {{kind: Resource, path: {PATH}}}]\n---\n"
        ),
        crate::support::resource("reader", &format!("spec: {{value: {{$output: {PATH}, key: none}}}}")),
    ]);
    sandbox.up(0);
    assert_eq!(sandbox.input("reader")["data"], json!({"value": null}));
}
