//! The integrations of a tree other than external resources, on `examples/app-interface`.

#[cfg(feature = "servers")]
mod access;
mod declarations;
#[cfg(feature = "servers")]
mod estate;
#[cfg(feature = "servers")]
mod objects;
#[cfg(feature = "servers")]
mod ocm;

use serde_json::{Value, json};

use crate::support::Sandbox;
use crate::support::tree::vector;

const SHOP: &str = "source/data/namespaces/shop.yml";
pub(crate) const PROD: &str = "source/data/clusters/prod.yml";
const RESOURCES: &str = "kubernetes/prod/manifests/shop.openshift-resources";

/// What qontract-reconcile made of the example: its `objects`, from these `secrets`.
fn as_qontract_reconcile_left_it() -> Value {
    vector("app-interface-objects.json").parse().unwrap()
}

/// The example's secrets, by path.
fn secrets() -> Value {
    let mut secrets = as_qontract_reconcile_left_it()["secrets"].take();
    secrets["clusters/prod"] = json!({"token": "cluster-token-marker"});
    secrets["rhcs"] = json!({"password": "hunter2&marker"});
    secrets["ocm"] = json!({"secret": "client-secret-marker"});
    secrets["aws/network"] = json!({"aws_access_key_id": "test", "aws_secret_access_key": "test"});
    secrets
}

/// Puts the example in the sandbox. Its addresses become a closed port, so that nothing can call one.
pub(crate) fn with_example(sandbox: Sandbox) -> Sandbox {
    std::fs::remove_dir_all(sandbox.file("source")).unwrap();
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/app-interface");
    assert!(
        sandbox
            .program("cp")
            .args(["-R", example, "source"])
            .status()
            .unwrap()
            .success()
    );
    for (file, host) in [
        ("clusters/prod.yml", "api.prod.example.test:6443"),
        ("ocm/environment.yml", "ocm.example.test"),
        ("settings.yml", "ca.example.test"),
    ] {
        let file = format!("source/data/{file}");
        sandbox.write(&file, &sandbox.read(&file).replace(host, "127.0.0.1:1"));
    }
    sandbox.write(".trimtab/secrets.json", &secrets().to_string());
    sandbox
}

pub(crate) fn manage(sandbox: &Sandbox, integrations: &str) {
    sandbox.write(
        "source/trimtab/source.yaml",
        &format!("kind: Source\nintegrations: [{integrations}]\n"),
    );
}

fn append(sandbox: &Sandbox, file: &str, text: &str) {
    sandbox.write(file, &(sandbox.read(file) + text + "\n"));
}

#[cfg(feature = "servers")]
fn approve(sandbox: &Sandbox, path: &str) {
    let why = sandbox.ok(&format!("why {path}")).out;
    let plan = why
        .split("--plan ")
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap();
    sandbox.ok(&format!(
        "approve {path} --plan {}",
        plan.trim_end_matches('`')
    ));
}
