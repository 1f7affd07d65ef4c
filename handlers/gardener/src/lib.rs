//! The built-in type `gardener/*/in-place-status/*`, which keeps a Shoot's list of pending manual
//! in-place updates current.
//!
//! In Gardener a cluster is a Shoot, and its Worker object describes its pools of machines. Once
//! people have updated a pool, this type takes the pool off the Shoot's pending list, and lets a
//! credentials rotation that waited for the pool go on.
//!
//! Start at `InPlaceHandler::step`, which reads both objects and patches the Shoot. `poll_for_change` watches
//! them between runs.
//!
//! - `pass` decides which patches are needed.
//! - `hash` computes Gardener's hash of a pool, which shows whether the pool is up to date.

mod hash;
mod pass;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use trimtab_cluster::objects::Objects;
use trimtab_cluster::{self as cluster, ClusterError, Clusters};
use trimtab_schemas::job::is_kubernetes_name;
use trimtab_schemas::{Action, Fault, Invalid, StatePath, typed};
use trimtab_sdk::{BuiltinType, CheckedSpec, Failed, Handler, Registry, StepContext, StepOutcome};

use self::pass::{Memory, Pass};

/// How many times one step reads and patches the Shoot before a conflict fails the step.
const TRIES: usize = 10;

pub fn register(registry: &mut Registry) {
    registry.add_handler(InPlaceHandler::default());
}

#[derive(Default)]
struct InPlaceHandler {
    clusters: Clusters,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Spec {
    namespace: String,
    shoot: String,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Connection {
    seed_name: String,
    garden: Value,
    seed: Value,
}

impl BuiltinType for InPlaceHandler {
    fn module_type(&self) -> &'static str {
        "gardener/in-place-status"
    }

    fn check_connection(&self, written: &Value) -> Result<Value, Vec<Fault>> {
        let Connection {
            seed_name,
            garden,
            seed,
        } = typed::strict(written)?;
        Ok(json!(Connection {
            seed_name,
            garden: cluster::Connection::check(&garden)?,
            seed: cluster::Connection::check(&seed)?
        }))
    }

    fn check_spec(&self, _: &StatePath, written: &Value) -> Result<CheckedSpec, Vec<Fault>> {
        let spec: Spec = typed::strict(written)?;
        match [("namespace", &spec.namespace), ("shoot", &spec.shoot)]
            .into_iter()
            .find(|(_, name)| !is_kubernetes_name(name, false))
        {
            Some((field, name)) => Err(vec![Fault::at(
                &[field],
                format!("{field}: Kubernetes does not allow `{name}`"),
            )]),
            None => Ok(CheckedSpec::default()),
        }
    }
}

/// One reading of the Shoot and its Worker, and the patches that the reading calls for.
struct Reading {
    name: String,
    /// The API for Shoots, and the resource version to watch from.
    shoots: (Objects, String),
    /// The same for Workers. `None` if there is no Shoot, or the Worker's namespace is not known.
    workers: Option<(Objects, String)>,
    shoot: Option<Value>,
    /// The resource versions of the Shoot and the Worker, so it changes with any write to either.
    versions: String,
    pass: Result<Pass, Invalid>,
}

impl Reading {
    async fn take(step: &StepContext<'_>, clusters: &Clusters) -> Result<Self, Failed> {
        let (spec, connection) = (
            Spec::deserialize(&step.spec)?,
            Connection::deserialize(&step.connection)?,
        );
        let shoots = Objects::new(
            &clusters.client(&connection.garden).await?,
            "core.gardener.cloud/v1beta1",
            "shoots",
            Some(&spec.namespace),
        );
        let ((shoot, version), mut worker, mut workers) =
            (shoots.get_to_watch(&spec.shoot).await?, None, None);
        if let Some(namespace) = shoot.as_ref().and_then(pass::worker_namespace) {
            let api = Objects::new(
                &clusters.client(&connection.seed).await?,
                "extensions.gardener.cloud/v1alpha1",
                "workers",
                Some(namespace),
            );
            let (found, version) = api.get_to_watch(&spec.shoot).await?;
            (worker, workers) = (found, Some((api, version)));
        }
        let versions = json!([&shoot, &worker].map(|object| {
            object
                .as_ref()
                .map(|object| &object["metadata"]["resourceVersion"])
        }))
        .to_string();
        let pass = pass::of(
            shoot.as_ref(),
            worker.as_ref(),
            &connection.seed_name,
            &step.recall()?,
        );
        Ok(Self {
            name: spec.shoot,
            shoots: (shoots, version),
            workers,
            shoot,
            versions,
            pass,
        })
    }

    /// Sends the patches of `pass` to the Shoot. Another controller writes the same fields, so each
    /// patch is conditional on the resource version that was last seen.
    async fn write(&self, pass: &Pass) -> Result<(), ClusterError> {
        let Some(mut shoot) = self.shoot.clone() else {
            return Ok(());
        };
        for (part, patch) in [
            (Some("status"), &pass.status_patch),
            (None, &pass.annotation_patch),
        ] {
            if let Some(patch) = patch {
                shoot = self.shoots.0.patch(&shoot, part, patch.clone()).await?;
            }
        }
        Ok(())
    }

    /// Waits until the Shoot or its Worker may have changed since this reading.
    async fn changed(&self) -> Result<(), ClusterError> {
        let of_shoot = self.shoots.0.changed(&self.name, &self.shoots.1);
        let Some((workers, version)) = &self.workers else {
            return of_shoot.await;
        };
        tokio::select! {
            changed = of_shoot => changed,
            changed = workers.changed(&self.name, version) => changed,
        }
    }
}

#[async_trait]
impl Handler for InPlaceHandler {
    async fn step(&self, step: &mut StepContext<'_>) -> Result<StepOutcome, Failed> {
        if step.action == Action::Destroy {
            return Ok(StepOutcome::done([]));
        }
        let mut tries = 1..TRIES;
        loop {
            let reading = Reading::take(step, &self.clusters).await?;
            let pass = reading.pass.as_ref()?;
            match if step.dry_run {
                Ok(())
            } else {
                reading.write(pass).await
            } {
                Err(error) if error.is_conflict() && tries.next().is_some() => continue,
                written => written?,
            }
            let would = if step.dry_run
                && (pass.status_patch.is_some() || pass.annotation_patch.is_some())
            {
                "would "
            } else {
                ""
            };
            step.log
                .extend(pass.notes.iter().map(|note| format!("{would}{note}")));
            step.remember(&pass.memory);
            return Ok(StepOutcome::done([(
                "pending_pools",
                json!(pass.memory.pending),
            )]));
        }
    }

    fn watches(&self) -> bool {
        true
    }

    async fn poll_for_change(
        &self,
        step: &StepContext<'_>,
        answered: &str,
    ) -> Result<Option<String>, Failed> {
        let reading = Reading::take(step, &self.clusters).await?;
        let memory = step.recall::<Memory>()?;
        let has_work = reading.pass.as_ref().map_or(true, |pass| {
            pass.status_patch.is_some() || pass.annotation_patch.is_some() || pass.memory != memory
        });
        if has_work && reading.versions != answered {
            return Ok(Some(reading.versions));
        }
        reading.changed().await?;
        Ok(None)
    }
}
