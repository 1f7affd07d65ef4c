//! When an object is deleted: to prune it, or to make it again.

use super::*;

#[test]
fn pruning_is_bounded_spares_what_has_an_owner_and_never_follows_an_error() {
    let (sandbox, cluster) = setup();
    let objects = ["kept", "one", "two", "owned"].map(|name| config(name, json!({})));
    let names = || {
        Vec::from_iter(
            cluster
                .list("configmaps")
                .iter()
                .map(|object| name(object).to_owned())
                .filter(|name| !name.starts_with("kube-")),
        )
    };
    declare(&sandbox, &cluster.namespace, "", &objects);
    let worker = sandbox.worker();
    sandbox.ok("apply source --wait");
    worker.await_metric(r#"kind="ConfigMap",state="current"} 4"#);
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "kept", "uid": cluster.get("configmaps/kept")["metadata"]["uid"]});
    cluster.patch(
        "configmaps/owned",
        json!({"metadata": {"ownerReferences": [owner]}}),
    );
    cluster.create("configmaps", json!({"metadata": {"name": "copy", "annotations": cluster.get("configmaps/one")["metadata"]["annotations"]}}));

    declare(
        &sandbox,
        &cluster.namespace,
        "prune: {max: 5}",
        &[objects[0].clone(), config("bad", json!({"a": 1}))],
    );
    sandbox.up(1).says("configmaps/bad");
    declare(
        &sandbox,
        &cluster.namespace,
        "prune: {max: 1}",
        &objects[..1],
    );
    sandbox.up(1).says("held").says("it would prune 2 objects");
    assert_eq!(names().len(), 5);
    declare(
        &sandbox,
        &cluster.namespace,
        "prune: {max: 2}",
        &objects[..1],
    );
    sandbox.up(0);
    assert_eq!(names(), ["copy", "kept", "owned"]);

    sandbox.edit("source/resources.yaml", "spec:", "delete: true\nspec:");
    sandbox.up(0);
    assert!(names().contains(&"copy".to_owned()) && !names().contains(&"kept".to_owned()));
}

#[test]
fn pruning_spares_a_namespace_and_what_a_workload_reads_and_an_emptied_file_prunes_nothing() {
    let (sandbox, cluster) = setup();
    let more = "kinds: [Namespace, ConfigMap, Deployment]\n  prune: {max: 5}";
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": cluster.namespace}});
    let reader = workload(
        "Deployment",
        "a",
        json!({"envFrom": [{"configMapRef": {"name": "settings"}}]}),
    );
    sandbox.write(
        "source/app/settings.yaml",
        &config("settings", json!({})).to_string(),
    );
    declare(&sandbox, "cluster", more, std::slice::from_ref(&reader));
    sandbox.up(1).says("needs a namespace");
    declare(
        &sandbox,
        &cluster.namespace,
        more,
        &[namespace, reader.clone()],
    );
    sandbox.up(0);
    declare(&sandbox, &cluster.namespace, more, &[reader]);
    sandbox.up(0);
    sandbox.ok(&format!("logs {PATH}")).says("kept Namespace");

    sandbox.write("source/app/settings.yaml", "");
    sandbox.up(1).says("settings.yaml: it holds no manifest");
    std::fs::remove_file(sandbox.file("source/app/settings.yaml")).unwrap();
    sandbox
        .up(1)
        .says("is no longer declared and would be pruned");
    assert!(cluster.get("configmaps/settings")["metadata"]["uid"].is_string());
}

#[test]
fn an_immutable_field_recreates_only_listed_kinds_and_hands_replica_sets_and_claims_over() {
    let (sandbox, cluster) = setup();
    let objects = |label: &str, address: &str, size: &str| {
        let mut set = workload("StatefulSet", "set", json!({}));
        let claim = |name, size| json!({"metadata": {"name": name}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}});
        set["spec"]["volumeClaimTemplates"] = json!([claim("data", size), claim("logs", "1Gi")]);
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "app"}, "spec": {"clusterIP": address, "ports": [{"port": 80}]}});
        [workload("Deployment", label, json!({})), service, set]
    };
    let class = json!({"metadata": {"name": cluster.namespace}, "provisioner": "test.invalid/disk", "allowVolumeExpansion": true});
    cluster.call(
        Method::POST,
        "/apis/storage.k8s.io/v1/storageclasses",
        class,
    );
    for name in ["data-app-0", "logs-app-0"] {
        let mut spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": cluster.namespace, "resources": {"requests": {"storage": "1Gi"}}});
        let volume = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": cluster.namespace, "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/none"}});
        spec["volumeName"] = json!(format!("{}-{name}", cluster.namespace));
        cluster.call(
            Method::POST,
            "/api/v1/persistentvolumes",
            json!({"metadata": {"name": spec["volumeName"]}, "spec": volume}),
        );
        cluster.create(
            "persistentvolumeclaims",
            json!({"metadata": {"name": name}, "spec": spec}),
        );
    }
    declare(&sandbox, &cluster.namespace, "", &objects("old", "", "1Gi"));
    sandbox.up(0);
    eventually("bound claims", || {
        cluster
            .list("persistentvolumeclaims")
            .iter()
            .all(|claim| claim["status"]["phase"] == "Bound")
    });
    let uids = || {
        ["deployments/app", "services/app", "statefulsets/app"]
            .map(|what| cluster.get(what)["metadata"]["uid"].clone())
    };
    let (before, old_set) = (
        uids(),
        format!("replicasets/{}", name(&cluster.list("replicasets")[0])),
    );

    declare(
        &sandbox,
        &cluster.namespace,
        "",
        &objects("new", "None", "2Gi"),
    );
    sandbox.up(1).says("add Service to `recreate`");
    assert_eq!(uids(), before);
    declare(
        &sandbox,
        &cluster.namespace,
        "recreate: [Deployment, Service, StatefulSet]",
        &objects("new", "None", "2Gi"),
    );
    sandbox.up(0);
    assert!(
        uids()
            .iter()
            .all(|uid| uid.is_string() && !before.contains(uid))
    );
    assert_eq!(
        cluster.get(&old_set)["metadata"]["ownerReferences"][0]["uid"],
        uids()[0]
    );
    let size = |claim: &Value| claim["spec"]["resources"]["requests"]["storage"].clone();
    assert_eq!(
        Vec::from_iter(cluster.list("persistentvolumeclaims").iter().map(size)),
        ["2Gi", "1Gi"]
    );
}

#[test]
fn a_service_is_not_deleted_for_an_address_that_another_holds() {
    let (sandbox, cluster) = setup();
    let other = cluster.create(
        "services",
        json!({"metadata": {"name": "other"}, "spec": {"ports": [{"port": 80}]}}),
    );
    let mut service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "app"}, "spec": {"ports": [{"port": 80}]}});
    declare(
        &sandbox,
        &cluster.namespace,
        "recreate: [Service]",
        std::slice::from_ref(&service),
    );
    sandbox.up(0);
    service["spec"]["clusterIP"] = other["spec"]["clusterIP"].clone();
    declare(
        &sandbox,
        &cluster.namespace,
        "recreate: [Service]",
        &[service],
    );
    sandbox.up(1).says("Service other has its new address");
    assert!(cluster.get("services/app").is_object());
}
