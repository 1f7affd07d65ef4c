//! A namespace of the real control plane. Where there is no kubelet, a test says what became of each Pod.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::blocking::Client;
use reqwest::{Certificate, Method};
use serde_json::{Map, Value, json};
use trimtab_backends::{Clock, SystemClock};
use trimtab_schemas::job::outputs_secret_name;

use super::tree::PROD;
use super::{Sandbox, eventually, server_variable};

pub(crate) struct Cluster {
    pub(crate) namespace: String,
    client: Client,
}

pub(super) fn client() -> Client {
    let ca =
        Certificate::from_pem(&std::fs::read(server_variable("TEST_CA_FILE")).unwrap()).unwrap();
    Client::builder()
        .tls_certs_only([ca])
        .timeout(None)
        .build()
        .unwrap()
}

pub(crate) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// A Pod's status once its module has ended so.
pub(crate) fn ended(exit_code: i32, reason: &str) -> Value {
    let container =
        json!({"name": "job", "state": {"terminated": {"exitCode": exit_code, "reason": reason}}});
    json!({"phase": if exit_code == 0 { "Succeeded" } else { "Failed" }, "initContainerStatuses": [container]})
}

impl Cluster {
    /// The sandbox's Jobs will run in it.
    pub(crate) fn new(sandbox: &mut Sandbox) -> Self {
        let cluster = Self {
            namespace: format!("test-{}", SystemClock.fresh_id()),
            client: client(),
        };
        cluster.call(
            Method::POST,
            "/api/v1/namespaces",
            json!({"metadata": {"name": cluster.namespace}}),
        );
        cluster.create(
            "serviceaccounts",
            json!({"metadata": {"name": "external-resources-sa"}}),
        );
        eventually("the default account", || {
            !cluster.get("serviceaccounts/default").is_null()
        });
        sandbox.set("KUBECONFIG", server_variable("TEST_KUBECONFIG"));
        sandbox.set("TRIMTAB_JOBS", format!("test/{}", cluster.namespace));
        cluster
    }

    /// Null for what is not found.
    #[track_caller]
    pub(crate) fn call(&self, method: Method, route: &str, body: Value) -> Value {
        let kind = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let request = self
            .client
            .request(method, server_variable("TEST_KUBERNETES_URL") + route)
            .header("content-type", kind);
        let request = request.bearer_auth(server_variable("TEST_KUBERNETES_TOKEN"));
        let reply = if body.is_null() {
            request
        } else {
            request.body(body.to_string())
        }
        .send()
        .unwrap();
        let status = reply.status();
        if status == 404 {
            return Value::Null;
        }
        let body = reply.json::<Value>().unwrap();
        assert!(status.is_success(), "{route}: {body}");
        body
    }

    /// `what` is such as `jobs` or `secrets/NAME`.
    fn route(&self, what: &str) -> String {
        let group = match what.split(['/', '?']).next().unwrap() {
            "jobs" => "apis/batch",
            "deployments" | "statefulsets" | "replicasets" => "apis/apps",
            "roles" | "rolebindings" => "apis/rbac.authorization.k8s.io",
            _ => "api",
        };
        format!("/{group}/v1/namespaces/{}/{what}", self.namespace)
    }

    pub(crate) fn get(&self, what: &str) -> Value {
        self.call(Method::GET, &self.route(what), Value::Null)
    }

    pub(crate) fn list(&self, kind: &str) -> Vec<Value> {
        self.get(kind)["items"].as_array().unwrap().clone()
    }

    #[track_caller]
    pub(crate) fn create(&self, kind: &str, object: Value) -> Value {
        self.call(Method::POST, &self.route(kind), object)
    }

    #[track_caller]
    pub(crate) fn patch(&self, what: &str, patch: Value) {
        self.call(Method::PATCH, &self.route(what), patch);
    }

    pub(crate) fn delete(&self, what: &str) {
        self.call(
            Method::DELETE,
            &self.route(what),
            json!({"propagationPolicy": "Background"}),
        );
    }

    /// Its data, decoded; null if there is no such Secret.
    pub(crate) fn secret(&self, name: &str) -> Value {
        let decode = |value: &Value| {
            String::from_utf8(BASE64_STANDARD.decode(value.as_str().unwrap()).unwrap()).unwrap()
        };
        let decode_all = |data: &Map<String, Value>| {
            data.iter()
                .map(|(key, value)| (key.clone(), decode(value)))
                .collect()
        };
        self.get(&format!("secrets/{name}"))["data"]
            .as_object()
            .map_or(Value::Null, decode_all)
    }

    pub(crate) fn create_secret(&self, name: &str, data: Value) {
        self.create(
            "secrets",
            json!({"metadata": {"name": name}, "stringData": data}),
        );
    }

    /// As an outputs container would. It fails if an earlier run's are still there.
    pub(crate) fn write_outputs(&self, path: &str, outputs: Value) {
        self.create_secret(&outputs_secret_name(&path.parse().unwrap()), outputs);
    }

    /// `line` is split at spaces.
    #[track_caller]
    pub(crate) fn kubectl(&self, sandbox: &Sandbox, line: &str) -> String {
        let mut command = sandbox.program(server_variable("TEST_KUBECTL"));
        let output = command
            .args(["--context", "test", "--namespace", &self.namespace])
            .args(line.split(' '))
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{line}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    pub(crate) fn living_pods(&self) -> Vec<Value> {
        self.list("pods?fieldSelector=status.phase!=Succeeded,status.phase!=Failed")
    }

    /// The living Pod of the resource at `path`.
    #[track_caller]
    pub(crate) fn await_pod(&self, path: &str) -> Value {
        let is_its = |pod: &Value| {
            path.ends_with(&format!(
                "/{}",
                pod["metadata"]["annotations"]["identifier"]
                    .as_str()
                    .unwrap_or("?")
            ))
        };
        let mut pods = Vec::new();
        eventually(&format!("a Pod of {path}"), || {
            pods = self.living_pods().into_iter().filter(is_its).collect();
            !pods.is_empty()
        });
        assert_eq!(pods.len(), 1, "two Pods of {path} live at once");
        pods.remove(0)
    }

    pub(crate) fn job_of(&self, pod: &Value) -> Value {
        self.get(&format!(
            "jobs/{}",
            pod["metadata"]["ownerReferences"][0]["name"]
                .as_str()
                .unwrap()
        ))
    }

    pub(crate) fn input_of(&self, pod: &Value) -> Value {
        let volumes = pod["spec"]["volumes"].as_array().unwrap();
        let input = &volumes
            .iter()
            .find(|volume| volume["secret"]["items"].is_array())
            .unwrap()["secret"]["secretName"];
        self.secret(input.as_str().unwrap())["input.json"]
            .as_str()
            .unwrap()
            .parse()
            .unwrap()
    }

    pub(crate) fn set_status(&self, pod: &Value, status: Value) {
        self.patch(
            &format!("pods/{}/status", name(pod)),
            json!({"status": status}),
        );
    }

    /// Waits for the resource's Pod, and has it succeed with `outputs` unless those are null.
    #[track_caller]
    pub(crate) fn succeed(&self, path: &str, outputs: Value) -> Value {
        let pod = self.await_pod(path);
        if !outputs.is_null() {
            self.write_outputs(path, outputs);
        }
        self.set_status(&pod, ended(0, "Completed"));
        pod
    }

    /// A Deployment with no Pods, whose template is `pod` with a container that is `container`.
    pub(crate) fn deploy(&self, name: &str, mut pod: Value, mut container: Value) {
        (container["name"], container["image"]) = (json!("app"), json!("test.invalid/app"));
        pod["containers"] = json!([container]);
        let (labels, metadata) = (json!({"app": name}), json!({"name": name}));
        let template = json!({"metadata": {"labels": labels}, "spec": pod});
        self.create("deployments", json!({"metadata": metadata, "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}}));
    }

    pub(crate) fn restarts(&self, deployment: &str) -> u64 {
        self.get(&format!("deployments/{deployment}"))["metadata"]["generation"]
            .as_u64()
            .unwrap()
            - 1
    }

    /// Sends the sample tree's production outputs here, and makes its retries quick.
    pub(crate) fn receive_from_tree(&self, sandbox: &Sandbox, context: &str) {
        sandbox.edit(
            PROD,
            "name: parcelway-prod",
            &format!("name: {}", self.namespace),
        );
        let account = format!(
            "kind: Account\nname: kubernetes/heron-prod-1\nconnection: {{context: {context}}}\n"
        );
        let module =
            "kind: Module\ntype: aws/rds\nretry: {initial: 100ms, max: 200ms, attempts: 2}\n";
        sandbox.write(
            "source/trimtab/settings.yaml",
            &format!("{account}---\n{module}"),
        );
    }
}
