//! Deletes and creates an object whose immutable field has changed, sparing its Pods where that can be done.

use std::time::Duration;

use kube::api::PropagationPolicy;
use serde_json::{Value, json};
use trimtab_cluster::ClusterError;
use trimtab_cluster::objects::{Objects, each, name_of};
use trimtab_cluster::quantity::Quantity;
use trimtab_sdk::{Deletion, Failed};

use super::apply::{Applied, ApplyFailure};
use super::hash::{self, annotation};
use super::spec::ObjectRef;
use super::{Manifests, Verb};

/// On a ReplicaSet: the Deployment that is to take it once that has been made anew.
const HAND_OVER: &str = "trimtab/hand-over-to";
const LOOKS_FOR_ITS_END: usize = 20;
const LOOK_PAUSE: Duration = Duration::from_millis(100);

pub(super) fn is_about_an_immutable_field(error: &ClusterError) -> bool {
    let signs = [
        "is immutable",
        "may not change once set",
        "primary clusterIP can not be unset",
        "cannot change roleRef",
        "updates to statefulset spec",
    ];
    error.has_code(&[422]) && signs.iter().any(|sign| error.to_string().contains(sign))
}

impl Manifests<'_, '_> {
    pub(super) async fn recreate(
        &mut self,
        api: &Objects,
        object: &ObjectRef,
        mut body: Value,
        live: &Value,
        error: ClusterError,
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
        // Nothing is deleted for an object that would then be refused. The old one may hold its address.
        hash::remove(&mut body, "/metadata", &["resourceVersion"]);
        if let Err(error) = api.create(&body, true).await
            && !error.is_conflict()
            && !error.to_string().contains("already allocated")
        {
            return Err(error.into());
        }
        if object.kind == "Service"
            && let Some(holder) = self.holder_of_its_address(object, &body, live).await?
        {
            let cause = format!(
                "{object} is not recreated: Service {holder} has its new address or node port"
            );
            return Err(ApplyFailure::Other(Failed::refused(cause)));
        }
        // A StatefulSet is deleted without its dependants, so its claims stay.
        if object.kind != "StatefulSet" {
            let risk = self.data_loss(live).await?;
            self.require_approval(&[Deletion::of(
                live,
                format!("delete and create {object}"),
                risk,
            )])?;
        }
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
        // Marking may have moved its version on; its uid still says that it is the one that was read.
        let mut doomed = live.clone();
        hash::remove(&mut doomed, "/metadata", &["resourceVersion"]);
        api.delete(&doomed, policy).await?;
        self.note(Verb::Recreate, object);
        for _ in 0..LOOKS_FOR_ITS_END {
            if api.get(&object.name).await?.is_none() {
                let created = self.send(api, &body, None).await?;
                return self.follow_up(object, &created).await;
            }
            tokio::time::sleep(LOOK_PAUSE).await;
        }
        Ok(Applied::Later(format!(
            "waiting for the former {object} to go"
        )))
    }

    /// A dry run does not say whether an address is free.
    async fn holder_of_its_address(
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
                    json!({"metadata": {"annotations": {HAND_OVER: object.name}}}),
                )
                .await?;
            }
        }
        Ok(())
    }

    /// The new Deployment then scales the old ReplicaSets down, as in any rollout.
    pub(super) async fn hand_over(
        &mut self,
        object: &ObjectRef,
        deployment: &Value,
    ) -> Result<(), ClusterError> {
        let api = self.replica_sets(object);
        for set in api.list().await? {
            if annotation(&set, HAND_OVER) == Some(&object.name) {
                let owner = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": object.name, "uid": deployment["metadata"]["uid"], "controller": true});
                let labels = deployment["spec"]["template"]["metadata"]["labels"]
                    .as_object()
                    .cloned()
                    .unwrap_or_default();
                api.patch(&set, None, json!({"metadata": {"labels": labels, "ownerReferences": [owner], "annotations": {HAND_OVER: null}}})).await?;
                self.step
                    .log
                    .push(format!("handed ReplicaSet {} to {object}", name_of(&set)));
            }
        }
        Ok(())
    }

    /// Each claim gets its own template's size. This comes first, so that a refusal leaves the set as it is.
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
