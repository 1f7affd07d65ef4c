//! Real Pods on a real kubelet. The image holds busybox and trimtab, and runs its account's `SCRIPT`.

use serde_json::json;
use trimtab_schemas::job::outputs_secret_name;

use crate::deliveries::{delivered_to_vault, tree_with_vault};
use crate::support::cluster::Cluster;
use crate::support::tree::{RDS_MODULE, SETTINGS};
use crate::support::{Sandbox, Setup, Vault, after, path, resource};
use crate::terraform;

const IMAGE: &str = "test.invalid/tools";

fn let_pods_write_secrets(cluster: &Cluster, account: &str) {
    let rules =
        json!([{"apiGroups": [""], "resources": ["secrets"], "verbs": ["create", "update"]}]);
    cluster.create(
        "roles",
        json!({"metadata": {"name": "outputs"}, "rules": rules}),
    );
    let (role, subjects) = (
        json!({"kind": "Role", "name": "outputs"}),
        json!([{"kind": "ServiceAccount", "name": account}]),
    );
    cluster.create(
        "rolebindings",
        json!({"metadata": {"name": "outputs"}, "roleRef": role, "subjects": subjects}),
    );
}

/// Each resource runs the function of its identifier's name.
fn native(functions: &str, rest: &str) -> (Sandbox, Cluster, Vault) {
    let mut sandbox = Sandbox::local();
    let (cluster, vault) = (Cluster::new(&mut sandbox), Vault::mount(2));
    sandbox.env.extend(vault.variables());
    sandbox.set("TRIMTAB_OUTPUTS_IMAGE", format!("{IMAGE}:1"));
    cluster.create_secret(
        "dotenv-test-dev",
        json!({"SCRIPT": format!("set -e\n{functions}\n${{TRIMTAB_PATH##*/}}")}),
    );
    let module = format!(
        "kind: Module\ntype: test/thing\nimage: {IMAGE}\nversion: '1'\npull_policy: Never\nretry: {{attempts: 1}}\n{rest}"
    );
    sandbox.write("source/module.yaml", &module);
    (sandbox, cluster, vault)
}

#[test]
fn a_trees_primary_and_replica_run_as_pods_and_their_outputs_reach_a_secret_and_vault() {
    let (sandbox, cluster, vault) = tree_with_vault(Setup::Sqlite);
    cluster.receive_from_tree(&sandbox, "test");
    sandbox.edit(
        "source/trimtab/settings.yaml",
        "retry:",
        "pull_policy: Never\nretry:",
    );
    sandbox.edit(
        RDS_MODULE,
        "registry.larkspur.example/er/aws-rds\n  version: 0.9.3",
        &format!("{IMAGE}\n  version: '1'"),
    );
    sandbox.edit(
        SETTINGS,
        "registry.larkspur.example/er/outputs-secrets\noutputs_secret_version: 0.4.2",
        &format!("{IMAGE}\noutputs_secret_version: '1'"),
    );
    let_pods_write_secrets(&cluster, "external-resources-sa");
    cluster.create_secret(
        "credentials-aws-larkspur-prod",
        json!({"credentials": "from-the-account"}),
    );
    // The second container stands in for qontract-reconcile's outputs image.
    let [primary, replica] =
        ["bookings-db", "bookings-db-replica"].map(|name| format!("aws/larkspur-prod/rds/{name}"));
    let [of_primary, of_replica] =
        [&primary, &replica].map(|path| outputs_secret_name(&path.parse().unwrap()));
    let script = format!(
        r#"if grep -q replica_source /inputs/input.json; then host=replica secret={of_replica}; else host=primary secret={of_primary}; fi
        echo "$ACTION of the $host, dry run $DRY_RUN"
        printf '{{"x__db_host": {{"value": "%s.test"}}, "db_user": {{"value": "%s"}}}}' $host "$(cat /credentials)" >/work/output.json
        echo "TRIMTAB_OUTPUTS_SECRET=$secret TRIMTAB_POD_UID= exec trimtab write-outputs" >/work/next.sh"#
    );
    cluster.create_secret("dotenv-aws-larkspur-prod", json!({"SCRIPT": script}));

    let _worker = sandbox.worker();
    sandbox
        .ok(&format!("plan source --only {primary} --run"))
        .says("Apply of the primary, dry run True");
    sandbox.ok(&format!(
        "apply source --only {primary}* --wait --timeout 240s"
    ));
    for (secret, host) in [
        ("bookings-database", "primary.test"),
        ("bookings-db-replica-rds", "replica.test"),
    ] {
        let expected = json!({"db.host": host, "db.user": "from-the-account"});
        assert_eq!(
            [
                cluster.secret(secret),
                delivered_to_vault(&vault, &cluster, secret)
            ],
            [expected.clone(), expected]
        );
    }
    sandbox
        .ok(&format!("logs {replica}"))
        .says("Apply of the replica, dry run False");
}

#[test]
fn native_outputs_keep_their_types_and_reach_a_dependant_and_a_secret_but_no_log() {
    let functions = r#"
        primary() { echo "token $TOKEN, made hunter2-made"; echo '{"port": {"value": 5432}, "password": {"value": "hunter2-made", "sensitive": true}}' >$WORK/output.json; }
        replica() { cat $INPUT_FILE; }"#;
    let (sandbox, cluster, vault) =
        native(functions, "env: {TOKEN: {$secret: team, field: token}}");
    let_pods_write_secrets(&cluster, "default");
    vault.write("team", json!({"token": "hunter2-given"}));
    let (primary, replica) = (path("primary"), path("replica"));
    sandbox.declare(&[
        resource("primary", ""),
        resource("replica", &format!("spec: {{port: {{$output: {primary}, key: port}}, password: {{$output: {primary}, key: password}}}}")),
        "kind: Account\nname: kubernetes/test\nconnection: {context: test}\n---\n".to_owned(),
        format!("kind: Resource\npath: kubernetes/test/secret/db\nspec: {{namespace: {}, name: db, from: {primary}}}", cluster.namespace),
    ]);
    sandbox.up(0);
    assert_eq!(
        cluster.secret("db"),
        json!({"port": "5432", "password": "hunter2-made"})
    );
    assert_eq!(
        sandbox.json(&format!("outputs {primary}")),
        json!({"port": 5432, "password": "<sensitive>"})
    );
    assert_eq!(
        sandbox.ok(&format!("logs {primary}")).out,
        "token ***, made ***\n"
    );
    sandbox
        .ok(&format!("logs {replica}"))
        .says(r#"{"password": "***", "port": 5432}"#);

    // A dry run's outputs come back too, in a Secret that does not stay.
    sandbox.edit(
        "source/resources.yaml",
        &format!("path: {primary}\n"),
        &format!("path: {primary}\nspec: {{size: 2}}\n"),
    );
    sandbox
        .ok("plan source --run")
        .says("made ***")
        .says("1 to update, 2 to run again");
    assert!(
        !json!(cluster.list("secrets"))
            .to_string()
            .contains("-outputs\"")
    );
}

#[test]
fn real_failures_give_their_cause_and_last_words() {
    let functions = r#"
        exits() { echo "the quota is used up" >&2; exit 3; }
        forbidden() { echo '{}' >$WORK/output.json; }
        garbles() { echo '{' >$WORK/output.json; }
        hangs() { trap 'exit 1' TERM; echo "still waiting"; sleep 600 & wait; }"#;
    let (sandbox, _cluster, _vault) = native(functions, "timeout: 45s");
    let absent = "kind: Module\ntype: test/unpulled\nimage: test.invalid/absent\nversion: '1'\npull_policy: Never\nretry: {attempts: 1}";
    sandbox.write(
        "source/absent.yaml",
        &format!("{absent}\n---\nkind: Resource\npath: test/dev/unpulled/a"),
    );
    let mut resources =
        Vec::from(["exits", "forbidden", "garbles", "hangs"].map(|name| resource(name, "")));
    resources.push(resource("never", &after("exits")));
    sandbox.declare(&resources);
    sandbox.up(1);
    let causes = [
        "exit code 3: the quota is used up",
        "its outputs container failed: exit code 1: error: cannot write Secret",
        "its outputs container failed: exit code 1: error: cannot return the outputs: output.json is invalid",
        "timed out after 45s: still waiting",
        "needs test/dev/thing/exits",
        "cannot pull its image: ErrImageNeverPull",
    ];
    let reasons = sandbox.column("status", "reason");
    assert!(
        reasons.len() == 6
            && reasons
                .iter()
                .zip(causes)
                .all(|(reason, cause)| reason.as_str().unwrap().starts_with(cause)),
        "{reasons:#?}"
    );
}

#[test]
fn a_terraform_module_runs_as_a_job_with_its_state_in_s3() {
    let (sandbox, cluster, vault) = native("", "");
    let_pods_write_secrets(&cluster, "default");
    vault.write("aws", json!({"credentials": terraform::CREDENTIALS}));
    let more = terraform::in_s3("http://10.96.0.1:4566");
    terraform::declare_module(
        &sandbox,
        &format!("image: {IMAGE}\nversion: '1'\npull_policy: Never\n{more}"),
        "",
    );
    terraform::declare(&sandbox, "name: one, key: a", "");
    sandbox.up(0);
    terraform::declare(&sandbox, "name: one, key: b", "");
    sandbox.ok("plan source --run").says("# forces replacement");
    sandbox
        .up(1)
        .says("its plan would replace terraform_data.thing");
    terraform::approve(&sandbox);
    sandbox.up(0);
    assert_eq!(
        sandbox.json(&format!("outputs {}", terraform::PATH))["key"],
        "b"
    );
    terraform::declare(&sandbox, "name: one, key: b", "delete: true");
    sandbox.up(0).says("deleted");
}

#[test]
fn a_pod_is_followed_with_its_secrets_masked_and_a_cancel_ends_it() {
    let functions = r#"slow() { trap 'exit 1' TERM; echo "token $TOKEN"; sleep 3; echo later; while true; do sleep 1; done; }"#;
    let (sandbox, cluster, vault) =
        native(functions, "env: {TOKEN: {$secret: team, field: token}}");
    vault.write("team", json!({"token": "hunter2-given"}));
    sandbox.declare(&[resource("slow", "")]);
    let _workers = [sandbox.worker(), sandbox.worker()];
    sandbox.ok("apply source");
    let mut follower = sandbox.spawn(&format!("logs {} --follow", path("slow")));
    follower.await_log("later");
    sandbox.ok("cancel **");
    sandbox.wait(1).says("cancelled by");
    assert_eq!(follower.exit_code(), Some(0));
    assert_eq!(follower.log().matches("token ***\n").count(), 1);
    crate::support::eventually("its Pod is gone", || cluster.list("pods").is_empty());
}
