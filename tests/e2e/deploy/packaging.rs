//! The release archive and the Compose file.

use std::path::Path;

use serde_json::Value;

use super::{fails, file, succeeds};
use crate::support::{Sandbox, server_variable};

#[test]
fn the_archives_binary_runs_the_example_outside_the_checkout() {
    let sandbox = Sandbox::local();
    let arguments = [
        "--binary",
        env!("CARGO_BIN_EXE_trimtab"),
        "--out",
        "made here",
    ];
    // git may need its user's settings to trust the checkout.
    let home = std::env::vars().filter(|(name, _)| name == "HOME");
    let archive = succeeds(sandbox.program(file("archive")).args(arguments).envs(home));
    let archive = archive.trim();
    let sums = format!("{archive}.sha256");
    succeeds(
        sandbox
            .program("sha256sum")
            .args(["--check", &sums])
            .current_dir(sandbox.file("made here")),
    );
    succeeds(sandbox.program("tar").args(["-xf", archive]));

    let name = Path::new(archive)
        .file_name()
        .unwrap()
        .to_str()
        .unwrap()
        .strip_suffix(".tar.gz")
        .unwrap();
    assert!(
        name.starts_with(concat!("trimtab-", env!("CARGO_PKG_VERSION"), "-")),
        "{name}"
    );
    let root = sandbox.file(name);
    assert!(
        root.join("deploy/chart/Chart.yaml").exists()
            && !root.join("examples/quickstart/.out").exists()
    );
    let mut up = sandbox.program(root.join("trimtab"));
    up.env_clear()
        .env("PATH", &sandbox.env["PATH"])
        .current_dir(&root)
        .args(["up", "examples/quickstart"]);
    assert!(succeeds(&mut up).contains("4 ready; 4 ran"));
}

#[test]
fn the_chart_is_of_this_version() {
    let chart = std::fs::read_to_string(file("chart/Chart.yaml")).unwrap();
    assert!(chart.contains(concat!("\nappVersion: ", env!("CARGO_PKG_VERSION"), "\n")));
}

#[test]
fn the_compose_file_is_valid_needs_a_token_and_publishes_only_on_loopback() {
    let sandbox = Sandbox::local();
    let mut config = sandbox.program(server_variable("TEST_COMPOSE"));
    config.args([
        "--file",
        &file("compose.yaml"),
        "config",
        "--format",
        "json",
    ]);
    config
        .env("HOME", sandbox.file(""))
        .env("TRIMTAB_UID", "1000");
    assert!(fails(&mut config).contains("TRIMTAB_API_TOKEN"));
    let config: Value = succeeds(config.env("TRIMTAB_API_TOKEN", "token"))
        .parse()
        .unwrap();
    let services = config["services"].as_object().unwrap();
    let ports = services
        .values()
        .filter_map(|service| service["ports"].as_array())
        .flatten();
    assert_eq!(
        Vec::from_iter(ports.map(|port| &port["host_ip"])),
        ["127.0.0.1"]
    );
    assert!(
        Path::new(services["worker"]["volumes"][1]["source"].as_str().unwrap())
            .join("modules.yaml")
            .exists()
    );
}
