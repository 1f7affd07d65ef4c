//! The example on the real control plane and a real Vault.

use reqwest::Method;
use serde_json::{Value, json};

use super::{PROD, SHOP, as_qontract_reconcile_left_it, manage, secrets, with_example};
use crate::support::cluster::Cluster;
use crate::support::{Sandbox, Vault, eventually, server_variable};

pub(super) struct Estate {
    pub(super) sandbox: Sandbox,
    pub(super) cluster: Cluster,
    pub(super) vault: Vault,
}

impl Estate {
    /// The namespace `shop` and the group `shop-developers` both get the name of a new namespace.
    pub(super) fn new(sandbox: Sandbox, integrations: &str) -> Self {
        let mut sandbox = with_example(sandbox);
        let (cluster, vault) = (Cluster::new(&mut sandbox), Vault::mount(2));
        sandbox.env.extend(vault.variables());
        let (mut secrets, server) = (secrets(), server_variable("TEST_KUBERNETES_URL"));
        secrets["clusters/prod"] =
            json!({"token": server_variable("TEST_KUBERNETES_TOKEN"), "server": server});
        for (path, fields) in secrets.as_object().unwrap() {
            vault.write(path, fields.clone());
        }
        sandbox.edit(
            PROD,
            "serverUrl: https://127.0.0.1:1",
            &format!("serverUrl: {server}\ninsecureSkipTLSVerify: true"),
        );
        sandbox.edit(
            SHOP,
            "name: shop\n",
            &format!("name: {}\n", cluster.namespace),
        );
        for file in [PROD, "source/data/roles/developer.yml"] {
            sandbox.edit(file, "shop-developers", &cluster.namespace);
        }
        manage(&sandbox, integrations);
        let estate = Self {
            sandbox,
            cluster,
            vault,
        };
        estate.define("route.openshift.io", "Route", "Namespaced");
        estate.define("monitoring.coreos.com", "PrometheusRule", "Namespaced");
        estate.define("user.openshift.io", "Group", "Cluster");
        estate
    }

    /// Has the cluster serve one of OpenShift's kinds, as a custom resource.
    fn define(&self, group: &str, kind: &str, scope: &str) {
        let plural = kind.to_lowercase() + "s";
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let definition = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")},
            "spec": {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]},
        });
        self.sandbox
            .write("definition.json", &definition.to_string());
        self.cluster
            .kubectl(&self.sandbox, "apply --server-side -f definition.json");
        eventually(kind, || {
            !self
                .cluster
                .call(
                    Method::GET,
                    &format!("/apis/{group}/v1/{plural}"),
                    Value::Null,
                )
                .is_null()
        });
    }

    pub(super) fn path(&self, integration: &str) -> String {
        format!(
            "kubernetes/prod/manifests/{}.{integration}",
            self.cluster.namespace
        )
    }

    pub(super) fn group_route(&self) -> String {
        format!(
            "/apis/user.openshift.io/v1/groups/{}",
            self.cluster.namespace
        )
    }

    pub(super) fn members(&self) -> Value {
        self.cluster
            .call(Method::GET, &self.group_route(), Value::Null)["users"]
            .take()
    }

    /// Applies `objects` as qontract-reconcile does, with the client's own apply.
    pub(super) fn apply_as_qontract_reconcile(&self, objects: Vec<Value>) {
        self.sandbox.write(
            "objects.json",
            &json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
        );
        self.cluster
            .kubectl(&self.sandbox, "apply --validate=false -f objects.json");
    }

    /// The objects of `integration` that qontract-reconcile made of the example.
    pub(super) fn objects_of(integration: &str) -> Vec<Value> {
        let all = as_qontract_reconcile_left_it()["objects"].take();
        let is_its = |object: &&Value| {
            object["metadata"]["annotations"]["qontract.integration"]
                .as_str()
                .unwrap()
                .contains(integration)
        };
        all.as_array()
            .unwrap()
            .iter()
            .filter(is_its)
            .cloned()
            .collect()
    }

    /// The objects of the comma-separated `kinds`, but for what Kubernetes itself makes.
    pub(super) fn live(&self, kinds: &str) -> Vec<Value> {
        let list: Value = self
            .cluster
            .kubectl(&self.sandbox, &format!("get {kinds} -o json"))
            .parse()
            .unwrap();
        let is_annotated =
            |object: &&Value| !object["metadata"]["annotations"]["qontract.integration"].is_null();
        list["items"]
            .as_array()
            .unwrap()
            .iter()
            .filter(is_annotated)
            .cloned()
            .collect()
    }

    pub(super) fn names(&self, kinds: &str) -> String {
        Vec::from_iter(self.live(kinds).iter().map(crate::support::cluster::name)).join(" ")
    }
}
