//! Builds the Pod that runs a module. A tree's module gets the Pod that qontract-reconcile would
//! build.

use serde_json::{Value, json};
use trimtab_cluster::pod::literal;
use trimtab_cluster::security;
use trimtab_schemas::job::{is_kubernetes_name, outputs_secret_name};
use trimtab_schemas::{Action, EnvValue, Module, StatePath};
use trimtab_sdk::Invocation;

use super::frame::{Frame, Launch, MODULE_CONTAINER};
use super::outputs_secret::{
    OWNER_VARIABLE, POD_VARIABLE, SECRET_VARIABLE, WRITE_OUTPUTS_ARGUMENT,
};

pub(super) const OUTPUTS_CONTAINER: &str = "outputs";
/// How long a driver has, once its Pod is told to stop, to finish its calls and save its state.
const DRIVER_GRACE_SECONDS: u32 = 120;
const INPUT: &str = "input.json";

pub(super) fn has_outputs_container(module: &Module, action: Action) -> bool {
    module.returns_outputs(action) && !module.job.without_outputs
}

/// Returns the name of the Secret in which the Job `job` returns its outputs, if it returns any.
///
/// A dry run's Secret is named after its Job, so that it disturbs no real run. A tree's outputs
/// container chooses the name itself, so a tree's dry run returns nothing.
pub(super) fn outputs_secret_of(invocation: &Invocation, job: &str) -> Option<String> {
    let module = &invocation.module;
    match (invocation.dry_run, &module.tree) {
        _ if !has_outputs_container(module, invocation.action) => None,
        (false, _) => Some(outputs_secret_name(&invocation.path)),
        (true, None) => Some(format!("{job}-outputs")),
        (true, Some(_)) => None,
    }
}

fn variable(name: &str, value: &str) -> Value {
    json!({"name": name, "value": literal(value)})
}

fn from_field(name: &str, field: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}})
}

fn variable_key(name: &str) -> String {
    format!("env.{name}")
}

/// Builds the launch of a module's Job. `outputs_image` runs the outputs container of a native
/// module.
pub(super) fn launch<'a>(
    invocation: Invocation,
    path: &'a StatePath,
    name: &'a str,
    outputs_image: &'a str,
) -> Launch<'a> {
    let Invocation {
        run_id,
        timeout,
        dry_run,
        ref resolved,
        ref module,
        ..
    } = invocation;
    let is_secret =
        |(name, _): &(&String, &String)| matches!(module.env.get(*name), Some(EnvValue::Secret(_)));
    let variables = resolved
        .env
        .iter()
        .filter(is_secret)
        .map(|(name, value)| (variable_key(name), value.clone()));
    Launch {
        frame: Frame {
            name,
            path,
            run_id,
            timeout,
            dry_run,
        },
        input: variables
            .chain([(INPUT.to_owned(), resolved.input.clone())])
            .collect(),
        masks: (resolved.secrets.clone(), resolved.former_outputs.clone()),
        pod: Box::new(move |input_secret| {
            Manifest {
                invocation: &invocation,
                name,
                input_secret,
                outputs_image,
            }
            .pod()
        }),
    }
}

struct Manifest<'a> {
    invocation: &'a Invocation,
    name: &'a str,
    input_secret: &'a str,
    outputs_image: &'a str,
}

impl Manifest<'_> {
    fn module(&self) -> &Module {
        &self.invocation.module
    }

    /// Returns the module's image if it has a driver. Such an image holds trimtab, so it can run
    /// the outputs container too.
    fn driver_image(&self) -> Option<String> {
        let program = &self.module().program;
        program.image().filter(|_| program.has_driver())
    }

    /// Returns the name of the account's Secret of this `kind`, or `None` if that would not be a
    /// valid Kubernetes name.
    fn of_account(&self, kind: &str) -> Option<String> {
        let [provider, account, ..] = self.invocation.path.segments();
        Some(format!("{kind}-{provider}-{account}")).filter(|name| is_kubernetes_name(name, true))
    }

    fn pod(&self) -> Value {
        let settings = &self.module().job;
        let (first, last) = match outputs_secret_of(self.invocation, self.name) {
            Some(secret) => (
                vec![self.module_container()],
                self.outputs_container(&secret),
            ),
            None => (Vec::new(), self.module_container()),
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
        let pod = json!({
            "serviceAccountName": settings.service_account,
            "imagePullSecrets": Value::from_iter(settings.pull_secrets.iter().map(|name| json!({"name": name}))),
            "terminationGracePeriodSeconds": self.module().program.has_driver().then_some(DRIVER_GRACE_SECONDS),
            "initContainers": first,
            "containers": [last],
            "volumes": Value::from_iter(volumes),
        });
        match self.module().tree {
            Some(_) => security::declared(pod, &settings.security_context),
            None => security::applied(pod, &settings.security_context),
        }
    }

    fn mounts(&self, credentials_at: &str) -> Value {
        let credentials =
            json!({"name": "credentials", "mountPath": credentials_at, "subPath": "credentials"});
        let others = [
            json!({"name": "workdir", "mountPath": "/work"}),
            json!({"name": self.name, "mountPath": "/inputs"}),
        ];
        self.of_account("credentials")
            .map(|_| credentials)
            .into_iter()
            .chain(others)
            .collect()
    }

    fn module_container(&self) -> Value {
        let module = self.module();
        let [action, dry_run, rest @ ..] = self
            .invocation
            .contract_variables()
            .map(|(name, value)| variable(name, &value));
        let mut env = vec![dry_run, action];
        if module.tree.is_none() {
            env.extend(rest.into_iter().chain([
                variable("INPUT_FILE", "/inputs/input.json"),
                variable("WORK", "/work"),
            ]));
        }
        env.extend(module.env.iter().map(|(name, value)| match value {
            EnvValue::Text(text) => variable(name, text),
            EnvValue::Secret(_) => json!({"name": name, "valueFrom": {"secretKeyRef": {"name": self.input_secret, "key": variable_key(name)}}}),
        }));
        json!({
            "name": MODULE_CONTAINER,
            "image": module.program.image(),
            "command": self.invocation.driver_command.as_deref().map(|command| ["trimtab", command]),
            "imagePullPolicy": module.job.pull_policy,
            "env": env,
            "envFrom": Value::from_iter(self.of_account("dotenv").map(|name| json!({"secretRef": {"name": name, "optional": true}}))),
            "resources": module.job.resources,
            "volumeMounts": self.mounts("/credentials"),
        })
    }

    fn outputs_container(&self, secret: &str) -> Value {
        let [action, dry_run, ..] = self
            .invocation
            .contract_variables()
            .map(|(name, value)| variable(name, &value));
        let namespace = from_field("NAMESPACE", "metadata.namespace");
        let mut container = match &self.module().tree {
            Some(tree) => json!({
                "image": tree.outputs_image,
                "env": [namespace, action, dry_run],
                "volumeMounts": self.mounts("/.aws/credentials"),
            }),
            None => json!({
                "image": self.driver_image().as_deref().unwrap_or(self.outputs_image),
                "command": ["trimtab", WRITE_OUTPUTS_ARGUMENT],
                "env": [
                    namespace,
                    action,
                    dry_run,
                    variable(SECRET_VARIABLE, secret),
                    from_field(POD_VARIABLE, "metadata.uid"),
                ],
                "volumeMounts": [{"name": "workdir", "mountPath": "/work"}],
            }),
        };
        if let Some(env) = container["env"]
            .as_array_mut()
            .filter(|_| self.invocation.dry_run)
        {
            env.push(from_field(OWNER_VARIABLE, "metadata.name"));
        }
        container["name"] = json!(OUTPUTS_CONTAINER);
        container["imagePullPolicy"] = json!(self.module().job.pull_policy);
        container["resources"] =
            json!({"requests": {"memory": "128Mi"}, "limits": {"memory": "128Mi"}});
        // A CPU quota needs every container to declare its CPU. This container and the module's
        // never run at once, so copying the module's amounts uses no more of the quota.
        let resources = &self.module().job.resources;
        for (kind, amounts) in [
            ("requests", &resources.requests),
            ("limits", &resources.limits),
        ] {
            if let Some(cpu) = amounts.get("cpu").filter(|_| self.module().tree.is_none()) {
                container["resources"][kind]["cpu"] = json!(cpu);
            }
        }
        container
    }
}
