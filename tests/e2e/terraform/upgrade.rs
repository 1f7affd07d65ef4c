//! A Terraform resource that format 1 stored, as `tests/stored/write-terraform` made it.

use serde_json::Value;

use super::{PATH, STATE, id, with_tofu};

#[test]
fn it_keeps_its_state_and_its_working_directory_and_the_upgrade_starts_no_run() {
    let sandbox = with_tofu();
    sandbox.write("source/module.yaml", "");
    for (stored, place) in [
        ("sqlite.db", ".trimtab/trimtab.db"),
        ("secrets.json", ".trimtab/secrets.json"),
        ("terraform.tfstate", STATE),
        ("all.yaml", "source/all.yaml"),
        ("main.tf", "source/code/main.tf"),
    ] {
        sandbox.write(place, "");
        let fixture = format!(
            "{}/tests/stored/format-1-terraform/{stored}",
            env!("CARGO_MANIFEST_DIR")
        );
        std::fs::copy(fixture, sandbox.file(place)).unwrap();
    }
    sandbox.write("source/code/.gitignore", "*-key.json\n");
    sandbox.write("source/code/made-up-key.json", "{}\n");
    let first = sandbox.read(STATE).parse::<Value>().unwrap()["outputs"]["id"]["value"].take();

    for _ in 0..2 {
        sandbox.up(0).says("1 ready; nothing ran");
    }
    sandbox.edit(
        "source/code/main.tf",
        "output",
        "output \"more\" { value = 1 }\noutput",
    );
    sandbox.up(0).says("1 ran");
    assert_eq!(id(&sandbox), first);

    sandbox.edit("source/code/main.tf", "never-used", "../used");
    sandbox.up(0);
    sandbox
        .ok(&format!("logs {PATH}"))
        .says("carried its state")
        .says("no changes");
    assert!(
        sandbox
            .read("source/used.tfstate")
            .contains(first.as_str().unwrap())
    );
}
