//! `examples/estate`, made by plain `tofu` and then taken over, as `docs/guides/takeover.md` describes.

use serde_json::{Value, json};

use super::{CREDENTIALS, by_hand, new_bucket, with_tofu};
use crate::support::git::git;
use crate::support::gitea::Gitea;
use crate::support::{Sandbox, server_variable};

const ENVIRONMENTS: [&str; 3] = ["dev", "stage", "prod"];
const ROOTS: [&str; 3] = ["network", "database", "app"];

fn each_root() -> impl Iterator<Item = (&'static str, &'static str)> {
    ENVIRONMENTS
        .into_iter()
        .flat_map(|environment| ROOTS.map(|root| (environment, root)))
}

/// The outputs of each root, which are the ids of all that it made, as plain `tofu` reads them.
fn ids(sandbox: &Sandbox, folder_of: impl Fn(&str, &str) -> String) -> Vec<Value> {
    each_root()
        .map(|(environment, root)| {
            by_hand(sandbox, &folder_of(environment, root), "tofu output -json")
                .parse()
                .unwrap()
        })
        .collect()
}

fn folder(environment: &str, root: &str) -> String {
    format!("estate/envs/{environment}/{root}")
}

/// Copies the example to `estate`, and applies each of its roots with plain `tofu`.
fn made_by_hand() -> Sandbox {
    let (mut sandbox, url) = (with_tofu(), server_variable("AWS_ENDPOINT_URL_SQS"));
    sandbox.set("AWS_ENDPOINT_URL", &url);
    let credentials =
        ENVIRONMENTS.map(|name| (format!("aws/{name}"), json!({"credentials": CREDENTIALS})));
    sandbox.write(
        ".trimtab/secrets.json",
        &Value::from_iter(credentials).to_string(),
    );
    by_hand(
        &sandbox,
        "",
        &format!(
            "cp -r {}/examples/estate estate",
            env!("CARGO_MANIFEST_DIR")
        ),
    );
    for environment in ENVIRONMENTS {
        let bucket = new_bucket(&url);
        for root in ROOTS {
            let (folder, file) = (
                folder(environment, root),
                folder(environment, root) + "/main.tf",
            );
            sandbox.write(
                &file,
                &sandbox
                    .read(&file)
                    .replace(&format!("estate-{environment}-tfstate"), &bucket),
            );
            by_hand(&sandbox, &folder, "tofu init");
            by_hand(&sandbox, &folder, "tofu apply -auto-approve");
        }
    }
    sandbox
}

#[test]
fn an_estate_is_taken_over_by_declarations_alone_and_survives_a_rename_and_an_edit_to_a_shared_module()
 {
    let sandbox = made_by_hand();
    let before = ids(&sandbox, folder);

    let preview = sandbox.json("plan estate/trimtab --run");
    let logs = preview
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["dry_run"]["log"].as_str().unwrap());
    assert!(
        !preview.to_string().contains(r#""forecast":true"#),
        "{preview:#}"
    );
    assert_eq!(
        logs.filter(|log| log.contains("no changes")).count(),
        9,
        "{preview:#}"
    );
    sandbox.ok("up estate/trimtab").says("9 ready");
    for (environment, root) in each_root() {
        sandbox
            .ok(&format!("logs aws/{environment}/stack/{root}"))
            .says("no changes");
    }

    by_hand(&sandbox, "estate/envs/prod", "mv database orders");
    let stacks = "estate/trimtab/stacks.yaml";
    sandbox.write(
        stacks,
        &sandbox
            .read(stacks)
            .replace("aws/prod/stack/database", "aws/prod/stack/orders"),
    );
    sandbox
        .exits(1, "plan estate/trimtab")
        .says("moved_from: aws/prod/stack/database");
    sandbox.edit(
        stacks,
        "path: aws/prod/stack/orders",
        "path: aws/prod/stack/orders\n  moved_from: aws/prod/stack/database",
    );
    sandbox
        .ok("up estate/trimtab")
        .says("1 moved")
        .says("9 ready");

    sandbox.edit("estate/modules/app/settings.tftpl", "info", "debug");
    let changed = sandbox.column("plan estate/trimtab", "path");
    assert_eq!(
        json!(changed),
        json!(ENVIRONMENTS.map(|name| format!("aws/{name}/stack/app")))
    );
    sandbox.ok("up estate/trimtab").says("9 ready");
    assert!(by_hand(&sandbox, "estate/envs/prod/app", "tofu state pull").contains("debug"));
    assert_eq!(
        ids(&sandbox, |environment, root| folder(environment, root)
            .replace("prod/database", "prod/orders")),
        before
    );
}

/// The destructive lines of a plan: each object, with the names and old values that force it.
fn destruction(changes: &Value) -> Value {
    let objects = changes["objects"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|object| object["destructive"] == true);
    objects
        .map(|object| {
            json!([
                object["action"],
                object["address"],
                object["attributes"][0]["name"],
                object["attributes"][0]["old"]
            ])
        })
        .collect()
}

#[test]
fn the_plans_that_are_held_after_a_merge_in_gitea_are_those_that_the_preview_showed() {
    let mut sandbox = made_by_hand();
    sandbox.set("TRIMTAB_WEBHOOK_SECRET", "hunter2-hook");
    let gitea = Gitea::start(&sandbox);
    let in_estate = |lines: &[&str]| {
        lines
            .iter()
            .for_each(|line| drop(git(&sandbox, "estate", line)))
    };
    let push = format!("push {} HEAD", gitea.url());
    in_estate(&[
        "init --initial-branch main",
        "add .",
        "commit --message Start",
        &push,
    ]);
    let follower = sandbox.spawn(&format!(
        "follow {} --branch main --path trimtab --interval 1d --listen 127.0.0.1:0",
        gitea.url()
    ));
    let hook = json!({"url": follower.url() + "/webhook", "content_type": "json", "secret": "hunter2-hook"});
    gitea.post(
        "hooks",
        json!({"type": "gitea", "active": true, "events": ["push"], "config": hook}),
    );
    let _worker = sandbox.worker();
    follower.await_log("9 created");
    sandbox.wait(0);

    sandbox.edit(
        "estate/envs/prod/network/terraform.tfvars",
        "0.0/16",
        "0.0/17",
    );
    in_estate(&[
        "switch --create narrow",
        "commit --all --message Narrow",
        &push,
    ]);
    let preview = sandbox.json("plan estate/trimtab --run");
    let summary = |row: &Value| {
        json!([
            row["path"],
            row["change"],
            row["dry_run"]["result"],
            row["dry_run"]["forecast"]
        ])
    };
    assert_eq!(
        Value::from_iter(preview.as_array().unwrap().iter().map(summary)),
        json!([
            ["aws/prod/stack/network", "update", "held", false],
            ["aws/prod/stack/database", "affected", "held", true],
            ["aws/prod/stack/app", "affected", "passed", true],
        ]),
        "{preview:#}"
    );
    assert_eq!(
        preview[0]["fields"][0]["files"],
        json!({"terraform.tfvars": "edited"})
    );
    let forcing =
        |row: usize| &preview[row]["dry_run"]["changes"]["objects"][0]["attributes"][0]["new"];
    assert!(forcing(0).as_str().unwrap().ends_with("/17\"") && forcing(1) == "(known after apply)");

    gitea.merge("narrow", "Narrow the network");
    follower.await_log("1 updated");
    for row in &preview.as_array().unwrap()[..2] {
        let path = row["path"].as_str().unwrap();
        sandbox.await_phase(path, "held");
        assert_eq!(sandbox.column("status --phase held", "path"), [path]);
        let why = sandbox.json(&format!("why {path}"));
        assert_eq!(
            destruction(&why["changes"]),
            destruction(&row["dry_run"]["changes"])
        );
        sandbox.ok(&format!(
            "approve {path} --plan {}",
            why["plan_id"].as_str().unwrap()
        ));
    }
    sandbox.wait(0);
    let entry = &sandbox.json("history aws/prod/stack/network")[0];
    assert!(
        entry["subject"]
            .as_str()
            .unwrap()
            .starts_with("Narrow the network")
            && entry["author"].is_string(),
        "{entry}"
    );
    assert!(!(sandbox.ok("status").out + &follower.log()).contains("hunter2"));
}
