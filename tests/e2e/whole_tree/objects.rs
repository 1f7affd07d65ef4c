//! Manifests, Secrets and certificates from a tree.

use reqwest::Method;
use serde_json::{Value, json};

use super::estate::Estate;
use super::{PROD, SHOP, append, manage, secrets};
use crate::certificates::with_authority;
use crate::support::ocm::Ocm;
use crate::support::{Sandbox, eventually};

const KINDS: &str = "configmaps,secrets,deployments,prometheusrules,routes,rolebindings";
const IN_THE_NAMESPACE: &str = "openshift-resources, openshift-vault-secrets, openshift-routes, openshift-rhcs-certs, openshift-rolebindings, openshift-groups";

fn certificate_entry(estate: &Estate) -> String {
    format!(
        "certificates/openshift-rhcs-certs/prod/{}/ledger-client",
        estate.cluster.namespace
    )
}

/// Everything that a write would change: each object's version, and that of the certificate.
fn versions(estate: &Estate, kinds: &str) -> Value {
    eventually("the Deployment's status", || {
        !estate.cluster.get("deployments/shop")["status"]["conditions"][1].is_null()
    });
    let mut objects = estate.live(kinds);
    objects.push(
        estate
            .cluster
            .call(Method::GET, &estate.group_route(), Value::Null),
    );
    let entry = crate::support::Vault::call(
        Method::GET,
        &estate.vault.route(&certificate_entry(estate)),
        Value::Null,
    );
    let version = |object: &Value| {
        json!([
            object["metadata"]["name"],
            object["metadata"]["resourceVersion"]
        ])
    };
    json!([
        Vec::from_iter(objects.iter().map(version)),
        entry["data"]["metadata"]["version"]
    ])
}

#[track_caller]
fn assert_no_secret_in(text: &str) {
    // The last two are the password in the database's URL, and the start of that URL in base64.
    for secret in ["-marker", "p%40ss", "cG9zdGdyZXM6"] {
        assert!(!text.contains(secret), "{secret} in {text}");
    }
}

#[test]
fn the_whole_example_converges_and_then_nothing_is_written() {
    let (sandbox, authority) = with_authority();
    let account = sandbox.read("source/module.yaml");
    let address = account
        .split("http://")
        .nth(1)
        .unwrap()
        .split('/')
        .next()
        .unwrap();
    let ocm = Ocm::start(&sandbox, "");
    let estate = Estate::new(
        sandbox,
        &format!("{IN_THE_NAMESPACE}, ocm-machine-pools, advanced-upgrade-scheduler"),
    );
    let sandbox = &estate.sandbox;
    for (file, url) in [
        ("settings.yml", format!("http://{address}")),
        ("ocm/environment.yml", ocm.url.clone()),
    ] {
        let file = format!("source/data/{file}");
        sandbox.write(
            &file,
            &sandbox.read(&file).replace("https://127.0.0.1:1", &url),
        );
    }
    sandbox.edit("source/data/ocm/organisation.yml", r"'-rc\.'", r"'^4\.'");
    ["stage", "prod"]
        .iter()
        .for_each(|name| ocm.add_cluster(name, "rosa", ""));

    let preview = sandbox.ok("plan source --run");
    preview
        .says("would issue a certificate")
        .says("create Route shop")
        .says("would create pool batch")
        .says("dev2 would be added");
    assert_no_secret_in(&preview.out);
    assert_eq!(
        (estate.names(KINDS), ocm.writes().len()),
        (String::new(), 0)
    );
    sandbox.up(0);

    // Each object has the hash that qontract-reconcile gives it. The certificate is a new one.
    let marks = |object: &Value| {
        let annotations = &object["metadata"]["annotations"];
        json!([
            object["metadata"]["name"],
            annotations["qontract.integration"],
            annotations["qontract.integration_version"],
            annotations["qontract.sha256sum"]
        ])
    };
    let live = Vec::from_iter(estate.live(KINDS).iter().map(marks));
    for theirs in Estate::objects_of("").iter().filter(|object| {
        object["kind"] != "ClusterRoleBinding" && object["type"] != "kubernetes.io/tls"
    }) {
        assert!(
            live.contains(&marks(theirs)),
            "{} is not in {live:?}",
            marks(theirs)
        );
    }
    assert_eq!(
        estate.cluster.secret("database")["url"],
        "postgres://shop:p%40ss/word-marker@db/orders"
    );
    let stored = estate.vault.read(&certificate_entry(&estate));
    assert_eq!(
        Vec::from_iter(stored.as_object().unwrap().keys()),
        ["ca.crt", "expiration_timestamp", "tls.crt", "tls.key"]
    );
    assert_eq!(
        estate.cluster.secret("ledger-client")["tls.key"],
        stored["tls.key"]
    );
    assert_eq!(estate.members(), json!(["Dev-One", "dev1", "dev2"]));

    let before = (versions(&estate, KINDS), ocm.writes());
    assert_eq!(before.1, ["POST clusters/prod-id/machine_pools"; 2]);
    sandbox.up(0);
    sandbox.ok("request **");
    sandbox.up(0);
    assert_eq!(
        (
            versions(&estate, KINDS),
            ocm.writes(),
            authority.lock().unwrap().issued
        ),
        (before.0, before.1, 1)
    );
    for file in std::fs::read_dir(sandbox.file(""))
        .unwrap()
        .chain(std::fs::read_dir(sandbox.file(".trimtab")).unwrap())
    {
        let file = file.unwrap().path();
        if file.to_string_lossy().contains(".db") {
            assert_no_secret_in(&String::from_utf8_lossy(&std::fs::read(file).unwrap()));
        }
    }
}

/// No other test may manage ClusterRoleBindings, since this one prunes the whole cluster's.
#[test]
fn what_qontract_reconcile_left_is_taken_over_without_a_write() {
    let estate = Estate::new(
        Sandbox::local(),
        &format!("{IN_THE_NAMESPACE}, openshift-clusterrolebindings"),
    );
    let (sandbox, kinds) = (&estate.sandbox, &format!("{KINDS},clusterrolebindings"));
    estate
        .vault
        .write(&certificate_entry(&estate), secrets()["certificate"].take());
    let mut objects = Estate::objects_of("");
    objects.push(json!({"apiVersion": "user.openshift.io/v1", "kind": "Group", "metadata": {"name": estate.cluster.namespace}, "users": ["dev2", "dev1", "Dev-One"]}));
    estate.apply_as_qontract_reconcile(objects);
    let before = versions(&estate, kinds);

    let rows = sandbox.json("plan source --run");
    for row in rows.as_array().unwrap() {
        let dry_run = &row["dry_run"];
        let is_idle = dry_run["changes"]["objects"]
            .as_array()
            .is_none_or(Vec::is_empty)
            && !dry_run["log"].as_str().unwrap().contains("would");
        assert!(dry_run["result"] == "passed" && is_idle, "{row:#}");
    }
    sandbox.up(0);
    assert_eq!(versions(&estate, kinds), before);

    sandbox.edit("source/data/roles/incident.yml", "2099", "2020");
    sandbox.up(0);
    assert!(!estate.names("clusterrolebindings").contains("view-dev1"));
}

#[test]
fn undeclared_objects_of_the_integration_are_pruned_within_a_bound_and_with_approval_beyond_it() {
    let estate = Estate::new(Sandbox::local(), "openshift-resources");
    let (sandbox, path) = (&estate.sandbox, estate.path("openshift-resources"));
    let stray = |name: &str, edit: &dyn Fn(&mut Value)| {
        let mut object = Estate::objects_of("openshift_resources")
            .into_iter()
            .find(|object| object["kind"] == "ConfigMap")
            .unwrap();
        object["metadata"]["name"] = json!(name);
        edit(&mut object["metadata"]);
        object
    };
    estate.apply_as_qontract_reconcile(vec![
        stray("stray", &|_| {}),
        stray("of-argo", &|metadata| {
            metadata["labels"] = json!({"app.kubernetes.io/part-of": "argocd"})
        }),
        stray("of-saas", &|metadata| {
            metadata["annotations"]["qontract.integration"] = json!("openshift-saas-deploy")
        }),
    ]);
    // No manifest says which API group this kind is in.
    sandbox.edit(SHOP, "[ConfigMap,", "[RoleBinding, ConfigMap,");
    let mut binding = Estate::objects_of("openshift-rolebindings").remove(0);
    binding["metadata"]["annotations"] = stray("", &|_| {})["metadata"]["annotations"].take();
    estate.apply_as_qontract_reconcile(vec![binding]);
    // A broken namespace elsewhere holds nothing here.
    let broken = sandbox
        .read(SHOP)
        .replace(&estate.cluster.namespace, "other")
        .replace("/shop/deployment.yml", "/missing.yml");
    sandbox.write("source/data/namespaces/other.yml", &broken);
    sandbox
        .exits(1, "plan source --run")
        .says("delete ConfigMap stray");
    sandbox.up(1);
    assert_eq!(
        estate.names("configmaps,rolebindings"),
        "dashboard of-argo of-saas settings"
    );

    std::fs::remove_file(sandbox.file("source/data/namespaces/other.yml")).unwrap();
    estate.apply_as_qontract_reconcile(
        (0..11)
            .map(|number| stray(&format!("stray-{number}"), &|_| {}))
            .collect(),
    );
    sandbox.ok(&format!("request {path}"));
    sandbox.up(1).says("more than prune.max 10");
    assert_eq!(estate.live("configmaps").len(), 15);
    super::approve(sandbox, &path);
    sandbox.up(0);
    assert_eq!(estate.live("configmaps").len(), 4);

    manage(sandbox, "");
    sandbox.ok("apply source").says("1 orphaned");
    assert_eq!(estate.live("configmaps").len(), 4);
}

#[test]
fn a_template_may_branch_on_its_secrets_and_what_it_derives_from_them_is_hidden() {
    let estate = Estate::new(Sandbox::local(), "openshift-resources");
    let sandbox = &estate.sandbox;
    estate.vault.write(
        "shop/index",
        json!({"next": "shop/orders", "json": r#"{"user": {"name": "json-marker"}}"#}),
    );
    let lines = [
        "  shouted: {{ vault(vault('shop/index', 'next'), 'password', 'LATEST') | upper | replace('@', 'AT') }}",
        "  parsed: {{ (vault('shop/index', 'json') | json_to_dict).user.name }}",
        "{% if vault('shop/none', 'a', allow_not_found=True) %}  optional: {{ vault('shop/none', 'a') }}{% endif %}",
    ];
    append(
        sandbox,
        "source/resources/shop/settings.yml",
        &lines.join("\n"),
    );
    let preview = sandbox.ok("plan source --run");
    preview.says("create ConfigMap settings");
    assert!(
        !preview.out.to_lowercase().contains("-marker"),
        "{}",
        preview.out
    );
    sandbox.up(0);
    let data = |key: &str| estate.cluster.get("configmaps/settings")["data"][key].take();
    assert_eq!(
        [data("shouted"), data("parsed"), data("optional")],
        [
            json!("PATSS/WORD-MARKER"),
            json!("json-marker"),
            Value::Null
        ]
    );
    estate.vault.write("shop/none", json!({"a": "now"}));
    sandbox.up(0);
    assert_eq!(data("optional"), "now");

    let parsed = "(vault('shop/index', 'json') | json_to_dict).user.name";
    append(
        sandbox,
        "source/resources/shop/settings.yml",
        &format!("  {{{{ {parsed} }}}}: a key"),
    );
    sandbox.up(0);
    estate.vault.write(
        "shop/index",
        json!({"next": "shop/orders", "json": r#"{"user": {"name": "next-marker"}}"#}),
    );
    assert_no_secret_in(&sandbox.ok("plan source --run").says("data.(hidden)").out);
    append(
        sandbox,
        "source/resources/shop/settings.yml",
        &format!(
            "{{% if {parsed} | length == 11 %}}{{% raise_error 'weak ' ~ {parsed} %}}{{% endif %}}"
        ),
    );
    assert_no_secret_in(
        &sandbox
            .exits(1, "plan source --run")
            .says("fails with its real secrets at line")
            .out,
    );
}

#[test]
fn a_namespace_with_cluster_admin_is_reached_with_the_active_admin_token() {
    let estate = Estate::new(Sandbox::local(), "openshift-routes");
    let sandbox = &estate.sandbox;
    append(sandbox, SHOP, "clusterAdmin: true");
    sandbox
        .exits(1, "validate source")
        .says("needs a serverUrl and clusterAdminAutomationToken");
    estate.vault.write("wrong", json!({"token": "wrong"}));
    sandbox.edit(
        PROD,
        "automationToken: {path: clusters/prod,",
        "automationToken: {path: wrong,",
    );
    let tokens = "- {secret: {path: wrong, field: token}}\n- {active: true, secret: {path: clusters/prod, field: token}}";
    append(
        sandbox,
        PROD,
        &format!("clusterAdminAutomationTokens:\n{tokens}"),
    );
    sandbox.up(0);
    assert_eq!(estate.names("routes"), "shop");

    sandbox.edit(
        "source/resources/shop/route.yml",
        "shop.example.test",
        "shop.elsewhere.test",
    );
    sandbox.up(1).says("does not match its host");
}

#[test]
fn a_removed_field_shows_in_the_first_plan_and_still_goes_after_the_way_back() {
    let estate = Estate::new(Sandbox::local(), "openshift-resources");
    let (sandbox, file) = (&estate.sandbox, "source/resources/shop/settings.yml");
    let is_settings = |object: &Value| object["metadata"]["name"] == "settings";
    let mut objects = Estate::objects_of("openshift_resources");
    objects.retain(is_settings);
    let mut former = objects.clone();
    former[0]["data"]["former"] = json!("yes");
    estate.apply_as_qontract_reconcile(former);
    append(sandbox, file, "  brief: 'yes'");
    sandbox.ok("plan source --run").says("- data.former");
    sandbox.up(0);
    assert_eq!(
        estate.cluster.get("configmaps/settings")["data"]["brief"],
        "yes"
    );

    manage(sandbox, "");
    sandbox.ok("apply source");
    sandbox
        .ok("forget kubernetes/**")
        .says("forgot kubernetes/prod/manifests/");
    estate.apply_as_qontract_reconcile(objects.clone());
    assert_eq!(
        estate.cluster.get("configmaps/settings")["data"],
        objects[0]["data"]
    );
}
