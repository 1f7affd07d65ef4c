//! Whatever would delete a volume waits for a person.

use reqwest::Method;
use serde_json::{Value, json};

use super::{PATH, config, declare, setup, workload};
use crate::support::{Sandbox, eventually};

const PRUNING: &str =
    "kinds: [ConfigMap, PersistentVolumeClaim, PersistentVolume, StatefulSet]\n  prune: {max: 5}";

pub(super) fn claim(name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "none", "resources": {"requests": {"storage": "1Gi"}}});
    json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})
}

#[track_caller]
fn held_plan(sandbox: &Sandbox) -> String {
    sandbox.json(&format!("why {PATH}"))["plan_id"]
        .as_str()
        .unwrap()
        .to_owned()
}

#[test]
fn a_claim_and_a_volume_are_pruned_only_once_that_very_plan_is_approved() {
    let (sandbox, cluster) = setup();
    let spec = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/none"}});
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": cluster.namespace}, "spec": spec});
    let objects = [
        config("kept", json!({})),
        config("beside", json!({})),
        claim("data"),
        volume,
    ];
    let living = || {
        let route = format!("/api/v1/persistentvolumes/{}", cluster.namespace);
        let volume = cluster.call(Method::GET, &route, Value::Null);
        [
            cluster.get("configmaps/beside"),
            cluster.get("persistentvolumeclaims/data"),
            volume,
        ]
        .map(|live| live.is_object() && live["metadata"]["deletionTimestamp"].is_null())
    };
    declare(&sandbox, &cluster.namespace, PRUNING, &objects);
    sandbox.up(0);
    declare(&sandbox, &cluster.namespace, PRUNING, &objects[..1]);
    sandbox
        .ok("plan source --run")
        .says("dry run held")
        .says("it would prune PersistentVolumeClaim data");
    sandbox.up(1).says("held");
    let first = held_plan(&sandbox);
    sandbox
        .ok(&format!("why {PATH}"))
        .says("delete PersistentVolumeClaim data (its volume may be deleted with it)")
        .says("delete PersistentVolume test-")
        .says("delete ConfigMap beside")
        .says(&format!("trimtab approve {PATH} --plan {first}"));
    sandbox.ok("request **");
    sandbox.up(1);
    assert_eq!((living(), held_plan(&sandbox)), ([true; 3], first.clone()));

    // The approval is not for a later claim of the same name.
    let mut again = claim("data");
    again["metadata"]["annotations"] =
        cluster.get("persistentvolumeclaims/data")["metadata"]["annotations"].take();
    cluster.delete("persistentvolumeclaims/data");
    eventually("the claim's end", || {
        cluster.get("persistentvolumeclaims/data").is_null()
    });
    cluster.create("persistentvolumeclaims", again);
    sandbox.ok(&format!("approve {PATH} --plan {first}"));
    sandbox.up(1).says("the approved plan is not this one");
    assert_eq!(living(), [true; 3]);

    sandbox.ok(&format!("approve {PATH} --plan {}", held_plan(&sandbox)));
    sandbox.up(0);
    assert_eq!(living(), [false; 3]);
}

#[test]
fn pruning_what_takes_claims_with_it_is_held_and_declaring_it_again_ends_the_hold() {
    let (sandbox, cluster) = setup();
    let set = |name: &str, when_deleted: &str| {
        let mut set = workload("StatefulSet", name, json!({}));
        set["metadata"]["name"] = json!(name);
        set["spec"]["volumeClaimTemplates"] =
            json!([{"metadata": {"name": "data"}, "spec": claim("")["spec"]}]);
        set["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({"whenDeleted": when_deleted});
        set
    };
    let objects = [
        config("kept", json!({})),
        config("owner", json!({})),
        set("deletes", "Delete"),
        set("retains", "Retain"),
    ];
    declare(&sandbox, &cluster.namespace, PRUNING, &objects);
    sandbox.up(0);
    let mut owned = claim("owned");
    let uid = cluster.get("configmaps/owner")["metadata"]["uid"].take();
    owned["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid}]);
    cluster.create("persistentvolumeclaims", owned);

    declare(&sandbox, &cluster.namespace, PRUNING, &objects[..1]);
    sandbox.up(1);
    assert_eq!(
        sandbox.json(&format!("why {PATH}"))["plan"],
        json!([
            "prune ConfigMap owner: PersistentVolumeClaim owned is deleted with it",
            "prune StatefulSet deletes: its claims are deleted with it (`whenDeleted: Delete`)",
            "prune StatefulSet retains",
        ])
    );
    declare(&sandbox, &cluster.namespace, PRUNING, &objects[..3]);
    sandbox.up(0);
    assert_eq!(cluster.list("statefulsets").len(), 1);
}

#[test]
fn recreating_a_claim_is_held_and_deleting_its_resource_is_not() {
    let (sandbox, cluster) = setup();
    let more = "kinds: [PersistentVolumeClaim]\n  recreate: [PersistentVolumeClaim]";
    let (mut data, live) = (claim("data"), || cluster.get("persistentvolumeclaims/data"));
    declare(
        &sandbox,
        &cluster.namespace,
        more,
        std::slice::from_ref(&data),
    );
    sandbox.up(0);
    data["spec"]["storageClassName"] = json!("other");
    declare(&sandbox, &cluster.namespace, more, &[data]);
    let forced = r#"~ spec.storageClassName: "none" → "other"  # forces replacement"#;
    sandbox
        .exits(1, "plan source --run --fail-on replace")
        .says(forced);
    sandbox
        .up(1)
        .says("it needs approval to delete and create PersistentVolumeClaim data");
    assert_eq!(live()["spec"]["storageClassName"], "none");
    sandbox
        .ok(&format!("why {PATH}"))
        .says("replace PersistentVolumeClaim data")
        .says(forced);
    sandbox.ok(&format!("approve {PATH} --plan {}", held_plan(&sandbox)));
    sandbox.up(0);
    assert_eq!(live()["spec"]["storageClassName"], "other");

    sandbox.edit("source/resources.yaml", "spec:", "delete: true\nspec:");
    sandbox.up(0);
    assert!(live().is_null());
}

#[test]
fn a_deletion_is_held_while_an_error_may_hide_a_receiver_and_can_be_approved() {
    let (sandbox, cluster) = setup();
    declare(&sandbox, &cluster.namespace, PRUNING, &[claim("data")]);
    sandbox.up(0);
    sandbox.edit("source/resources.yaml", "spec:", "delete: true\nspec:");
    sandbox.write("source/broken.yaml", "a:\n\tb: c");
    sandbox
        .up(1)
        .says("it needs approval to delete PersistentVolumeClaim data: it may have moved");
    assert!(cluster.get("persistentvolumeclaims/data")["metadata"]["uid"].is_string());
    sandbox.ok(&format!("approve {PATH} --plan {}", held_plan(&sandbox)));
    sandbox.up(1);
    assert!(cluster.get("persistentvolumeclaims/data").is_null());
}
