//! `examples/estate`, made by plain `tofu` and then taken over, as `docs/guides/takeover.md` describes.

use serde_json::{Value, json};

use super::{CREDENTIALS, by_hand, new_bucket, with_tofu};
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

#[test]
fn an_estate_is_taken_over_by_declarations_alone_and_survives_a_rename_and_an_edit_to_a_shared_module()
 {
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
    let folder = |environment: &str, root: &str| format!("estate/envs/{environment}/{root}");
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
    let before = ids(&sandbox, folder);

    let preview = sandbox.json("plan estate/trimtab --run");
    let logs = preview
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["dry_run"]["log"].as_str().unwrap());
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
