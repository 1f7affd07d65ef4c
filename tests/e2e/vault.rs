//! Vault as the secret store: its logins, their renewal, and what a policy forbids.

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::{Sandbox, Vault, eventually, path, resource, server_variable};

fn post(route: &str, body: Value) -> Value {
    Vault::call(Method::POST, route, body)
}

/// Resource `a` reads a secret. There is a policy, named as the mount, and no login yet.
fn reading(version: u8) -> (Sandbox, Vault) {
    let (mut sandbox, vault) = (Sandbox::local(), Vault::mount(version));
    sandbox.env.extend(
        vault
            .variables()
            .into_iter()
            .filter(|(name, _)| name != "VAULT_TOKEN"),
    );
    vault.write("team/db", json!({"password": "hunter2-one"}));
    let all = json!({"capabilities": ["create", "read", "update", "delete"]});
    let policy = json!({"path": {format!("{}/*", vault.mount): all, vault.route("other/*"): {"capabilities": ["deny"]}}});
    post(
        &format!("sys/policies/acl/{}", vault.mount),
        json!({"policy": policy.to_string()}),
    );
    sandbox.declare(&[resource(
        "a",
        "spec: {password: {$secret: team/db, field: password}}",
    )]);
    sandbox.script(
        "a",
        r#"echo '{"key": {"value": "made-marker", "sensitive": true}}' >"$WORK/output.json""#,
    );
    (sandbox, vault)
}

#[track_caller]
fn runs_with_its_secret(sandbox: &Sandbox) {
    sandbox.ok("apply source");
    sandbox.run(&format!("request {}", path("a")));
    sandbox.wait(0);
    assert_eq!(sandbox.input("a")["data"]["password"], "hunter2-one");
    assert_eq!(
        sandbox.json(&format!("outputs {} --show-secrets", path("a")))["key"],
        "made-marker"
    );
}

#[test]
fn a_worker_renews_its_token() {
    let (mut sandbox, vault) = reading(1);
    let token = post(
        "auth/token/create",
        json!({"policies": [vault.mount], "ttl": "8s"}),
    )["auth"]["client_token"]
        .take();
    sandbox.set("VAULT_TOKEN", token.as_str().unwrap());
    let _worker = sandbox.worker();
    eventually("the token to outlive its first term", || {
        let found = &post("auth/token/lookup", json!({"token": token}))["data"];
        found["last_renewal_time"].as_u64()
            > found["creation_time"].as_u64().map(|created| created + 8)
    });
    runs_with_its_secret(&sandbox);
    assert!(!sandbox.file(".trimtab/secrets.json").exists());
}

#[test]
fn an_approle_logs_in_again_when_its_token_is_gone() {
    let (mut sandbox, vault) = reading(2);
    let auth = format!("auth/{}", vault.mount);
    post(&format!("sys/{auth}"), json!({"type": "approle"}));
    post(
        &format!("{auth}/role/worker"),
        json!({"token_policies": [vault.mount]}),
    );
    post(
        &format!("{auth}/role/worker/role-id"),
        json!({"role_id": "worker"}),
    );
    sandbox.set("VAULT_APPROLE_MOUNT", &vault.mount);
    sandbox.set("VAULT_ROLE_ID", "worker");
    sandbox.set("VAULT_SECRET_ID", "wrong-marker");
    assert!(
        !sandbox
            .exits(1, "apply source")
            .says("the login at auth/")
            .err
            .contains("wrong-marker")
    );

    sandbox.set(
        "VAULT_SECRET_ID",
        post(&format!("{auth}/role/worker/secret-id"), json!({}))["data"]["secret_id"]
            .as_str()
            .unwrap(),
    );
    let _worker = sandbox.worker();
    runs_with_its_secret(&sandbox);
    post(
        &format!("sys/leases/revoke-prefix/{auth}"),
        json!({"sync": true}),
    );
    runs_with_its_secret(&sandbox);
}

#[test]
fn a_service_account_logs_in() {
    let (mut sandbox, vault) = reading(2);
    let (cluster, auth) = (Cluster::new(&mut sandbox), format!("auth/{}", vault.mount));
    post(&format!("sys/{auth}"), json!({"type": "kubernetes"}));
    let config = json!({
        "kubernetes_host": server_variable("TEST_KUBERNETES_URL"),
        "kubernetes_ca_cert": std::fs::read_to_string(server_variable("TEST_CA_FILE")).unwrap(),
        "token_reviewer_jwt": server_variable("TEST_KUBERNETES_TOKEN"),
        "disable_local_ca_jwt": true,
    });
    post(&format!("{auth}/config"), config);
    let role = json!({"bound_service_account_names": "default", "bound_service_account_namespaces": cluster.namespace, "token_policies": [vault.mount]});
    post(&format!("{auth}/role/worker"), role);
    sandbox.write(
        "token",
        cluster.create("serviceaccounts/default/token", json!({"spec": {}}))["status"]["token"]
            .as_str()
            .unwrap(),
    );
    sandbox.set("KUBE_SA_TOKEN_PATH", sandbox.file("token").display());
    sandbox.set("VAULT_KUBE_AUTH_MOUNT", &vault.mount);
    sandbox.set("VAULT_KUBE_AUTH_ROLE", "worker");
    let _worker = sandbox.worker();
    runs_with_its_secret(&sandbox);
}

#[test]
fn a_version_is_pinned_and_a_forbidden_path_stops_only_its_reader() {
    let (mut sandbox, vault) = reading(2);
    // With `vault://`, the key of the secrets' digests is kept in a mount named `trimtab`.
    post("sys/mounts/trimtab", json!({"type": "kv"}));
    let keys = json!({"path": {"trimtab/digest-keys/*": {"capabilities": ["create", "read"]}}});
    post(
        "sys/policies/acl/digest-keys",
        json!({"policy": keys.to_string()}),
    );
    sandbox.set(
        "VAULT_TOKEN",
        post(
            "auth/token/create",
            json!({"policies": [vault.mount, "digest-keys"]}),
        )["auth"]["client_token"]
            .as_str()
            .unwrap(),
    );
    sandbox.set("TRIMTAB_SECRETS", "vault://");
    vault.write("team/db", json!({"password": "hunter2-two"}));
    let spec = |entry: &str, more: &str| {
        format!(
            "spec: {{password: {{$secret: {}/{entry}, field: password{more}}}}}",
            vault.mount
        )
    };
    sandbox.declare(&[
        resource("old", &spec("team/db", ", version: 1")),
        resource("new", &spec("team/db", "")),
        resource("denied", &spec("other/db", "")),
    ]);
    sandbox.up(1).says("may not be read from vault://");
    assert_eq!(
        ["old", "new"].map(|name| sandbox.input(name)["data"]["password"].clone()),
        ["hunter2-one", "hunter2-two"]
    );
}

/// Logs in with a token that has only this policy for the mount, and not Vault's `default` one.
fn allow(sandbox: &mut Sandbox, vault: &Vault, rules: &[(&str, &[&str])]) {
    let rules = rules.iter().map(|(path, verbs)| {
        (
            format!("{}/{path}", vault.mount),
            json!({"capabilities": verbs}),
        )
    });
    post(
        &format!("sys/policies/acl/{}", vault.mount),
        json!({"policy": json!({"path": Value::from_iter(rules)}).to_string()}),
    );
    let made = post(
        "auth/token/create",
        json!({"policies": [vault.mount], "no_default_policy": true}),
    );
    sandbox.set(
        "VAULT_TOKEN",
        made["auth"]["client_token"].as_str().unwrap(),
    );
}

const ALL: &[&str] = &["create", "read", "update", "delete"];

#[test]
fn a_secret_that_cannot_be_removed_shows_and_holds_up_no_run_slot_or_destroy() {
    let (mut sandbox, vault) = reading(2);
    allow(&mut sandbox, &vault, &[("data/*", ALL)]);
    post(
        &format!("{}/config", vault.mount),
        json!({"cas_required": true}),
    );
    sandbox.write(
        "source/account.yaml",
        "{kind: Account, name: test/dev, max_concurrent_runs: 1}",
    );
    for edit in 1..=3 {
        sandbox.declare(&["a", "b"].map(|name| resource(name, &format!("spec: {{edit: {edit}}}"))));
        sandbox.up(0);
    }
    sandbox.up(0).says("housekeeping fails");
    sandbox
        .ok("status")
        .says("housekeeping fails")
        .says("cannot remove secret")
        .says("403");
    sandbox.declare(&[
        resource("a", "delete: true"),
        resource("b", "spec: {edit: 4}"),
    ]);
    sandbox.up(1).says("only its record is left");
    assert!(sandbox.runs().contains(&"a Destroy 4".to_owned()));

    allow(&mut sandbox, &vault, &[("*", ALL)]);
    let _worker = sandbox.worker();
    eventually("the record's removal", || sandbox.status("a").is_null());
    let left = Vault::call(
        Method::GET,
        &format!("{}/metadata/trimtab/outputs?list=true", vault.mount),
        Value::Null,
    );
    assert!(left["data"].is_null(), "{left}");
    assert_eq!(sandbox.json("dlq list"), json!([]));
}

#[test]
fn outputs_that_cannot_be_saved_are_kept_and_their_run_gives_its_slot_back() {
    let (mut sandbox, vault) = reading(2);
    allow(
        &mut sandbox,
        &vault,
        &[("*", ALL), ("data/trimtab/outputs/*", &["read"])],
    );
    sandbox.write(
        "source/account.yaml",
        "{kind: Account, name: test/dev, max_concurrent_runs: 1}",
    );
    let _worker = sandbox.worker();
    sandbox.ok("apply source");
    eventually("the cause", || {
        sandbox.status("a")["reason"]
            .as_str()
            .unwrap()
            .contains("its outputs cannot be saved")
    });
    sandbox.write("source/other.yaml", &resource("b", ""));
    sandbox.ok("apply source --wait --timeout 120s");

    allow(&mut sandbox, &vault, &[("*", ALL)]);
    sandbox.wait(0);
    assert_eq!(sandbox.runs(), ["a Apply 1", "b Apply 1"]);
}
