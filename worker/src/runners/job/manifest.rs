//! The Job for a run, and its input Secret. A tree's Job is the one that qontract-reconcile would make.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Secret;
use kube::Resource;
use kube::api::ObjectMeta;
use serde_json::{Value, json};
use trimtab_schemas::job::{is_kubernetes_name, native_job_name, outputs_secret_name, tree_job_name};
use trimtab_schemas::{Action, EnvValue, Module, Program, StatePath};

use super::outputs_secret::{POD_VARIABLE, SECRET_VARIABLE, WRITE_OUTPUTS_ARGUMENT};
use crate::cluster::annotation;
use crate::runners::Invocation;

pub(super) const MODULE_CONTAINER: &str = "job";
pub(super) const OUTPUTS_CONTAINER: &str = "outputs";
/// The annotations that hold a path's segments.
pub(super) const SEGMENTS: [&str; 4] = ["provision_provider", "provisioner", "provider", "identifier"];
pub(super) const RUN_ID: &str = "trimtab/run-id";
pub(super) const INPUT_SECRET: &str = "trimtab/input-secret";
/// Set as the Job is unsuspended, which tells a Job that has not begun from one that was stopped.
pub(super) const STARTED: &str = "trimtab/started";
pub(super) const DRY_RUN: &str = "trimtab/dry-run";
/// The key in the input Secret with the texts to mask in the log. It is not mounted.
pub(super) const MASKS: &str = "masks.json";
const INPUT: &str = "input.json";
/// For a dry run whose `plan` was interrupted. A real run's Job stays until its result is recorded.
const DRY_RUN_TTL_SECONDS: u32 = 600;

pub(super) fn job_name(path: &StatePath, module: &Module) -> String {
    let theirs = module.tree.as_ref().map(|_| tree_job_name(path));
    theirs.filter(|name| is_kubernetes_name(name, false)).unwrap_or_else(|| native_job_name(path))
}

pub(super) fn has_outputs_container(module: &Module, action: Action) -> bool {
    action == Action::Apply && !module.job.without_outputs
}

fn variable(name: &str, value: &str) -> Value {
    // Kubernetes would expand `$(NAME)`.
    json!({"name": name, "value": value.replace('$', "$$")})
}

fn from_field(name: &str, field: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}})
}

fn variable_key(name: &str) -> String {
    format!("env.{name}")
}

pub(super) struct Manifest<'a> {
    pub(super) invocation: &'a Invocation,
    pub(super) name: &'a str,
    pub(super) input_secret: &'a str,
    /// For a native module.
    pub(super) outputs_image: &'a str,
}

impl Manifest<'_> {
    fn module(&self) -> &Module {
        &self.invocation.module
    }

    /// A Secret of the account's, unless Kubernetes could have none of that name.
    fn of_account(&self, kind: &str) -> Option<String> {
        let [provider, account, ..] = self.invocation.path.segments();
        Some(format!("{kind}-{provider}-{account}")).filter(|name| is_kubernetes_name(name, true))
    }

    /// It is suspended.
    pub(super) fn job(&self) -> serde_json::Result<Job> {
        let Invocation { path, run_id, action, dry_run, timeout, .. } = self.invocation;
        let settings = &self.module().job;
        let of_pod: BTreeMap<&str, &str> = SEGMENTS.into_iter().zip(path.segments()).collect();
        let mut of_job = json!(of_pod);
        of_job[RUN_ID] = json!(run_id);
        of_job[INPUT_SECRET] = json!(self.input_secret);
        if *dry_run {
            of_job[DRY_RUN] = json!("true");
        }
        let (first, last) = if has_outputs_container(self.module(), *action) && !dry_run {
            (vec![self.module_container()], self.outputs_container())
        } else {
            (Vec::new(), self.module_container())
        };
        let is_optional = self.module().tree.is_none().then_some(true);
        let credentials = self.of_account("credentials").map(
            |name| json!({"name": "credentials", "secret": {"secretName": name, "optional": is_optional}}),
        );
        let size_limit = self.module().tree.as_ref().map(|_| "10Mi");
        let volumes = credentials.into_iter().chain([
            json!({"name": "workdir", "emptyDir": {"sizeLimit": size_limit}}),
            json!({"name": self.name, "secret": {"secretName": self.input_secret, "items": [{"key": INPUT, "path": INPUT}]}}),
        ]);
        serde_json::from_value(json!({
            "metadata": {"name": self.name, "annotations": of_job, "labels": {"app.kubernetes.io/managed-by": "trimtab"}},
            "spec": {
                "suspend": true,
                "backoffLimit": 0,
                "podReplacementPolicy": "Failed",
                "activeDeadlineSeconds": timeout.as_millis().div_ceil(1000) as u64,
                "ttlSecondsAfterFinished": dry_run.then_some(DRY_RUN_TTL_SECONDS),
                "template": {
                    "metadata": {"annotations": of_pod},
                    "spec": {
                        "restartPolicy": "Never",
                        "serviceAccountName": settings.service_account,
                        "imagePullSecrets": Value::from_iter(settings.pull_secrets.iter().map(|name| json!({"name": name}))),
                        "initContainers": first,
                        "containers": [last],
                        "volumes": Value::from_iter(volumes),
                    },
                },
            },
        }))
    }

    fn mounts(&self, credentials_at: &str) -> Value {
        let credentials =
            json!({"name": "credentials", "mountPath": credentials_at, "subPath": "credentials"});
        let others = [
            json!({"name": "workdir", "mountPath": "/work"}),
            json!({"name": self.name, "mountPath": "/inputs"}),
        ];
        self.of_account("credentials").map(|_| credentials).into_iter().chain(others).collect()
    }

    fn module_container(&self) -> Value {
        let module = self.module();
        let [action, dry_run, rest @ ..] =
            self.invocation.contract().map(|(name, value)| variable(name, &value));
        let mut env = vec![dry_run, action];
        if module.tree.is_none() {
            env.extend(
                rest.into_iter()
                    .chain([variable("INPUT_FILE", "/inputs/input.json"), variable("WORK", "/work")]),
            );
        }
        env.extend(module.env.iter().map(|(name, value)| match value {
            EnvValue::Text(text) => variable(name, text),
            EnvValue::Secret(_) => json!({"name": name, "valueFrom": {"secretKeyRef": {"name": self.input_secret, "key": variable_key(name)}}}),
        }));
        let image = match &module.program {
            Program::Image { image, version } if version.starts_with("sha256:") => {
                Some(format!("{image}@{version}"))
            }
            Program::Image { image, version } => Some(format!("{image}:{version}")),
            _ => None,
        };
        json!({
            "name": MODULE_CONTAINER,
            "image": image,
            "imagePullPolicy": module.job.pull_policy,
            "env": env,
            "envFrom": Value::from_iter(self.of_account("dotenv").map(|name| json!({"secretRef": {"name": name, "optional": true}}))),
            "resources": module.job.resources,
            "volumeMounts": self.mounts("/credentials"),
        })
    }

    fn outputs_container(&self) -> Value {
        let [action, dry_run, ..] = self.invocation.contract().map(|(name, value)| variable(name, &value));
        let namespace = from_field("NAMESPACE", "metadata.namespace");
        let mut container = match &self.module().tree {
            Some(tree) => json!({
                "image": tree.outputs_image,
                "env": [namespace, action, dry_run],
                "volumeMounts": self.mounts("/.aws/credentials"),
            }),
            None => json!({
                "image": self.outputs_image,
                "command": ["trimtab", WRITE_OUTPUTS_ARGUMENT],
                "env": [
                    namespace,
                    action,
                    dry_run,
                    variable(SECRET_VARIABLE, &outputs_secret_name(&self.invocation.path)),
                    from_field(POD_VARIABLE, "metadata.uid"),
                ],
                "volumeMounts": [{"name": "workdir", "mountPath": "/work"}],
            }),
        };
        container["name"] = json!(OUTPUTS_CONTAINER);
        container["imagePullPolicy"] = json!(self.module().job.pull_policy);
        container["resources"] = json!({"requests": {"memory": "128Mi"}, "limits": {"memory": "128Mi"}});
        container
    }
}

/// It goes when `job` goes.
pub(super) fn input_secret(job: &Job, invocation: &Invocation) -> Secret {
    let resolved = &invocation.resolved;
    let is_secret = |(name, _): &(&String, &String)| {
        matches!(invocation.module.env.get(*name), Some(EnvValue::Secret(_)))
    };
    let variables =
        resolved.env.iter().filter(is_secret).map(|(name, value)| (variable_key(name), value.clone()));
    let masks = json!([resolved.secrets, resolved.former_outputs]).to_string();
    let data = variables.chain([(INPUT.to_owned(), resolved.input.clone()), (MASKS.to_owned(), masks)]);
    Secret {
        metadata: ObjectMeta {
            name: annotation(job, INPUT_SECRET).map(str::to_owned),
            owner_references: Some(job.owner_ref(&()).into_iter().collect()),
            ..ObjectMeta::default()
        },
        immutable: Some(true),
        data: Some(data.map(|(key, value)| (key, ByteString(value.into_bytes()))).collect()),
        ..Secret::default()
    }
}
