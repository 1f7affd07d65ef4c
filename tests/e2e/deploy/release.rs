//! The chart, installed on the real control plane in namespaces of its own.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};

use super::{file, succeeds};
use crate::support::cluster::Cluster;
use crate::support::{Sandbox, server_variable};

pub(super) struct Release {
    pub(super) own: Cluster,
    pub(super) jobs: Cluster,
}

/// `values` go over the least that the chart needs.
pub(super) fn helm(sandbox: &Sandbox, verb: &str, values: &Value) -> Command {
    let least = json!({
        "image": {"repository": "test.invalid/tools", "tag": "1"},
        "store": "dynamodb://state",
        "queue": "sqs://wake-ups",
        "secrets": "vault://kv",
    });
    sandbox.write("least.json", &least.to_string());
    sandbox.write("values.json", &values.to_string());
    let mut command = sandbox.program(server_variable("TEST_HELM"));
    command
        .env("HOME", sandbox.file(""))
        .env("KUBECONFIG", server_variable("TEST_KUBECONFIG"));
    command.args([
        verb,
        "trimtab",
        &file("chart"),
        "--values",
        "least.json",
        "--values",
        "values.json",
    ]);
    command
}

/// As the kubelet passes it on.
#[track_caller]
pub(super) fn expanded(text: &Value) -> String {
    let text = text.as_str().unwrap();
    assert!(
        !text.replace("$$", "").contains("$("),
        "the kubelet would expand {text}"
    );
    text.replace("$$", "$")
}

/// Those that are not from a Secret.
pub(super) fn variables(container: &Value) -> BTreeMap<String, String> {
    let written = container["env"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|entry| entry["value"].is_string());
    written
        .map(|entry| {
            (
                entry["name"].as_str().unwrap().to_owned(),
                expanded(&entry["value"]),
            )
        })
        .collect()
}

impl Release {
    pub(super) fn install(sandbox: &mut Sandbox, mut values: Value) -> Self {
        let (own, mut jobs) = (Cluster::new(sandbox), Cluster::new(sandbox));
        // One that the chart has to create.
        jobs.namespace += "-jobs";
        values["jobs"]["namespace"] = json!(jobs.namespace);
        let restricted =
            json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
        own.call(
            reqwest::Method::PATCH,
            &format!("/api/v1/namespaces/{}", own.namespace),
            restricted,
        );
        succeeds(helm(sandbox, "install", &values).args(["--namespace", &own.namespace]));
        Self { own, jobs }
    }

    pub(super) fn container(&self, part: &str) -> Value {
        self.own.get(&format!("deployments/trimtab-{part}"))["spec"]["template"]["spec"]["containers"][0]
            .take()
    }

    /// Gives the sandbox's workers the chart's Jobs settings, and no identity but its service account.
    pub(super) fn lend_worker_identity(&self, sandbox: &mut Sandbox) {
        let pod = &self.own.get("deployments/trimtab-worker")["spec"]["template"]["spec"];
        let token = self.own.kubectl(
            sandbox,
            &format!(
                "create token {}",
                pod["serviceAccountName"].as_str().unwrap()
            ),
        );
        let cluster = json!({"server": server_variable("TEST_KUBERNETES_URL"), "certificate-authority": server_variable("TEST_CA_FILE")});
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "worker", "user": {"token": token.trim()}}],
            "contexts": [{"name": "chart", "context": {"cluster": "test", "user": "worker"}}],
        });
        sandbox.write("kubeconfig", &config.to_string());
        sandbox.set("KUBECONFIG", sandbox.file("kubeconfig").display());
        let variables = variables(&pod["containers"][0]);
        sandbox.set(
            "TRIMTAB_JOBS",
            format!(
                "chart/{}",
                variables["TRIMTAB_JOBS"]
                    .strip_prefix("in-cluster/")
                    .unwrap()
            ),
        );
        sandbox.set("TRIMTAB_OUTPUTS_IMAGE", &variables["TRIMTAB_OUTPUTS_IMAGE"]);
    }
}
