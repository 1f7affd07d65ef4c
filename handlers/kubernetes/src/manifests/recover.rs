//! Deletes and recreates an object whose immutable field has changed, keeping its Pods where
//! possible.

use std::time::Duration;

use kube::api::PropagationPolicy;
use serde_json::{Value, json};
use trimtab_cluster::ClusterError;
use trimtab_cluster::objects::{Objects, each, name_of};
use trimtab_cluster::quantity::Quantity;
use trimtab_schemas::changes::ObjectAction;
use trimtab_sdk::{Deletion, Failed};

use super::apply::{Applied, ApplyFailure};
use super::spec::ObjectRef;
use super::{Manifests, Verb, differences};
use trimtab_cluster::hash::{self, annotation};

/// An annotation on a ReplicaSet that names the Deployment which is to own it once that Deployment
/// has been recreated.
const REATTACH_TO: &str = "trimtab/hand-over-to";
/// How many times one step checks whether the deleted object is gone.
const DELETION_POLLS: usize = 20;
const DELETION_POLL_PAUSE: Duration = Duration::from_millis(100);

impl Manifests<'_, '_> {
    pub(super) async fn recreate(
        &mut self,
        api: &Objects,
        object: &ObjectRef,
        mut body: Value,
        live: &Value,
        error: ClusterError,
        hides_old_values: bool,
    ) -> Result<Applied, ApplyFailure> {
        if !self.spec.may_recreate(object) {
            let detail = if object.kind == "Secret" {
                String::new()
            } else {
                format!(" ({error})")
            };
            let cause = format!(
                "an immutable field of {object} has changed; add {} to `recreate` to have it deleted and created{detail}",
                object.kind
            );
            return Err(ApplyFailure::Other(Failed::refused(cause)));
        }
        // Try the creation as a dry run first, so that nothing is deleted if the server would
        // refuse the new object. Two refusals are expected: the old object still has the name, and
        // may have the address.
        hash::remove(&mut body, "/metadata", &["resourceVersion"]);
        if let Err(error) = api.create(&body, true).await
            && !error.is_conflict()
            && !error.to_string().contains("already allocated")
        {
            return Err(error.into());
        }
        if object.kind == "Service"
            && let Some(holder) = self.service_holding_address(object, &body, live).await?
        {
            let cause = format!(
                "{object} is not recreated: Service {holder} has its new address or node port"
            );
            return Err(ApplyFailure::Other(Failed::refused(cause)));
        }
        let (found, refusal) = (
            differences::in_declared_fields(live, &body),
            error.to_string(),
        );
        let mut change = self.change(ObjectAction::Replace, object, &found, hides_old_values);
        for (attribute, difference) in change.attributes.iter_mut().zip(&found) {
            attribute.forces_replacement = difference.is_named_in(&refusal);
        }
        // A StatefulSet is deleted without its dependants, so its claims stay.
        let risk = match object.kind.as_str() {
            "StatefulSet" => None,
            _ => self.data_loss(live).await?,
        };
        self.require_approval(&[Deletion::of(live, "delete and create", change, risk)])?;
        if self.step.dry_run {
            self.note(Verb::Recreate, object);
            return Ok(Applied::Done);
        }
        let policy = match object.kind.as_str() {
            "StatefulSet" => self
                .grow_claims(object, &body)
                .await
                .map(|()| PropagationPolicy::Orphan)?,
            "Deployment" if live["spec"]["strategy"]["type"] != "Recreate" => self
                .mark_replica_sets(object, live)
                .await
                .map(|()| PropagationPolicy::Orphan)?,
            "Deployment" | "Job" => PropagationPolicy::Foreground,
            _ => PropagationPolicy::Background,
        };
        // The object's resource version may have changed during the writes above, so delete by uid
        // alone. The uid still shows that this is the object that was read.
        let mut doomed = live.clone();
        hash::remove(&mut doomed, "/metadata", &["resourceVersion"]);
        api.delete(&doomed, policy).await?;
        self.note(Verb::Recreate, object);
        for _ in 0..DELETION_POLLS {
            if api.get(&object.name).await?.is_none() {
                let created = self.send(api, &body, None).await?;
                return self.follow_up(object, &created).await;
            }
            tokio::time::sleep(DELETION_POLL_PAUSE).await;
        }
        Ok(Applied::Later(format!(
            "waiting for the former {object} to be deleted"
        )))
    }

    /// Returns the name of another Service that has a cluster IP or node port which `body` asks
    /// for. The server's dry run does not say whether an address is free.
    async fn service_holding_address(
        &self,
        object: &ObjectRef,
        body: &Value,
        live: &Value,
    ) -> Result<Option<String>, ClusterError> {
        let addresses = |service: &Value| {
            let spec = &service["spec"];
            let all = each(&spec["ports"])
                .map(|port| &port["nodePort"])
                .chain(each(&spec["clusterIPs"]))
                .chain([&spec["clusterIP"]]);
            Vec::from_iter(
                all.filter(|found| {
                    !found.is_null() && *found != "" && *found != "None" && *found != 0
                })
                .cloned(),
            )
        };
        let services = match Objects::new(&self.client, "v1", "services", None)
            .list()
            .await
        {
            Err(error) if error.has_code(&[403]) => {
                Objects::new(&self.client, "v1", "services", object.namespace.as_deref())
                    .list()
                    .await?
            }
            all => all?,
        };
        let wanted = addresses(body);
        let holder = services.iter().find(|other| {
            other["metadata"]["uid"] != live["metadata"]["uid"]
                && addresses(other).iter().any(|held| wanted.contains(held))
        });
        Ok(holder.map(|service| name_of(service).to_owned()))
    }

    fn replica_sets(&self, object: &ObjectRef) -> Objects {
        Objects::new(
            &self.client,
            "apps/v1",
            "replicasets",
            object.namespace.as_deref(),
        )
    }

    /// Annotates each ReplicaSet of `deployment` with [`REATTACH_TO`], before the Deployment is
    /// deleted.
    async fn mark_replica_sets(
        &self,
        object: &ObjectRef,
        deployment: &Value,
    ) -> Result<(), ClusterError> {
        let api = self.replica_sets(object);
        for set in api.list().await? {
            if each(&set["metadata"]["ownerReferences"])
                .any(|owner| owner["uid"] == deployment["metadata"]["uid"])
            {
                api.patch(
                    &set,
                    None,
                    json!({"metadata": {"annotations": {REATTACH_TO: object.name}}}),
                )
                .await?;
            }
        }
        Ok(())
    }

    /// Makes `deployment` the owner of the ReplicaSets that [`REATTACH_TO`] marks for it. The new
    /// Deployment then scales them down, as in any rollout.
    pub(super) async fn reattach_replica_sets(
        &mut self,
        object: &ObjectRef,
        deployment: &Value,
    ) -> Result<(), ClusterError> {
        let api = self.replica_sets(object);
        for set in api.list().await? {
            if annotation(&set, REATTACH_TO) == Some(&object.name) {
                let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": object.name, "uid": deployment["metadata"]["uid"], "controller": true});
                let labels = deployment["spec"]["template"]["metadata"]["labels"]
                    .as_object()
                    .cloned()
                    .unwrap_or_default();
                api.patch(&set, None, json!({"metadata": {"labels": labels, "ownerReferences": [owner], "annotations": {REATTACH_TO: null}}})).await?;
                self.step
                    .log
                    .push(format!("handed ReplicaSet {} to {object}", name_of(&set)));
            }
        }
        Ok(())
    }

    /// Grows each PersistentVolumeClaim of the StatefulSet `set` to the size in its template. This
    /// is done before the StatefulSet is deleted, so that a refusal leaves it as it is.
    async fn grow_claims(&mut self, object: &ObjectRef, set: &Value) -> Result<(), ClusterError> {
        let api = Objects::new(
            &self.client,
            "v1",
            "persistentvolumeclaims",
            object.namespace.as_deref(),
        );
        let size = |claim: &Value| claim["spec"]["resources"]["requests"]["storage"].clone();
        let nanos = |claim: &Value| Quantity::of(&size(claim)).map(|quantity| quantity.nanos);
        for claim in api.list().await? {
            let is_its = |template: &&Value| {
                let ordinal = name_of(&claim).strip_prefix(&format!(
                    "{}-{}-",
                    name_of(template),
                    object.name
                ));
                ordinal.is_some_and(|ordinal| ordinal.parse::<u32>().is_ok())
                    && nanos(template) > nanos(&claim)
            };
            let grown = each(&set["spec"]["volumeClaimTemplates"])
                .find(is_its)
                .map(size);
            if let Some(storage) = grown {
                api.patch(
                    &claim,
                    None,
                    json!({"spec": {"resources": {"requests": {"storage": storage}}}}),
                )
                .await?;
                self.step.log.push(format!(
                    "resized PersistentVolumeClaim {} to {storage}",
                    name_of(&claim)
                ));
            }
        }
        Ok(())
    }
}
