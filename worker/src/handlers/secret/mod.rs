//! `kubernetes/*/secret/*`: outputs and secrets, delivered to a namespace.

mod spec;

use async_trait::async_trait;
use k8s_openapi::api::core::v1::Secret;
use kube::api::PropagationPolicy;
use kube::{Api, Client};
use serde::Deserialize;
use serde_json::Value;
use trimtab_backends::store::records;
use trimtab_schemas::{Action, BuiltinType, CheckedSpec, Fault, Outputs, StatePath};

use self::spec::Spec;
use super::{Failed, Handler, Outcome, Step};
use crate::cluster::secret::{Wanted, text_of};
use crate::cluster::{self, Connection, OWNER, annotation, call};
use crate::{mask, read_outputs};

pub(super) struct SecretHandler;

impl BuiltinType for SecretHandler {
    fn module_type(&self) -> &'static str {
        "kubernetes/secret"
    }

    fn check_connection(&self, connection: &Value) -> Result<Value, Vec<Fault>> {
        Connection::check(connection)
    }

    fn check_spec(&self, path: &StatePath, spec: &Value) -> Result<CheckedSpec, Vec<Fault>> {
        spec::check(path, spec)
    }
}

#[async_trait]
impl Handler for SecretHandler {
    async fn step(&self, step: &mut Step<'_>) -> Result<Outcome, Failed> {
        let spec = Spec::deserialize(&step.spec)?;
        let client = step.services.clusters.client(&step.connection).await?;
        match step.action {
            Action::Apply => apply(step, spec, &client).await?,
            Action::Destroy => destroy(step, &spec, client).await?,
        }
        Ok(Outcome::done([]))
    }
}

async fn apply(step: &mut Step<'_>, spec: Spec, client: &Client) -> Result<(), Failed> {
    let mut outputs = Outputs::new();
    if let Some(parent) = &spec.from {
        let backends = step.backends;
        let success =
            records::get(&*backends.store, parent).await?.and_then(|record| record.observed.success);
        let success = success.filter(|success| !success.is_adopted());
        let success = success.ok_or_else(|| {
            Failed::new(format!("{parent} has no outputs until trimtab has run it; `trimtab request` it"))
        })?;
        outputs = read_outputs(&success, &*backends.store, Some(&*backends.secrets)).await?;
        step.secrets.extend(mask::protect_outputs(&mut outputs, &[]));
    }
    let values = outputs.into_iter().map(|(name, output)| (name, output.value)).chain(spec.data);
    let wanted = Wanted {
        namespace: spec.namespace,
        name: spec.name,
        kind: spec.kind,
        data: values.map(|(key, value)| (key, text_of(value))).collect(),
        marks: [(OWNER.to_owned(), step.path.to_string())].into(),
        annotations: spec.annotations,
        updated_at: None,
        restart_consumers: spec.restart_consumers,
    };
    step.log = wanted.put(client, step.backends.clock.now(), step.dry_run).await?;
    Ok(())
}

async fn destroy(step: &mut Step<'_>, spec: &Spec, client: Client) -> Result<(), Failed> {
    let (api, what) = (
        Api::<Secret>::namespaced(client, &spec.namespace),
        format!("Secret {}/{}", spec.namespace, spec.name),
    );
    let outcome = match call(&format!("read {what}"), api.get_opt(&spec.name)).await? {
        None => "already gone",
        Some(secret) if annotation(&secret, OWNER) != Some(step.path.as_str()) => {
            "kept, as it is another's now"
        }
        Some(_) if step.dry_run => "to be deleted",
        Some(secret) => {
            cluster::delete(&api, &secret, PropagationPolicy::Background).await.map(|()| "deleted")?
        }
    };
    step.log.push(format!("{what}: {outcome}"));
    Ok(())
}
