//! What the producer makes of a tree, with no server.

use serde_json::{Value, json};

use super::{PROD, RESOURCES, SHOP, append, manage, secrets, with_example};
use crate::support::Sandbox;

const BINDINGS: &str = "kubernetes/prod/manifests/shop.openshift-rolebindings";

fn example() -> Sandbox {
    with_example(Sandbox::local())
}

fn spec(sandbox: &Sandbox, path: &str) -> Value {
    let input: Value = sandbox.json(&format!("render source {path}"))[0]["input"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    input["data"].clone()
}

fn names(spec: &Value) -> Vec<&str> {
    let objects = spec["objects"].as_object().unwrap().values();
    objects
        .map(|object| object["metadata"]["name"].as_str().unwrap())
        .collect()
}

fn left_out(sandbox: &Sandbox, cause: &str) -> Value {
    sandbox.exits(1, "validate source").says(cause);
    sandbox.exits(1, "validate source -o json").json()["left_out"].take()
}

#[test]
fn only_the_listed_integrations_are_managed_and_validate_counts_them_all() {
    let sandbox = example();
    sandbox
        .ok("validate source")
        .says("12 resources valid")
        .says("openshift-resources: manages 1 resource, with 5 objects");
    std::fs::remove_file(sandbox.file("source/trimtab/source.yaml")).unwrap();
    // An error matters only to an integration that is managed.
    sandbox.write("source/resources/shop/settings.yml", "{{ nonsense");
    sandbox
        .ok("validate source")
        .says("0 resources valid")
        .says("openshift-rolebindings: would manage 1 resource, with 6 bindings")
        .says("ocm-machine-pools: would manage 1 resource, with 2 pools");
    manage(&sandbox, "openshift_resources");
    sandbox
        .exits(1, "validate source")
        .says("openshift-resources");
    manage(&sandbox, "openshift-routes");
    append(
        &sandbox,
        PROD,
        "disable: {integrations: [openshift-routes]}",
    );
    sandbox.ok("validate source").says("0 resources valid");
}

#[test]
fn a_function_that_trimtab_lacks_is_named_and_stops_only_its_resource() {
    let sandbox = example();
    append(
        &sandbox,
        "source/resources/shop/settings.yml",
        "  more: {{ query('/a.graphql') }}",
    );
    assert_eq!(
        left_out(
            &sandbox,
            "settings.yml:12: trimtab has no template function `query`"
        ),
        json!([RESOURCES])
    );
}

#[test]
fn what_qontract_reconcile_would_refuse_is_refused_with_its_place() {
    for (file, old, new, cause) in [
        (
            SHOP,
            "Deployment, ",
            "",
            "shop.yml:10: kubernetes/prod/manifests/shop.openshift-resources: Deployment shop: kind Deployment",
        ),
        (
            SHOP,
            "/shop/settings.yml",
            "/shop/deployment.yml",
            "Deployment.apps/shop is declared twice",
        ),
        (
            SHOP,
            "managedRoles:",
            "managedResourceNames: [{resource: ConfigMap, resourceNames: [settings]}]\nmanagedRoles:",
            "ConfigMap dashboard is not in",
        ),
        (
            SHOP,
            "provider: route",
            "provider: Route",
            "did you mean `route`",
        ),
        (SHOP, "  vault_tls_secret_version: 1\n", "", "give both"),
        (
            SHOP,
            "openshiftResources:",
            "openshiftResource:",
            "did you mean `openshiftResources`",
        ),
        (
            SHOP,
            "provider: resource,",
            "provider: resouce,",
            "8 resources valid, 4 left out",
        ),
        (
            "source/data/roles/incident.yml",
            "expirationDate",
            "expirationdate",
            "incident.yml:3: unknown field `expirationdate`",
        ),
        (
            "source/data/users/first.yml",
            "org_username",
            "org_usernme",
            "did you mean `org_username`",
        ),
        (
            "source/data/users/first.yml",
            "user-1.yml",
            "usr-1.yml",
            "did you mean /access/user-1.yml",
        ),
        (
            PROD,
            "provider: account-tgw",
            "delete: true\n    provider: account-tgw",
            "needs `enableDeletion: true`",
        ),
        (
            SHOP,
            "field: password}",
            "field: password, format: base64}",
            "no secret in the format base64",
        ),
        (
            "source/resources/shop/database.yml",
            "name: database",
            "name: {{ vault('a', 'b') }}-db",
            "kind or name comes from a secret",
        ),
        (
            "source/resources/shop/settings.yml",
            "regions |",
            "region |",
            "settings.yml:7: undefined value",
        ),
        (
            "source/resources/shop/deployment.yml",
            "replicas: 0",
            "replicas: {$secret: a, field: b}",
            "only for native declarations",
        ),
        (
            PROD,
            "service: oidc",
            "service: ldap",
            "unknown service `ldap`",
        ),
        (
            PROD,
            "[shop-developers, ",
            "[other, ",
            "group shop-developers is not in the managedGroups",
        ),
        (
            PROD,
            "sector: production",
            "sector: prod",
            "sector prod is not a sector",
        ),
        (
            PROD,
            "    assumeRole: arn",
            "    description: arn",
            "it needs `assumeRole`",
        ),
        (
            "source/data/ocm/organisation.yml",
            "- name: stage",
            "- {name: stage, dependencies: [{name: production}]}",
            "depends on itself",
        ),
        (
            "source/data/roles/incident.yml",
            "2099-01-31",
            "31/01/2099",
            "incident.yml:3: expirationDate",
        ),
        (
            "source/data/roles/incident.yml",
            "name: incident",
            "name: incident\nmemberSources: [{group: a}]",
            "cannot look up memberSources",
        ),
    ] {
        let sandbox = example();
        sandbox.edit(file, old, new);
        sandbox.exits(1, "validate source").says(cause);
    }
}

#[test]
fn a_user_is_known_by_the_key_of_each_login_method() {
    let sandbox = example();
    let viewers = |sandbox: &Sandbox| {
        let spec = spec(sandbox, BINDINGS);
        Vec::from_iter(
            names(&spec)
                .into_iter()
                .filter_map(|name| name.strip_prefix("view-")),
        )
        .join(" ")
    };
    assert_eq!(viewers(&sandbox), "Dev-One dev1 dev2 tools-deployer");
    sandbox.edit(PROD, "- {service: github-org, org: example}\n", "");
    assert_eq!(viewers(&sandbox), "dev1 dev2 tools-deployer");
    sandbox.edit(PROD, "- {service: oidc, name: sso}\n", "");
    assert_eq!(viewers(&sandbox), "Dev-One tools-deployer");
    append(
        &sandbox,
        "source/trimtab/source.yaml",
        "enforced_user_keys: [org_username]\nsupport_role_ref: true",
    );
    assert_eq!(viewers(&sandbox), "dev1 dev2 tools-deployer");
    let objects = &spec(&sandbox, BINDINGS)["objects"];
    let kind = |name: &str| {
        &objects[format!("RoleBinding.rbac.authorization.k8s.io/{name}")]["roleRef"]["kind"]
    };
    assert_eq!(
        [kind("view-dev1"), kind("edit-dev1")],
        ["Role", "ClusterRole"]
    );
}

#[test]
fn a_user_that_cannot_be_read_takes_nobodys_access_away() {
    let sandbox = example();
    for broken in [
        "$schema: /access/user-1.yml\nroles: [",
        "org_username: dev3\nroles: []",
    ] {
        sandbox.write("source/data/users/third.yml", broken);
        let expected = [
            "groups/openshift-groups",
            "manifests/openshift-clusterrolebindings",
            "manifests/shop.openshift-rolebindings",
        ];
        assert_eq!(
            left_out(&sandbox, "third.yml"),
            json!(expected.map(|end| format!("kubernetes/prod/{end}")))
        );
    }
}

#[test]
fn a_shared_file_or_a_secret_changes_exactly_the_namespaces_that_use_it() {
    let sandbox = example();
    manage(&sandbox, "openshift-resources, openshift-vault-secrets");
    let namespace = |name: &str, entries: &str| {
        let head = "$schema: /openshift/namespace-1.yml\ncluster: {$ref: /clusters/prod.yml}\nenvironment: {$ref: /environment.yml}";
        let text = format!(
            "{head}\nname: {name}\nmanagedResourceTypes: [ConfigMap, PrometheusRule, Deployment]\n{entries}"
        );
        sandbox.write(&format!("source/data/namespaces/{name}.yml"), &text);
    };
    namespace("blog", "sharedResources: [{$ref: /shared/monitoring.yml}]");
    namespace(
        "wiki",
        "openshiftResources: [{provider: resource, path: /shop/deployment.yml}]",
    );
    let changed = || {
        let paths = sandbox.column("plan source", "path");
        sandbox.ok("apply source");
        Vec::from_iter(
            paths
                .iter()
                .map(|path| path.as_str().unwrap().rsplit('/').next().unwrap()),
        )
        .join(" ")
    };
    changed();
    sandbox.edit("source/resources/shared/dashboard.yml", "legend", "caption");
    assert_eq!(
        changed(),
        "blog.openshift-resources shop.openshift-resources"
    );
    append(
        &sandbox,
        "source/resources/shop/database.yml",
        "  cluster: {{ resource.namespace.cluster.name }}",
    );
    changed();
    sandbox.edit(PROD, "4.18.9", "4.19.7");
    assert_eq!(changed(), "");
    let mut secrets = sandbox
        .read(".trimtab/secrets.json")
        .parse::<Value>()
        .unwrap();
    for (path, field, expected) in [
        ("shop/orders", "unread", ""),
        ("shop/orders", "password", "shop.openshift-resources"),
        ("shop/payments", "new", "shop.openshift-vault-secrets"),
    ] {
        secrets[path][field] = json!("rotated");
        sandbox.write(".trimtab/secrets.json", &secrets.to_string());
        assert_eq!(changed(), expected);
    }
}

#[test]
fn a_token_is_not_sent_to_another_server_than_its_secret_names() {
    let (sandbox, mut secrets) = (example(), secrets());
    secrets["clusters/prod"]["server"] = json!("https://127.0.0.1:2");
    sandbox.write(".trimtab/secrets.json", &secrets.to_string());
    manage(&sandbox, "openshift-routes");
    sandbox.exits(1, "apply source").says(
        "would use https://127.0.0.1:1, but field `server` of secret `clusters/prod` names another",
    );
}

#[test]
fn the_files_that_are_read_are_those_of_the_bundler() {
    let sandbox = example();
    manage(&sandbox, "openshift-rolebindings");
    let add = |file: &str, name: &str| {
        let text = format!(
            "$schema: /access/user-1.yml\norg_username: {name}\nroles: [{{$ref: /roles/developer.yml}}]"
        );
        sandbox.write(&format!("source/{file}"), &text);
    };
    add("data/.hidden/.user.yml", "hidden");
    add("data/users/upper.YML", "upper");
    add("elsewhere/user.yml", "folder");
    add("linked.yml", "linked");
    sandbox.write("source/data/users/._first.yml", "\0\u{5}");
    for (target, link) in [
        ("../elsewhere", "folder"),
        ("../linked.yml", "linked.yml"),
        ("editor.1", ".#first.yml"),
    ] {
        std::os::unix::fs::symlink(target, sandbox.file(&format!("source/data/{link}"))).unwrap();
    }
    sandbox
        .ok("validate source")
        .says("upper.YML: app-interface's bundler")
        .says("enters no link");
    let spec = spec(&sandbox, BINDINGS);
    assert_eq!(
        ["hidden", "linked", "upper", "folder"]
            .map(|name| names(&spec).contains(&&*format!("view-{name}"))),
        [true, true, false, false]
    );
}

#[test]
fn files_saved_on_windows_give_the_same_objects() {
    let sandbox = example();
    let before = sandbox.json("render source");
    for file in [
        SHOP,
        "source/resources/shop/settings.yml",
        "source/resources/shop/database.yml",
        "source/resources/shared/alerts.yml",
    ] {
        sandbox.write(
            file,
            &format!("\u{feff}{}", sandbox.read(file).replace('\n', "\r\n")),
        );
    }
    assert_eq!(sandbox.json("render source"), before);
}

#[test]
fn a_role_that_has_lapsed_hides_no_binding_and_causes_no_error() {
    let sandbox = example();
    manage(&sandbox, "openshift-rolebindings, openshift-groups");
    let role = "$schema: /access/role-1.yml\nname: old\nexpirationDate: '2020-01-01'\nmemberSources: [{provider: ldap}]\naccess:\n- {namespace: {$ref: /namespaces/shop.yml}, role: view}\n- {cluster: {$ref: /clusters/prod.yml}, group: gone}";
    sandbox.write("source/data/roles/a-old.yml", role);
    sandbox.edit(
        "source/data/users/second.yml",
        "roles:",
        "roles:\n- $ref: /roles/a-old.yml",
    );
    append(
        &sandbox,
        "source/trimtab/source.yaml",
        "support_role_ref: true",
    );
    sandbox.edit(
        "source/data/roles/developer.yml",
        "role: view",
        "clusterRole: view",
    );
    sandbox.ok("validate source");
    let (spec, key) = (
        spec(&sandbox, BINDINGS),
        "RoleBinding.rbac.authorization.k8s.io/view-dev2",
    );
    assert_eq!(
        (
            &spec["objects"][key]["roleRef"]["kind"],
            &spec["lapses"][key]
        ),
        (&json!("ClusterRole"), &Value::Null)
    );
}

#[test]
fn managed_names_limit_bindings_and_not_certificates() {
    let sandbox = example();
    manage(&sandbox, "openshift-rolebindings, openshift-rhcs-certs");
    append(
        &sandbox,
        SHOP,
        "managedResourceNames:\n- {resource: Secret, resourceNames: [other]}\n- {resource: RoleBinding.rbac.authorization.k8s.io, resourceNames: [other]}",
    );
    assert_eq!(
        left_out(&sandbox, "is not in the resource's `managed_names`"),
        json!([BINDINGS])
    );
}
