//! A run reads each parent's outputs from one run of it, and its copy of the sensitive ones goes when it is unused.

use serde_json::{Value, json};
use trimtab_backends::SystemClock;
use trimtab_backends::store::records;
use trimtab_schemas::{InputCopy, Record};

use crate::support::{Sandbox, block_on, eventually, path, resource};

const SECRETS: &str = ".trimtab/secrets.json";

/// `app`, with a spec that reads these outputs of `ca`.
fn app(keys: &[&str]) -> String {
    let fields = keys
        .iter()
        .map(|key| (key.to_string(), json!({"$output": path("ca"), "key": key})));
    resource("app", &format!("spec: {}", Value::Object(fields.collect())))
}

fn ca_gives(sandbox: &Sandbox, cert: u32, key: u32) {
    let outputs = json!({
        "cert": {"value": format!("cert-{cert}")},
        "key": {"value": format!("key-number-{key}"), "sensitive": true},
    });
    sandbox.script("ca", &format!(r#"echo '{outputs}' >"$WORK/output.json""#));
}

/// `app` has been applied with the first certificate and key.
fn applied() -> Sandbox {
    let sandbox = Sandbox::local();
    ca_gives(&sandbox, 1, 1);
    sandbox.declare(&[resource("ca", ""), app(&["cert", "key"])]);
    sandbox.up(0);
    assert!(has_copy(&sandbox));
    sandbox
}

/// Runs `ca` again, while a pause keeps `app` from following.
fn renew_alone(sandbox: &Sandbox, cert: u32, key: u32) {
    sandbox.ok("pause **/app");
    ca_gives(sandbox, cert, key);
    sandbox.ok("request **/ca");
    sandbox.up(1);
}

fn pair(sandbox: &Sandbox) -> [Value; 2] {
    ["cert", "key"].map(|key| sandbox.input("app")["data"][key].clone())
}

fn has_copy(sandbox: &Sandbox) -> bool {
    sandbox.read(SECRETS).contains("trimtab/inputs/")
}

/// Leaves `app` and its copy as format 1 stored them.
fn as_format_1(sandbox: &Sandbox) {
    let mut secrets: Value = sandbox.read(SECRETS).parse().unwrap();
    secrets[format!("trimtab/inputs/{}", path("app"))] =
        json!({format!("{} key", path("ca")): "key-number-1"});
    sandbox.write(SECRETS, &secrets.to_string());
    block_on(async {
        let store = sandbox.store().await;
        let record = records::get(&*store, &path("app").parse().unwrap())
            .await
            .unwrap()
            .unwrap();
        let unrecorded = |record: &Record| {
            let mut record = record.clone();
            record.observed.input_copy = InputCopy::Unknown;
            assert!(!record.encode().contains("input_copy"));
            Some(record)
        };
        records::update(&*store, &SystemClock, record, unrecorded)
            .await
            .unwrap();
    });
}

#[test]
fn a_drift_check_of_the_old_version_gets_a_matching_certificate_and_key() {
    let sandbox = Sandbox::local();
    let rollout = |soak: &str| format!("drift_interval: 1s\nrollout: {{waves: ['**/ca']{soak}}}");
    sandbox.module(&rollout(""));
    ca_gives(&sandbox, 1, 1);
    sandbox.declare(&[resource("ca", ""), app(&["cert", "key"])]);
    sandbox.script("app", r#"echo "$(cat "$INPUT_FILE")" >>"$CONTROL/inputs""#);
    sandbox.up(0);

    sandbox.module(&format!("  VERSION: 2\n{}", rollout(", soak: 1h")));
    ca_gives(&sandbox, 2, 2);
    sandbox.ok("apply source");
    let _worker = sandbox.worker();
    eventually("a check with the new key", || {
        sandbox.read("control/inputs").contains("key-number-2")
    });
    assert!(!sandbox.runs().contains(&"app Apply 2".to_owned()));
    for input in sandbox.read("control/inputs").lines() {
        assert_eq!(
            input.contains("cert-2"),
            input.contains("key-number-2"),
            "{input}"
        );
    }
}

#[test]
fn a_destroy_gets_the_pair_that_was_applied_unless_only_the_secret_has_changed() {
    for (cert, key, is_format_1) in [
        (2, "key-number-1", false),
        (2, "key-number-1", true),
        (1, "key-number-2", false),
    ] {
        let sandbox = applied();
        if is_format_1 {
            as_format_1(&sandbox);
        }
        renew_alone(&sandbox, cert, 2);
        sandbox.declare(&[resource("ca", ""), resource("app", "delete: true")]);
        sandbox.ok("plan source --run");
        assert_eq!(pair(&sandbox), ["cert-1", key], "the dry run");
        sandbox.ok("apply source");
        sandbox.ok("resume **/app");
        sandbox.up(0);
        assert_eq!(sandbox.runs().last().unwrap(), "app Destroy 2");
        assert_eq!(pair(&sandbox), ["cert-1", key]);
        assert!(!has_copy(&sandbox));
    }
}

#[test]
fn the_copy_goes_when_its_reference_is_edited_away() {
    for (keys, is_format_1) in [(&["cert"][..], false), (&[], false), (&["cert"], true)] {
        let sandbox = applied();
        if is_format_1 {
            as_format_1(&sandbox);
        }
        sandbox.declare(&[resource("ca", ""), app(keys)]);
        sandbox.up(0);
        assert!(!has_copy(&sandbox), "{keys:?}");
    }
}

#[test]
fn the_copy_goes_when_its_resource_is_forgotten() {
    let sandbox = applied();
    sandbox.ok(&format!("forget {}", path("app")));
    assert_eq!(
        (has_copy(&sandbox), sandbox.status("app")),
        (false, Value::Null)
    );
}

#[test]
fn a_copy_that_format_1_left_behind_goes_with_the_next_run_or_with_the_record() {
    for command in ["request", "forget"] {
        let sandbox = applied();
        sandbox.declare(&[resource("ca", ""), app(&[])]);
        sandbox.up(0);
        as_format_1(&sandbox);
        sandbox.ok(&format!("{command} {}", path("app")));
        if command == "request" {
            sandbox.up(0);
        }
        assert!(!has_copy(&sandbox), "{command}");
    }
}
