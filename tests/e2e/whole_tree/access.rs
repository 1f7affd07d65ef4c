//! Role bindings and group members from a tree.

use reqwest::Method;
use serde_json::json;
use trimtab_backends::{Clock, SystemClock};
use trimtab_schemas::Lane;

use super::estate::Estate;
use super::{SHOP, append};
use crate::support::{Sandbox, eventually};

#[test]
fn access_that_is_no_longer_declared_goes_however_much_it_is_and_whatever_else_is_broken() {
    let estate = Estate::new(
        Sandbox::local(),
        "openshift-rolebindings, openshift-groups, openshift-resources",
    );
    let sandbox = &estate.sandbox;
    let former = (0..15).map(|number| {
        let mut binding = Estate::objects_of("openshift-rolebindings").remove(0);
        binding["metadata"]["name"] = json!(format!("view-former-{number}"));
        binding
    });
    estate.apply_as_qontract_reconcile(former.collect());
    sandbox.edit(SHOP, "/shop/deployment.yml", "/missing.yml");
    sandbox.up(1);
    assert_eq!(
        estate.names("rolebindings"),
        "edit-Dev-One edit-dev1 view-Dev-One view-dev1 view-dev2 view-tools-deployer"
    );

    let subjects = json!([{"kind": "User", "name": "dev2"}, {"kind": "User", "name": "intruder"}]);
    estate
        .cluster
        .patch("rolebindings/view-dev2", json!({"subjects": subjects}));
    estate.cluster.call(
        Method::PATCH,
        &estate.group_route(),
        json!({"users": ["dev2", "intruder"]}),
    );
    std::fs::remove_file(sandbox.file("source/data/users/first.yml")).unwrap();
    sandbox.up(1);
    assert_eq!(
        (estate.names("rolebindings"), estate.members()),
        ("view-dev2 view-tools-deployer".to_owned(), json!(["dev2"]))
    );
    assert!(estate.cluster.get("rolebindings/view-dev2")["subjects"][1].is_null());

    sandbox.write(
        "source/data/roles/developer.yml",
        "$schema: /access/role-1.yml\nname: developer",
    );
    sandbox.up(1);
    assert_eq!(
        (estate.names("rolebindings"), estate.members()),
        (String::new(), json!([]))
    );
}

#[test]
fn a_role_sets_a_timer_for_the_start_of_its_last_date() {
    let estate = Estate::new(Sandbox::local(), "openshift-rolebindings, openshift-groups");
    append(
        &estate.sandbox,
        "source/data/roles/developer.yml",
        "expirationDate: \"2098-06-30\"",
    );
    estate.sandbox.up(0);
    for path in [
        &*estate.path("openshift-rolebindings"),
        "kubernetes/prod/groups/openshift-groups",
    ] {
        estate.sandbox.age(path, |record| {
            assert_eq!(
                record.observed.success.as_ref().unwrap().renew_at,
                "2098-06-30T00:00:00Z".parse().ok()
            );
            None
        });
    }
}

/// A tree's dates are whole days, so this declares natively what a tree would, a few seconds ahead.
#[test]
fn a_binding_and_a_member_lapse_with_no_apply() {
    let estate = Estate::new(Sandbox::local(), "");
    let (sandbox, namespace) = (&estate.sandbox, &estate.cluster.namespace);
    let mut binding = Estate::objects_of("openshift-rolebindings").remove(0);
    binding["metadata"] = json!({"name": "brief"});
    sandbox.write("source/trimtab/bindings/brief.json", &binding.to_string());
    let end = SystemClock.now() + std::time::Duration::from_secs(20);
    let declarations = [
        "kind: Account\nname: kubernetes/test\nconnection: {context: test}".to_owned(),
        format!(
            "kind: Resource\npath: kubernetes/test/groups/all\nspec: {{groups: {{{namespace}: [{{user: brief, until: '{end}'}}, {{user: stays}}]}}}}"
        ),
        format!(
            "kind: Resource\npath: kubernetes/test/manifests/all\nspec: {{namespace: {namespace}, files: [./bindings], kinds: [RoleBinding], prune: {{max: 0, revokes: true}}, lapses: {{RoleBinding.rbac.authorization.k8s.io/brief: '{end}'}}}}"
        ),
    ];
    sandbox.write("source/trimtab/access.yaml", &declarations.join("\n---\n"));
    let _worker = sandbox.worker();
    sandbox.ok("apply source --wait --timeout 60s");
    assert_eq!(
        (estate.names("rolebindings"), estate.members()),
        ("brief".to_owned(), json!(["brief", "stays"]))
    );
    eventually("the lapse", || {
        estate.members() == json!(["stays"]) && estate.cluster.list("rolebindings").is_empty()
    });
}

#[test]
fn a_run_that_fails_still_sets_a_timer_for_the_next_lapse() {
    let estate = Estate::new(Sandbox::local(), "openshift-rolebindings");
    let mut binding = Estate::objects_of("openshift-rolebindings").remove(0);
    binding["roleRef"]["name"] = json!("other");
    binding["metadata"]["annotations"]["qontract.sha256sum"] = json!("other");
    estate.apply_as_qontract_reconcile(vec![binding]);
    estate.sandbox.up(1).says("parked");
    let path = estate.path("openshift-rolebindings");
    let _worker = estate.sandbox.worker();
    estate.sandbox.age(&path, |record| {
        assert_eq!(
            record.observed.lapse_at,
            "2099-01-31T00:00:00Z".parse().ok()
        );
        record.observed.lapse_at = Some(SystemClock.now());
        *record = trimtab_engine::make_due(record, Lane::Foreground, None, SystemClock.now());
        Some(())
    });
    eventually("the run at the lapse", || {
        estate
            .sandbox
            .ok(&format!("history {path}"))
            .out
            .contains("renewal")
    });
}
