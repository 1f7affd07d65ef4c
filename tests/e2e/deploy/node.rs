//! The chart's permissions with real Pods, which have logs and write their own outputs.

use serde_json::json;

use super::release::Release;
use crate::support::{Sandbox, path, resource};

#[test]
fn with_only_the_charts_roles_outputs_and_a_failures_log_come_back() {
    let mut sandbox = Sandbox::local();
    Release::install(&mut sandbox, json!({})).lend_worker_identity(&mut sandbox);
    let script = r#"case $TRIMTAB_PATH in
        */works) echo '{"port": {"value": 5432}}' >$WORK/output.json ;;
        *) echo "the quota is used up"; exit 3 ;;
        esac"#;
    let module = "kind: Module\ntype: test/thing\nimage: test.invalid/tools\nversion: '1'\npull_policy: Never";
    sandbox.write(
        "source/module.yaml",
        &format!(
            "{module}\nretry: {{attempts: 1}}\nenv: {}",
            json!({"SCRIPT": script})
        ),
    );
    sandbox.declare(&[resource("fails", ""), resource("works", "")]);
    sandbox.up(1);
    assert_eq!(
        sandbox.json(&format!("outputs {}", path("works"))),
        json!({"port": 5432})
    );
    assert_eq!(
        sandbox.ok(&format!("logs {}", path("fails"))).out,
        "the quota is used up\n"
    );
}
