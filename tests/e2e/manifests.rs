//! `kubernetes/*/manifests/*`, on the real control plane.

mod as_published;
mod moves;
mod pruning;
mod readiness;
mod volumes;

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::cluster::{Cluster, name};
use crate::support::{Sandbox, eventually};

const PATH: &str = "kubernetes/test/manifests/app";
const KINDS: &str = "kinds: [ConfigMap, Secret, Service, Deployment.apps, StatefulSet]";

pub(crate) fn setup() -> (Sandbox, Cluster) {
    let mut sandbox = Sandbox::local();
    let cluster = Cluster::new(&mut sandbox);
    let module = "kind: Module\ntype: kubernetes/manifests\nretry: {attempts: 1}";
    sandbox.write(
        "source/module.yaml",
        &format!(
            "kind: Account\nname: kubernetes/test\nconnection: {{context: test}}\n---\n{module}"
        ),
    );
    (sandbox, cluster)
}

pub(crate) fn declare(sandbox: &Sandbox, namespace: &str, more: &str, objects: &[Value]) {
    let kinds = if more.contains("kinds:") { "" } else { KINDS };
    sandbox.declare(&[format!("kind: Resource\npath: {PATH}\nspec:\n  namespace: {namespace}\n  files: [./app]\n  {kinds}\n  {more}\n")]);
    sandbox.write(
        "source/app/objects.yaml",
        &objects
            .iter()
            .map(|object| format!("{object}\n---\n"))
            .collect::<String>(),
    );
}

#[track_caller]
fn again(sandbox: &Sandbox) {
    sandbox.ok("request **");
    sandbox.up(0);
}

pub(crate) fn config(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data})
}

/// With no replicas it needs no kubelet to roll out.
fn workload(kind: &str, label: &str, mut container: Value) -> Value {
    (container["name"], container["image"]) = (json!("app"), json!("test.invalid/app:1"));
    let template =
        json!({"metadata": {"labels": {"app": label}}, "spec": {"containers": [container]}});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": "app"}, "spec": {"replicas": 0, "selector": {"matchLabels": {"app": label}}, "template": template}})
}

fn version(cluster: &Cluster, what: &str) -> Value {
    let object = cluster.get(what);
    json!([
        object["metadata"]["generation"],
        object["metadata"]["annotations"],
        object["data"],
        object["metadata"]["managedFields"]
            .as_array()
            .unwrap()
            .iter()
            .find(|entry| entry["manager"] == "trimtab")
    ])
}

#[test]
fn an_unchanged_set_causes_no_write_even_after_a_restart_and_drift_is_mended() {
    let (mut sandbox, cluster) = setup();
    let proxy = crate::support::cluster_proxy::ClusterProxy::start(|_| true);
    let mut direct = Sandbox::local();
    direct.set("KUBECONFIG", &sandbox.env["KUBECONFIG"]);
    proxy.add_context(&mut sandbox, "test");
    let mut deployment = workload(
        "Deployment",
        "a",
        json!({"env": [{"name": "A", "value": "1"}], "args": [], "resources": {"limits": {"cpu": "1000m", "memory": "1024Mi"}}}),
    );
    deployment["spec"]["template"]["spec"]["hostNetwork"] = json!(false);
    declare(
        &sandbox,
        &cluster.namespace,
        "",
        &[deployment.clone(), config("settings", json!({"a": "1"}))],
    );
    sandbox
        .ok("plan source --run")
        .says("ConfigMap settings would be created");
    assert!(cluster.get("configmaps/settings").is_null());
    sandbox.up(0);

    cluster.kubectl(&direct, "rollout restart deployment/app");
    cluster.kubectl(&direct, "label deployment/app added=by-another");
    let writes = || {
        proxy
            .calls
            .lock()
            .unwrap()
            .iter()
            .filter(|(call, _)| !call.starts_with("GET") && !call.contains("dryRun"))
            .count()
    };
    let before = writes();
    again(&sandbox);
    assert_eq!((writes(), cluster.restarts("app")), (before, 1));

    cluster.patch(
        "configmaps/settings",
        json!({"data": {"a": "edited", "theirs": "stays"}}),
    );
    cluster.kubectl(&direct, "set image deployment/app app=test.invalid/app:2");
    again(&sandbox);
    assert_eq!(
        cluster.get("configmaps/settings")["data"],
        json!({"a": "1", "theirs": "stays"})
    );
    assert_eq!(
        cluster.get("deployments/app")["spec"]["template"]["spec"]["containers"][0]["image"],
        "test.invalid/app:1"
    );

    deployment["spec"]["template"]["spec"]["containers"][0]["env"] = json!(null);
    declare(&sandbox, &cluster.namespace, "", &[deployment.clone()]);
    sandbox
        .ok("plan source --run")
        .says("- spec.template.spec.containers[0].env");
    sandbox.up(0);
    let live = cluster.get("deployments/app");
    assert!(
        live["spec"]["template"]["spec"]["containers"][0]["env"].is_null()
            && live["metadata"]["labels"]["added"] == "by-another"
    );
    assert!(
        live["spec"]["template"]["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"]
            .is_string()
    );
    assert!(
        cluster.get("configmaps/settings").is_object(),
        "pruning is opt-in"
    );

    declare(
        &sandbox,
        &cluster.namespace,
        "keep_foreign_metadata: false",
        &[deployment],
    );
    sandbox.up(0);
    assert!(cluster.get("deployments/app")["metadata"]["labels"]["added"].is_null());
}

#[test]
fn what_qontract_reconcile_applied_is_recognised_and_loses_only_what_is_no_longer_declared() {
    let (sandbox, cluster) = setup();
    let vectors = crate::support::tree::vector_lines("k8s-hash.jsonl");
    let vector = vectors
        .iter()
        .find(|vector| {
            vector["manifest"]["kind"] == "ConfigMap"
                && vector["manifest"]["data"]
                    .as_object()
                    .is_some_and(|data| data.len() > 1)
        })
        .unwrap();
    let (mut declared, mut theirs) = (vector["manifest"].clone(), vector["manifest"].clone());
    theirs["metadata"]["annotations"] = json!({"qontract.integration": "openshift_resources", "qontract.integration_version": "1.0.0", "qontract.sha256sum": vector["sha256"]});
    sandbox.write("theirs.json", &theirs.to_string());
    cluster.kubectl(&sandbox, "apply -f theirs.json");
    let what = format!("configmaps/{}", name(&theirs));
    cluster.patch(
        &what,
        json!({"metadata": {"labels": {"added": "by-another"}}}),
    );
    let before = cluster.get(&what);
    declare(
        &sandbox,
        &cluster.namespace,
        "",
        std::slice::from_ref(&declared),
    );
    sandbox.up(0);
    assert_eq!(cluster.get(&what), before);

    let key = declared["data"]
        .as_object()
        .unwrap()
        .keys()
        .next()
        .unwrap()
        .clone();
    declared["data"].as_object_mut().unwrap().remove(&key);
    declare(
        &sandbox,
        &cluster.namespace,
        "",
        std::slice::from_ref(&declared),
    );
    sandbox.up(0);
    let live = cluster.get(&what);
    assert_eq!(
        (&live["data"], &live["metadata"]["labels"]["added"]),
        (&declared["data"], &json!("by-another"))
    );
    assert!(
        !live["metadata"]["annotations"]
            .to_string()
            .contains("last-applied")
    );
}

#[test]
fn anothers_object_is_a_conflict_until_it_is_taken_over() {
    let (sandbox, cluster) = setup();
    for (name, integration, caller) in [
        ("theirs", "other", "none"),
        ("callers", "openshift_resources", "known"),
    ] {
        let annotations =
            json!({"qontract.integration": integration, "qontract.caller_name": caller});
        cluster.create(
            "configmaps",
            json!({"metadata": {"name": name, "annotations": annotations}, "data": {"a": "old"}}),
        );
    }
    let objects = ["theirs", "callers", "free"].map(|name| config(name, json!({"a": "new"})));
    let values = || {
        ["theirs", "callers", "free"]
            .map(|name| cluster.get(&format!("configmaps/{name}"))["data"]["a"].clone())
    };
    declare(
        &sandbox,
        &cluster.namespace,
        "caller: ours\n  known_callers: [known]",
        &objects,
    );
    sandbox
        .up(1)
        .says("ConfigMap theirs is managed by integration other")
        .says("ConfigMap callers is managed by caller known");
    assert_eq!(values(), ["old", "old", "new"]);
    declare(
        &sandbox,
        &cluster.namespace,
        "caller: ours\n  take_over: true",
        &objects,
    );
    sandbox.up(0);
    assert_eq!(values(), ["new"; 3]);
}

#[test]
fn an_object_too_large_for_an_annotation_is_applied() {
    let (sandbox, cluster) = setup();
    for letter in ["a", "b"] {
        declare(
            &sandbox,
            &cluster.namespace,
            "",
            &[config("large", json!({"text": letter.repeat(400_000)}))],
        );
        sandbox.up(0);
        assert!(cluster.get("configmaps/large")["data"]["text"] == letter.repeat(400_000));
    }
}

#[test]
fn references_are_checked_first_and_a_changed_secret_recycles_its_readers_and_is_shown_nowhere() {
    let (sandbox, cluster) = setup();
    let secret = |key: &str| {
        let metadata = json!({"name": "login", "annotations": {"qontract.recycle": "true"}});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {key: {"$secret": "team", "field": "password"}, "user": "literal-marker"}})
    };
    let reader = workload(
        "Deployment",
        "a",
        json!({"env": [{"name": "P", "valueFrom": {"secretKeyRef": {"name": "login", "key": "password"}}}]}),
    );
    sandbox.write(
        ".trimtab/secrets.json",
        r#"{"team": {"password": "first-marker"}}"#,
    );
    declare(
        &sandbox,
        &cluster.namespace,
        "",
        &[secret("other"), reader.clone()],
    );
    sandbox
        .up(1)
        .says("Deployment app reads Secret login, which has no key password")
        .says("objects.yaml:1: Secret login has literal data");
    assert!(cluster.secret("login").is_null());

    declare(
        &sandbox,
        &cluster.namespace,
        "",
        &[secret("password"), reader],
    );
    sandbox.up(0);
    let first = version(&cluster, "secrets/login");
    again(&sandbox);
    assert_eq!(
        (cluster.restarts("app"), version(&cluster, "secrets/login")),
        (0, first)
    );
    sandbox.edit(".trimtab/secrets.json", "first", "second");
    sandbox.edit("source/app/objects.yaml", "literal-marker", "other-marker");
    let shown = sandbox
        .ok("plan source --run")
        .says("~ data.password: (hidden) → (hidden)")
        .out
        .clone()
        + &sandbox.ok("render source").out;
    sandbox.up(0);
    assert!(!(shown + &sandbox.ok(&format!("logs {PATH}")).out).contains("marker"));
    assert_eq!(
        (
            cluster.restarts("app"),
            &cluster.secret("login")["password"]
        ),
        (1, &json!("second-marker"))
    );
}

#[test]
fn ready_means_rolled_out_and_an_autoscalers_replicas_stay() {
    let (sandbox, cluster) = setup();
    let mut deployment = workload("Deployment", "a", json!({}));
    deployment["spec"]["replicas"] = json!(1);
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "app"});
    let scaler = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "app"}, "spec": {"scaleTargetRef": target, "minReplicas": 2, "maxReplicas": 2}});
    let kinds = "kinds: [Deployment, HorizontalPodAutoscaler]";
    declare(
        &sandbox,
        &cluster.namespace,
        kinds,
        &[deployment.clone(), scaler.clone()],
    );
    let _worker = sandbox.worker();
    sandbox.ok("apply source");
    eventually("its step", || {
        sandbox.column("status", "reason") == ["waiting for Deployment app to roll out"]
    });
    cluster.kubectl(&sandbox, "scale deployment/app --replicas 2");
    eventually("two Pods", || cluster.living_pods().len() == 2);
    cluster.living_pods().iter().for_each(|pod| {
        cluster.set_status(
            pod,
            json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}),
        )
    });
    sandbox.wait(0);

    deployment["metadata"]["labels"] = json!({"new": "label"});
    declare(&sandbox, &cluster.namespace, kinds, &[deployment, scaler]);
    sandbox.ok("apply source --wait --timeout 120s");
    assert_eq!(cluster.get("deployments/app")["spec"]["replicas"], 2);
}

#[test]
fn it_waits_for_its_namespace_and_applies_a_definition_before_its_objects() {
    let (sandbox, cluster) = setup();
    let (later, group) = (
        format!("{}-later", cluster.namespace),
        format!("{}.example.test", cluster.namespace),
    );
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": "Animal", "plural": "animals"}, "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]});
    let definition = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("animals.{group}")}, "spec": spec});
    let animal = json!({"apiVersion": format!("{group}/v1"), "kind": "Animal", "metadata": {"name": "tern"}, "spec": {"legs": 2}});
    let objects = [animal, definition];
    let more = format!("kinds: [CustomResourceDefinition, Animal.{group}/v1]\n  prune: {{max: 5}}");
    declare(&sandbox, &later, &more, &objects);
    let _worker = sandbox.worker();
    sandbox.ok("apply source");
    assert_eq!(
        sandbox.await_phase(PATH, "waiting"),
        format!("waiting for namespace {later}")
    );
    cluster.call(
        Method::POST,
        "/api/v1/namespaces",
        json!({"metadata": {"name": later}}),
    );
    sandbox.wait(0);

    declare(&sandbox, &cluster.namespace, &more, &objects);
    sandbox.ok("apply source --wait --timeout 120s");
    let legs = |namespace: &str| {
        cluster.call(
            Method::GET,
            &format!("/apis/{group}/v1/namespaces/{namespace}/animals/tern"),
            Value::Null,
        )["spec"]["legs"]
            .clone()
    };
    assert_eq!(
        [legs(&later), legs(&cluster.namespace)],
        [json!(null), json!(2)]
    );
}

#[test]
fn only_cluster_admin_gets_the_admin_token() {
    let (sandbox, cluster) = setup();
    let variable = crate::support::server_variable;
    let weak =
        cluster.create("serviceaccounts/default/token", json!({"spec": {}}))["status"]["token"]
            .take();
    let ca = std::fs::read_to_string(variable("TEST_CA_FILE")).unwrap();
    let connection = json!({"server": variable("TEST_KUBERNETES_URL"), "token": weak, "admin_token": variable("TEST_KUBERNETES_TOKEN"), "ca": ca});
    declare(
        &sandbox,
        &cluster.namespace,
        "cluster_admin: true",
        &[config("a", json!({}))],
    );
    sandbox
        .exits(1, "validate source")
        .says("has no `admin_token`");
    sandbox.edit(
        "source/module.yaml",
        "{context: test}",
        &connection.to_string(),
    );
    sandbox.up(0);
    declare(&sandbox, &cluster.namespace, "", &[config("a", json!({}))]);
    sandbox.up(1).says("forbidden");
}

#[test]
fn a_bad_manifest_stops_its_resource_alone_with_file_and_line() {
    let (sandbox, cluster) = setup();
    declare(
        &sandbox,
        &cluster.namespace,
        "managed_names: {ConfigMap: [a]}",
        &[config("a", json!({}))],
    );
    sandbox.write(
        "source/sharing.yaml",
        &format!(
            "kind: Resource\npath: {PATH}-2\nspec: {{namespace: other, files: [app/obj*.yaml], {KINDS}}}"
        ),
    );
    sandbox.ok("apply source").says("2 created");
    std::fs::rename(
        sandbox.file("source/app/objects.yaml"),
        sandbox.file("source/app/objects-renamed.yaml"),
    )
    .unwrap();
    sandbox.ok("apply source").says("2 unchanged");
    for (text, error) in [
        ("data:\n\ta: b", "more.yaml:2: "),
        (
            "apiVersion: batch/v1\nkind: Job\nmetadata: {name: a}",
            "more.yaml:2: Job a: kind Job of batch/v1 is not in the resource's `kinds`",
        ),
        (
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: b}",
            "more.yaml:3: ConfigMap b is not in the resource's `managed_names`",
        ),
        (
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}",
            "ConfigMap/a is declared twice",
        ),
        (
            "apiVersion: v1\nkind: Secret\nmetadata: {name: a, namespace: elsewhere}",
            "names a namespace that is not the resource's",
        ),
        ("data: {}", "more.yaml:1: a manifest needs apiVersion"),
    ] {
        sandbox.write("source/app/more.yaml", text);
        sandbox
            .exits(1, "apply source")
            .says(error)
            .says("1 unchanged");
    }
    std::fs::remove_dir_all(sandbox.file("source/app")).unwrap();
    sandbox
        .exits(1, "validate source")
        .says("matches no manifest");
}

#[test]
fn a_plan_hides_a_secret_that_is_no_longer_declared() {
    let (sandbox, cluster) = setup();
    sandbox.write(
        ".trimtab/secrets.json",
        r#"{"team": {"password": "the-marker"}}"#,
    );
    let secret = json!({"$secret": "team", "field": "password"});
    declare(
        &sandbox,
        &cluster.namespace,
        "",
        &[config("a", json!({"p": secret}))],
    );
    sandbox.up(0);
    declare(&sandbox, &cluster.namespace, "", &[config("a", json!({}))]);
    assert!(
        !sandbox
            .ok("plan source --run")
            .says("- data.p: (hidden)")
            .out
            .contains("marker")
    );

    let mut misplaced = config("a", json!({}));
    misplaced["metadata"]["annotations"] = secret;
    declare(&sandbox, &cluster.namespace, "", &[misplaced]);
    sandbox.up(1).says("annotations must be mappings");
}

#[test]
fn new_configuration_and_a_new_image_make_one_rollout() {
    let (sandbox, cluster) = setup();
    for version in ["1", "2"] {
        let mut settings = config("settings", json!({"version": version}));
        settings["metadata"]["annotations"] = json!({"qontract.recycle": "true"});
        let container =
            json!({"envFrom": [{"configMapRef": {"name": "settings"}}], "args": [version]});
        declare(
            &sandbox,
            &cluster.namespace,
            "",
            &[settings, workload("Deployment", "a", container)],
        );
        sandbox.up(0);
    }
    assert_eq!(cluster.list("replicasets").len(), 2);
    assert!(
        !cluster
            .get("configmaps/settings")
            .to_string()
            .contains(r#""trimtab/restart-pending""#)
    );
}

#[test]
fn a_job_that_removed_itself_does_not_run_again() {
    let (sandbox, cluster) = setup();
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "job", "image": "test.invalid/app:1"}]});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}, "spec": {"ttlSecondsAfterFinished": 0, "template": {"spec": pod}}});
    declare(&sandbox, &cluster.namespace, "kinds: [Job]", &[job]);
    let _worker = sandbox.worker();
    sandbox.ok("apply source");
    eventually("its Pod", || cluster.living_pods().len() == 1);
    cluster.set_status(&cluster.living_pods()[0], json!({"phase": "Succeeded"}));
    sandbox.wait(0);
    eventually("its removal", || cluster.list("jobs").is_empty());
    again(&sandbox);
    assert!(cluster.list("jobs").is_empty());
}
