//! `gardener/*/in-place-status/*`. One real API server plays garden and seed, with custom resources
//! standing in for Gardener's own.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Once};

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::cluster::Cluster;
use crate::support::cluster_proxy::ClusterProxy;
use crate::support::{Sandbox, eventually};

const PATH: &str = "gardener/seed/in-place-status/shoot";
const OPERATION: &str = "gardener.cloud/operation";
/// Of Kubernetes 1.32 with no image version.
const REACHED: &str = "89e7871a154fd3d0";
const KINDS: [(&str, &str, &str); 2] = [
    ("core.gardener.cloud", "v1beta1", "Shoot"),
    ("extensions.gardener.cloud", "v1alpha1", "Worker"),
];

pub(crate) struct Garden {
    cluster: Cluster,
    shoot: String,
    worker: String,
}

impl Garden {
    /// Pools `a` and `b` are pending, and so is `gone`, which no longer exists.
    pub(crate) fn new(sandbox: &mut Sandbox, more_status: Value) -> Self {
        static DEFINED: Once = Once::new();
        let cluster = Cluster::new(sandbox);
        DEFINED.call_once(|| {
            for (group, version, kind) in KINDS {
                let (plural, schema) = (kind.to_lowercase() + "s", json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}));
                let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}]);
                let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions});
                let metadata = json!({"name": format!("{plural}.{group}")});
                sandbox.write("definition.json", &json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec}).to_string());
                cluster.kubectl(sandbox, "apply -f definition.json");
                cluster.kubectl(sandbox, "wait --for condition=Established -f definition.json");
            }
        });
        let pools =
            ["a", "b"].map(|name| json!({"name": name, "updateStrategy": "ManualInPlaceUpdate"}));
        let spec = json!({"seedName": "seed", "kubernetes": {"version": "1.32.4"}, "provider": {"workers": pools}});
        let [shoot, worker] = KINDS.map(|(group, version, kind)| {
            let route = format!("/apis/{group}/{version}/namespaces/{}/{}s", cluster.namespace, kind.to_lowercase());
            cluster.call(Method::POST, &route, json!({"apiVersion": format!("{group}/{version}"), "kind": kind, "metadata": {"name": "shoot"}, "spec": spec}));
            route + "/shoot"
        });
        let garden = Self {
            cluster,
            shoot,
            worker,
        };
        garden.set_status(json!({"technicalID": garden.cluster.namespace, "inPlaceUpdates": {"pendingWorkerUpdates": {"manualInPlaceUpdate": ["b", "gone", "a"]}}}));
        garden.set_status(more_status);
        garden.reach(json!({"a": "old"}));
        let account = "kind: Account\nname: gardener/seed\nconnection: {seed_name: seed, garden: {context: test}, seed: {context: test}}\n---\n";
        sandbox.declare(&[format!(
            "{account}kind: Resource\npath: {PATH}\nspec: {{namespace: {}, shoot: shoot}}",
            garden.cluster.namespace
        )]);
        garden
    }

    fn set_status(&self, status: Value) {
        self.cluster.call(
            Method::PATCH,
            &format!("{}/status", self.shoot),
            json!({"status": status}),
        );
    }

    fn set_operation(&self, operation: Value) {
        self.cluster.call(
            Method::PATCH,
            &self.shoot,
            json!({"metadata": {"annotations": {OPERATION: operation}}}),
        );
    }

    fn reach(&self, hashes: Value) {
        self.cluster.call(
            Method::PATCH,
            &format!("{}/status", self.worker),
            json!({"status": {"inPlaceUpdates": {"workerPoolToHashMap": hashes}}}),
        );
    }

    fn shoot(&self) -> Value {
        self.cluster.call(Method::GET, &self.shoot, Value::Null)
    }
}

#[track_caller]
fn await_pending(sandbox: &Sandbox, pools: Value) {
    eventually("its pending pools", || {
        sandbox
            .run(&format!("outputs {PATH} -o json"))
            .out
            .parse()
            .ok()
            == Some(json!({"pending_pools": pools}))
    });
}

#[test]
fn watches_clear_finished_pools_and_trigger_a_waiting_rotation_once() {
    let mut sandbox = Sandbox::local();
    let garden = Garden::new(
        &mut sandbox,
        json!({"credentials": {"rotation": {"serviceAccountKey": {"phase": "Preparing"}}}}),
    );
    sandbox
        .ok("plan source --run")
        .says("would clear the finished pools gone");
    sandbox.up(0);
    assert_eq!(
        garden.shoot()["status"]["inPlaceUpdates"]["pendingWorkerUpdates"],
        json!({"manualInPlaceUpdate": ["b", "a"]})
    );

    // These never ran it, and must find it by themselves.
    let _workers = [sandbox.worker(), sandbox.worker()];
    garden.reach(json!({"b": REACHED}));
    await_pending(&sandbox, json!(["a"]));
    assert!(garden.shoot()["metadata"]["annotations"][OPERATION].is_null());
    garden.reach(json!({"a": REACHED}));
    await_pending(&sandbox, json!([]));
    assert!(
        garden.shoot()["status"]["inPlaceUpdates"].is_null()
            && garden.shoot()["metadata"]["annotations"][OPERATION] == "reconcile"
    );

    garden.set_operation(Value::Null);
    let untouched = garden.shoot();
    sandbox.ok("request **");
    sandbox.wait(0);
    assert_eq!(garden.shoot(), untouched);
    garden.set_status(json!({"credentials": null}));
    garden.set_operation(json!("force-in-place-update"));
    eventually("a change to the Shoot alone to be seen", || {
        garden.shoot()["metadata"]["annotations"][OPERATION].is_null()
    });
}

#[test]
fn a_concurrent_write_to_the_shoot_is_not_lost() {
    let mut sandbox = Sandbox::local();
    let garden = Arc::new(Garden::new(&mut sandbox, json!({})));
    garden.reach(json!({"a": REACHED, "b": REACHED}));
    let (other, is_first) = (garden.clone(), AtomicBool::new(true));
    let proxy = ClusterProxy::start(move |(call, _)| {
        if call.starts_with("PATCH") && is_first.swap(false, SeqCst) {
            other.set_status(
                json!({"inPlaceUpdates": {"pendingWorkerUpdates": {"autoInPlaceUpdate": ["c"]}}}),
            );
        }
        true
    });
    proxy.add_context(&mut sandbox, "test");
    sandbox.up(0);
    assert_eq!(
        garden.shoot()["status"]["inPlaceUpdates"],
        json!({"pendingWorkerUpdates": {"autoInPlaceUpdate": ["c"]}})
    );
    assert!(
        proxy
            .calls
            .lock()
            .unwrap()
            .iter()
            .any(|(_, status)| *status == 409)
    );
}

#[test]
fn a_shoot_on_another_seed_is_left_alone() {
    let mut sandbox = Sandbox::local();
    let garden = Garden::new(&mut sandbox, json!({}));
    sandbox.edit(
        "source/resources.yaml",
        "seed_name: seed",
        "seed_name: other",
    );
    let untouched = garden.shoot();
    sandbox.up(0);
    sandbox.ok(&format!("logs {PATH}")).says("another seed");
    assert_eq!(garden.shoot(), untouched);
}
