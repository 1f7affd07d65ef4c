//! Recognises deletions that would take stored data with them, and holds them for approval.

use serde_json::Value;
use trimtab_cluster::ClusterError;
use trimtab_cluster::objects::{Objects, each, name_of};
use trimtab_sdk::{Deletion, Failed};

use super::Manifests;

/// The PersistentVolumeClaims of one namespace or of the whole cluster, and the StatefulSets
/// through which another object may own them.
pub(super) struct Claims {
    claims: Vec<Value>,
    stateful_sets: Vec<Value>,
}

fn is_owned_by(object: &Value, owner: &Value) -> bool {
    each(&object["metadata"]["ownerReferences"])
        .any(|reference| reference["uid"] == owner["metadata"]["uid"])
}

impl Claims {
    /// Returns a claim that the garbage collector would delete after `owner`.
    fn owned_by(&self, owner: &Value) -> Option<&Value> {
        let sets = self
            .stateful_sets
            .iter()
            .filter(|set| is_owned_by(set, owner));
        let owners = Vec::from_iter(sets.chain([owner]));
        self.claims
            .iter()
            .find(|claim| owners.iter().any(|owner| is_owned_by(claim, owner)))
    }
}

/// Says what data would be deleted with `live`, if the object alone shows that.
fn evident_loss(live: &Value) -> Option<&'static str> {
    let spec = &live["spec"];
    match live["kind"].as_str()? {
        "PersistentVolumeClaim" => Some("its volume may be deleted with it"),
        "PersistentVolume" => Some("its data may be deleted with it"),
        "VolumeSnapshot" | "VolumeSnapshotContent" => {
            Some("the snapshot's data may be deleted with it")
        }
        "Namespace" | "CustomResourceDefinition" => Some("all that it holds is deleted with it"),
        "StatefulSet"
            if spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
                && spec["volumeClaimTemplates"].get(0).is_some() =>
        {
            Some("its claims are deleted with it (`whenDeleted: Delete`)")
        }
        _ => None,
    }
}

impl Manifests<'_, '_> {
    /// Says what stored data would be lost if `live` were deleted.
    pub(super) async fn data_loss(&mut self, live: &Value) -> Result<Option<String>, ClusterError> {
        if let Some(loss) = evident_loss(live) {
            return Ok(Some(loss.to_owned()));
        } else if live["kind"] == "Pod" {
            // The claims that a Pod owns are its scratch space.
            return Ok(None);
        }
        let namespace = live["metadata"]["namespace"].as_str().map(str::to_owned);
        if !self.claims.contains_key(&namespace) {
            let claims = self
                .list_if_allowed("v1", "persistentvolumeclaims", namespace.as_deref())
                .await?;
            let stateful_sets = if claims.is_empty() {
                Vec::new()
            } else {
                self.list_if_allowed("apps/v1", "statefulsets", namespace.as_deref())
                    .await?
            };
            self.claims.insert(
                namespace.clone(),
                Claims {
                    claims,
                    stateful_sets,
                },
            );
        }
        let owned = self.claims[&namespace].owned_by(live);
        Ok(owned.map(|claim| {
            format!(
                "PersistentVolumeClaim {} is deleted with it",
                name_of(claim)
            )
        }))
    }

    async fn list_if_allowed(
        &self,
        api_version: &str,
        plural: &str,
        namespace: Option<&str>,
    ) -> Result<Vec<Value>, ClusterError> {
        match Objects::new(&self.client, api_version, plural, namespace)
            .list()
            .await
        {
            Err(error) if error.has_code(&[403]) => Ok(Vec::new()),
            listed => listed,
        }
    }

    /// Holds the run unless a person has approved `deletions`, or none of them has a risk. A dry run
    /// adds them to its plan.
    ///
    /// The approved objects are remembered for the run, since a later step may find only some of
    /// them left.
    pub(super) fn require_approval(&mut self, deletions: &[Deletion]) -> Result<(), Failed> {
        if let Some(planned) = &mut self.step.changes {
            planned.extend(deletions.iter().map(|deletion| deletion.change.clone()));
        }
        let is_settled = |deletion: &Deletion| {
            deletion.risk.is_none() || self.memory.approved.contains(&deletion.uid)
        };
        if !deletions.iter().all(is_settled) {
            self.step.require_approval(deletions)?;
            self.memory
                .approved
                .extend(deletions.iter().map(|deletion| deletion.uid.clone()));
        }
        Ok(())
    }
}
