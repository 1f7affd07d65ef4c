//! Manifests work as their authors keep them: with typed lists, Jobs that make Secrets, and autoscalers.

use serde_json::{Value, json};

use super::{PATH, again, config, declare, setup, workload};
use crate::support::cluster::name;
use crate::support::eventually;

#[test]
fn typed_lists_are_their_items_and_a_named_object_is_no_list() {
    let (sandbox, cluster) = setup();
    let lists = [
        json!({"apiVersion": "v1", "kind": "ConfigMapList", "items": [config("typed", json!({}))]}),
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleList", "items": [{"metadata": {"name": "bare"}}]}),
        json!({"apiVersion": "v1", "kind": "List", "items": [{"apiVersion": "v1", "kind": "SecretList", "items": null}]}),
    ];
    declare(
        &sandbox,
        &cluster.namespace,
        "kinds: [ConfigMap, Role]",
        &lists,
    );
    sandbox.up(0);
    assert!(cluster.get("configmaps/typed").is_object() && cluster.get("roles/bare").is_object());

    let custom = json!({"apiVersion": "example.test/v1", "kind": "AllowList", "metadata": {"name": "a"}, "items": ["b"]});
    declare(
        &sandbox,
        &cluster.namespace,
        "kinds: [AllowList]",
        &[custom],
    );
    sandbox.ok("render source").says("AllowList.example.test/a");
}

fn job(name: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "job", "image": "test.invalid/app:1"}]});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"ttlSecondsAfterFinished": 0, "template": {"spec": pod}}})
}

#[test]
fn a_job_may_make_a_secret_and_a_running_workload_changes_only_once_it_has() {
    let (sandbox, cluster) = setup();
    let declare_both = |secret: &str| {
        let reader = workload(
            "Deployment",
            "a",
            json!({"envFrom": [{"secretRef": {"name": secret}}]}),
        );
        declare(
            &sandbox,
            &cluster.namespace,
            "kinds: [Job, Deployment]",
            &[job(secret), reader],
        );
    };
    let read = || {
        let pod = cluster.get("deployments/app")["spec"]["template"]["spec"].take();
        pod["containers"][0]["envFrom"][0]["secretRef"]["name"].clone()
    };
    let _worker = sandbox.worker();
    for (secret, meanwhile, is_made) in [
        ("first", "first", true),
        ("second", "first", true),
        ("mistake", "second", false),
    ] {
        declare_both(secret);
        sandbox.ok("apply source");
        let label = format!(
            "waiting for Job {secret}: Deployment app reads Secret {secret}, which does not exist"
        );
        eventually(&label, || {
            sandbox.column("status", "reason") == [label.as_str()]
        });
        eventually("its Pod", || cluster.living_pods().len() == 1);
        assert_eq!(read(), meanwhile);
        if is_made {
            cluster.create_secret(secret, json!({"key": "value"}));
        }
        cluster.set_status(&cluster.living_pods()[0], json!({"phase": "Succeeded"}));
        sandbox.wait(if is_made { 0 } else { 1 });
        assert_eq!(read(), if is_made { secret } else { meanwhile });
    }
    sandbox
        .ok(&format!("why {PATH}"))
        .says("its Jobs have ended, but Deployment app reads Secret mistake");
}

#[test]
fn removing_replicas_before_with_or_after_adding_an_autoscaler_keeps_the_count() {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "app"});
    let scaler = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "app"}, "spec": {"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 9}});
    // Paused, it counts as rolled out although no kubelet starts its Pods.
    let mut counted = workload("Deployment", "a", json!({}));
    (counted["spec"]["replicas"], counted["spec"]["paused"]) = (json!(4), json!(true));
    let mut uncounted = counted.clone();
    uncounted["spec"]
        .as_object_mut()
        .unwrap()
        .remove("replicas");
    let between = [
        vec![uncounted.clone()],
        vec![counted.clone()],
        vec![counted.clone(), scaler.clone()],
    ];
    for between in between {
        let (sandbox, cluster) = setup();
        for objects in [
            vec![counted.clone()],
            between,
            vec![uncounted.clone(), scaler.clone()],
        ] {
            declare(
                &sandbox,
                &cluster.namespace,
                "kinds: [Deployment, HorizontalPodAutoscaler]",
                &objects,
            );
            sandbox.up(0);
            assert_eq!(cluster.get("deployments/app")["spec"]["replicas"], 4);
        }
        cluster.kubectl(&sandbox, "scale deployment/app --replicas 6");
        again(&sandbox);
        assert_eq!(cluster.get("deployments/app")["spec"]["replicas"], 6);
    }
}

#[test]
fn objects_with_the_old_default_integration_are_not_rewritten_and_are_still_pruned() {
    let (sandbox, cluster) = setup();
    let objects = [
        workload("Deployment", "a", json!({})),
        config("dropped", json!({})),
        config("new", json!({})),
    ];
    declare(
        &sandbox,
        &cluster.namespace,
        "integration: openshift-resources",
        &objects[..2],
    );
    sandbox.up(0);
    let applied = || {
        let live = cluster.get("deployments/app");
        (
            live["metadata"]["generation"].clone(),
            live["metadata"]["annotations"]["qontract.integration"].clone(),
        )
    };
    let before = applied();
    declare(
        &sandbox,
        &cluster.namespace,
        "prune: {max: 1}",
        &[objects[0].clone(), objects[2].clone()],
    );
    sandbox.up(0);
    assert_eq!(
        (applied(), cluster.get("configmaps/dropped")),
        (before, Value::Null)
    );
    let new = cluster.get(&format!("configmaps/{}", name(&objects[2])));
    assert_eq!(
        new["metadata"]["annotations"]["qontract.integration"],
        "openshift_resources"
    );
}
