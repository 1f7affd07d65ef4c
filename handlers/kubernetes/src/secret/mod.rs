//! The built-in type `kubernetes/*/secret/*`, which writes a parent's outputs and other values to
//! one Kubernetes Secret.

mod spec;

use std::time::Duration;

use async_trait::async_trait;
use kube::Client;
use kube::api::PropagationPolicy;
use serde::Deserialize;
use serde_json::Value;
use trimtab_backends::store::records;
use trimtab_cluster::objects::Objects;
use trimtab_cluster::secret::Wanted;
use trimtab_cluster::{Clusters, Connection, OWNER};
use trimtab_effects::outputs::read_outputs;
use trimtab_schemas::changes::{ObjectAction, ObjectChange};
use trimtab_schemas::objects::{ObjectId, SECRET_TYPE};
use trimtab_schemas::{Action, Fault, Outputs, StatePath};
use trimtab_sdk::{
    BuiltinType, CheckedSpec, Deletion, Failed, Handler, Next, StepContext, StepOutcome, mask,
    text_of,
};

use self::spec::Spec;
use crate::ownership::{self, Declarations, Mark};

#[derive(Default)]
pub(crate) struct SecretHandler {
    clusters: Clusters,
}

impl BuiltinType for SecretHandler {
    fn module_type(&self) -> &'static str {
        SECRET_TYPE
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
    async fn step(&self, step: &mut StepContext<'_>) -> Result<StepOutcome, Failed> {
        let spec = Spec::deserialize(&step.spec)?;
        let client = self.clusters.client(&step.connection).await?;
        match step.action {
            Action::Apply => apply(step, spec, &client)
                .await
                .map(|()| StepOutcome::done([])),
            Action::Destroy => destroy(step, &spec, &client).await,
        }
    }
}

async fn apply(step: &mut StepContext<'_>, spec: Spec, client: &Client) -> Result<(), Failed> {
    let mut outputs = Outputs::new();
    if let Some(parent) = &spec.from {
        let backends = step.backends;
        let success = records::get(&*backends.store, parent)
            .await?
            .and_then(|record| record.observed.success);
        let success = success.filter(|success| !success.has_unknown_outputs());
        let success = success.ok_or_else(|| {
            Failed::new(format!(
                "{parent} has no outputs until trimtab has run it; run `trimtab request {parent}`"
            ))
        })?;
        outputs = read_outputs(&success, &*backends.store, Some(&*backends.secrets)).await?;
        step.secrets
            .extend(mask::protect_outputs(&mut outputs, &[]));
    }
    let values = outputs
        .into_iter()
        .map(|(name, output)| (name, output.value))
        .chain(spec.data);
    let wanted = Wanted {
        namespace: spec.namespace,
        name: spec.name,
        kind: spec.kind,
        data: values.map(|(key, value)| (key, text_of(value))).collect(),
        marks: [(OWNER.to_owned(), step.path.to_string())].into(),
        annotations: spec.annotations,
        time_stamps: &[],
        restart_consumers: spec.restart_consumers,
    };
    step.log = wanted
        .put(client, step.backends.clock.now(), step.dry_run)
        .await?;
    Ok(())
}

/// Deletes the Secret if this resource still owns it, or offers it to the resource that declares it
/// now.
async fn destroy(
    step: &mut StepContext<'_>,
    spec: &Spec,
    client: &Client,
) -> Result<StepOutcome, Failed> {
    let api = Objects::new(client, "v1", "secrets", Some(&spec.namespace));
    let what = format!("Secret {}/{}", spec.namespace, spec.name);
    let done = |step: &mut StepContext<'_>, outcome: &str| {
        step.log.push(format!("{what}: {outcome}"));
        Ok(StepOutcome::done([]))
    };
    let Some(live) = api.get(&spec.name).await? else {
        return done(step, "already gone");
    };
    if !Mark::of(&live, step).is_ours() {
        return done(step, "kept, as it no longer belongs to this resource");
    }
    let (declarations, id) = (
        Declarations::default(),
        ObjectId::secret(&spec.namespace, &spec.name),
    );
    let receiver = declarations.receiver(step, &id).await?;
    if receiver.is_none()
        && let Some(broken) = declarations.possible_receiver(step, &id).await?
    {
        let risk = ownership::may_have_moved_to(&broken);
        let change = ObjectChange::new(ObjectAction::Delete, &what.to_string(), Vec::new());
        step.require_approval(&[Deletion::of(&live, "delete", change, Some(risk))])?;
    }
    let written = match &receiver {
        _ if step.dry_run => Ok(()),
        Some(receiver) => ownership::offer(&api, &live, receiver).await,
        None => api.delete(&live, PropagationPolicy::Background).await,
    };
    match written {
        Err(error) if error.is_conflict() => {
            return Ok(
                Next::polling(format!("reading {what} again"), Duration::from_secs(1)).into(),
            );
        }
        written => written?,
    }
    let tense = if step.dry_run { "to be " } else { "" };
    let Some(receiver) = receiver else {
        return done(step, &format!("{tense}deleted"));
    };
    if !step.dry_run {
        ownership::revive(step, &receiver).await?;
    }
    done(step, &format!("{tense}handed over to {receiver}"))
}
