//! The example in the README.

use std::fs;

use crate::support::{Sandbox, Setup, eventually};

const PATHS: [&str; 4] = [
    "local/dev/ca/root",
    "local/dev/certificate/api",
    "local/dev/certificate/web",
    "local/dev/bundle/site",
];

on_every_setup!(it_converges_on_three_workers_that_are_killed_in_mid_run);

fn copy_example(sandbox: &Sandbox) {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/quickstart");
    assert!(
        sandbox
            .program("cp")
            .args(["-R", example, "example"])
            .status()
            .unwrap()
            .success()
    );
    let _ = fs::remove_dir_all(sandbox.file("example/.out"));
}

fn edit(sandbox: &Sandbox, file: &str, from: &str, to: &str) {
    assert!(sandbox.read(file).contains(from));
    sandbox.write(file, &sandbox.read(file).replace(from, to));
}

fn run_counts(sandbox: &Sandbox) -> [usize; 4] {
    PATHS.map(|path| sandbox.column(&format!("history {path}"), "run_id").len())
}

/// The issuer of the bundle's first certificate, once openssl has verified it.
fn verified_issuer(sandbox: &Sandbox) -> String {
    let bundle = sandbox.json("outputs local/dev/bundle/site")["file"]
        .as_str()
        .unwrap()
        .to_owned();
    sandbox.write(
        "ca.pem",
        sandbox.json("outputs local/dev/ca/root")["certificate"]
            .as_str()
            .unwrap(),
    );
    assert!(
        sandbox
            .program("openssl")
            .args(["verify", "-CAfile", "ca.pem", &bundle])
            .output()
            .unwrap()
            .status
            .success()
    );
    String::from_utf8(
        sandbox
            .program("openssl")
            .args(["x509", "-noout", "-issuer", "-in", &bundle])
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap()
}

#[test]
fn it_works_with_no_settings_does_nothing_twice_and_follows_edits_in_order() {
    let mut sandbox = Sandbox::local();
    sandbox.env.retain(|name, _| name == "PATH");
    copy_example(&sandbox);
    sandbox.ok("up example").says("4 ready; 4 ran");
    assert!(verified_issuer(&sandbox).contains("Quickstart Root CA"));
    sandbox.ok("up example").says("nothing ran");
    assert_eq!(run_counts(&sandbox), [1; 4]);

    edit(
        &sandbox,
        "example/resources.yaml",
        "Quickstart Root CA",
        "Second CA",
    );
    sandbox.ok("up example");
    assert!(verified_issuer(&sandbox).contains("Second CA"));
    assert_eq!(run_counts(&sandbox), [2; 4]);
    let time = |path, field| {
        serde_json::from_value::<trimtab_schemas::Timestamp>(
            sandbox.column(&format!("history {path}"), field).remove(0),
        )
        .unwrap()
    };
    for (parent, dependant) in [(0, 1), (0, 2), (1, 3), (2, 3)] {
        assert!(time(PATHS[parent], "ended_at") <= time(PATHS[dependant], "started_at"));
    }

    edit(
        &sandbox,
        "example/resources.yaml",
        "web.example.test",
        "www.example.test",
    );
    sandbox.ok("up example");
    assert_eq!(run_counts(&sandbox), [2, 2, 3, 3]);

    edit(
        &sandbox,
        "example/resources.yaml",
        "\nspec:",
        "\ndelete: true\nspec:",
    );
    sandbox.ok("up example").says("4 deleted");
    assert_eq!(
        fs::read_dir(sandbox.file("example/.out")).unwrap().count(),
        0
    );
    assert_eq!(sandbox.read(".trimtab/secrets.json"), "{}");
}

fn it_converges_on_three_workers_that_are_killed_in_mid_run(setup: Setup) {
    let sandbox = Sandbox::new(setup);
    copy_example(&sandbox);
    let pause = "echo >>../started; n=0; while [ -e ../hold ] && [ $((n += 1)) -lt 1200 ]; do sleep 0.1; done\nhost=";
    edit(&sandbox, "example/modules/certificate.sh", "host=", pause);
    sandbox.write("hold", "");
    sandbox.ok("apply example");
    let workers = [(); 3].map(|()| sandbox.worker());
    eventually("both certificates are running", || {
        sandbox.read("started").len() == 2
    });
    drop(workers);

    let _workers = [(); 3].map(|()| sandbox.worker());
    fs::remove_file(sandbox.file("hold")).unwrap();
    sandbox.wait(0);
    assert_eq!(
        (run_counts(&sandbox), sandbox.read("started").len()),
        ([1; 4], 2)
    );
    assert!(verified_issuer(&sandbox).contains("Quickstart Root CA"));
}
